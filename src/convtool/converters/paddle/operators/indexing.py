"""Reading and writing parts of a tensor."""

import numpy as np

from convtool.converters.paddle.layer import (
    Layer,
    UnsupportedError,
    Value,
    integer,
    integers,
    listed,
    operator,
    saturated,
)
from convtool.converters.paddle.operators.arithmetic import masked_fill
from convtool.converters.paddle.operators.creation import positions
from convtool.converters.paddle.operators.shapes import END, broadcast_tensors, stack
from convtool.graph.ir import Tensor


@operator("slice")
def slice_(
    g: Layer, x: Value, starts: Value, ends: Value, *, axes: list[int], decrease_axis: Value = None
) -> Value:
    if isinstance(x, list):
        return x[integer(starts)] if decrease_axis else x[integer(starts) : integer(ends)]
    return _sliced(g, x, axes, starts, ends, None, decrease_axis)


@operator("strided_slice")
def strided_slice(
    g: Layer,
    x: Tensor,
    starts: Value,
    ends: Value,
    strides: Value,
    *,
    axes: list[int],
    decrease_axis: Value = None,
) -> Tensor:
    steps, stops = integers(strides), g.extents(ends)
    if not g.pir_version:  # going backwards, an end of -1 meant "up to the beginning"
        stops = [-END if s < 0 and e == -1 else e for s, e in zip(steps, stops, strict=True)]
    return _sliced(g, x, axes, starts, stops, steps, decrease_axis)


def _sliced(
    g: Layer, x: Tensor, axes: list[int], starts: Value, ends: Value, steps: Value, dropped: Value
) -> Tensor:
    rank = len(x.shape)
    columns = [axis % rank for axis in axes], g.extents(starts), g.extents(ends)
    ranges = list(zip(*columns, integers(steps) or [1] * len(axes), strict=True))
    indexed = {axis % rank for axis in integers(dropped)}
    if kept := [entry for entry in ranges if entry[0] not in indexed]:
        along, first, last, stride = (g.sizes(column) for column in zip(*kept, strict=True))
        x = g.Slice(x, first, last, along, stride)
    for axis, start, _, _ in sorted(ranges, key=lambda entry: -entry[0]):
        if axis in indexed:
            x = g.Gather(x, g.scalar(start, np.int64), axis=axis)
    return x


@operator("crop", "crop_tensor")
def crop(g: Layer, x: Tensor, shape: Value, offsets: Value) -> Tensor:
    starts = g.extents(offsets)
    ends = [
        END if size == -1 else g.Add(g.sizes([start]), g.sizes([size]))
        for start, size in zip(starts, g.extents(shape), strict=True)
    ]
    return _sliced(g, x, list(range(len(starts))), starts, ends, None, None)


def _rows(g: Layer, index: Tensor) -> Tensor:
    """A column of indices counts as a vector."""
    return g.Squeeze(index, [1]) if index.shape[1:] == (1,) else index


@operator("gather")
def gather(g: Layer, x: Tensor, index: Tensor, axis: Value = 0) -> Tensor:
    return g.Gather(x, _rows(g, index), axis=integer(axis))


