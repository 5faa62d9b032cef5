"""Output shapes of the operators for which ONNX's own inference loses track of run-time sizes.

A rule returns the first output's shape, with None for a size that it cannot tell, or None to leave
the node to ONNX. It raises ValueError if the node cannot run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convtool.graph import sizes
from convtool.graph.contents import slice_of
from convtool.graph.ir import Node
from convtool.graph.schemas import BROADCASTING, POINTWISE
from convtool.graph.sizes import Dim, Size, at_least, is_static, volume
from convtool.options import format_shape

Partial = Sequence[Dim | None] | None
RULES: dict[str, Callable[[Node], Partial]] = {}


def _shape_of(*kinds: str) -> Callable[[Callable[[Node], Partial]], Callable[[Node], Partial]]:
    def register(rule: Callable[[Node], Partial]) -> Callable[[Node], Partial]:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _listed(node: Node, index: int, default: Any = None) -> Any:
    """An input's contents as a flat list that may hold Sizes; None if they are unknown."""
    tensor = node.input(index)
    if tensor is None:
        return default
    return None if tensor.contents is None else tensor.contents.reshape(-1).tolist()


_PLUGINS = ("trt.plugins.ConvtoolGelu", "trt.plugins.ConvtoolPrelu")


@_shape_of(*POINTWISE, *_PLUGINS, "Cast", "Softmax", "LogSoftmax", "convtool.ChannelNorm")
def _same(node: Node) -> Partial:
    return node.inputs[0].shape


@_shape_of(*BROADCASTING)
def _broadcast(node: Node) -> Partial:
    shapes = [tensor.shape for tensor in node.inputs]
    return None if None in shapes else sizes.broadcast(*shapes)


@_shape_of("Expand")
def _expand(node: Node) -> Partial:
    shape, target = node.inputs[0].shape, _listed(node, 1)
    return None if shape is None or target is None else sizes.broadcast(shape, target)


@_shape_of("ConstantOfShape")
def _constant_of_shape(node: Node) -> Partial:
    return _listed(node, 0)


@_shape_of("Reshape")
def _reshape(node: Node) -> Partial:
    source, target = node.inputs[0].shape, _listed(node, 1)
    if target is None:
        return None
    shape: list[Any] = []
    for axis, dim in enumerate(target):
        if dim == 0 and not node.attrs.get("allowzero"):
            shape.append(None if source is None else source[axis])
        else:
            shape.append(dim if at_least(dim, 0) else None)
    if source is None:
        return shape
    if -1 in target and shape.count(None) == 1:
        rest = volume(tuple(dim for dim in shape if dim is not None))
        shape[shape.index(None)] = volume(source) // rest if rest != 0 else None
    if None not in shape and is_static((*source, *shape)) and volume(source) != volume((*shape,)):
        raise ValueError(f"{format_shape(source)} cannot be reshaped to {format_shape(target)}")
    return shape


@_shape_of("Flatten")
def _flatten(node: Node) -> Partial:
    shape, axis = node.inputs[0].shape, node.attrs.get("axis", 1)
    return None if shape is None else (volume(shape[:axis]), volume(shape[axis:]))


@_shape_of("Concat")
def _concat(node: Node) -> Partial:
    shapes, axis = [tensor.shape for tensor in node.inputs], node.attrs["axis"]
    if None in shapes or all(map(is_static, shapes)):
        return None
    columns = list(zip(*shapes, strict=True))
    shape = [next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns]
    shape[axis] = sum(columns[axis])
    return shape


def _clamped(index: Dim, length: Dim) -> Dim | None:
    if at_least(index, 0):
        return length if at_least(index, sizes.LARGEST) else sizes.minimum(index, length)
    return length - sizes.minimum(-index, length) if at_least(-1, index) else None


def _slice_length(start: Dim, end: Dim, step: Dim, length: Dim) -> Dim | None:
    if isinstance(step, Size):
        return None
    if isinstance(start, int) and isinstance(end, int) and isinstance(length, int):
        return len(range(length)[slice_of(start, end, step, length)])
    first, last = _clamped(start, length), _clamped(end, length)
    if step < 0 or first is None or last is None or not at_least(last, first):
        return None
    return (last - first + (step - 1)) // step


