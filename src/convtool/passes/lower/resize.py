"""Resize in any mode: along each axis in turn, a weighted sum of gathered neighbours."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Tensor
from convtool.graph.sizes import bounds, is_static
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    largest_size,
    part,
    positions,
    rank,
    reduced,
    size,
    taps,
    with_trailing_axes,
    within,
)
from convtool.passes.rule import Replacement, Site, require

_CROP = "tf_crop_and_resize"
_RADIUS = {"linear": 1, "cubic": 2}


@dataclass
class _Axis:
    """The tensors have shape [1], and all but `count` are floats."""

    index: int
    length: Tensor
    count: Tensor  # of results
    scale: Tensor
    start: Tensor | None = None
    end: Tensor | None = None


@lowering("Resize")
def resize_by_axis(
    g: Site,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: list[int] | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    extrapolation_value: float = 0,
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = -0.75,
) -> Replacement:
    """Resize -> Gather, Mul and ReduceSum along each axis"""
    listed = [axis % rank(x) for axis in axes or range(rank(x))]
    crops = coordinate_transformation_mode == _CROP
    plans = _plan(g, x, listed, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    y, outside = (x if mode == "nearest" else g.cast(x, FLOAT32)), []
    for axis in plans:
        source = _source(g, axis, coordinate_transformation_mode)
        if mode == "nearest":
            y = taps(g, y, axis.index, g.cast(_nearest(g, source, nearest_mode), np.int64))
        else:
            least = _least_scale(x, axis) if antialias else 1
            y = _interpolate(
                g, y, axis, source, _RADIUS[mode], least, cubic_coeff_a, exclude_outside
            )
        if crops:
            is_out = g.Or(g.Less(source, 0), g.Greater(source, g.Sub(axis.length, 1)))
            outside.append(with_trailing_axes(g, is_out, rank(x) - axis.index - 1))
    for is_out in outside:
        y = g.Where(is_out, extrapolation_value, y)
    return g.cast(y, x.dtype)


def _plan(
    g: Site, x: Tensor, listed: list[int], roi: Any, scales: Any, sizes: Any, policy: str
) -> list[_Axis]:
    """The axes that change."""
    lengths = [g.cast(size(g, x, axis), FLOAT32) for axis in listed]
    places = range(len(listed))
    if sizes is None:
        factors = [_item(g, scales, place) for place in places]
        counts = [g.cast(g.Mul(*pair), np.int64) for pair in zip(lengths, factors, strict=True)]
    else:
        counts = [_item(g, sizes, place) for place in places]
        factors = [g.Div(g.cast(n, FLOAT32), old) for n, old in zip(counts, lengths, strict=True)]
    if sizes is not None and policy != "stretch":
        factors = [g.op("Min" if policy == "not_larger" else "Max", *factors)] * len(listed)
        counts = [g.cast(g.Add(g.Mul(factors[0], old), 0.5), np.int64) for old in lengths]
    plans = []
    for place, index in enumerate(listed):
        axis = _Axis(index, lengths[place], counts[place], factors[place])
        if roi is not None:
            axis.start, axis.end = (
                g.cast(_item(g, roi, place + i), FLOAT32) for i in (0, len(listed))
            )
        is_whole = roi is None or (_is(axis.start, 0) and _is(axis.end, 1))
        count = axis.count.contents
        is_asked_again = sizes is not None and count is not None and count[0] == x.shape[index]
        if not is_whole or not (_is(axis.scale, 1) or (is_asked_again and policy == "stretch")):
            plans.append(axis)
    return plans


def _item(g: Emitter, values: Tensor, index: int) -> Tensor:
    """Looks through a Concat, so that its constant parts stay known."""
    node = values.producer
    if node and node.kind == "Concat" and all(is_static(t.shape) for t in node.inputs):
        for piece in node.inputs:
            if index < piece.shape[0]:
                return _item(g, piece, index)
            index -= piece.shape[0]
    return part(g, values, 0, index, index + 1)


def _is(tensor: Tensor | None, number: float) -> bool:
    return tensor is not None and tensor.known is not None and bool((tensor.known == number).all())


def _source(g: Emitter, axis: _Axis, mode: str) -> Tensor:
    """Where each result lies in the input."""
    place, count = g.cast(positions(g, axis.count), FLOAT32), g.cast(axis.count, FLOAT32)
    last, is_single, steps = g.Sub(axis.length, 1), g.Less(count, 2), g.Max(g.Sub(count, 1), 1)
    if mode == "asymmetric":
        return g.Div(place, axis.scale)
    if mode == "align_corners":
        return g.Div(g.Mul(place, last), steps)
    if mode == _CROP:
        require(axis.start, "it lacks its input 'roi'")
        span = g.Sub(axis.end, axis.start)
        spread = g.Div(g.Mul(g.Mul(g.Where(is_single, 0.5, place), span), last), steps)
        return g.Add(g.Mul(axis.start, last), spread)
    middle = g.Div(g.Add(place, 0.5), axis.scale)
    if mode == "tf_half_pixel_for_nn":
        return middle
    if mode == "half_pixel_symmetric":
        covered = g.Div(count, g.Mul(axis.scale, axis.length))
        middle = g.Add(g.Mul(g.Div(axis.length, 2), g.Sub(1, covered)), middle)
    centered = g.Sub(middle, 0.5)
    return g.Where(is_single, 0, centered) if mode == "pytorch_half_pixel" else centered


def _nearest(g: Emitter, source: Tensor, mode: str) -> Tensor:
    if mode == "round_prefer_floor":
        return g.Ceil(g.Sub(source, 0.5))
    if mode == "round_prefer_ceil":
        return g.Floor(g.Add(source, 0.5))
    return g.Floor(source) if mode == "floor" else g.Ceil(source)


def _least_scale(x: Tensor, axis: _Axis) -> float:
    """Antialiasing widens the filter by 1 / scale."""
    if axis.scale.known is not None:
        return min(float(axis.scale.known.item()), 1)
    fewest = 1 if axis.count.contents is None else max(bounds(axis.count.contents[0])[0], 1)
    return min(fewest / (largest_size(x, axis.index) + 1), 1)


def _interpolate(
    g: Emitter,
    x: Tensor,
    axis: _Axis,
    source: Tensor,
    radius: int,
    least_scale: float,
    cubic: float,
    exclude_outside: int,
) -> Tensor:
    reach, source = math.ceil(radius / least_scale), g.Unsqueeze(source, [1])
    neighbours = g.Add(g.Floor(source), np.arange(1 - reach, reach + 1))
    distance = g.Abs(g.Sub(neighbours, source))
    if least_scale < 1:
        distance = g.Mul(distance, g.Min(axis.scale, 1))
    weights = g.Max(g.Sub(1, distance), 0) if radius == 1 else _cubic(g, distance, cubic)
    if exclude_outside:
        weights = g.Where(within(g, neighbours, axis.length), weights, 0)
    weights = g.Div(weights, g.ReduceSum(weights, [1]))
    gathered = taps(g, x, axis.index, g.cast(neighbours, np.int64))
    weighted = g.Mul(gathered, with_trailing_axes(g, weights, rank(x) - axis.index - 1))
    return reduced(g, "ReduceSum", weighted, axis.index + 1)


def _cubic(g: Emitter, d: Tensor, a: float) -> Tensor:
    near = g.Add(g.Mul(g.Mul(g.Sub(g.Mul(d, a + 2), a + 3), d), d), 1)
    far = g.Mul(g.Sub(g.Mul(g.Add(g.Mul(g.Sub(d, 5), d), 8), d), 4), a)
    return g.Where(g.Less(d, 1), near, g.Where(g.Less(d, 2), far, 0))


RULES = [resize_by_axis]