@operator("index_select")
def index_select(g: Layer, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return gather(g, x, index, axis)


@operator("gather_nd")
def gather_nd(g: Layer, x: Tensor, index: Tensor) -> Tensor:
    return g.GatherND(x, g.cast(index, np.int64))


@operator("index_sample")
def index_sample(g: Layer, x: Tensor, index: Tensor) -> Tensor:
    return g.GatherElements(x, index, axis=1)


@operator("take_along_axis")
def take_along_axis(g: Layer, x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return g.GatherElements(x, index, axis=axis)


@operator("embedding", "lookup_table_v2", "lookup_table")
def embedding(g: Layer, index: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    if g.source.type == "lookup_table":
        index = g.Squeeze(index, [-1])
    rows = g.Gather(weight, index, axis=0)
    if padding_idx == -1 or (weight.known is not None and not weight.known[padding_idx].any()):
        return rows
    return g.Where(g.Unsqueeze(g.Equal(index, padding_idx), [-1]), 0, rows)


@operator("nonzero", "where_index")
def nonzero(g: Layer, condition: Tensor) -> Tensor:
    return g.Transpose(g.NonZero(condition), perm=[1, 0])


@operator("masked_select")
def masked_select(g: Layer, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = broadcast_tensors(g, [x, mask])
    return g.GatherND(x, nonzero(g, mask))


@operator("put_along_axis")
def put_along_axis(
    g: Layer,
    x: Tensor,
    index: Tensor,
    values: Tensor,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Tensor:
    kinds = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul"}
    kind = (kinds | {"amax": "max", "amin": "min"}).get(reduce)
    if kind is None or not (include_self or kind == "none"):
        raise UnsupportedError(f"ONNX cannot scatter with '{reduce}' in this way")
    return g.ScatterElements(x, index, g.Expand(values, g.Shape(index)), axis=axis, reduction=kind)


@operator("scatter")
def scatter(
    g: Layer, x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool = True
) -> Tensor:
    if not index.shape:
        updates = g.Unsqueeze(updates, [0])
    rows = g.Reshape(g.cast(index, np.int64), [-1, 1])
    if overwrite:
        return g.ScatterND(x, rows, updates)
    cleared = g.ScatterND(x, rows, g.Expand(np.zeros((), x.dtype), g.Shape(updates)))
    return scatter_nd_add(g, cleared, rows, updates)


@operator("scatter_nd_add")
def scatter_nd_add(g: Layer, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return g.ScatterND(x, g.cast(index, np.int64), updates, reduction="add")


@operator("index_put")
def index_put(
    g: Layer, x: Tensor, index: Value, value: Tensor, *, accumulate: bool = False
) -> Tensor:
    indices = listed(index)
    if [part.dtype for part in indices] == [bool]:
        (mask,) = indices
        if all(size == 1 for size in value.shape) and not accumulate:
            rest = list(range(len(mask.shape), len(x.shape)))
            mask = g.Unsqueeze(mask, rest) if rest else mask
            return masked_fill(g, x, mask, g.scalar(value, x.dtype))
        places, depth = nonzero(g, mask), len(mask.shape)
    elif any(part.dtype == bool for part in indices):
        raise UnsupportedError("it mixes a mask with other indices")
    else:
        parts = broadcast_tensors(g, [g.cast(part, np.int64) for part in indices])
        places, depth = stack(g, parts, axis=-1), len(parts)
    updates = g.Expand(value, g.sizes([g.Shape(places, end=-1), g.Shape(x, start=depth)]))
    return g.ScatterND(x, places, updates, reduction="add" if accumulate else None)


@operator("set_value")
def set_value(
    g: Layer,
    x: Tensor,
    starts: Value,
    ends: Value,
    steps: Value = None,
    *,
    values: Value,
    shape: Value = None,
) -> Tensor:
    if not isinstance(values, Tensor):
        values = g.tensor(saturated(values, x.dtype).reshape(integers(shape) or -1))
    return set_value_with_tensor(g, x, values, starts, ends, steps)


@operator("set_value_with_tensor")
def set_value_with_tensor(
    g: Layer, x: Tensor, values: Tensor, starts: Value, ends: Value, steps: Value
) -> Tensor:
    """Slices a tensor of each element's position, and scatters the values to what remains."""
    axes, dropped, added = (
        integers(g.source.attrs.get(name)) for name in ("axes", "decrease_axes", "none_axes")
    )
    cells = g.Reshape(positions(g, g.Size(x)), g.Shape(x))
    cells = _sliced(g, cells, axes, starts, ends, steps, dropped)
    if added:
        new = [axis + i - sum(d < axis for d in dropped) for i, axis in enumerate(added)]
        cells = g.Unsqueeze(cells, new)
    updates = g.Reshape(g.Expand(g.cast(values, x.dtype), g.Shape(cells)), [-1])
    written = g.ScatterElements(g.Reshape(x, [-1]), g.Reshape(cells, [-1]), updates, axis=0)
    return g.Reshape(written, g.Shape(x))
