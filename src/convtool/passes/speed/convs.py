"""A two-dimensional convolution with constant weights, as the speed rewrites read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.passes.fuse.linear import layer_of
from convtool.passes.rule import Site

ALIGNMENT = 8  # tensor cores read channels 16 bytes at a time
CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@dataclass(frozen=True)
class Conv2d:
    x: Tensor
    weights: np.ndarray
    bias: np.ndarray  # one value for each output channel
    groups: int
    strides: list[int]
    pads: list[int]  # top, left, bottom, right

    @property
    def kernel(self) -> list[int]:
        return list(self.weights.shape[2:])

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.strides == [1, 1] and self.groups == 1 and not any(self.pads)


def conv_2d(node: Node | None, kind: str = "Conv") -> Conv2d | None:
    """None for a dilated convolution, and wherever something about it is unknown."""
    layer = layer_of(node)
    if not node or not layer or node.kind != kind or layer.x.rank != 4 or node.output.rank != 4:
        return None
    attrs, weights = node.attrs, layer.weights.values
    strides, pads = list(attrs.get("strides", [1, 1])), list(attrs.get("pads", [0] * 4))
    if set(attrs.get("dilations", [1])) != {1} or "output_shape" in attrs:
        return None
    if (mode := attrs.get("auto_pad", "")).startswith("SAME"):
        rows = zip(
            layer.x.shape[2:], node.output.shape[2:], weights.shape[2:], strides, strict=True
        )
        totals = [(out - 1) * stride + kernel - size for size, out, kernel, stride in rows]
        if kind != "Conv" or not all(isinstance(total, int) and total >= 0 for total in totals):
            return None
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = halves[0] + halves[1] if mode == "SAME_UPPER" else halves[1] + halves[0]
    bias = np.broadcast_to(layer.bias, layer.channels[1]).astype(weights.dtype)
    return Conv2d(layer.x, weights, bias, attrs.get("group", 1), strides, pads)


def emit_conv(g: Site, x: Tensor, weights: np.ndarray, bias: np.ndarray, **attrs: Any) -> Tensor:
    return g.Conv(x, np.ascontiguousarray(weights), bias if bias.any() else None, **attrs)


def padded(values: np.ndarray, axis: int, size: int) -> np.ndarray:
    """With zeros at the end of `axis`, up to `size`."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, size - values.shape[axis])
    return np.pad(values, widths)


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def pad_channels(g: Site, conv: Conv2d, size: int) -> Tensor:
    """The input of an ungrouped convolution, with zeros up to `size` channels."""
    missing = size - conv.weights.shape[1]
    return g.Pad(conv.x, [0] * 5 + [missing, 0, 0]) if missing else conv.x
