"""What the tests of the speed rewrites share."""

import math

from convtool.graph.sizes import named
from convtool.passes import cleanup
from tests.helpers import make_graph, rewritten, weights

# A batch that the profile lets grow past every threshold, while the tests run it at 3 and 4.
HUGE = named("huge", 1, 2**22)


def kernel(*shape, seed=0):
    """Weights, outputs first, that keep the scale of their input."""
    return weights(*shape, seed=seed, scale=1 / math.sqrt(math.prod(shape[1:])))


def conv(g, x, outputs, size=1, *, bias=True, seed=0, group=1, **attrs):
    window = (size,) * (x.rank - 2) if isinstance(size, int) else size
    filters = kernel(outputs, x.shape[1] // group, *window, seed=seed)
    shift = weights(outputs, seed=seed) if bias else None
    return g.Conv(x, filters, shift, group=group, **attrs)


def linear(g, x, outputs, *, bias=True, seed=0):
    y = g.MatMul(x, kernel(outputs, x.shape[-1], seed=seed).T.copy())
    return g.Add(y, weights(outputs, seed=seed)) if bias else y


def layer_norm(g, x, **attrs):
    width = x.shape[-1]
    return g.LayerNormalization(x, 1 + weights(width, scale=0.2), weights(width, seed=1), **attrs)


def run(rule, function, *specs, **options):
    """The model after the rule and the clean-up that its stage has, checked numerically."""
    return rewritten(make_graph(function, *specs), [*cleanup.RULES, rule], **options)


def applied(rule, function, *specs, **options):
    result = run(rule, function, *specs, **options)
    assert result.counts[rule.name], result.reasons
    return result


def left_alone(rule, function, *specs, **options):
    result = run(rule, function, *specs, **options)
    assert not result.counts[rule.name]
    return result


def nodes(result, op):
    return [node for node in result.graph.nodes if node.op == op]
