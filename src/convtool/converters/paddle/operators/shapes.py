"""Operators that move elements without computing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convtool.converters import emitting
from convtool.converters.emitting import Extent
from convtool.converters.paddle.layer import (
    MOST_PARTS,
    Layer,
    UnsupportedError,
    Value,
    integer,
    integers,
    is_channels_last,
    listed,
    operator,
    static_size,
)
from convtool.converters.paddle.operators.creation import positions
from convtool.graph.ir import Tensor
from convtool.graph.sizes import volume

END = 2**63 - 1


@operator("reshape", "reshape2", "view_shape")
def reshape(g: Layer, x: Tensor, shape: Value) -> Tensor:
    return g.Reshape(x, g.shape(shape))


@operator("transpose", "transpose2")
def transpose(g: Layer, x: Tensor, *, perm: list[int]) -> Tensor:
    order = [axis % len(x.shape) for axis in perm]
    if sorted(order) != list(range(len(x.shape))):
        raise ValueError(f"{perm} is no order of {len(x.shape)} axes")
    return g.Transpose(x, perm=order) if order else x


@operator("flatten", "flatten_contiguous_range", "flatten2")
def flatten(
    g: Layer, x: Tensor, *, start_axis: int = 1, stop_axis: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:  # the first version, which always gives a matrix
        return g.Flatten(x, axis=axis)
    if not x.shape:
        return g.Reshape(x, [1])
    start, stop = start_axis % len(x.shape), stop_axis % len(x.shape) + 1
    merged, rest = volume(x.shape[start:stop]), x.shape[stop:]
    if (start, stop) == (1, len(x.shape)):
        return g.Flatten(x, axis=1)
    middle = merged if isinstance(merged, int) else -1
    after = [g.size_of(x, i) for i in range(stop, stop + len(rest))]
    return g.Reshape(x, g.sizes([0] * start + [middle] + after))


@operator("squeeze", "squeeze2")
def squeeze(g: Layer, x: Tensor, axis: Value = None) -> Tensor:
    """Paddle skips a size other than 1. Of a free size, the file's result tells which it is."""
    rank = len(x.shape)
    asked = sorted({item % rank for item in integers(axis)} or range(rank)) if rank else []
    axes = [item for item in asked if x.shape[item] == 1]
    free = [item for item in asked if not isinstance(x.shape[item], int)]
    declared = g.translator.program.types.get(g.source.outputs[0][0])
    if free and declared and len(declared.dims) < rank - len(axes):
        if len(declared.dims) != rank - len(axes) - len(free):
            raise UnsupportedError("which axes it drops depends on the input's shape")
        axes = sorted(axes + free)
    return g.Squeeze(x, axes) if axes else x


@operator("unsqueeze", "unsqueeze2")
def unsqueeze(g: Layer, x: Tensor, axis: Value) -> Tensor:
    is_new = [False] * len(x.shape)
    for item in integers(axis):  # one after the other, unlike ONNX
        is_new.insert(item % (len(is_new) + 1), True)
    return g.Unsqueeze(x, np.flatnonzero(is_new)) if any(is_new) else x


def _of_one_type(g: Layer, parts: list[Tensor]) -> list[Tensor]:
    """Lists of sizes mix int32 with int64."""
    dtypes = {part.dtype for part in parts}
    return parts if len(dtypes) == 1 else [g.cast(p, np.result_type(*dtypes)) for p in parts]


@operator("concat")
def concat(g: Layer, x: Value, axis: Value = 0) -> Tensor:
    parts = [part if part.shape else g.Reshape(part, [1]) for part in listed(x)]
    parts = [part for part in parts if part.shape != (0,)] or parts
    return g.Concat(*_of_one_type(g, parts), axis=integer(axis))


@operator("stack")
def stack(g: Layer, x: Value, *, axis: int = 0) -> Tensor:
    parts = listed(x)
    if {part.shape for part in parts} == {(), (1,)}:
        parts = [g.Reshape(part, []) for part in parts]
    return g.Concat(*(g.Unsqueeze(part, [axis]) for part in _of_one_type(g, parts)), axis=axis)


def _part_count(count: int) -> int:
    if not 0 < count <= MOST_PARTS:
        raise ValueError(f"it has {count} results, and the limit is {MOST_PARTS:,}")
    return count


@operator("split")
def split(
    g: Layer, x: Tensor, sections: Value = None, axis: Value = 0, *, num: int = 0
) -> list[Any]:
    axis, lengths = integer(axis), g.extents(sections)
    if num > 0 or not lengths:
        return split_with_num(g, x, axis, num=num)
    if -1 in lengths:
        others = g.ReduceSum(g.sizes([0 if length == -1 else length for length in lengths]))
        lengths[lengths.index(-1)] = g.Sub(g.sizes([g.size_of(x, axis)]), others)
    return g.multi("Split", _part_count(len(lengths)), x, g.sizes(g.extents(lengths)), axis=axis)


