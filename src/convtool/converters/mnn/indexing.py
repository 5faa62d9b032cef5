"""Slices, splits, gathers and scatters."""

import itertools
from typing import Any

import numpy as np

from convtool.converters.mnn import tables
from convtool.converters.mnn.step import OPERATORS, Step, axis_of, made_by, require
from convtool.graph.ir import Tensor
from convtool.graph.sizes import LARGEST


@OPERATORS("Slice")
def split(g: Step, x: Tensor, given: Tensor | None = None) -> list[Any]:
    p, count = g.parameters(tables.Split), len(g.layer.outputs)
    axis = axis_of(p.axis, len(x.shape))
    total: Any = g.size_of(x, axis)
    lengths: list[Any] = p.points
    if given is not None:
        lengths = g.items(given) if given.known is None else g.numbers(given, "lengths")
    elif p.source == "caffe":
        lengths = [b - a for a, b in itertools.pairwise([0, *p.points[: count - 1]])] + [-1]
    elif len(lengths) == 1 and p.source == "torch":
        lengths = lengths * count
    elif len(lengths) <= 1:
        lengths = [total // count if isinstance(total, int) else g.Div(total, count)] * count
    numbers = [n for n in lengths if isinstance(n, int)]
    if len(lengths) < count or min(numbers, default=0) < -1 or numbers.count(-1) > 1:
        raise ValueError(f"its lengths do not describe {count} parts")
    if isinstance(total, int) and len(numbers) == len(lengths):
        rest = total - sum(n for n in numbers if n > 0)
        if rest < 0:
            raise ValueError(f"it splits {total} values into parts that need more")
    elif -1 in numbers or given is None:
        used = g.sizes([n for n in lengths if n != -1])
        rest = g.Sub(
            g.sizes([total]), g.ReduceSum(used) if used.known is None else used.known.sum()
        )
    else:
        rest = 0
    if -1 in numbers:
        lengths = [rest if n == -1 else n for n in lengths]
    elif rest != 0:
        lengths = [*lengths, rest]  # MNN drops what is left over
    return g.multi("Split", len(lengths), x, g.sizes(lengths), axis=axis)[:count]


@OPERATORS("SliceTf")
def slice_by_size(g: Step, x: Tensor, begins: Tensor, lengths: Tensor) -> Tensor:
    starts, ends = [], []
    for axis, (start, length) in enumerate(zip(g.items(begins), g.items(lengths), strict=True)):
        if length == -1:
            end = LARGEST
        elif isinstance(start, int) and isinstance(length, int):
            end = LARGEST if start < 0 <= start + length else start + length
        else:
            first, count, size = (g.sizes([n]) for n in (start, length, g.size_of(x, axis)))
            start = g.Where(g.Less(first, 0), g.Add(first, size), first)
            end = g.Where(g.Less(count, 0), size, g.Add(start, count))
        starts.append(start)
        ends.append(end)
    return g.Slice(x, g.sizes(starts), g.sizes(ends), list(range(len(starts))))


@OPERATORS("StridedSlice")
def strided_slice(g: Step, x: Tensor, starts: Tensor, ends: Tensor, *rest: Tensor) -> Tensor:
    p = g.parameters(tables.StridedSlice)
    if not p.is_onnx:
        require(len(rest) < 2, "assigning to a slice is not supported")
        firsts = g.items(starts)
        steps = g.numbers(rest[0], "steps") if rest else [1] * len(firsts)
        return _masked_slice(g, x, p, list(zip(firsts, g.items(ends), steps, strict=True)))
    starts, ends = g.vector(starts), g.vector(ends)
    listed = g.numbers(rest[0], "axes") if rest else range(len(g.items(starts)))
    steps = g.numbers(rest[1], "steps") if rest[1:] else [1] * len(listed)
    if 0 in steps or {starts.shape, ends.shape, (len(steps),)} != {(len(listed),)}:
        raise ValueError("its starts, ends, axes and steps do not match")
    return g.Slice(x, starts, ends, [axis_of(axis, len(x.shape)) for axis in listed], steps)


def _masked_slice(g: Step, x: Tensor, p: tables.StridedSlice, items: list[Any]) -> Tensor:
    """TensorFlow's form, where bit i of each mask says something about item i."""
    dropped: list[int] = []
    added: list[int] = []
    cuts, axis = [], 0
    for i, (start, end, step) in enumerate(items):
        if p.ellipsis >> i & 1:
            axis = len(x.shape) - sum(not p.new_axes >> j & 1 for j in range(i + 1, len(items)))
            continue
        if p.new_axes >> i & 1:
            added.append(axis - len(dropped) + len(added))
            continue
        if not step:
            raise ValueError("it has a step of 0")
        if p.open_starts >> i & 1:
            start = 0 if step > 0 else -1
        if p.dropped_axes >> i & 1:
            require(isinstance(start, int), "the index on an axis that it drops must be constant")
            end, step = start + 1 or LARGEST, 1
            dropped.append(axis)
        elif p.open_ends >> i & 1:
            end = LARGEST if step > 0 else -LARGEST
        cuts.append((start, end, axis_of(axis, len(x.shape)), step))
        axis += 1
    y = g.Slice(x, *map(g.sizes, zip(*cuts, strict=True))) if cuts else x
    y = g.Squeeze(y, dropped) if dropped else y
    return g.Unsqueeze(y, added) if added else y


def _unwrapped(g: Step, indices: Tensor, sizes: Any) -> Tensor:
    """The converter spells a negative index (i + size) % size, which ONNX needs no help with."""
    if indices.dtype.kind != "i":
        raise ValueError(f"it takes {indices.dtype} values as indices")
    modulo = made_by(indices, "Mod")
    add = modulo and made_by(modulo.inputs[0], "Add")
    if modulo and add and add.inputs[0].shape == indices.shape:
        operands = [node.inputs[1].contents for node in (modulo, add)]
        if all(values is not None and values.reshape(-1).tolist() == sizes for values in operands):
            return add.inputs[0]
    return indices


@OPERATORS("GatherV2", "Gather")
def gather(g: Step, x: Tensor, indices: Tensor, given: Tensor | None = None) -> Tensor:
    axis = 0 if given is None else g.numbers(given, "axis")[0]
    if g.layer.has(tables.Axis):
        axis = g.parameters(tables.Axis).axis
    axis = axis_of(axis, len(x.shape))
    return g.Gather(x, _unwrapped(g, indices, [x.shape[axis]]), axis=axis)


@OPERATORS("GatherElements")
def gather_elements(g: Step, x: Tensor, indices: Tensor, given: Tensor | None = None) -> Tensor:
    axis = axis_of(0 if given is None else g.numbers(given, "axis")[0], len(x.shape))
    return g.GatherElements(x, _unwrapped(g, indices, [x.shape[axis]]), axis=axis)


@OPERATORS("GatherND")
def gather_nd(g: Step, x: Tensor, indices: Tensor) -> Tensor:
    require(not g.parameters(tables.Axis).axis, "batch axes are not supported")
    return g.GatherND(x, g.int64(indices))


@OPERATORS("ScatterNd")
def scatter_nd(g: Step, indices: Tensor, updates: Tensor, sizes: Tensor, *into: Tensor) -> Tensor:
    require(into and not g.layer.has(tables.Binary), "only replacing values is supported")
    x, updates = g.alike(into[0], updates)
    return g.ScatterND(x, g.int64(indices), updates)


@OPERATORS("OneHot")
def one_hot(g: Step, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    rank = len(indices.shape) + 1
    axis = axis_of(g.parameters(tables.OneHot).axis, rank)
    classes = g.Range(0, g.scalar(g.cast(depth, np.int64)), 1)
    classes = g.Reshape(classes, [-1] + [1] * (rank - 1 - axis))
    chosen = g.Equal(g.Unsqueeze(g.cast(indices, np.int64), [axis]), classes)
    return g.Where(chosen, *map(g.scalar, g.alike(on, off)))
