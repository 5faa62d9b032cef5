"""From the exact graph to the one in reduced precision: approximations first, then types."""

from collections import Counter

from convtool.accuracy.reference import Reference
from convtool.graph.ir import Graph
from convtool.options import Profile
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Aim, MixedPrecision, Reduced
from convtool.passes.schedule import ALL_RULES, APPROXIMATE, FINISH, Schedule

APPROXIMATION_SHARE = 1 / 3  # of the tolerance, for each one


def approximate(exact: Rewritten, schedule: Schedule) -> tuple[Graph, Counter[str]]:
    """The finished graph with the approximations that are on, and how often each applied."""
    roots = frozenset().union(*(r.pattern.roots for r in ALL_RULES.values() if r.approximate))
    if not any(node.kind in roots for node in exact.simplified.walk()):
        return exact.graph, Counter()
    graph, counts = schedule.run(exact.simplified, APPROXIMATE)
    used = Counter({name: count for name, count in counts.items() if ALL_RULES[name].approximate})
    return schedule.run(graph, FINISH)[0] if used else exact.graph, used


def to_half(
    exact: Rewritten,
    precision: str,
    reference: Reference,
    profile: Profile,
    aim: Aim | None,
    earlier: Reduced | None = None,
) -> Reduced:
    """With `aim` None, nothing is checked. What `earlier` keeps in fp32 stays there."""

    def mixed_for(graph: Graph) -> MixedPrecision:
        mixed = MixedPrecision(graph, precision, reference.inputs)
        if earlier and earlier.precision == precision:
            mixed.keep_like(earlier)
        return mixed

    graph, used = approximate(exact, exact.schedule)
    mixed = mixed_for(graph)
    is_refused = aim is not None and aim.remaining < 1  # by a GPU, so a check would add nothing
    result = mixed.result(reference, None if is_refused else aim)
    if aim and not (result.check and result.check.passed):

        def is_coarse(name: str) -> bool:
            alone = approximate(exact, exact.schedule.without(*used.keys() - {name}))[0]
            return not reference.check(alone, name, aim.tolerance * APPROXIMATION_SHARE).passed

        if coarse := list(filter(is_coarse, used)):
            graph, used = approximate(exact, exact.schedule.without(*coarse))
            mixed = mixed_for(graph)
        result = mixed.fit(reference, profile, aim)
    result.approximations = used
    return result


def to_half_like(graph: Graph, other: Reduced) -> Reduced:
    """Keeps in fp32 what `other`, another spelling of this graph, keeps. Runs nothing."""
    mixed = MixedPrecision(graph, other.precision, samples=[])
    mixed.keep_like(other)
    return Reduced(mixed.graph_as_it_stands(), other.precision, bears_tf32=other.bears_tf32)
