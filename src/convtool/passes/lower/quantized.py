"""Quantized forms that the runtime lacks, as the same arithmetic on floats that hold integers.

Symmetric int8, int4 and fp8 QuantizeLinear and DequantizeLinear stay as they are.
"""

import math
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, FLOAT_TYPES, Constant, Graph, Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.schemas import numpy_type
from convtool.passes.lower.faults import is_symmetric, quantized_type
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    fixed_size,
    largest_size,
    part,
    plus,
    positions,
    rank,
    size,
    with_trailing_axes,
)
from convtool.passes.lower.ranges import type_range
from convtool.passes.lower.support import lacks_int8_convolutions
from convtool.passes.rule import Replacement, Site, require, rule

EXACT_TERMS = 256  # float32 holds a sum of this many products of two bytes exactly
_QUANTIZERS = ["QuantizeLinear", "com.microsoft.QuantizeLinear"]
_DEQUANTIZERS = ["DequantizeLinear", "com.microsoft.DequantizeLinear"]


def rounds_activations(graph: Graph) -> bool:
    """Whether the model quantizes while it runs.

    A difference in the last digit then moves some values by a whole step, so that no two runtimes
    agree on it more closely than 8 bits allow.
    """
    return any(map(_rounds_activation, graph.walk()))


def _rounds_activation(node: Node) -> bool:
    rounds = node.op.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm"))
    return rounds and not isinstance(node.inputs[0], Constant)


def describe_emulation(graph: Graph) -> list[str]:
    """A note for the summary, if 8-bit layers are going to work on floats."""

    def is_emulated(node: Node) -> bool:
        return node.op != "QuantizeLinear" or not (is_symmetric(node) or _is_offset_by_128(node))

    if not any(map(is_emulated, filter(_rounds_activation, graph.walk()))):
        return []
    return [
        "The runtime has no kernels for this model's kind of quantization, so those layers compute "
        "in floats. For 8-bit speed, build the float model with --precision int8."
    ]


def as_float(g: Emitter, x: Tensor) -> Tensor:
    if isinstance(x, Constant):
        return g.tensor(x.values.astype(np.float32))
    return g.cast(x, FLOAT32)


def centered(g: Emitter, q: Tensor, zero_point: Tensor | None) -> Tensor:
    values = as_float(g, q)
    return values if zero_point is None else g.Sub(values, as_float(g, zero_point))


