"""Finds the fewest, cheapest units to take out of low precision so that the error fits."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

Unit = TypeVar("Unit")
Run = tuple[Unit, ...]
ErrorOf = Callable[[Sequence[Unit]], float]
MOST_SPLITS = 24
LOPSIDED = 10  # one half has this many times the other's blame, so splitting on will pay
LONGEST_GAP = 2
BARGAIN = 4  # a run whose share of the blame is this many times its share of the cost


def units_to_raise(
    costs: Mapping[Unit, float], error_of: ErrorOf[Unit], allowed: float, splits: int = MOST_SPLITS
) -> list[Unit]:
    """`costs` lists the units in graph order; `error_of` measures with just those narrowed."""
    blame = _place_blame(list(costs), error_of, allowed / 8, splits)

    def fits(raised: Sequence[Sequence[Unit]]) -> bool:
        out = {unit for run in raised for unit in run}
        return error_of([unit for unit in costs if unit not in out]) <= allowed

    order = _ranked(blame, costs)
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


def units_to_cut(
    costs: Mapping[Unit, float],
    error_of: ErrorOf[Unit],
    remaining: float,
    splits: int = MOST_SPLITS,
) -> list[Unit]:
    """As above, for an error that only a GPU shows: the share `remaining` of it may stay.

    This goes by the runs' own errors alone. Their joint error on the CPU may be small by luck,
    which a GPU would not share. Bargains are taken too, since they may save another build.
    """
    blame = _place_blame(list(costs), error_of, 0, splits)
    left = whole = sum(blame.values())
    rate = whole / _cost(costs, list(costs))
    raised: list[Unit] = []
    for run in _ranked(blame, costs):
        is_bargain = blame[run] > max(BARGAIN * rate * _cost(costs, run), whole / 100)
        if is_bargain or left > whole * remaining**2:
            raised += run
            left -= blame[run]
    return raised + _gaps(costs, set(raised))


def _gaps(costs: Mapping[Unit, float], raised: set[Unit]) -> list[Unit]:
    """A short, cheap stretch between two culprits is likely one too, and was only lucky."""
    runs = [list(run) for _, run in groupby(costs, key=raised.__contains__)]
    return [
        unit
        for before, gap, after in zip(runs, runs[1:], runs[2:], strict=False)
        if gap[0] not in raised and len(gap) <= LONGEST_GAP
        if _cost(costs, gap) <= _cost(costs, before + after)
        for unit in gap
    ]


def _ranked(blame: Mapping[Run[Unit], float], costs: Mapping[Unit, float]) -> list[Run[Unit]]:
    """The most blame for its cost comes first."""
    return sorted(blame, key=lambda run: blame[run] / _cost(costs, run), reverse=True)


def _cost(costs: Mapping[Unit, float], run: Sequence[Unit]) -> float:
    return sum(costs[unit] for unit in run) + 1e-9


def _place_blame(
    units: Sequence[Unit], error_of: ErrorOf[Unit], negligible: float, splits: int
) -> dict[Run[Unit], float]:
    """The squared error of each run of units on its own; independent errors add in squares.

    The runs that are most to blame are halved. Past `splits` halvings, only a single culprit is
    still followed.
    """
    blame: dict[Run[Unit], float] = {}

    def split(run: Sequence[Unit]) -> bool:
        parts = [tuple(part) for part in (run[: len(run) // 2], run[len(run) // 2 :]) if part]
        found = [min(error_of(part), 1e6) ** 2 for part in parts]
        blame.update(zip(parts, found, strict=True))
        return max(found) > LOPSIDED * min(found)

    split(units)
    for done in range(1, MOST_SPLITS + 1):
        divisible = [run for run in blame if len(run) > 1]
        worst = max(divisible, key=blame.__getitem__, default=None)
        if worst is None or (blame[worst] < negligible**2 and len(blame) > 8):
            break
        del blame[worst]
        if not split(worst) and done >= splits:
            break
    return blame
