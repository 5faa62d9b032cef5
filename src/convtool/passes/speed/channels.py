"""Channel counts that are no multiple of 8 get slower kernels, or a padding kernel of their own."""

from typing import Any

import numpy as np

from convtool.graph.cost import elements
from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import op
from convtool.passes.fuse.algebra import credit
from convtool.passes.fuse.groups import ACTIVATIONS
from convtool.passes.fuse.linear import Layer, layer_of
from convtool.passes.rule import ON_RTX, Replacement, Site, rule
from convtool.passes.speed.convs import ALIGNMENT, aligned, padded

WIDE = 1024  # outputs from which a padded layer pays for the Slice after it
LAYER = op(["Conv", "Gemm", "MatMul"], name="node")


def _dense(node: Node | None) -> Layer | None:
    layer = layer_of(node)
    if not node or not layer or node.op == "ConvTranspose" or node.attrs.get("group", 1) != 1:
        return None
    is_plain = layer.x is node.inputs[0] and layer.bias.ndim < 2 and not node.attrs.get("transA")
    return layer if is_plain else None


def _widened(g: Site, layer: Layer, size: int) -> Tensor:
    weights = padded(layer.weights.values, int(layer.inputs_first), size)
    bias = padded(np.broadcast_to(layer.bias, layer.channels[1]), 0, size).astype(weights.dtype)
    return g.like(layer.node, layer.x, weights, bias if bias.any() else None, beta=None)


def _passes_channels(node: Node, x: Tensor, channels: int, axis: int) -> bool:
    """Whether the node treats each channel on its own, and turns a zero into a finite value."""
    others = [t for t in node.inputs if t.name and t is not x]
    if not all(isinstance(t, Constant) for t in others) or node.output.shape is None:
        return False
    if node.kind == "Conv":
        is_depthwise = node.attrs.get("group") == channels == node.output.shape[1]
        return is_depthwise and node.inputs[0] is x and axis == 1 - len(x.shape)
    per_channel = (channels, *[1] * (-1 - axis))
    fit = all(elements(t) == 1 or t.shape[axis:] == per_channel for t in others)
    return node.kind in ACTIVATIONS | {"Add", "Mul"} and fit and node.output.shape == x.shape


def _widened_step(g: Site, step: Node, old: Tensor, new: Tensor, axis: int) -> Tensor:
    size, is_conv = new.shape[axis], step.op == "Conv"

    def operand(tensor: Tensor) -> Any:
        if isinstance(tensor, Constant) and (is_conv or tensor.values.size > 1):
            return padded(tensor.values, 0 if is_conv else axis, size)
        return new if tensor is old else tensor

    return g.like(step, *map(operand, step.inputs), **{"group": size} if is_conv else {})


@rule(LAYER, wins_on=ON_RTX)
def pad_inner_channels(g: Site, node: Node) -> Replacement:
    """Conv(Act(Conv(x) with 6 channels)) -> the same with 8, two of which nothing reads"""
    layer = _dense(node)
    if not layer or not layer.channels[1] % ALIGNMENT or node.output.shape is None:
        return None
    channels, axis, size = layer.channels[1], layer.output_axis, aligned(layer.channels[1])
    chain: list[Node] = []
    last = node.output
    while (user := last.sole_consumer) and _passes_channels(user, last, channels, axis):
        chain, last = [*chain, user], user.output
    readers = [r for r in map(_dense, last.consumers) if r and r.x is last and r.input_axis == axis]
    if last.is_output or not readers or len(readers) != len(last.consumers):
        return None
    y, before = _widened(g, layer, size), node.output
    for step in chain:
        credit(g, step)
        y, before = _widened_step(g, step, before, y, axis), step.output
    results = {}
    for reader in readers:
        credit(g, reader.node)
        g.name = reader.node.name
        weights = padded(reader.weights.values, int(not reader.inputs_first), size)
        results[reader.node.output] = g.like(reader.node, y, weights, *reader.node.inputs[2:])
    return results


@rule(LAYER, wins_on=ON_RTX)
def pad_wide_outputs(g: Site, node: Node) -> Replacement:
    """MatMul(x) with 6625 outputs -> Slice(MatMul(x) with 6632)"""
    layer = _dense(node)
    if not layer or layer.channels[1] < WIDE or not layer.channels[1] % ALIGNMENT:
        return None
    channels, axis = layer.channels[1], layer.output_axis
    y, last, user = _widened(g, layer, aligned(channels)), node.output, node.output.sole_consumer
    if user and user.op == "Add" and _passes_channels(user, last, channels, axis):
        y, last = _widened_step(g, user, last, y, axis), user.output
    return {last: g.Slice(y, [0], [channels], [axis])}


RULES = [pad_inner_channels, pad_wide_outputs]
