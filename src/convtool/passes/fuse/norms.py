"""LayerNorm and RMSNorm."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from convtool.graph.ir import FLOAT32, HALF_TYPES, Constant, Node, Tensor
from convtool.graph.pattern import Match, Pattern, constant, op, optional, scalar, value
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import is_static
from convtool.passes.cleanup.chains import permutation
from convtool.passes.fuse.algebra import (
    AFFINE,
    ENGINE_FLOATS,
    Affine,
    Product,
    affines_before,
    claim,
    close,
    credit,
    longest_run,
    made_by,
    root,
    untransposed,
)
from convtool.passes.fuse.linear import stored
from convtool.passes.rule import Replacement, Site, require, rule

NORMS = ("LayerNormalization", "RMSNormalization")
x, mean, inverse = value("x"), value("mean"), value("inverse")
_SQUARE = x**2 | x * x
_CENTRED = x - mean
_UNDER_ROOT = value("sum") + scalar("epsilon") | value("sum")
_ROOT = op("Sqrt", _UNDER_ROOT) | _UNDER_ROOT**0.5
_INVERSE_ROOT = _UNDER_ROOT**-0.5
_DIFFERENCE = value("squares") - (mean**2 | mean * mean)
_MOMENTS = _DIFFERENCE | op("Relu", _DIFFERENCE)


def _captures(pattern: Pattern, tensor: Tensor) -> dict[str, Any]:
    return next(pattern.match(tensor, Match()), Match()).captures


@dataclass(frozen=True)
class _Mean:
    x: Tensor
    axes: tuple[int, ...]
    of_squares: bool = False


def _mean(tensor: Tensor) -> _Mean | None:
    """The tensor as a mean that keeps its axes."""
    *_, run = affines_before(tensor)
    reshape = made_by(run.x, *RESHAPES)
    kinds = ("ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool")
    node = made_by(reshape.inputs[0] if reshape else run.x, *kinds)
    if node is None or run.shifts or (shape := node.inputs[0].shape) is None:
        return None
    given = range(2, len(shape)) if node.op == "GlobalAveragePool" else node.known(1)
    if given is None or not len(given) or node.problem:
        return None
    axes = tuple(sorted({int(axis) % len(shape) for axis in given}))
    if tensor.shape != tuple(1 if axis in axes else dim for axis, dim in enumerate(shape)):
        return None
    sizes = tuple(shape[axis] for axis in axes) if node.op.startswith("ReduceSum") else ()
    if not is_static(sizes) or not close(run.scale * math.prod(sizes), 1, tensor.dtype):
        return None
    if node.op == "ReduceSumSquare":
        return _Mean(node.inputs[0], axes, True)
    return _Mean(node.inputs[0], axes)


def _mean_square(tensor: Tensor) -> _Mean | None:
    found = _mean(tensor)
    if found is None or found.of_squares:
        return found and _Mean(found.x, found.axes)
    base = _captures(_SQUARE, found.x).get("x")
    return base and _Mean(base, found.axes)


def _centred(tensor: Tensor) -> _Mean | None:
    """The tensor as x - mean(x)."""
    parts = _captures(_CENTRED, tensor)
    found = _mean(parts["mean"]) if parts else None
    return found if found and found.x is parts["x"] and not found.of_squares else None


def _variance(tensor: Tensor) -> _Mean | None:
    if parts := _captures(_MOMENTS, tensor):
        found = _mean_square(parts["squares"])
        return found if found == _mean(parts["mean"]) else None
    squares = _mean_square(tensor)
    found = squares and _centred(squares.x)
    return found if squares and found and found.axes == squares.axes else None


def _spread(product: Product) -> tuple[Tensor, Tensor, float] | None:
    """The operand that divides by sqrt(sum + epsilon), that sum, and epsilon."""
    for pattern, operands in ((_ROOT, product.divisors), (_INVERSE_ROOT, product.factors)):
        for operand in operands:
            if parts := _captures(pattern, operand):
                return operand, parts["sum"], float(parts.get("epsilon", 0))
    return None


def _norm(g: Site, kind: str, over: _Mean, epsilon: float) -> Tensor:
    x, axes, rank = over.x, over.axes, len(over.x.shape)
    sizes = tuple(x.shape[axis] for axis in axes)
    require(is_static(sizes), "the size of the normalized axes is not fixed")
    require(epsilon >= 0, "its epsilon is negative")
    order = [axis for axis in range(rank) if axis not in axes] + list(axes)
    is_last = order == sorted(order)
    require(is_last or len(axes) == 1, "the normalized axes are not the last ones")
    x = x if is_last else g.Transpose(x, perm=order)
    y = g.op(kind, x, np.ones(sizes, x.dtype), axis=-len(axes), epsilon=epsilon)
    return y if is_last else g.Transpose(y, perm=np.argsort(order).tolist())


def _recognise(g: Site, node: Node, kind: str) -> Replacement:
    if node.output.dtype not in ENGINE_FLOATS or any(t.known is not None for t in node.inputs):
        return None
    product = Product().expand(node)
    if (spread := _spread(product)) is None:
        return None
    divisor, total, epsilon = spread
    is_layer_norm = kind == "LayerNormalization"
    over = _variance(total) if is_layer_norm else _mean_square(total)
    for factor in product.factors if over else ():
        if over and (_centred(factor) == over if is_layer_norm else factor is over.x):
            rest = product.without(divisor, factor)
            claim(g, node.output, over.x, *rest.factors, *rest.divisors)
            return rest.applied(g, _norm(g, kind, over, epsilon))
    return None


@rule(root("Mul", "Div"))
def recognise_layer_norm(g: Site, node: Node) -> Replacement:
    """(x - mean(x)) / Sqrt(variance(x) + epsilon) -> LayerNormalization(x)"""
    return _recognise(g, node, "LayerNormalization")


@rule(root("Mul", "Div"))
def recognise_rms_norm(g: Site, node: Node) -> Replacement:
    """x / Sqrt(mean(x * x) + epsilon) -> RMSNormalization(x)"""
    return _recognise(g, node, "RMSNormalization")


_MINUS_MEAN = op("Neg", mean) * inverse | op("Neg", mean * inverse)
_OFFSET = constant("bias") - mean * inverse | _MINUS_MEAN + constant("bias") | _MINUS_MEAN


@rule(x * inverse + _OFFSET | x * inverse - mean * inverse)
def recognise_keras_layer_norm(
    g: Site, x: Tensor, mean: Tensor, inverse: Tensor, bias: Constant | None
) -> Replacement:
    """x * k + (bias - mean(x) * k), k = scale / deviation(x) -> LayerNormalization(x)"""
    node = made_by(inverse, "Mul", "Div", "Reciprocal")
    product = Product().expand(node) if node else Product(factors=[inverse])
    spread = _spread(product) if x.dtype in ENGINE_FLOATS else None
    over = spread and _variance(spread[1])
    if not spread or not over or over.x is not x or over != _mean(mean):
        return None
    rest = product.without(spread[0])
    claim(g, g.node.output, x, *rest.factors, *rest.divisors)
    y = rest.applied(g, _norm(g, "LayerNormalization", over, spread[2]))
    return y if bias is None else g.Add(y, bias)


_NORM_OF_CAST = op(
    NORMS, op("Cast", x, shared=True), constant("scale"), optional(constant("bias")), name="norm"
)


@rule(op("Cast", _NORM_OF_CAST))
def drop_casts_around_norm(
    g: Site, norm: Node, x: Tensor, scale: Constant, bias: Constant | None
) -> Replacement:
    """Cast(Norm(Cast(x, fp32)), half) -> Norm(x), which takes its statistics in fp32 anyway"""
    if x.dtype not in HALF_TYPES or (norm.output.dtype, g.node.output.dtype) != (FLOAT32, x.dtype):
        return None
    wide = [tensor.values for tensor in (scale, bias) if tensor is not None]
    narrow = [stored(values, x.dtype) for values in wide]
    require(all(map(np.array_equal, wide, narrow)), "its parameters need fp32")
    return g.like(norm, x, *narrow, stash_type=1)


@rule(root(*AFFINE))
def fold_into_norm(g: Site, node: Node) -> Replacement:
    """Norm(x) * scale + shift -> Norm(x) with other parameters, through a Transpose too"""
    source = next((tensor for tensor in node.inputs if tensor.producer), None)
    transpose = made_by(source, "Transpose")
    norm = made_by(transpose.inputs[0] if transpose else source, *NORMS)
    if norm is None or (shape := norm.output.shape) is None or norm.problem:
        return None
    scale, bias = norm.known(1), norm.known(2, np.zeros(()))
    if scale is None or bias is None:
        return None
    first = norm.attrs.get("axis", -1) % len(shape)
    order = (transpose and permutation(transpose)) or range(len(shape))

    def as_parameter(values: np.ndarray) -> np.ndarray | None:
        values = untransposed(values, order)
        return values.reshape(values.shape[first:]) if {*values.shape[:first]} <= {1} else None

    def is_absorbed(run: Affine) -> bool:
        has_place = norm.op == "LayerNormalization" or not run.shifts
        return has_place and all(as_parameter(c) is not None for c in (run.scale, run.shift))

    if (run := longest_run(node, is_absorbed)) is None:
        return None
    claim(g, run.result, *norm.inputs)
    require(not any(t.is_used for t in norm.outputs[1:]), "the norm's statistics are used too")
    credit(g, norm, *run.nodes)
    g.name = norm.name
    factor, offset = as_parameter(run.scale), as_parameter(run.shift)
    wide = np.broadcast_arrays(scale.astype(float) * factor, bias.astype(float) * factor + offset)
    parameters = [stored(values, scale.dtype) for values in wide[: 1 + bool(wide[1].any())]]
    y = g.like(norm, norm.inputs[0], *parameters)
    return {run.result: g.like(transpose, y) if transpose else y}


RULES = [
    recognise_layer_norm,
    recognise_keras_layer_norm,
    recognise_rms_norm,
    drop_casts_around_norm,
    fold_into_norm,
]
