"""A layer with few outputs and long sums fills only a corner of the GPU. Split, it fills more."""

from functools import reduce

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op
from convtool.passes.fuse.linear import layer_of
from convtool.passes.rule import ON_RTX, Replacement, Site, rule
from convtool.passes.speed.convs import conv_2d
from convtool.passes.speed.views import at_most, reshape

FEW_OUTPUTS = 160_000
FEWEST_ROWS = 16  # below this, reading the weights sets the pace


def _total(g: Site, parts: Tensor, count: int, axis: int) -> Tensor:
    return reduce(g.Add, g.multi("Split", count, parts, axis=axis, num_outputs=count))


@rule(op(["MatMul", "Gemm"], name="node"), wins_on=ON_RTX, settings=(2, 4, 8))
def split_long_matmuls(g: Site, node: Node, *, setting: int) -> Replacement:
    """MatMul(few rows, a tall matrix) -> the sum of a batched MatMul over parts of the rows"""
    layer, shape = layer_of(node), node.output.shape
    if not layer or shape is None or layer.input_axis != -1 or node.attrs.get("alpha", 1) != 1:
        return None
    (depth, width), rows = layer.channels, at_most(*shape[:-1])
    if depth < 1536 or depth % (32 * setting) or not FEWEST_ROWS <= rows <= FEW_OUTPUTS / width:
        return None
    weights = layer.weights.values if layer.inputs_first else layer.weights.values.T
    x = g.Transpose(g.Reshape(layer.x, [-1, setting, depth // setting]), perm=[1, 0, 2])
    y = reshape(g, _total(g, g.MatMul(x, weights.reshape(setting, -1, width)), setting, 0), shape)
    return g.Add(y, layer.bias.astype(weights.dtype)) if layer.bias.any() else y


@rule(op("Conv", name="node"), wins_on=ON_RTX, settings=(4, 2, 8))
def split_long_convs(g: Site, node: Node, *, setting: int) -> Replacement:
    """Conv(few pixels, many channels) -> the sum of a grouped Conv's parts"""
    conv = conv_2d(node)
    if not conv or conv.groups != 1 or conv.weights[0].size < 1024:
        return None
    (outputs, inputs), size = conv.weights.shape[:2], at_most(*node.output.shape)
    if (
        inputs % (32 * setting)
        or not FEWEST_ROWS * outputs <= size <= 64 * conv.weights[0].size
        or size > FEW_OUTPUTS
    ):
        return None
    weights = np.concatenate(np.split(conv.weights, setting, axis=1))
    parts = g.Conv(conv.x, weights, strides=conv.strides, pads=conv.pads, group=setting)
    y = _total(g, parts, setting, 1)
    return g.Add(y, conv.bias[:, None, None]) if conv.bias.any() else y


RULES = [split_long_matmuls, split_long_convs]
