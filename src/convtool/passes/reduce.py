"""From the exact graph to the one in reduced precision: approximations first, then types."""

from collections import Counter

from convtool.accuracy.reference import Reference
from convtool.graph.ir import Graph
from convtool.options import Profile
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import MixedPrecision, Reduced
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
    tolerance: float | None,
) -> Reduced:
    """With `tolerance` None, nothing is checked."""
    graph, used = approximate(exact, exact.schedule)
    mixed = MixedPrecision(graph, precision, reference.inputs)
    result = mixed.result(reference, tolerance)
    if tolerance is not None and result.check and not result.check.passed:

        def is_coarse(name: str) -> bool:
            alone = approximate(exact, exact.schedule.without(*used.keys() - {name}))[0]
            return not reference.check(alone, name, tolerance * APPROXIMATION_SHARE).passed

        if coarse := list(filter(is_coarse, used)):
            graph, used = approximate(exact, exact.schedule.without(*coarse))
            mixed = MixedPrecision(graph, precision, reference.inputs)
        result = mixed.fit(reference, profile, tolerance)
    result.approximations = used
    return result


def to_half_like(graph: Graph, model: Reduced) -> Graph:
    """Keeps in fp32 what `model`, another spelling of this graph, keeps. Runs nothing."""
    reasons = {
        name: why
        for node in model.graph.nodes
        if (why := node.notes.get("fp32"))
        for name in node.origin[-1:]
    }
    mixed = MixedPrecision(graph, model.precision, samples=[])
    mixed.kept.update({n: reasons[n.origin[-1]] for n in graph.nodes if n.origin[-1] in reasons})
    return mixed.graph_as_it_stands()