@_shape_of("Slice")
def _slice(node: Node) -> Partial:
    source, starts, ends = node.inputs[0].shape, _listed(node, 1), _listed(node, 2)
    count = node.inputs[1].shape
    axes = _listed(node, 3, list(range(count[0])) if count and is_static(count) else None)
    if source is None or axes is None:
        return None
    shape, steps = list(source), _listed(node, 4, [1] * len(axes))
    for i, axis in enumerate(axes):
        known = starts and ends and steps
        shape[axis] = _slice_length(starts[i], ends[i], steps[i], source[axis]) if known else None
    return shape


@_shape_of("Range")
def _range(node: Node) -> Partial:
    start, limit, delta = (_listed(node, index) for index in range(3))
    if start and limit and delta == [1] and isinstance(limit[0], Size):
        return [limit[0] - start[0] if at_least(limit[0], start[0]) else None]
    return None


@_shape_of("Tile")
def _tile(node: Node) -> Partial:
    shape, repeats = node.inputs[0].shape, _listed(node, 1)
    if shape is None or repeats is None:
        return None
    return [dim * count for dim, count in zip(shape, repeats, strict=True)]


@_shape_of("Pad")
def _pad(node: Node) -> Partial:
    shape, pads = node.inputs[0].shape, _listed(node, 1)
    if shape is None or pads is None or node.input(3):
        return None
    if len(pads) != 2 * len(shape):
        raise ValueError(f"it has {len(pads)} pads for {len(shape)} axes")
    return [dim + pads[axis] + pads[axis + len(shape)] for axis, dim in enumerate(shape)]


@_shape_of("Resize")
def _resize(node: Node) -> Partial:
    shape, scales, target = node.inputs[0].shape, _listed(node, 2, []), _listed(node, 3, [])
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    if shape is None or "axes" in node.attrs or policy != "stretch" or node.input(1):
        return None
    if target or not scales or is_static(shape):
        return target or None
    return [
        int(np.float32(dim) * np.float32(scale))
        if isinstance(dim, int)
        else dim * int(scale)
        if scale == int(scale)
        else None
        for dim, scale in zip(shape, scales, strict=True)
    ]


@_shape_of("STFT")
def _stft(node: Node) -> Partial:
    """ONNX 1.23 infers as if `onesided` were off by default."""
    signal, step, window = node.inputs[0].shape, _listed(node, 1), node.input(2)
    width = window.shape if window else _listed(node, 3)
    if not (signal and step and width):
        return None
    bins = width[0] // 2 + 1 if node.attrs.get("onesided", 1) else width[0]
    return [signal[0], (signal[1] - width[0]) // step[0] + 1, bins, 2]


@_shape_of("Conv", "ConvTranspose", "MaxPool", "AveragePool")
def _windowed(node: Node) -> Partial:
    source, attrs = node.inputs[0].shape, node.attrs
    weights = node.inputs[1].shape if node.op.startswith("Conv") else source
    padded_by_hand = attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    if source is None or weights is None or attrs.get("ceil_mode") or "output_shape" in attrs:
        return None
    if len(source) != len(weights):
        raise ValueError(f"it takes {len(weights)} axes, not {len(source)}")
    count, groups = len(source) - 2, attrs.get("group", 1)
    taken, channels = {
        "Conv": (weights[1] * groups, weights[0]),
        "ConvTranspose": (weights[0], weights[1] * groups),
    }.get(node.op, (source[1], source[1]))
    if is_static((source[1], taken)) and source[1] != taken:
        raise ValueError(f"it takes {taken} channels, not {source[1]}")
    if node.op == "Conv" and isinstance(channels, int) and channels % groups:
        raise ValueError(f"its {channels} filters do not make {groups} groups")
    shape, pads = [source[0], channels], attrs.get("pads", [0] * 2 * count)
    for i, (dim, kernel) in enumerate(
        zip(source[2:], attrs.get("kernel_shape", weights[2:]), strict=True)
    ):
        stride, padding = attrs.get("strides", [1] * count)[i], pads[i] + pads[i + count]
        span = (kernel - 1) * attrs.get("dilations", [1] * count)[i] + 1
        if node.op == "ConvTranspose":
            extra = attrs.get("output_padding", [0] * count)[i]
            shape.append((dim - 1) * stride + span + extra - padding if padded_by_hand else None)
        elif not padded_by_hand:
            shape.append((dim + stride - 1) // stride)
        elif at_least(span - 1, dim + padding):
            raise ValueError(f"its window of {span} is larger than the padded size {dim + padding}")
        else:
            shape.append((dim + padding - span + stride) // stride)
    return None if None in shape and is_static(source) else shape
