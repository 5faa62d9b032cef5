"""Finds the fewest, cheapest units to take out of low precision so that the error fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Unit = TypeVar("Unit")
MOST_SPLITS = 24
LOPSIDED = 10  # one half has this many times the other's blame, so splitting on will pay


def units_to_raise(
    costs: Mapping[Unit, float],
    error_of: Callable[[Sequence[Unit]], float],
    allowed: float,
    splits: int = MOST_SPLITS,
) -> list[Unit]:
    """`costs` lists the units in graph order; `error_of` measures with just those in low precision.

    Independent errors add in squares, so each run of units is measured on its own, and the runs
    that are most to blame are halved until the blame is placed. Past `splits` halvings, only a
    single culprit is still followed.
    """
    units = list(costs)
    blame: dict[tuple[Unit, ...], float] = {}

    def split(run: Sequence[Unit]) -> bool:
        parts = [tuple(part) for part in (run[: len(run) // 2], run[len(run) // 2 :]) if part]
        found = [min(error_of(part), 1e6) ** 2 for part in parts]
        blame.update(zip(parts, found, strict=True))
        return max(found) > LOPSIDED * min(found)

    def cost(run: Sequence[Unit]) -> float:
        return sum(costs[unit] for unit in run) + 1e-9

    def fits(raised: Sequence[Sequence[Unit]]) -> bool:
        out = {unit for run in raised for unit in run}
        return error_of([unit for unit in units if unit not in out]) <= allowed

    def ranked() -> list[tuple[Unit, ...]]:
        return sorted(blame, key=lambda run: blame[run] / cost(run), reverse=True)

    split(units)
    for done in range(1, MOST_SPLITS + 1):
        divisible = [run for run in blame if len(run) > 1]
        worst = max(divisible, key=blame.__getitem__, default=None)
        if worst is None or (blame[worst] < (allowed / 8) ** 2 and len(blame) > 8):
            break
        del blame[worst]
        if not split(worst) and done >= splits:
            break

    order = ranked()
    too_few, enough = 0, len(order)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fits(order[:middle]) else (middle, enough)
    raised = order[:enough]
    # Cheap runs are ranked early even if they hardly help; each costs two Casts, so try without.
    doubtful = sorted(raised[:-1], key=lambda run: blame[run])
    for run in doubtful[: splits // 2]:
        rest = [other for other in raised if other is not run]
        if math.sqrt(blame[run]) <= allowed and fits(rest):
            raised = rest
    return [unit for run in raised for unit in run]
