"""Runs the exact rewrites, and withdraws any rule that turns out to change the result."""

from collections import Counter
from dataclasses import dataclass, field

from convtool.accuracy.reference import Reference
from convtool.graph.ir import Graph
from convtool.passes.schedule import ALL_RULES, FINISH, SIMPLIFY, Schedule
from convtool.record import Check


@dataclass
class Rewritten:
    schedule: Schedule
    simplified: Graph  # before lowering and fusing, where approximations start from
    graph: Graph
    counts: Counter[str]
    check: Check | None = None
    withdrawn: list[str] = field(default_factory=list)


def rewrite_exactly(source: Graph, schedule: Schedule) -> Rewritten:
    simplified, early = schedule.run(source, SIMPLIFY)
    graph, late = schedule.run(simplified, FINISH)
    return Rewritten(schedule, simplified, graph, early + late)


def checked(source: Graph, result: Rewritten, reference: Reference, tolerance: float) -> Rewritten:
    """`result` with its check. If that fails, a result without the rules that are to blame."""

    def passes(attempt: Rewritten) -> bool:
        attempt.check = reference.check(attempt.graph, "rewrites", tolerance)
        return attempt.check.passed

    withdrawn: list[str] = []
    while not passes(result):
        schedule = result.schedule
        optional = [r.name for r in ALL_RULES.values() if not r.required and schedule.is_on(r)]
        suspects = [name for name in result.counts if name in optional]
        # Bisects for the first rule that makes the check fail when the ones before it are on.
        good, bad = 0, len(suspects)
        while bad - good > 1:
            middle = (good + bad) // 2
            attempt = rewrite_exactly(source, schedule.without(*suspects[middle:]))
            good, bad = (middle, bad) if passes(attempt) else (good, middle)
        if not good and not passes(rewrite_exactly(source, schedule.without(*optional))):
            break  # a required rule is to blame
        withdrawn.append(suspects[good])
        result = rewrite_exactly(source, schedule.without(suspects[good]))
    result.withdrawn = withdrawn
    return result
