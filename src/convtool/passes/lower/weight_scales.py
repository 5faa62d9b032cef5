"""TensorRT-RTX applies per-channel weight scales in a kernel of their own, after the product.

Until then it holds a matrix product's unscaled sums in fp16, where they overflow. A scale for the
whole weight is applied before they are stored, so each channel's scale is split into such a one and
a Mul. Convolutions are left alone: they hold their sums in fp32, and give inf once they are split.
"""

import math

import ml_dtypes
import numpy as np

from convtool.graph.composite import FUSED, PREVIOUS, Step, steps_of
from convtool.graph.cost import MOVES_DATA
from convtool.graph.ir import FLOAT16, Node, Tensor
from convtool.graph.pattern import op
from convtool.passes.rule import ON_RTX, Replacement, Site, rule

PRODUCTS = ("Gemm", "MatMul")
LARGEST_SUM = 2**15
_LARGEST_CODE = {np.dtype(np.int8): 128, np.dtype(ml_dtypes.float8_e4m3fn): 448}
_LEAST_EXPONENT = -24  # of fp16


def dequantizer_of(tensor: Tensor) -> Node | None:
    """The DequantizeLinear whose values `tensor` holds, in whatever arrangement."""
    while tensor.producer and tensor.producer.op in MOVES_DATA - {"Cast"}:
        tensor = tensor.producer.inputs[0]
    node = tensor.producer
    return node if node and node.op == "DequantizeLinear" else None


def output_axis(product: Step) -> int:
    """Of the weights."""
    return 0 if product.kind == "Conv" or product.attrs.get("transB") else 1


@rule(op([*PRODUCTS, FUSED], name="layer"), required=True)
def split_weight_scales(g: Site, layer: Node) -> Replacement:
    """MatMul(DQ(x), DQ(w, scales)) in fp16 -> MatMul(DQ(x), DQ(w, s)) * (scales / s)"""
    head, *rest = steps_of(layer)
    if g.target.runtime not in ON_RTX or head.kind not in PRODUCTS or layer.output.dtype != FLOAT16:
        return None
    source, slot, *bias = head.operands
    stored = _stored_weights(layer.inputs[slot], head)
    rounded = dequantizer_of(layer.inputs[source])
    if not stored or not rounded or (step := rounded.known(1)) is None or step.size != 1:
        return None
    codes, scales = stored
    largest = _LARGEST_CODE[codes.dtype] * _LARGEST_CODE.get(rounded.inputs[0].dtype, 0)
    worst = largest * abs(float(step.item())) * (codes.size // scales.size)
    if not 0 < worst < math.inf:
        return None
    # A power of two keeps the split exact. It does not depend on the weights' values, because
    # TensorRT merges products that read one input only if their scales are equal.
    common = 2.0 ** min(max(math.floor(math.log2(LARGEST_SUM / worst)), _LEAST_EXPONENT), 0)
    factors = scales.astype(np.float32) / np.float32(common)
    if np.abs(factors).max() > np.finfo(np.float16).max:
        return None
    inputs = [*layer.inputs, g.tensor(factors, FLOAT16)]
    inputs[slot] = g.DequantizeLinear(codes, np.float16(common), np.zeros((), codes.dtype))
    attrs = {name: value for name, value in head.attrs.items() if name != "beta"}
    steps = [Step(head.kind, attrs, (source, slot)), Step("Mul", {}, (PREVIOUS, len(inputs) - 1))]
    for index in (index for index in bias if inputs[index].name):
        if (beta := head.attrs.get("beta", 1)) != 1:
            inputs[index] = g.Mul(inputs[index], beta)
        steps.append(Step("Add", {}, (PREVIOUS, index)))
    return g.op(FUSED, *inputs, steps=[*steps, *rest])


def _stored_weights(weights: Tensor, product: Step) -> tuple[np.ndarray, np.ndarray] | None:
    """The 8-bit values as the product reads them, if each output channel has a scale."""
    node, order = weights.producer, None
    if node and node.op == "Transpose":  # as PyTorch exports a linear layer
        order, node = node.attrs.get("perm", (1, 0)), node.inputs[0].producer
    if not node or node.kind != "DequantizeLinear" or node.attrs.get("block_size"):
        return None
    codes, scales = node.known(0), node.known(1)
    if codes is None or scales is None or scales.size < 2 or codes.dtype not in _LARGEST_CODE:
        return None
    is_symmetric = (zeros := node.known(2, np.zeros(()))) is not None and not zeros.any()
    order = order or range(codes.ndim)
    if not is_symmetric or not len(order) == codes.ndim == 2:
        return None
    is_by_output = order[output_axis(product)] == node.attrs.get("axis", 1) % codes.ndim
    return (np.ascontiguousarray(codes.transpose(order)), scales) if is_by_output else None
