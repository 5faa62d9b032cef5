"""Squeeze-and-excite: an average over the image, two tiny layers, and a gate."""

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.sizes import is_static
from convtool.passes.fuse.algebra import ENGINE_FLOATS, made_by
from convtool.passes.rule import ON_RTX, Replacement, Site, rule
from convtool.passes.speed.convs import CHANNELS_LAST, conv_2d
from convtool.passes.speed.views import at_most, reshape

LARGE_IMAGE = 2**20  # elements, over the batch, from which pooling beats reducing
LARGEST_WINDOW = 14
x = value("x")
AVERAGE = op(["GlobalAveragePool", "ReduceMean"], x, name="node")


def _averages_image(node: Node) -> bool:
    image = node.inputs[0]
    if image.rank != 4 or image.shape[2:] == (1, 1) or node.output.shape is None:
        return False
    axes = node.known(1) if node.op == "ReduceMean" else np.array([2, 3])
    return axes is not None and sorted(axes % 4) == [2, 3]


@rule(x + x * value("gate"))
def merge_gate_and_skip(g: Site, x: Tensor, gate: Tensor) -> Replacement:
    """x + x * gate -> x * (gate + 1), for a gate that is smaller than x"""
    if x.shape is None or gate.shape is None or at_most(*gate.shape) * 4 > at_most(*x.shape):
        return None
    return g.Mul(x, g.Add(gate, 1))


@rule(AVERAGE)
def average_before_widening(g: Site, node: Node, x: Tensor) -> Replacement:
    """Mean(1x1 Conv(x)) -> 1x1 Conv(Mean(x)), where x has fewer channels"""
    conv = conv_2d(x.producer)
    if not conv or not conv.is_pointwise or not _averages_image(node):
        return None
    outputs, inputs = conv.weights.shape[:2]
    if inputs >= outputs:
        return None
    return reshape(
        g, g.Conv(g.GlobalAveragePool(conv.x), conv.weights, conv.bias), node.output.shape
    )


def _window(size: int) -> int:
    if size <= LARGEST_WINDOW:
        return size
    return next(window for window in (8, 7, 6, 5, 4, 10, 9, 3, 2, 1) if size % window == 0)


@rule(AVERAGE, wins_on=ON_RTX, settings=(LARGE_IMAGE, LARGE_IMAGE // 8))
def average_in_windows(g: Site, node: Node, x: Tensor, *, setting: int) -> Replacement:
    """Mean(large image) -> Mean(AveragePool(image)), which leaves the activation with its Conv"""
    if not _averages_image(node) or not is_static(x.shape[2:]) or at_most(*x.shape) < setting:
        return None
    window = [_window(size) for size in x.shape[2:]]
    if window == [1, 1] or x.dtype not in ENGINE_FLOATS or made_by(x, "AveragePool"):
        return None
    y = g.AveragePool(x, kernel_shape=window, strides=window)
    return reshape(g, y if y.shape[2:] == (1, 1) else g.GlobalAveragePool(y), node.output.shape)


@rule(AVERAGE, wins_on=ON_RTX)
def average_channels_last(g: Site, node: Node, x: Tensor) -> Replacement:
    """Mean(image) -> Mean(Transpose(image)), the layout in which convolutions leave it"""
    if not _averages_image(node):
        return None
    y = g.ReduceMean(g.Transpose(x, perm=CHANNELS_LAST), [1, 2], keepdims=0)
    return reshape(g, y, node.output.shape)


@rule(op("Conv", name="node"), wins_on=ON_RTX)
def gate_as_gemm(g: Site, node: Node) -> Replacement:
    """1x1 Conv(one pixel) -> Gemm"""
    conv = conv_2d(node)
    if not conv or not conv.is_pointwise or conv.x.shape[2:] != (1, 1):
        return None
    weights = np.ascontiguousarray(conv.weights[:, :, 0, 0].T)
    y = g.Gemm(g.Flatten(conv.x), weights, conv.bias if conv.bias.any() else None)
    return g.Unsqueeze(y, [2, 3])


EARLY = [merge_gate_and_skip, average_before_widening]
LATE = [average_in_windows, average_channels_last, gate_as_gemm]
