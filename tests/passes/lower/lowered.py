"""Lowers as a build does, but with no runtime to ask: all that is unusual is lowered."""

from convtool.passes import cleanup, lower
from convtool.passes.lower.support import is_refused
from convtool.passes.rule import Target
from tests.helpers import rewritten

STAGES = [*cleanup.RULES, *lower.EXPAND], [*cleanup.RULES, *lower.EXPAND, *lower.RULES]


def lowered(graph, inputs=None, tolerance=2e-5):
    """Asserts that the result computes the same."""
    return rewritten(graph, *STAGES, inputs=inputs, tolerance=tolerance)


def unusual(graph):
    return [(n.op, n.notes) for n in graph.walk() if is_refused(n, Target())]


def fully_lowered(graph, inputs=None, tolerance=2e-5):
    result = lowered(graph, inputs, tolerance)
    assert not unusual(result.graph)
    return result
