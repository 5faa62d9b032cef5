"""Upsampling layers computed at the low resolution, with one DepthToSpace at the very end."""

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.schemas import POINTWISE
from convtool.passes.rule import ON_RTX, Replacement, Site, require, rule
from convtool.passes.speed.convs import Conv2d, conv_2d, emit_conv

MOST_CHANNELS = 256  # beyond this, the zeros of a block-diagonal matrix cost more than they save
SPREAD = op("DepthToSpace", value("x"), name="spread")


def _sub_pixel(g: Site, node: Node, conv: Conv2d) -> Replacement:
    """Output pixel `block * i + phase` is an ordinary convolution with every block-th tap."""
    block, weights, pads = conv.strides[0], conv.weights.transpose(1, 0, 2, 3), [0] * 4
    for axis in (1, 0):
        kernel, crop = conv.kernel[axis], conv.pads[axis]
        growth = node.output.shape[2 + axis] - conv.x.shape[2 + axis] * block
        require(isinstance(growth, int) and growth % block == 0, "the output is not made of blocks")
        before, after = (kernel - 1 - crop) // block, (block - 1 + crop) // block
        pads[axis], pads[axis + 2] = before, after + growth // block
        taps = np.arange(block)[:, None] + crop - block * np.arange(-before, after + 1)
        widths = [(0, 0)] * weights.ndim
        widths[2 + axis] = (0, 1)  # the zero that stands in for a tap outside the kernel
        inside = np.where((taps >= 0) & (taps < kernel), taps, kernel)
        weights = np.pad(weights, widths).take(inside, 2 + axis)
    require(min(pads) >= 0, "it crops more than the kernel reaches")
    weights = weights.transpose(2, 4, 0, 1, 3, 5)
    weights = weights.reshape(-1, *weights.shape[3:])
    y = emit_conv(g, conv.x, weights, np.tile(conv.bias, block**2), pads=pads)
    return g.DepthToSpace(y, blocksize=block)


def _upsampler(node: Node) -> Conv2d | None:
    conv = conv_2d(node, "ConvTranspose")
    return conv if conv and conv.groups == 1 and conv.strides[0] == conv.strides[1] > 1 else None


@rule(op("ConvTranspose", name="node"), wins_on=ON_RTX)
def upsampling_as_pointwise_conv(g: Site, node: Node) -> Replacement:
    """ConvTranspose with kernel = stride -> DepthToSpace(1x1 Conv)"""
    conv = _upsampler(node)
    return _sub_pixel(g, node, conv) if conv and conv.kernel == conv.strides else None


@rule(op("ConvTranspose", name="node"), wins_on=ON_RTX)
def upsampling_as_sub_pixel_conv(g: Site, node: Node) -> Replacement:
    """ConvTranspose with any other kernel -> DepthToSpace(Conv)"""
    conv = _upsampler(node)
    return _sub_pixel(g, node, conv) if conv and conv.kernel != conv.strides else None


def _is_blocks_first(spread: Node) -> bool:
    return spread.attrs.get("mode", "DCR") == "DCR"


@rule(op("Conv", SPREAD, name="node"), wins_on=ON_RTX)
def convolve_before_spreading(g: Site, node: Node, spread: Node, x: Tensor) -> Replacement:
    """1x1 Conv(DepthToSpace(x)) -> DepthToSpace(1x1 Conv(x)), if it has no more channels"""
    conv, pixels = conv_2d(node), spread.attrs["blocksize"] ** 2
    if not conv or not conv.is_pointwise or not _is_blocks_first(spread):
        return None
    outputs, inputs = conv.weights.shape[:2]
    require(outputs <= inputs <= MOST_CHANNELS // pixels, "it has too many channels")
    weights = np.kron(np.eye(pixels, dtype=conv.weights.dtype), conv.weights[:, :, 0, 0])
    return g.like(spread, emit_conv(g, x, weights[:, :, None, None], np.tile(conv.bias, pixels)))


@rule(
    op(
        "DepthToSpace",
        op(
            "DepthToSpace",
            op(POINTWISE, op("Conv", name="layer"), name="act") | op("Conv", name="layer"),
            name="first",
        ),
        name="second",
    )
)
def merge_spreads(g: Site, layer: Node, act: Node | None, first: Node, second: Node) -> Replacement:
    """DepthToSpace(DepthToSpace(Conv(x))) -> DepthToSpace(Conv(x) with its channels reordered)"""
    conv = conv_2d(layer)
    if not conv or conv.groups != 1 or not (_is_blocks_first(first) and _is_blocks_first(second)):
        return None
    outer, inner = first.attrs["blocksize"], second.attrs["blocksize"]
    order = np.arange(len(conv.bias)).reshape(outer, outer, inner, inner, -1)
    order = order.transpose(0, 2, 1, 3, 4).reshape(-1)
    y: Tensor = g.like(layer, conv.x, conv.weights[order], conv.bias[order])
    return g.DepthToSpace(g.like(act, y, *act.inputs[1:]) if act else y, blocksize=outer * inner)


RULES = [
    upsampling_as_pointwise_conv,
    upsampling_as_sub_pixel_conv,
    convolve_before_spreading,
    merge_spreads,
]
