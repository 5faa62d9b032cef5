"""From the exact graph to the one in reduced precision: approximations first, then types."""

from convtool.accuracy.reference import Reference
from convtool.options import Profile
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import MixedPrecision, Reduced
from convtool.passes.schedule import ALL_RULES, APPROXIMATE, FINISH, Schedule

APPROXIMATION_SHARE = 1 / 3  # of the tolerance, for each one


def to_half(
    exact: Rewritten,
    precision: str,
    reference: Reference,
    profile: Profile,
    tolerance: float | None,
) -> Reduced:
    """With `tolerance` None, nothing is checked."""

    def approximated(schedule: Schedule) -> tuple:
        graph, counts = schedule.run(exact.simplified, APPROXIMATE)
        used = type(counts)({name: n for name, n in counts.items() if ALL_RULES[name].approximate})
        return schedule.run(graph, FINISH)[0] if used else exact.graph, used

    graph, used = approximated(exact.schedule)
    mixed = MixedPrecision(graph, precision, reference)
    result = mixed.result(tolerance)
    if tolerance is not None and result.check and not result.check.passed:
        allowed = tolerance * APPROXIMATION_SHARE
        alone = {
            name: approximated(exact.schedule.without(*used.keys() - {name}))[0] for name in used
        }
        coarse = [name for name in used if not reference.check(alone[name], name, allowed).passed]
        if coarse:
            graph, used = approximated(exact.schedule.without(*coarse))
            mixed = MixedPrecision(graph, precision, reference)
        result = mixed.fit(profile, tolerance)
    result.approximations = used
    return result
