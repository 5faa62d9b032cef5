"""Constants, sizes, and layers that rearrange a whole tensor."""

from typing import Any

import numpy as np

from convtool.converters import emitting
from convtool.converters.mnn import rows, tables
from convtool.converters.mnn.convolution import regrouped
from convtool.converters.mnn.step import MOST_AXES, OPERATORS, Step, axis_of, require
from convtool.converters.mnn.weights import DTYPES
from convtool.graph.ir import Constant, Tensor
from convtool.graph.sizes import is_static


@OPERATORS("Const", "TrainableParam")
def constant(g: Step) -> Tensor:
    blob = g.parameters(tables.Blob)
    require(blob.dtype in DTYPES, f"MNN's data type {blob.dtype} is not supported")
    require(blob.layout in ("NCHW", "NHWC"), "constants in a packed layout are not supported")
    g.layout = blob.layout
    return Constant(g.name, g.weights.constant(g.layer))


@OPERATORS("Identity")
def identity(g: Step, *inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@OPERATORS("ConvertTensor")
def convert_layout(g: Step, x: Tensor) -> Tensor:
    source, g.layout = g.layout, g.parameters(tables.Convert).layout
    require(not g.layout.isdigit(), "this layout is not supported")
    if (source == "NHWC") == (g.layout == "NHWC"):
        return x
    y = (emitting.channels_first if source == "NHWC" else emitting.channels_last)(g, x)
    is_rows = rows.row_length(x) and rows.row_length(y) and any(rows.earlier_forms(x))
    return g.Reshape(x, [-1, *y.shape[1:]]) if is_rows else y


@OPERATORS("Shape")
def shape(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.Shape)
    if g.layout == "NC4HW4" and g.layer.layout == "NHWC":
        require(x.rank == 4, "a packed tensor must have four axes here")
        sizes = g.Gather(g.Shape(x), [0, 2, 3, 1])
        return g.Slice(sizes, [p.start if p.has_start else 0], [p.end if p.has_end else 4])
    return g.Shape(x, start=p.start if p.has_start else None, end=p.end if p.has_end else None)


@OPERATORS("Rank")
def rank(g: Step, x: Tensor) -> Tensor:
    return g.tensor(np.int32(len(x.shape)))


@OPERATORS("Size")
def size(g: Step, x: Tensor) -> Tensor:
    return g.Size(x) if is_static(x.shape) else g.ReduceProd(g.Shape(x), keepdims=0)


@OPERATORS("Range")
def count(g: Step, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return g.Range(*map(g.scalar, g.alike(start, limit, step)))


def _target(g: Step, sizes: Tensor) -> Tensor:
    sizes = g.vector(sizes)
    require(is_static(sizes.shape), "the number of axes must be fixed")
    if sizes.shape[0] > MOST_AXES:
        raise ValueError(f"it makes a tensor of {sizes.shape[0]} axes")
    return sizes


def _expand(g: Step, x: Tensor, sizes: Tensor) -> Tensor:
    return g.Expand(x, _target(g, sizes))


@OPERATORS("Fill")
def fill(g: Step, sizes: Tensor, value: Tensor) -> Tensor:
    if value.known is None:
        return _expand(g, g.scalar(value), sizes)
    return g.ConstantOfShape(_target(g, sizes), value=value.known.reshape(1))


@OPERATORS("ZerosLike")
def zeros_like(g: Step, x: Tensor) -> Tensor:
    return g.ConstantOfShape(g.Shape(x), value=np.zeros(1, x.dtype))


@OPERATORS("BroadcastTo")
def broadcast_to(g: Step, x: Tensor, sizes: Tensor) -> Tensor:
    require(not g.parameters(tables.Axis).axis, "broadcasting from the first axis is not supported")
    return _expand(g, x, sizes)


@OPERATORS("Tile")
def tile(g: Step, x: Tensor, repeats: Tensor) -> Tensor:
    return g.Tile(x, _target(g, repeats))


@OPERATORS("Reshape")
def reshape(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    p = g.parameters(tables.Reshape)
    target = _target(g, g.sizes(p.dims) if given is None else given)
    if target.known is not None and ((target.known < -1).any() or (target.known < 0).sum() > 1):
        raise ValueError(f"it reshapes to {target.known.tolist()}")
    if g.layout != "NC4HW4" or p.layout != "NHWC":
        return rows.reshape(g, x, target)
    # TensorFlow's reshape of a packed image moves the values in channels-last order.
    require(target.shape == (4,), "a packed tensor must keep four axes")
    if given is None:
        target = g.Gather(target, [0, 2, 3, 1])
    return emitting.channels_first(g, g.Reshape(emitting.channels_last(g, x), target))


@OPERATORS("Flatten")
def flatten(g: Step, x: Tensor) -> Tensor:
    p, count = g.parameters(tables.Flatten), len(x.shape)
    first = count if p.axis == count else axis_of(p.axis, count)
    last = axis_of(p.last_axis, count) if p.last_axis else 0
    if not last:
        return g.Flatten(x, axis=first)
    after = [g.size_of(x, axis) for axis in range(last + 1, count)]
    return g.Reshape(x, g.sizes([0] * first + [-1] + after))


def _axes(g: Step, given: Tensor | None) -> list[int]:
    axes = g.parameters(tables.Squeeze).axes
    return axes if axes or given is None else g.numbers(given, "axes")


@OPERATORS("Squeeze")
def squeeze(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = [axis_of(axis, len(x.shape)) for axis in _axes(g, given)]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return g.Squeeze(x, axes) if axes else x


@OPERATORS("Unsqueeze")
def unsqueeze(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    return _unsqueezed(g, x, _axes(g, given))


@OPERATORS("ExpandDims")
def expand_dims(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = [g.parameters(tables.ExpandDims).axis] if given is None else g.numbers(given, "axis")
    return _unsqueezed(g, x, axes)


def _unsqueezed(g: Step, x: Tensor, axes: list[int]) -> Tensor:
    return g.Unsqueeze(x, [axis_of(axis, len(x.shape) + len(axes)) for axis in axes]) if axes else x


@OPERATORS("Permute", "Transpose")
def permute(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    count = len(x.shape)
    order = g.parameters(tables.Permute).order if given is None else g.numbers(given, "order")
    order = [axis_of(axis, count) for axis in order] or list(range(count))[::-1]
    if sorted(order) != list(range(count)):
        raise ValueError(f"{order} is no order of {count} axes")
    return g.Transpose(x, perm=order) if count > 1 else x


@OPERATORS("Concat")
def concat(g: Step, *inputs: Tensor) -> Tensor:
    # MNN skips empty parts, whatever their other sizes and their type.
    parts = [x for x in inputs if 0 not in x.shape] or list(inputs[:1])
    parts = [x if x.rank else g.Unsqueeze(x, [0]) for x in g.alike(*parts)]
    axis = axis_of(g.parameters(tables.Axis).axis, len(parts[0].shape))
    if len(parts) == 1:
        return parts[0]
    return (axis == 1 and regrouped(g, parts)) or g.Concat(*parts, axis=axis)


@OPERATORS("Pack")
def pack(g: Step, *inputs: Tensor) -> Tensor:
    axis = axis_of(g.parameters(tables.Pack).axis, len(inputs[0].shape) + 1)
    return g.Concat(*(g.Unsqueeze(x, [axis]) for x in g.alike(*inputs)), axis=axis)


@OPERATORS("Unpack")
def unpack(g: Step, x: Tensor) -> list[Any]:
    axis = axis_of(g.parameters(tables.Axis).axis, len(x.shape))
    return [g.Gather(x, index, axis=axis) for index in range(len(g.layer.outputs))]


@OPERATORS("Padding")
def pad(g: Step, x: Tensor, amounts: Tensor, value: Tensor | None = None) -> Tensor:
    mode, items = g.parameters(tables.Pad).mode, g.items(amounts)
    require(mode in ("constant", "reflect", "edge"), f"the mode {mode} is not supported")
    pairs = [items[2 * axis : 2 * axis + 2] for axis in range(len(x.shape))]
    filler = None if value is None or mode != "constant" else g.scalar(g.cast(value, x.dtype))
    return g.Pad(x, g.sizes(emitting.onnx_pads(pairs)), filler, mode=mode)
