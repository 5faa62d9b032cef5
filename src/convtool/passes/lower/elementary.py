"""Small operators, and forms of common ones, that take a few others to spell."""

from typing import Any

import numpy as np

from convtool.graph.ir import FLOAT32, FLOAT_TYPES, Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.graph.schemas import REDUCTIONS, numpy_type
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    largest_size,
    padded,
    part,
    positions,
    rank,
    size,
    values_of,
    with_trailing_axes,
)
from convtool.passes.rule import Replacement, Site, require, rule

# A compiler may simplify the usual (1 + x) - 1 tricks away, so small arguments take a series.
_SERIES_BELOW = 0.1


def _series(g: Site, x: Tensor, coefficients: list[float]) -> Tensor:
    """x * (c0 + x * (c1 + ...))"""
    total = g.Mul(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = g.Mul(x, g.Add(total, coefficient))
    return total


@lowering(["Log1p", "Expm1"])
def expand_near_zero(g: Site, x: Tensor) -> Replacement:
    """Log1p or Expm1 -> Log or Exp, and a series near zero"""
    wide = g.cast(x, FLOAT32)
    if g.node.op == "Log1p":
        far, terms = g.Log(g.Add(wide, 1)), [(-1) ** n / (n + 1) for n in range(7)]
    else:
        far, terms = g.Sub(g.Exp(wide), 1), (1 / np.cumprod(np.arange(1, 7))).tolist()
    near = _series(g, wide, terms)
    return g.cast(g.Where(g.Less(g.Abs(wide), _SERIES_BELOW), near, far), x.dtype)


@lowering("Mod")
def floor_remainder(g: Site, a: Tensor, b: Tensor, *, fmod: int = 0) -> Replacement:
    """Mod of floats with the divisor's sign -> Mod with the dividend's sign, corrected"""
    if fmod or a.dtype not in FLOAT_TYPES:
        return None
    is_unreached = g.Less(g.Abs(a), g.Abs(b))  # the runtime's formula gives NaN for an infinite b
    rest = g.Where(is_unreached, a, g.Mod(a, b, fmod=1))
    is_opposed = g.Less(g.Mul(g.Sign(rest), g.Sign(b)), 0)
    return g.Where(is_opposed, g.Add(rest, b), rest)


@lowering(["ArgMax", "ArgMin", "Hardmax", "Softmax"])
def make_a_row(g: Site, x: Tensor, **attrs: Any) -> Replacement:
    """Softmax or ArgMax of a vector -> of a matrix with one row"""
    return g.Squeeze(g.like(g.node, g.Unsqueeze(x, [0]), axis=1), [0]) if rank(x) == 1 else None


@lowering([*REDUCTIONS, "Flatten"])
def make_a_vector(g: Site, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Replacement:
    """A reduction or Flatten of a scalar -> of a vector"""
    if rank(x):
        return None
    vector = g.Reshape(x, [1])
    return g.Flatten(vector) if g.node.op == "Flatten" else g.op(g.node.op, vector, keepdims=0)


@lowering("EyeLike")
def compare_positions(g: Site, x: Tensor, *, k: int = 0, dtype: int = 0) -> Replacement:
    """EyeLike of a free size -> Equal of the rows' and the columns' numbers"""
    rows, columns = (positions(g, size(g, x, axis)) for axis in (0, 1))
    is_diagonal = g.Equal(g.Unsqueeze(g.Add(rows, k), [1]), columns)
    return g.cast(is_diagonal, numpy_type(dtype) if dtype else x.dtype)


@rule(op(["And", "Or"], value("x"), constant("c"), name="node"), required=True)
def settle_logic(g: Site, node: Node, x: Tensor, c: Constant) -> Replacement:
    """And(x, false) or Or(x, true) -> a constant, since TensorRT-RTX 1.6 may fail to build them"""
    if c.values.size != 1 or c.values.item() != (node.op == "Or"):
        return None
    return g.Expand(c, g.Shape(x))


@lowering("CumProd")
def scan_products(
    g: Site, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Replacement:
    """CumProd -> products of copies shifted by 1, 2, 4, ..."""
    along = int(values_of(axis).item())
    length = size(g, x, along)

    def shifted(values: Tensor, step: int) -> Tensor:
        if reverse:
            return part(g, padded(g, values, along, 0, step, 1), along, step)
        return part(g, padded(g, values, along, step, 0, 1), along, 0, length)

    products = shifted(x, 1) if exclusive else x
    for level in range((largest_size(x, along) - 1).bit_length()):
        products = g.Mul(products, shifted(products, 1 << level))
    return products


@lowering("Dropout", always=True)
def keep_everything(
    g: Site, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, **attrs: Any
) -> Replacement:
    """Dropout that drops nothing -> x and a mask of ones"""
    drops = values_of(training, False) and values_of(ratio, 0.5) != 0
    require(not drops, "an engine cannot repeat the random numbers of its seed")
    return [x, g.Expand(np.array(True), g.Shape(x))]


@lowering("BatchNormalization")
def normalize_by_batch(
    g: Site,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Replacement:
    """BatchNormalization whose updated statistics are read -> ReduceMean and arithmetic"""
    if not training_mode:
        return g.like(g.node, x, scale, bias, mean, variance) if len(g.node.outputs) > 1 else None

    def by_channel(values: Tensor) -> Tensor:
        return with_trailing_axes(g, g.cast(values, x.dtype), rank(x) - 2)

    axes = [0, *range(2, rank(x))]
    batch_mean = g.ReduceMean(x, axes, keepdims=0)
    centered = g.Sub(x, by_channel(batch_mean))
    batch_variance = g.ReduceMean(g.Mul(centered, centered), axes, keepdims=0)
    normalized = g.Div(centered, by_channel(g.Sqrt(g.Add(batch_variance, epsilon))))
    updated = [
        g.Add(g.Mul(old, momentum), g.Mul(g.cast(new, old.dtype), 1 - momentum))
        for old, new in ((mean, batch_mean), (variance, batch_variance))
    ]
    return [g.Add(g.Mul(normalized, by_channel(scale)), by_channel(bias)), *updated]


@lowering("LayerNormalization")
def separate_statistics(g: Site, x: Tensor, *weights: Tensor | None, **attrs: Any) -> Replacement:
    """LayerNormalization that returns its statistics -> one that does not, and ReduceMeans"""
    if len(g.node.outputs) == 1:
        return None
    wide, axes = g.cast(x, FLOAT32), list(range(attrs.get("axis", -1) % rank(x), rank(x)))
    mean = g.ReduceMean(wide, axes)
    centered = g.Sub(wide, mean)
    variance = g.Add(g.ReduceMean(g.Mul(centered, centered), axes), attrs.get("epsilon", 1e-5))
    stash = numpy_type(attrs.get("stash_type", 1))
    statistics = (g.cast(t, stash) for t in (mean, g.Reciprocal(g.Sqrt(variance))))
    return [g.like(g.node, x, *weights), *statistics]


RULES = [
    expand_near_zero,
    floor_remainder,
    settle_logic,
    make_a_row,
    make_a_vector,
    compare_positions,
    scan_products,
    keep_everything,
    normalize_by_batch,
    separate_statistics,
]
