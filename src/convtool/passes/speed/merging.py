"""Fewer, larger layers: in a row, in parallel, and side by side."""

from itertools import accumulate, pairwise

import numpy as np

from convtool.graph.ir import FLOAT32, Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.graph.protos import freeze
from convtool.passes.fuse.algebra import Affine, affine_step, along, credit
from convtool.passes.fuse.linear import layer_of, stored
from convtool.passes.rule import ON_RTX, Replacement, Site, require, rule
from convtool.passes.speed.convs import Conv2d, conv_2d, emit_conv

NARROW = 2**15  # weights; a 1x1 layer with no more than these waits on memory, not on arithmetic
IN_A_ROW = op("Conv", op("Conv", name="first"), name="second")


def _in_a_row(first: Node, second: Node) -> tuple[Conv2d, Conv2d, int] | None:
    """Both convolutions, and how many weights a merged one would have."""
    a, b = conv_2d(first), conv_2d(second)
    if not a or not b or a.groups != 1 or not b.is_pointwise:
        return None
    return a, b, len(b.weights) * a.weights[0].size


def _merged(g: Site, a: Conv2d, b: Conv2d) -> Tensor:
    outer, dtype = b.weights[:, :, 0, 0].astype(FLOAT32), a.weights.dtype
    weights = stored(np.tensordot(outer, a.weights.astype(FLOAT32), 1), dtype)
    bias = stored(outer @ a.bias.astype(FLOAT32) + b.bias, dtype)
    return emit_conv(g, a.x, weights, bias, strides=a.strides, pads=a.pads)


@rule(IN_A_ROW)
def merge_convs_in_a_row(g: Site, first: Node, second: Node) -> Replacement:
    """1x1 Conv(Conv(x)) -> Conv(x), if that takes no more arithmetic"""
    if not (found := _in_a_row(first, second)):
        return None
    a, b, size = found
    return _merged(g, a, b) if size <= a.weights.size + b.weights.size else None


@rule(IN_A_ROW, wins_on=ON_RTX)
def merge_narrow_convs(g: Site, first: Node, second: Node) -> Replacement:
    """1x1 Conv(Conv(x)) -> Conv(x) with more arithmetic, where memory sets the pace"""
    found = _in_a_row(first, second)
    return _merged(g, *found[:2]) if found and found[2] <= NARROW else None


def _as_conv(tensor: Tensor, like: Conv2d) -> Conv2d | None:
    """`like.x * scale + shift`, or `like.x` itself, as a 1x1 convolution with the same groups."""
    outputs, per_group = like.weights.shape[:2]
    total = Affine(tensor, tensor)
    for _ in range(2):
        if total.x is not like.x and (step := affine_step(total.x.producer)):
            total = step.then(total)
    scale, shift = along(total.scale, -3, outputs), along(total.shift, -3, outputs)
    if total.x is not like.x or scale is None or shift is None or outputs != like.x.shape[1]:
        return None
    weights = np.zeros((outputs, per_group, 1, 1))
    weights[np.arange(outputs), np.arange(outputs) % per_group, 0, 0] = scale
    return Conv2d(like.x, weights, shift, like.groups, [1, 1], [0] * 4)


def _branch(tensor: Tensor, like: Conv2d) -> tuple[np.ndarray, np.ndarray] | None:
    """The tensor as weights and bias of a convolution that is otherwise the same as `like`."""
    conv = _as_conv(tensor, like) or (tensor.sole_consumer and conv_2d(tensor.producer))
    if not conv or conv.x is not like.x or conv.weights.shape[:2] != like.weights.shape[:2]:
        return None
    margins = np.subtract(like.pads, conv.pads).reshape(2, 2).T
    is_centred = margins.min() >= 0 and list(margins.sum(1) + conv.kernel) == like.kernel
    if not is_centred or conv.strides != like.strides:
        return None
    return np.pad(conv.weights, [(0, 0), (0, 0), *margins]), conv.bias


@rule(op("Conv", name="node") + value("other"))
def merge_parallel_convs(g: Site, node: Node, other: Tensor) -> Replacement:
    """Conv(x) + smaller Conv(x), Conv(x) + x * scale + shift -> Conv(x)"""
    conv = conv_2d(node)
    branch = conv and other is not node.output and _branch(other, conv)
    if not conv or not branch:
        return None
    weights, bias = (
        stored(a + b, conv.weights.dtype)
        for a, b in zip((conv.weights, conv.bias), branch, strict=True)
    )
    return emit_conv(
        g, conv.x, weights, bias, strides=conv.strides, pads=conv.pads, group=conv.groups
    )


@rule(op(["Conv", "MatMul"], value("x"), constant("weights"), name="node"), wins_on=())
def merge_siblings(g: Site, node: Node, x: Tensor, weights: Constant) -> Replacement:
    """Conv(x, a), Conv(x, b) -> Slices of Conv(x, a and b), for MatMul too"""
    is_conv = node.op == "Conv"

    def signature(other: Node) -> tuple | None:
        layer = layer_of(other)
        if not layer or not (layer.x is x is other.inputs[0]) or other.attrs.get("group", 1) != 1:
            return None
        return other.op, freeze(other.attrs), layer.weights.shape[1:] if is_conv else ()

    own = signature(node)
    siblings = [other for other in x.consumers if own and signature(other) == own]
    if len(siblings) < 2 or not all(other.output.is_used for other in siblings):
        return None
    credit(g, *siblings)
    parts = [other.known(1) for other in siblings]
    widths = [part.shape[0 if is_conv else 1] for part in parts]
    bias = [
        other.known(2, np.zeros(n, weights.dtype))
        for other, n in zip(siblings, widths, strict=True)
    ]
    y = g.like(
        node,
        x,
        np.concatenate(parts, 0 if is_conv else 1),
        np.concatenate(bias) if is_conv else None,
    )
    ranges = pairwise(accumulate(widths, initial=0))
    return {
        other.output: g.Slice(y, [start], [end], [1 if is_conv else -1])
        for other, (start, end) in zip(siblings, ranges, strict=True)
    }


@rule(
    op(["LayerNormalization", "RMSNormalization"], value("x"), constant("scale"), name="norm"),
    wins_on=ON_RTX,
)
def fold_norm_into_weights(g: Site, norm: Node, x: Tensor, scale: Constant) -> Replacement:
    """MatMul(Norm(x, scale, bias)) -> MatMul(Norm(x)) with other weights and bias"""
    shift, layers = norm.known(2, np.zeros(())), [layer_of(user) for user in norm.output.consumers]
    if shift is None or norm.output.is_output or scale.shape != (x.shape or ())[-1:]:
        return None
    if shift.ndim > 1 or ((scale.values == 1).all() and not shift.any()):
        return None
    takers = [layer for layer in layers if layer and layer.input_axis == -1]
    require(len(takers) == len(layers), "its result is also needed as it is")
    plain = g.like(norm, x, np.ones_like(scale.values))
    shift = np.broadcast_to(shift, scale.shape).astype(np.float64)
    return {t.node.output: t.preceded_by(plain, scale.values, shift).emit(g) for t in takers}


RULES = [merge_convs_in_a_row, merge_narrow_convs, merge_parallel_convs]