def dequantized(g: Emitter, q: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return g.Mul(centered(g, q, zero_point), as_float(g, scale))


def rounded(g: Emitter, steps: Tensor, zero_point: Tensor | None, dtype: Any) -> Tensor:
    """`steps` is the value divided by its scale."""
    span = type_range(dtype)
    require(span, f"the runtime has no such form of {dtype.name}")
    shifted = plus(g, g.Round(steps), zero_point and as_float(g, zero_point))
    return g.cast(g.Clip(shifted, *(span or ())), dtype)


def quantized(
    g: Emitter, x: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: Any
) -> Tensor:
    return rounded(g, g.Div(as_float(g, x), as_float(g, scale)), zero_point, dtype)


def _spread(g: Emitter, values: Tensor | None, x: Tensor, axis: int, block: int = 0) -> Any:
    """A scale or zero point, made to broadcast against `x`."""
    if values is None or values.shape == ():
        return values
    if values.shape == (1,):
        return g.Squeeze(values)
    if block:
        blocks = g.Div(positions(g, size(g, x, axis)), block)
        return g.Gather(as_float(g, values), blocks, axis=axis)
    return with_trailing_axes(g, values, rank(x) - axis % rank(x) - 1)


def _is_offset_by_128(node: Node) -> bool:
    zero_point = node.known(2)
    is_byte = zero_point is not None and zero_point.dtype == np.uint8
    return is_byte and bool((zero_point == 128).all()) and node.known(1) is not None


@rule(op("QuantizeLinear", value("x"), name="node"), required=True)
def sign_activations(g: Site, node: Node, x: Tensor) -> Replacement:
    """uint8 Q/DQ with zero point 128 -> int8 Q/DQ with zero point 0"""
    users = node.output.consumers
    is_paired = all(user.kind == "DequantizeLinear" and _is_offset_by_128(user) for user in users)
    if not _is_offset_by_128(node) or not is_paired or node.output.is_output:
        return None
    q = g.like(node, x, node.known(1), _zeros(node), output_dtype=None)
    return {user.output: g.like(user, q, user.known(1), _zeros(user)) for user in users}


@rule(op("DequantizeLinear", value("q"), name="node"), required=True)
def sign_weights(g: Site, node: Node, q: Tensor) -> Replacement:
    """uint8 weights with zero point 128 -> int8 weights with zero point 0"""
    if not isinstance(q, Constant) or not _is_offset_by_128(node):
        return None
    return g.like(node, (q.values ^ 128).view(np.int8), node.inputs[1], _zeros(node))


def _zeros(node: Node) -> np.ndarray:
    return np.zeros_like(node.known(2), np.int8)


@lowering(_QUANTIZERS)
def quantize_in_float(
    g: Site,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    **attrs: Any,
) -> Replacement:
    """QuantizeLinear -> Clip(Round(x / scale) + zero point)"""
    scale, zero_point = (_spread(g, t, x, axis, block_size) for t in (scale, zero_point))
    return quantized(g, x, scale, zero_point, quantized_type(g.node))


def dequantize_in_float(
    g: Site,
    q: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Replacement:
    """DequantizeLinear -> (q - zero point) * scale"""
    dtype = numpy_type(output_dtype) if output_dtype else scale.dtype
    scale, zero_point = (_spread(g, t, q, axis, block_size) for t in (scale, zero_point))
    return g.cast(dequantized(g, q, scale, zero_point), dtype)


@rule(op(["Conv", "ConvTranspose"], name="node"), required=True)
def convolve_with_float_weights(g: Site, node: Node) -> Replacement:
    """Conv with int8 weights -> Conv with the same weights as floats"""
    x, w, *bias = node.inputs
    source = w.producer
    if not source or source.kind != "DequantizeLinear" or source.inputs[0].dtype != np.int8:
        return None
    if not lacks_int8_convolutions(g.target):
        return None
    q, scale = source.inputs[:2]
    weights = dequantize_in_float(g, q, scale, source.input(2), **source.attrs)
    return g.like(node, x, weights, *bias)


def quantized_dynamically(g: Emitter, x: Tensor) -> list[Tensor]:
    """The uint8 values, their scale and their zero point."""
    low, high = g.Min(g.ReduceMin(x, keepdims=0), 0), g.Max(g.ReduceMax(x, keepdims=0), 0)
    scale = g.Where(g.Equal(low, high), 1, g.Div(g.Sub(high, low), 255))
    zero_point = rounded(g, g.Neg(g.Div(low, scale)), None, np.dtype(np.uint8))
    return [quantized(g, x, scale, zero_point, zero_point.dtype), scale, zero_point]


@lowering("DynamicQuantizeLinear", always=True)
def quantize_dynamically(g: Site, x: Tensor) -> Replacement:
    """DynamicQuantizeLinear -> ReduceMin, ReduceMax, Round, Clip"""
    return quantized_dynamically(g, x)


def _per_row(g: Emitter, values: Tensor | None) -> Any:
    return g.Unsqueeze(values, [-1]) if values and values.rank == 1 else values


def _is_read_as_float(result: Tensor) -> bool:
    """Then sums past 2^24 are rounded anyway, and need not be taken in exact parts."""
    casts = all(user.op == "Cast" and user.output.dtype in FLOAT_TYPES for user in result.outputs)
    return casts and not result.is_output


def _as_integers(g: Emitter, *sums: Tensor) -> Tensor:
    return plus(g, *(g.cast(g.Round(total), np.int32) for total in sums))


@lowering("MatMulInteger", always=True)
def multiply_integers(
    g: Site, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Replacement:
    """MatMulInteger -> MatMul of floats, in parts whose sums are exact"""
    a, b = centered(g, a, _per_row(g, a_zero) if rank(a) > 1 else a_zero), centered(g, b, b_zero)
    if _is_read_as_float(g.node.output):
        return _as_floats(g, g.MatMul(a, b))
    inner = -2 if rank(b) > 1 else 0
    spans = [(at, at + EXACT_TERMS) for at in range(0, largest_size(b, inner), EXACT_TERMS)]
    return _as_integers(g, *(g.MatMul(part(g, a, -1, *s), part(g, b, inner, *s)) for s in spans))


def _as_floats(g: Site, total: Tensor) -> Replacement:
    return {cast.output: g.cast(total, cast.output.dtype) for cast in g.node.output.consumers}


@lowering("ConvInteger", always=True)
def convolve_integers(
    g: Site,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attrs: Any,
) -> Replacement:
    """ConvInteger -> Conv of floats, in parts whose sums are exact"""
    x, w = centered(g, x, x_zero), centered(g, w, _spread(g, w_zero, w, 0))
    if _is_read_as_float(g.node.output):
        return _as_floats(g, g.Conv(x, w, **attrs))
    channels, window = fixed_size(w, 1), math.prod(fixed_size(w, i) for i in range(2, rank(w)))
    require(window <= EXACT_TERMS, "its sums are too long to be exact in float32")
    step, sums = EXACT_TERMS // window, []
    by_group = np.arange(attrs.get("group", 1) * channels).reshape(-1, channels)
    for start in range(0, channels, step):
        taken = by_group[:, start : start + step].reshape(-1)
        inputs = x if step >= channels else g.Gather(x, taken, axis=1)
        sums.append(g.Conv(inputs, part(g, w, 1, start, start + step), **attrs))
    return _as_integers(g, *sums)


@lowering("QLinearMatMul", always=True)
def multiply_quantized(g: Site, *inputs: Tensor) -> Replacement:
    """QLinearMatMul -> MatMul of floats, scaled and rounded"""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    if rank(a) > 1:
        a_scale, a_zero, scale, zero_point = (
            _per_row(g, t) for t in (a_scale, a_zero, scale, zero_point)
        )
    total = g.MatMul(centered(g, a, a_zero), centered(g, b, b_zero))
    return requantized(g, total, a_scale, b_scale, scale, zero_point)


def requantized(
    g: Emitter, total: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero_point: Tensor
) -> Tensor:
    factor = g.Div(g.Mul(as_float(g, a_scale), as_float(g, b_scale)), as_float(g, scale))
    return rounded(g, g.Mul(total, factor), zero_point, zero_point.dtype)


@lowering("QLinearConv", always=True)
def convolve_quantized(g: Site, *inputs: Tensor, **attrs: Any) -> Replacement:
    """QLinearConv -> Conv of floats, scaled and rounded"""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, *bias = inputs
    weights = centered(g, w, _spread(g, w_zero, w, 0))
    total = g.Conv(centered(g, x, x_zero), weights, *(as_float(g, b) for b in bias), **attrs)
    return requantized(g, total, x_scale, _spread(g, w_scale, x, 1), scale, zero_point)


RULES = [
    sign_activations,
    sign_weights,
    quantize_in_float,
    lowering(_DEQUANTIZERS)(dequantize_in_float),
    convolve_with_float_weights,
    quantize_dynamically,
    multiply_integers,
    convolve_integers,
    multiply_quantized,
    convolve_quantized,
]
