"""The operators that ONNX Runtime's quantizer writes."""

from typing import Any

import ml_dtypes
import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import HALF_TYPES, Tensor
from convtool.passes.lower.lowering import contrib
from convtool.passes.lower.notation import move_axis, plus, values_of
from convtool.passes.lower.quantized import (
    as_float,
    centered,
    dequantized,
    quantized,
    quantized_dynamically,
    requantized,
)
from convtool.passes.rule import Replacement, Site, require

_INT4_BLOCKS = (32, 64, 128)


def integer_product(
    g: Emitter, a: Tensor, a_scale: Tensor, a_zero: Any, b: Tensor, b_scale: Tensor, b_zero: Any
) -> Tensor:
    total = g.MatMul(centered(g, a, a_zero), centered(g, b, b_zero))
    return g.cast(g.Mul(total, g.Mul(as_float(g, a_scale), as_float(g, b_scale))), b_scale.dtype)


@contrib("MatMulIntegerToFloat")
def expand_integer_product(
    g: Site,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Replacement:
    """MatMulIntegerToFloat -> MatMul of floats, scaled"""
    return plus(g, integer_product(g, a, a_scale, a_zero, b, b_scale, b_zero), bias)


@contrib("DynamicQuantizeMatMul")
def expand_dynamic_product(
    g: Site,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Replacement:
    """DynamicQuantizeMatMul -> rounding to 8 bits, then MatMul of floats, scaled"""
    q, scale, zero_point = quantized_dynamically(g, a)
    return plus(g, integer_product(g, q, scale, zero_point, b, b_scale, b_zero), bias)


@contrib("QGemm")
def expand_quantized_gemm(
    g: Site, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Replacement:
    """QGemm -> Gemm of floats, scaled and rounded"""
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero_point = inputs + (None,) * (
        9 - len(inputs)
    )
    weights = centered(g, g.Transpose(b, perm=[1, 0]) if transB else b, b_zero)
    total = g.Gemm(centered(g, a, a_zero), weights, bias and as_float(g, bias), transA=transA)
    if scale is None:
        return g.Mul(total, g.Mul(g.Mul(a_scale, alpha), b_scale))
    return requantized(g, total, g.Mul(a_scale, alpha), b_scale, scale, zero_point)


@contrib(
    *(
        f"QLinear{op}"
        for op in "Add AveragePool GlobalAveragePool LeakyRelu Mul Sigmoid Softmax Where".split()
    ),
    "QLinearConcat",
)
def compute_dequantized(
    g: Site, *inputs: Any, channels_last: int = 0, opset: int = 13, **attrs: Any
) -> Replacement:
    """QLinearAdd and its kin -> dequantize, the plain operator, quantize"""
    op, rest = g.node.op.removeprefix("QLinear"), list(inputs)
    conditions = [rest.pop(0)] if op == "Where" else []
    if op == "Concat":
        rest = [*rest[2:], *rest[:2]]
    *triples, scale, zero_point = rest + [None] * (len(rest) % 3 == 1)
    operands = [dequantized(g, *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    x = operands[0]
    if op == "Softmax" and opset < 13:
        y = g.Reshape(g.Softmax(g.Flatten(x, axis=attrs.get("axis", -1))), g.Shape(x))
    elif channels_last:
        y = move_axis(g, g.op(op, move_axis(g, x, -1, 1), **attrs), 1, -1)
    else:
        y = g.op(op, *conditions, *operands, **attrs)
    return quantized(g, y, scale, zero_point, triples[0].dtype)


@contrib("QEmbedLayerNormalization")
def dequantize_embeddings(g: Site, *inputs: Any, **attrs: Any) -> Replacement:
    """QEmbedLayerNormalization -> EmbedLayerNormalization with float tables"""
    triples = zip(inputs[2:7], inputs[8:13], inputs[13:], strict=True)
    tables = [q and dequantized(g, q, scale, zero_point) for q, scale, zero_point in triples]
    kind, count = "com.microsoft.EmbedLayerNormalization", len(g.node.outputs)
    return g.multi(kind, count, *inputs[:2], *tables, inputs[7], **attrs)


@contrib("DynamicQuantizeLSTM")
def dequantize_recurrence(g: Site, x: Tensor, *inputs: Any, **attrs: Any) -> Replacement:
    """DynamicQuantizeLSTM -> LSTM with float weights, which does not round its state"""
    weights = []
    for q, scale, zero_point in zip(inputs[:2], inputs[7::2], inputs[8::2], strict=True):
        by_gate = (g.Reshape(as_float(g, t), [0, -1, 1]) for t in (scale, zero_point))
        weights.append(dequantized(g, move_axis(g, q, 1, 2), *by_gate))
    return g.multi("LSTM", len(g.node.outputs), x, *weights, *inputs[2:7], **attrs)


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """Along the last axis, lowest bits first."""
    require(bits in (2, 4, 8), f"its values have {bits} bits")
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(*packed.shape[:-1], -1)


@contrib("MatMulNBits")
def unpack_weights(
    g: Site,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Replacement:
    """MatMulNBits -> MatMul with int4 weights where the runtime has them, else with floats"""
    codes = _unpacked(values_of(packed).reshape(N, -1), bits)[:, :K].T
    steps = values_of(scales).reshape(N, -1).T
    is_blockwise = groups is None and block_size in _INT4_BLOCKS and K % block_size == 0
    is_symmetric = zero_points is None and (steps > 0).all()  # TensorRT has no negative scales
    if bits == 4 and is_symmetric and is_blockwise and x.dtype in HALF_TYPES:
        signed = (codes.astype(np.int8) - 8).astype(ml_dtypes.int4)
        w = g.DequantizeLinear(signed, steps, axis=0, block_size=block_size)
        return plus(g, g.MatMul(x, w), bias)
    blocks = values_of(groups, np.arange(K) // block_size)[:K]
    offsets = values_of(zero_points, np.full(steps.T.shape, 2.0 ** (bits - 1))).reshape(N, -1)
    offsets = _unpacked(offsets, bits) if offsets.dtype == np.uint8 else offsets
    weights = codes - offsets.T.astype(np.float32)[blocks]
    weights *= steps.astype(np.float32)[blocks]
    return plus(g, g.MatMul(x, weights), bias)


@contrib("GatherBlockQuantized")
def unpack_table(
    g: Site,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Replacement:
    """GatherBlockQuantized -> Gather from a table of floats"""
    codes, steps = values_of(table), values_of(scales).astype(np.float32)
    is_packed, offsets = codes.dtype == np.uint8, values_of(zero_points)
    if is_packed:
        codes, offsets = (
            _unpacked(codes, bits),
            offsets if offsets is None else _unpacked(offsets, bits),
        )
    if offsets is None:
        offsets = np.full(steps.shape, 2 ** (bits - 1) if is_packed else 0)
    blocks = np.arange(codes.shape[quantize_axis]) // block_size
    values = codes.astype(np.float32) - offsets.astype(np.float32).take(blocks, quantize_axis)
    values *= steps.take(blocks, quantize_axis)
    return g.Gather(values.astype(scales.dtype), indices, axis=gather_axis)


RULES = [
    expand_integer_product,
    expand_dynamic_product,
    expand_quantized_gemm,
    compute_dequantized,
    dequantize_embeddings,
    dequantize_recurrence,
    unpack_weights,
    unpack_table,
]
