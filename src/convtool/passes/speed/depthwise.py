"""Depthwise convolutions do not use tensor cores. On blocks of pixels, they can."""

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op
from convtool.graph.sizes import is_static
from convtool.passes.rule import Replacement, Site, rule
from convtool.passes.speed.convs import CHANNELS_FIRST, CHANNELS_LAST, aligned, conv_2d, emit_conv
from convtool.passes.speed.views import at_most

LARGE_KERNEL = 7
LARGE_IMAGE = 2**20  # elements, over the batch


def _taps(block: int, reach: int, kernel: int) -> np.ndarray:
    """The tap by output position, input position and block; `kernel` where there is none."""
    out, inside, blocks = np.ogrid[:block, :block, -reach : reach + 1]
    taps = blocks * block + inside - out + kernel // 2
    return np.where((taps >= 0) & (taps < kernel), taps, kernel)


@rule(op("Conv", name="node"), wins_on=(), settings=(2 * LARGE_IMAGE, 4 * LARGE_IMAGE, LARGE_IMAGE))
def depthwise_in_blocks(g: Site, node: Node, *, setting: int) -> Replacement:
    """7x7 depthwise Conv -> a grouped Conv whose channels are blocks of 32 pixels"""
    conv = conv_2d(node)
    if not conv or conv.weights.shape[:2] != (conv.groups, 1) or conv.strides != [1, 1]:
        return None
    kernel, (_, channels, height, width) = conv.kernel[0], conv.x.shape
    is_centred = conv.kernel == [kernel] * 2 and conv.pads == [(kernel - 1) / 2] * 4
    if (
        kernel < LARGE_KERNEL
        or not is_centred
        or not is_static(conv.x.shape[1:])
        or at_most(*conv.x.shape) < setting
    ):
        return None
    tall, wide = (2, 16) if 8 < width <= 16 else (4, 8)
    rows, columns = aligned(height, tall) // tall, aligned(width, wide) // wide
    reach = [min(-(-(kernel // 2) // n), count - 1) for n, count in ((tall, rows), (wide, columns))]
    weights = np.pad(conv.weights[:, 0], [(0, 0), (0, 1), (0, 1)])
    weights = weights.take(_taps(wide, reach[1], kernel), 2).take(_taps(tall, reach[0], kernel), 1)
    weights = weights.transpose(0, 1, 4, 2, 5, 3, 6)

    x: Tensor = g.Transpose(conv.x, perm=CHANNELS_LAST)
    x = g.Pad(x, [0] * 5 + [rows * tall - height, columns * wide - width, 0])
    x = g.Transpose(g.Reshape(x, [0, rows, tall, columns, wide, channels]), perm=[0, 1, 3, 5, 2, 4])
    y = emit_conv(
        g,
        g.Transpose(g.Reshape(x, [0, rows, columns, -1]), perm=CHANNELS_FIRST),
        weights.reshape(channels * tall * wide, tall * wide, *weights.shape[-2:]),
        conv.bias.repeat(tall * wide),
        group=channels,
        pads=reach * 2,
    )
    y = g.Reshape(g.Transpose(y, perm=CHANNELS_LAST), [0, rows, columns, channels, tall, wide])
    y = g.Reshape(g.Transpose(y, perm=[0, 1, 4, 2, 5, 3]), [0, rows * tall, -1, channels])
    return g.Transpose(g.Slice(y, [0, 0], [height, width], [1, 2]), perm=CHANNELS_FIRST)


RULES = [depthwise_in_blocks]
