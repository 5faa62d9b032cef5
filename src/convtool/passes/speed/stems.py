"""Strided convolutions on an image's few channels leave tensor cores nearly empty."""

import numpy as np

from convtool.graph.ir import Node
from convtool.graph.pattern import op
from convtool.graph.sizes import exact_quotient
from convtool.passes.rule import ON_RTX, Replacement, Site, require, rule
from convtool.passes.speed.convs import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Conv2d,
    aligned,
    conv_2d,
    emit_conv,
    pad_channels,
    padded,
)
from convtool.passes.speed.views import View, materialize, reshape

FEW_CHANNELS = 4
LARGE_KERNEL = 5  # smaller stems are bound by memory, not by arithmetic
CONV = op("Conv", name="node")


def _stem(node: Node) -> Conv2d | None:
    conv = conv_2d(node)
    if not conv or conv.groups != 1 or conv.weights.shape[1] > FEW_CHANNELS:
        return None
    return conv if min(conv.strides) > 1 and conv.kernel != conv.strides else None


def _in_blocks(weights: np.ndarray, axis: int, block: int, start: int, count: int) -> np.ndarray:
    """Lays a kernel axis from position `start` over `count` blocks, and splits it by block."""
    widths = [(0, 0)] * weights.ndim
    widths[axis] = (start, count * block - start - weights.shape[axis])
    return np.pad(weights, widths).reshape(
        *weights.shape[:axis], count, block, *weights.shape[axis + 1 :]
    )


@rule(CONV, wins_on=ON_RTX, settings=(8, 4, 16))
def pack_stem_columns(g: Site, node: Node, *, setting: int) -> Replacement:
    """Conv(3 channels, stride 2) -> a Conv that reads 8 columns as channels and writes 4"""
    conv, block = _stem(node), setting
    if not conv or conv.kernel[1] < LARGE_KERNEL or block % conv.strides[1]:
        return None
    (batch, _, height, width), stride = conv.x.shape, conv.strides[1]
    blocks, columns = exact_quotient(width, block), block // stride
    require(
        blocks is not None and blocks * columns == node.output.shape[3],
        f"the width is not always a multiple of {block}, or the padding does not keep it",
    )
    assert blocks is not None
    before = -(-conv.pads[1] // block)
    first = before * block - conv.pads[1]
    count = max(-(-(first + block - stride + conv.kernel[1]) // block), before + 1)
    wide = padded(conv.weights, 1, FEW_CHANNELS)
    shifted = [_in_blocks(wide, 3, block, first + i * stride, count) for i in range(columns)]
    weights = np.concatenate(shifted).transpose(0, 4, 1, 2, 3)

    x = g.Transpose(pad_channels(g, conv, FEW_CHANNELS), perm=CHANNELS_LAST)
    x = reshape(g, x, [batch, height, blocks, block * FEW_CHANNELS])
    y = emit_conv(
        g,
        g.Transpose(x, perm=CHANNELS_FIRST),
        weights.reshape(len(weights), -1, conv.kernel[0], count),
        np.tile(conv.bias, columns),
        strides=[conv.strides[0], 1],
        pads=[conv.pads[0], before, conv.pads[2], count - 1 - before],
    )
    y = reshape(
        g, g.Transpose(y, perm=CHANNELS_LAST), [node.output.shape[i] for i in CHANNELS_LAST]
    )
    return g.Transpose(y, perm=CHANNELS_FIRST)


@rule(CONV, wins_on=ON_RTX)
def stem_as_space_to_depth(g: Site, node: Node) -> Replacement:
    """Conv(3 channels, stride 2) -> Conv(SpaceToDepth(x)) with stride 1 and a smaller kernel"""
    conv = _stem(node)
    if not conv or conv.strides[0] != conv.strides[1]:
        return None
    block, weights = conv.strides[0], conv.weights
    if min(conv.kernel) >= LARGE_KERNEL:
        weights = padded(weights, 1, aligned(weights.shape[1] * block**2) // block**2)
    x, pads = pad_channels(g, conv, weights.shape[1]), [0] * 4
    for axis in (1, 0):
        blocks = exact_quotient(x.shape[2 + axis], block)
        require(blocks is not None, f"the size is not always a multiple of {block}")
        before = -(-conv.pads[axis] // block)
        first = before * block - conv.pads[axis]
        count = -(-(first + conv.kernel[axis]) // block)
        after = node.output.shape[2 + axis] - blocks - before + count - 1
        require(isinstance(after, int) and after >= 0, "the padding does not fit the blocks")
        weights = _in_blocks(weights, 2 + axis, block, first, count)
        pads[axis], pads[axis + 2] = before, after
    weights = weights.transpose(0, 3, 5, 1, 2, 4)
    weights = weights.reshape(len(weights), -1, *weights.shape[-2:])
    return emit_conv(g, g.SpaceToDepth(x, blocksize=block), weights, conv.bias, pads=pads)


def _patches_as_matmul(g: Site, node: Node, is_stem: bool) -> Replacement:
    conv = conv_2d(node)
    if not conv or conv.groups != 1 or conv.kernel != conv.strides or any(conv.pads):
        return None
    if conv.kernel == [1, 1] or (conv.weights.shape[1] <= FEW_CHANNELS) != is_stem:
        return None
    (batch, _, rows, columns), channels = node.output.shape, conv.weights.shape[1]
    view = View.of(conv.x.shape).reshaped(
        [batch, channels, rows, conv.kernel[0], columns, conv.kernel[1]]
    )
    require(view, "the size is not always a multiple of the kernel")
    assert view
    # Each patch keeps the order that its values have in memory: images arrive channels first.
    inner = [1, 3, 5] if is_stem else [3, 5, 1]
    view = view.transposed([0, 2, 4, *inner])
    patches = materialize(g, conv.x, View([*view.axes[:3], [r for a in view.axes[3:] for r in a]]))
    weights = conv.weights if is_stem else conv.weights.transpose(CHANNELS_LAST)
    y = g.MatMul(patches, np.ascontiguousarray(weights.reshape(len(weights), -1).T))
    return g.Transpose(g.Add(y, conv.bias) if conv.bias.any() else y, perm=CHANNELS_FIRST)


@rule(CONV, wins_on=ON_RTX)
def patches_as_matmul(g: Site, node: Node) -> Replacement:
    """Conv(image) with kernel = stride -> MatMul(the image's patches)"""
    return _patches_as_matmul(g, node, is_stem=True)


@rule(CONV, wins_on=())
def downsampling_as_matmul(g: Site, node: Node) -> Replacement:
    """Conv(features) with kernel = stride -> MatMul(patches)"""
    return _patches_as_matmul(g, node, is_stem=False)


RULES = [patches_as_matmul, downsampling_as_matmul, pack_stem_columns, stem_as_space_to_depth]
