"""A copy of a graph whose convolutions and matrix products round on the CPU as they do on a GPU.

TensorRT sums fp16 products in fp16: tensor cores round after every 16 of them, and depthwise
kernels after each. The order is the kernel's own, so the copy takes one rounding's error and
enlarges it to that of all the steps. With TF32, an fp32 layer reads only 10 bits of each fraction.
"""

import math

import numpy as np

from convtool.graph.composite import spell_in_place
from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT16, FLOAT32, Constant, Graph, Node, Tensor
from convtool.graph.order import tidy
from convtool.graph.sizes import is_static

PRODUCTS_PER_STEP = 16
_SUMS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def as_on_gpu(graph: Graph, half_sums: bool = True, tf32: bool = False) -> Graph:
    copy = graph.clone()
    spell_in_place(copy)
    nodes = []
    for node in copy.nodes:
        g, output = Emitter(node.name), node.output
        is_sum = _is_float_sum(node)
        if half_sums and is_sum and output.dtype == FLOAT16 and (steps := _roundings(node)) > 2:
            _sum_in_half(g, node, steps)
        elif tf32 and is_sum and output.dtype == FLOAT32 and not _is_depthwise(node):
            g.like(node, *(_as_tf32(g, t) for t in node.inputs[:2]), *node.inputs[2:])
        if g.nodes:
            node.detach()
            g.nodes[-1].outputs = [output]
        nodes += g.nodes or [node]
    copy.nodes = nodes
    tidy(copy)
    return copy


def _is_float_sum(node: Node) -> bool:
    return (
        node.kind in _SUMS
        and node.output.dtype is not None
        and all(t.shape for t in node.inputs[:2])
        and not any(t.producer and t.producer.op == "DequantizeLinear" for t in node.inputs[:2])
    )


def _is_depthwise(node: Node) -> bool:
    return node.op == "Conv" and node.attrs.get("group", 1) > 1 and node.inputs[1].shape[1] == 1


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
    return products if _is_depthwise(node) else products / PRODUCTS_PER_STEP


def _sum_in_half(g: Emitter, node: Node, steps: float) -> None:
    """Sums grow from zero, so on average a step adds half the squared error of the last."""
    x, weights, *bias = (g.cast(tensor, FLOAT32) for tensor in node.inputs if tensor.name)
    sums = [g.like(node, x, weights, *bias)]
    if _is_depthwise(node) and isinstance(node.inputs[1], Constant):
        sums.append(g.like(node, x, _up_to_peak(node.inputs[1].values), *bias))
    total = sums[0]
    for exact in sums:
        error = g.Sub(g.cast(g.cast(exact, FLOAT16), FLOAT32), exact)
        total = g.Add(total, g.Mul(error, math.sqrt(steps / 2 / len(sums))))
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
