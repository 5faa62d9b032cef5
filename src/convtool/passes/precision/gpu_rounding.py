"""A copy of a graph that rounds on the CPU as it does on a GPU.

TensorRT sums fp16 products in fp16: tensor cores round after every 16 of them, and depthwise
kernels after each. The order is the kernel's own, so the copy takes one rounding's error and
enlarges it to that of all the steps. The bias comes after that, and a HardSigmoid rounds its slope
and each of its steps. With TF32, an fp32 layer reads only 10 bits of each fraction.
"""

import math

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT16, FLOAT32, Constant, Graph, Node, Tensor
from convtool.graph.sizes import is_static
from convtool.passes.precision.products import is_depthwise, is_product, respelled, uses_tf32

PRODUCTS_PER_STEP = 16


def as_on_gpu(graph: Graph, half_sums: bool = True, tf32: bool = False) -> Graph:
    def respell(g: Emitter, node: Node) -> None:
        in_half = half_sums and node.output.dtype is not None and node.output.dtype == FLOAT16
        if in_half and node.kind == "HardSigmoid":
            slope, offset = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
            g.Clip(g.Add(g.Mul(node.inputs[0], slope), offset), 0, 1)
        elif in_half and is_product(node):
            _sum_in_half(g, node)
        elif tf32 and uses_tf32(node):
            g.like(node, *(_as_tf32(g, t) for t in node.inputs[:2]), *node.inputs[2:])

    return respelled(graph, respell) if half_sums or tf32 else graph


def _roundings(node: Node) -> float:
    x, weights = (tensor.shape for tensor in node.inputs[:2])
    if node.op in ("MatMul", "Gemm"):
        summed, spread = x[:1] if node.attrs.get("transA") else x[-1:], 1
    elif node.op == "Conv":
        summed, spread = weights[1:], 1
    else:
        summed = (weights[0], *weights[2:])
        spread = node.attrs.get("group", 1) * math.prod(node.attrs.get("strides", [1]))
    products = math.prod(summed) / spread if is_static(summed) else 0
    return products if is_depthwise(node) else products / PRODUCTS_PER_STEP


def _sum_in_half(g: Emitter, node: Node) -> None:
    """Sums grow from zero, so on average a step adds half the squared error of the last."""
    x, weights, *bias = (g.cast(tensor, FLOAT32) for tensor in node.inputs if tensor.name)
    sums = [g.like(node, x, weights)]
    if is_depthwise(node) and isinstance(node.inputs[1], Constant):
        sums.append(g.like(node, x, _up_to_peak(node.inputs[1].values)))
    total, gain = sums[0], math.sqrt(max(_roundings(node) / 2, 1) / len(sums))
    for exact in sums:
        total = g.Add(total, g.Mul(g.Sub(g.cast(g.cast(exact, FLOAT16), FLOAT32), exact), gain))
    if bias and node.op == "Gemm":
        total = g.Add(total, g.Mul(bias[0], node.attrs.get("beta", 1.0)))
    elif bias:
        total = g.Add(total, g.Reshape(bias[0], [-1, *[1] * (len(x.shape) - 2)]))
    g.cast(total, FLOAT16)


def _up_to_peak(weights: np.ndarray) -> np.ndarray:
    """Each filter's taps up to its largest partial sum. On a flat image, the rest cancel that."""
    taps = weights.reshape(len(weights), -1).astype(FLOAT32)
    peak = np.abs(taps.cumsum(axis=1)).argmax(axis=1, keepdims=True)
    return np.where(np.arange(taps.shape[1]) <= peak, taps, 0).reshape(weights.shape)


def _as_tf32(g: Emitter, x: Tensor) -> Tensor:
    """Veltkamp's splitting drops the last 13 bits."""
    spread = g.Mul(x, 2.0**13 + 1)
    return g.Sub(spread, g.Sub(spread, x))
