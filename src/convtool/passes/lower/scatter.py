"""Scatters that combine their updates. The runtime can only overwrite."""

import math

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT_TYPES, Tensor
from convtool.graph.sizes import bounds, is_static, volume
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    fixed_size,
    floor_divide,
    limits,
    move_axis,
    padded,
    positions,
    rank,
    reduced,
    reshape,
    size,
    stack,
    with_trailing_axes,
    within,
)
from convtool.passes.rule import Replacement, Site, require

MOST_PAIRS = 2**31 - 1  # the most elements in one tensor
# How to reduce the updates, and how to join them with the data.
_OPERATORS = {
    "add": ("ReduceSum", "Add"),
    "mean": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


def _combined(g: Emitter, data: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Scatters along axis 0. `index` is not negative, and broadcasts against `updates`."""
    require(reduction in _OPERATORS, f"its reduction '{reduction}' is not covered")
    if data.dtype.kind == "b":
        numbers = (g.cast(data, np.int32), index, g.cast(updates, np.int32))
        return g.Greater(_combined(g, *numbers, reduction), 0)
    lowest, highest = limits(data.dtype)
    neutral = {"mul": 1, "max": lowest, "min": highest}.get(reduction, 0)
    if (
        index.known is not None
        and index.known.size == len(index.known)
        and is_static(data.shape[:1])
    ):
        table = _updates_by_row(index.known.reshape(-1), data.shape[0])
        taken = g.Gather(padded(g, updates, 0, 0, 1, neutral), table)
        hits = with_trailing_axes(g, g.tensor(table < index.known.size), rank(data) - 1)
    else:
        rows = with_trailing_axes(g, positions(g, size(g, data, 0)), rank(data))
        hits = g.Equal(rows, index)
        taken = g.Where(hits, updates, neutral)
        pairs = bounds(data.shape[0] * volume(updates.shape))
        require(pairs[0] <= MOST_PAIRS, "comparing every update with every row would be too large")
    reduce, join = _OPERATORS[reduction]
    total = g.op(join, data, reduced(g, reduce, taken, 1))
    if reduction != "mean":
        return total
    count = g.cast(g.Add(reduced(g, "ReduceSum", g.cast(hits, np.int32), 1), 1), data.dtype)
    return g.Div(total, count) if data.dtype in FLOAT_TYPES else floor_divide(g, total, count)


def _updates_by_row(index: np.ndarray, rows: int) -> np.ndarray:
    """For each row, the numbers of its updates, filled up with the number after the last."""
    counts, order = np.bincount(index, minlength=rows), np.argsort(index, kind="stable")
    table = np.full((rows, max(counts.max(initial=0), 1)), index.size)
    table[index[order], np.arange(index.size) - np.repeat(counts.cumsum() - counts, counts)] = order
    return table


def _from_front(g: Emitter, index: Tensor, lengths: Tensor) -> Tensor:
    if index.known is not None and lengths.known is not None:
        return g.tensor(index.known.astype(np.int64) % lengths.known)
    index = g.cast(index, np.int64)
    return g.Where(g.Less(index, 0), g.Add(index, lengths), index)


@lowering("ScatterElements")
def reduce_scattered_elements(
    g: Site,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Replacement:
    """ScatterElements with a reduction -> Equal, Where and a reduction; without one, ScatterND"""
    index = _from_front(g, indices, size(g, data, axis))
    if reduction == "none":
        places = [
            with_trailing_axes(g, positions(g, size(g, index, other)), rank(data) - other - 1)
            for other in range(rank(data))
        ]
        places[axis] = index
        return g.ScatterND(
            data, stack(g, [g.Expand(t, g.Shape(index)) for t in places], -1), updates
        )
    data, index, updates = (move_axis(g, t, axis, 0) if axis else t for t in (data, index, updates))
    for other in range(1, rank(data)):  # the updates may cover only a corner
        if data.shape[other] != updates.shape[other]:
            lacking = g.Sub(size(g, data, other), size(g, updates, other))
            index, updates = (padded(g, t, other, 0, lacking, -1) for t in (index, updates))
    return move_axis(g, _combined(g, data, index, updates, reduction), 0, axis)


@lowering("ScatterND")
def reduce_scattered_slices(
    g: Site, data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Replacement:
    """ScatterND with a reduction -> Equal, Where and a reduction"""
    if reduction == "none":
        return None
    depth = fixed_size(indices, -1)
    lengths, inner = g.Shape(data, end=depth), g.Shape(data, start=depth)
    columns = _from_front(g, indices, lengths)
    if columns.known is not None and lengths.known is not None:
        strides = [math.prod(lengths.known[axis + 1 :]) for axis in range(depth)]
        index = g.tensor((columns.known @ np.array(strides, np.int64)).reshape(-1, 1))
    else:
        row = g.Gather(columns, 0, axis=-1)
        for axis in range(1, depth):
            row = g.Add(g.Mul(row, size(g, data, axis)), g.Gather(columns, axis, axis=-1))
        index = g.Reshape(row, [-1, 1])
    width = g.ReduceProd(inner) if depth < rank(data) else 1
    flat = _combined(
        g, reshape(g, data, -1, width), index, reshape(g, updates, -1, width), reduction
    )
    return g.Reshape(flat, g.Shape(data))


@lowering("TensorScatter")
def write_into_cache(
    g: Site,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Replacement:
    """TensorScatter -> GatherElements and Where"""
    axis %= rank(cache)
    length, count = size(g, cache, axis), size(g, update, axis)
    offset = with_trailing_axes(g, positions(g, length), rank(cache) - axis - 1)
    if starts is not None:
        offset = g.Sub(offset, with_trailing_axes(g, starts, rank(cache) - 1))
    if mode == "circular":
        offset = g.Mod(offset, length)
    index = g.Expand(g.Min(g.Max(offset, 0), g.Sub(count, 1)), g.Shape(cache))
    return g.Where(within(g, offset, count), g.GatherElements(update, index, axis=axis), cache)


RULES = [reduce_scattered_elements, reduce_scattered_slices, write_into_cache]