@operator("split_with_num")
def split_with_num(g: Layer, x: Tensor, axis: Value, *, num: int) -> list[Any]:
    axis, count = integer(axis), _part_count(num)
    if isinstance(size := x.shape[axis], int):
        return g.multi("Split", count, x, [size // count] * count, axis=axis)
    return g.multi("Split", count, x, axis=axis, num_outputs=count)


@operator("unstack", "unbind")
def unstack(g: Layer, x: Tensor, *, axis: int = 0, num: int = 0) -> list[Tensor]:
    count = _part_count(num or static_size(x, axis))
    return [g.Gather(x, index, axis=axis) for index in range(count)]


@operator("expand", "expand_v2")
def expand(g: Layer, x: Tensor, shape: Value = None, *, expand_times: Value = None) -> Tensor:
    if expand_times is not None:  # the first version
        return tile(g, x, expand_times)

    def extent(item: Extent) -> Extent:  # -1 keeps a size, as 1 does in ONNX
        if isinstance(item, int):
            return abs(item)
        return item if item.contents is not None else g.Abs(item)

    return g.Expand(x, g.shape([extent(item) for item in g.extents(shape)]))


@operator("expand_as", "expand_as_v2")
def expand_as(g: Layer, x: Tensor, y: Tensor | None = None, *, shape: Value = None) -> Tensor:
    return expand(g, x, shape) if y is None else g.Expand(x, g.Shape(y))


@operator("broadcast_tensors")
def broadcast_tensors(g: Layer, x: Value) -> list[Tensor]:
    parts = listed(x)
    whole = parts[0]
    for part in parts[1:]:
        whole = g.Expand(whole, g.Shape(part))
    return [g.Expand(part, g.Shape(whole)) for part in parts]


@operator("tile")
def tile(g: Layer, x: Tensor, repeat_times: Value) -> Tensor:
    repeats = g.extents(repeat_times)
    if (missing := len(repeats) - len(x.shape)) > 0:
        x = g.Unsqueeze(x, list(range(missing)))
    return g.Tile(x, g.shape([1] * -missing + repeats))


@operator("meshgrid")
def meshgrid(g: Layer, x: Value) -> list[Tensor]:
    lines = [line if line.shape else g.Reshape(line, [1]) for line in listed(x)]
    shape = g.shape([g.size_of(line, 0) for line in lines])
    return [g.Expand(g.along(line, axis, len(lines)), shape) for axis, line in enumerate(lines)]


@operator("flip", "reverse")
def flip(g: Layer, x: Tensor, *, axis: Value) -> Tensor:
    count = len(axes := integers(axis))
    return g.Slice(x, [-1] * count, [-END] * count, axes, [-1] * count)


@operator("roll")
def roll(g: Layer, x: Tensor, shifts: Value, *, axis: Value = None) -> Tensor:
    if not (axes := integers(axis)):
        return g.Reshape(roll(g, g.Reshape(x, [-1]), shifts, axis=0), g.Shape(x))
    for item, shift in zip(axes, g.extents(shifts), strict=True):
        size = g.size_of(x, item)
        if isinstance(size, int) and isinstance(shift, int):
            cut = g.sizes([-shift % size])
        else:
            cut = g.Mod(g.Neg(g.sizes([shift])), g.sizes([size]))
        x = g.Concat(g.Slice(x, cut, [END], [item]), g.Slice(x, [0], cut, [item]), axis=item)
    return x


@operator("repeat_interleave")
def repeat_interleave(g: Layer, x: Tensor, *, repeats: Value, axis: int = 0) -> Tensor:
    if isinstance(repeats, Tensor):
        raise UnsupportedError("its size depends on the data")
    count = g.Mul(g.sizes([g.size_of(x, axis)]), repeats)
    return g.Gather(x, g.Div(positions(g, count), repeats), axis=axis)


def _triangle(is_lower: bool) -> Callable[..., Tensor]:
    def triangle(g: Layer, x: Tensor, *, diagonal: int = 0, lower: bool = is_lower) -> Tensor:
        return g.Trilu(x, diagonal, upper=int(not lower))

    return triangle


operator("tril", "tril_triu")(_triangle(True))
operator("triu")(_triangle(False))


def _pairs(g: Layer, paddings: Value) -> list[list[Extent]]:
    amounts = g.extents(paddings)
    return [amounts[start : start + 2] for start in range(0, len(amounts), 2)]


@operator("pad")
def pad(g: Layer, x: Tensor, pad_value: Value = 0.0, *, paddings: Value) -> Tensor:
    return emitting.pad(g, x, _pairs(g, paddings), g.scalar(pad_value, x.dtype))


@operator("pad3d", "pad2d")
def pad_image(
    g: Layer,
    x: Tensor,
    paddings: Value,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCDHW",
) -> Tensor:
    pairs = _pairs(g, paddings)[:: -1 if g.source.type == "pad3d" else 1]
    pairs += [[0, 0]] * is_channels_last(data_format)
    modes = {"constant": "constant", "reflect": "reflect", "circular": "wrap"}
    mode = (modes | {"replicate": "edge", "edge": "edge"})[mode]
    # Paddle pads 1-D and 2-D images as volumes. Without the detour, a convolution can absorb it.
    node = x.producer
    if node and node.op == "Unsqueeze" and node.known(1) is not None:
        added = [axis % len(x.shape) for axis in node.known(1).tolist()]
        pairs = [[0, 0]] * (len(x.shape) - len(pairs)) + pairs
        if all(pairs[axis] == [0, 0] for axis in added):
            kept = [pair for axis, pair in enumerate(pairs) if axis not in added]
            return g.Unsqueeze(emitting.pad(g, node.inputs[0], kept, pad_value, mode), added)
    return emitting.pad(g, x, pairs, pad_value, mode)
