"""Pooling with dilations, indices or any power: gathered windows, reduced one axis at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Tensor
from convtool.graph.sizes import exact_quotient
from convtool.passes.lower.lowering import is_wanted, lowering
from convtool.passes.lower.notation import (
    Length,
    limits,
    positions,
    rank,
    reduced,
    size,
    taps,
    with_trailing_axes,
    within,
)
from convtool.passes.rule import Replacement, Site, require

_DISPUTED = "runtimes disagree on whether a dilated window counts what lies past the padding"


@dataclass
class _Windows:
    """The windows along one axis."""

    axis: int
    index: Tensor  # [windows, kernel]: where each tap reads; some lie in the padding
    length: Tensor
    pad_after: Length
    may_overhang: bool  # whether the last window may reach past the padding


def _windows(
    g: Emitter,
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Iterator[_Windows]:
    count = len(kernel_shape)
    for i, kernel in enumerate(kernel_shape):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        length, span = size(g, x, 2 + i), (kernel - 1) * dilation + 1
        before: Any
        after: Any
        may_overhang = False
        if auto_pad.startswith("SAME"):
            windows = g.Div(g.Add(length, stride - 1), stride)
            total = g.Max(g.Sub(g.Add(g.Mul(windows, stride), span - stride), length), 0)
            before = g.Div(g.Add(total, int(auto_pad == "SAME_LOWER")), 2)
            after = g.Sub(total, before)
        else:
            before, after = (pads[i], pads[i + count]) if pads else (0, 0)
            slack = before + after - span + stride + (stride - 1 if ceil_mode else 0)
            windows = g.Div(g.Add(length, slack), stride)
            if ceil_mode:  # no window starts in the trailing padding
                windows = g.Min(windows, g.Div(g.Add(length, before + stride - 1), stride))
                room = x.shape[2 + i] + before + after - span
                may_overhang = exact_quotient(room, stride) is None
        starts = g.Sub(g.Mul(positions(g, windows), stride), before)
        index = g.Add(g.Unsqueeze(starts, [1]), np.arange(kernel) * dilation)
        yield _Windows(2 + i, index, length, after, may_overhang)


def _window_sums(g: Emitter, x: Tensor, windows: Sequence[_Windows]) -> Tensor:
    for w in windows:
        x = reduced(g, "ReduceSum", taps(g, x, w.axis, w.index, 0), w.axis + 1)
    return x


@lowering("AveragePool")
def average_windows(g: Site, x: Tensor, *, count_include_pad: int = 0, **attrs: Any) -> Replacement:
    """AveragePool -> Gather and ReduceSum along each axis"""
    windows = list(_windows(g, x, **attrs))
    y = _window_sums(g, g.cast(x, FLOAT32), windows)
    for w in windows:
        if count_include_pad:
            counted = g.Less(w.index, g.Add(w.length, w.pad_after))
            require(not w.may_overhang or max(attrs.get("dilations", [1])) == 1, _DISPUTED)
        else:
            counted = within(g, w.index, w.length)
        counts = g.Max(reduced(g, "ReduceSum", g.cast(counted, FLOAT32), 1), 1)
        y = g.Div(y, with_trailing_axes(g, counts, rank(x) - w.axis - 1))
    return g.cast(y, x.dtype)


@lowering(["LpPool", "GlobalLpPool"])
def sum_window_powers(g: Site, x: Tensor, *, p: int = 2, **attrs: Any) -> Replacement:
    """LpPool -> Abs, Pow, window sums, Pow"""
    powers = g.Pow(g.Abs(g.cast(x, FLOAT32)), float(p))
    if g.node.op == "LpPool":
        sums = _window_sums(g, powers, list(_windows(g, x, **attrs)))
    else:
        sums = g.ReduceSum(powers, list(range(2, rank(x))))
    return g.cast(g.Pow(sums, 1 / p), x.dtype)


@lowering("LRN")
def normalize_by_neighbours(
    g: Site, x: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1, **attrs: Any
) -> Replacement:
    """LRN -> window sums of squares along the channels"""
    width = attrs["size"]
    near = g.Add(g.Unsqueeze(positions(g, size(g, x, 1)), [1]), np.arange(width) - (width - 1) // 2)
    sums = reduced(g, "ReduceSum", taps(g, g.Mul(x, x), 1, near, 0), 2)
    return g.Div(x, g.Pow(g.Add(g.Mul(sums, alpha / width), bias), g.tensor(beta, x.dtype)))


@lowering("MaxPool")
def maximize_windows(g: Site, x: Tensor, *, storage_order: int = 0, **attrs: Any) -> Replacement:
    """MaxPool with dilations or indices -> Gather and ReduceMax along each axis"""
    wants_indices = is_wanted(g.node, 1)
    if len(g.node.outputs) > 1 and not wants_indices:
        return g.MaxPool(x, **attrs)
    y, places = x, _numbered(g, x, storage_order) if wants_indices else None
    # The last axis goes first, so that of equal values the first in reading order wins.
    for w in reversed(list(_windows(g, x, **attrs))):
        values = taps(g, y, w.axis, w.index, limits(x.dtype)[0])
        best = g.ReduceMax(values, [w.axis + 1])
        y = g.Squeeze(best, [w.axis + 1])
        if places is not None:
            trailing = rank(x) - w.axis - 1
            index, last = with_trailing_axes(g, w.index, trailing), g.Sub(w.length, 1)
            is_best = g.And(g.Equal(values, best), g.GreaterOrEqual(index, 0))
            first = reduced(g, "ReduceMin", g.Where(is_best, index, last), w.axis + 1)
            places = g.GatherElements(places, g.Min(first, last), axis=w.axis)
    return [y, places]


def _numbered(g: Emitter, x: Tensor, storage_order: int) -> Tensor:
    """Each element's index, as MaxPool counts them."""
    order = [0, 1, *range(2, rank(x))[:: -1 if storage_order else 1]]
    shape = g.Shape(x)
    numbers = g.Reshape(positions(g, g.ReduceProd(shape)), g.Gather(shape, order))
    return g.Transpose(numbers, perm=order)


@lowering("MaxUnpool")
def scatter_maxima(
    g: Site,
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Replacement:
    """MaxUnpool -> ScatterElements into zeros"""
    if shape is None:
        steps = np.array([1, 1, *(strides or [1] * len(kernel_shape))])
        padding = np.reshape(pads or [0] * 2 * len(kernel_shape), (2, -1)).sum(0)
        extra = np.array([1, 1, *(np.array(kernel_shape) - padding)]) - steps
        shape = g.Add(g.Mul(g.Shape(x), steps), extra)
    zeros = g.Expand(np.zeros(1, x.dtype), g.ReduceProd(shape))
    return g.Reshape(g.ScatterElements(zeros, g.Reshape(indices, [-1]), g.Reshape(x, [-1])), shape)


RULES = [
    average_windows,
    sum_window_powers,
    normalize_by_neighbours,
    maximize_windows,
    scatter_maxima,
]
