"""Finds the fewest, cheapest units to take out of low precision so that the error fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Unit = TypeVar("Unit")
MOST_SPLITS = 24
MOST_RETRIES = 12


def units_to_raise(
    costs: Mapping[Unit, float], error_of: Callable[[Sequence[Unit]], float], allowed: float
) -> list[Unit]:
    """`costs` lists the units in graph order; `error_of` measures with just those in low precision.

    Independent errors add in squares, so each run of units is measured on its own, and the runs
    that are most to blame are halved until the blame is placed.
    """
    units = list(costs)
    blame: dict[tuple[Unit, ...], float] = {}

    def split(run: Sequence[Unit]) -> None:
        for part in (run[: len(run) // 2], run[len(run) // 2 :]):
            if part:
                blame[tuple(part)] = min(error_of(part), 1e6) ** 2

    def cost(run: Sequence[Unit]) -> float:
        return sum(costs[unit] for unit in run) + 1e-9

    def fits(raised: Sequence[Sequence[Unit]]) -> bool:
        out = {unit for run in raised for unit in run}
        return error_of([unit for unit in units if unit not in out]) <= allowed

    def ranked() -> list[tuple[Unit, ...]]:
        return sorted(blame, key=lambda run: blame[run] / cost(run), reverse=True)

    split(units)
    for _ in range(MOST_SPLITS):
        divisible = [run for run in blame if len(run) > 1]
        worst = max(divisible, key=blame.__getitem__, default=None)
        if worst is None or (blame[worst] < (allowed / 8) ** 2 and len(blame) > 8):
            break
        del blame[worst]
        split(worst)

    order = ranked()
    too_few, enough = 0, len(order)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fits(order[:middle]) else (middle, enough)
    raised = order[:enough]
    # Cheap runs are ranked early even if they hardly help; each costs two Casts, so try without.
    doubtful = sorted(raised[:-1], key=lambda run: blame[run])
    for run in doubtful[:MOST_RETRIES]:
        rest = [other for other in raised if other is not run]
        if math.sqrt(blame[run]) <= allowed and fits(rest):
            raised = rest
    return [unit for run in raised for unit in run]
