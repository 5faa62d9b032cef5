"""Operators that read an image at computed places, and their grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Tensor
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    fixed_size,
    part,
    positions,
    rank,
    reduced,
    reshape,
    size,
    stack,
    taps,
    values_of,
    with_trailing_axes,
    within,
)
from convtool.passes.rule import Replacement, Site, require

# Adaptive samples lie over half a pixel apart, so no more than this many come near one pixel.
_NEAR_SAMPLES = 6


@lowering("RoiAlign")
def align_regions(
    g: Site,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
) -> Replacement:
    """RoiAlign -> Gather and weighted sums"""
    is_centered = coordinate_transformation_mode == "half_pixel"
    corners = g.Sub(g.Mul(g.cast(rois, FLOAT32), spatial_scale), 0.5 if is_centered else 0)
    sides = []
    for column, bins in ((1, output_height), (0, output_width)):
        start, end = (part(g, corners, 1, i, i + 1) for i in (column, column + 2))
        extent = g.Sub(end, start) if is_centered else g.Max(g.Sub(end, start), 1)
        step = g.Div(extent, bins)
        sides.append((g.Add(start, g.Mul(step, np.arange(bins))), step))  # [R, bins] and [R, 1]
    pixels, images = g.cast(x, FLOAT32), g.cast(images, np.int64)
    if sampling_ratio > 0:
        return g.cast(_fixed_samples(g, pixels, images, sides, sampling_ratio, mode), x.dtype)
    require(mode == "avg", "its mode is max and its sampling_ratio is not fixed")
    rows, columns = (
        _pixel_weights(g, *side, size(g, x, axis)) for axis, side in enumerate(sides, 2)
    )
    return g.cast(_weighted_pixels(g, pixels, images, rows, columns), x.dtype)


def _tent(g: Emitter, place: Tensor, pixel: Tensor, length: Tensor) -> Tensor:
    """The pixel's share in a sample. Up to one pixel outside, a sample reads the edge."""
    length = g.cast(length, FLOAT32)
    is_inside = g.And(g.GreaterOrEqual(place, -1), g.LessOrEqual(place, length))
    distance = g.Abs(g.Sub(g.Min(g.Max(place, 0), g.Sub(length, 1)), pixel))
    return g.Where(is_inside, g.Max(g.Sub(1, distance), 0), 0)


def _fixed_samples(
    g: Emitter, x: Tensor, images: Tensor, sides: list, ratio: int, mode: str
) -> Tensor:
    indices, weights = [], []
    for axis, (starts, step) in enumerate(sides, 2):
        length = size(g, x, axis)
        last = g.cast(g.Sub(length, 1), FLOAT32)
        shares = g.Div(g.Mul(step, np.repeat(np.arange(ratio) + 0.5, 2)), ratio)
        place = g.Add(g.Unsqueeze(starts, [2]), g.Unsqueeze(shares, [1]))  # [R, bins, 2 * ratio]
        pixel = g.Add(g.Floor(g.Min(g.Max(place, 0), last)), [0, 1] * ratio)
        indices.append(g.cast(g.Min(pixel, last), np.int64))
        weights.append(_tent(g, place, pixel, length))
    down, across = [2, 4], [1, 3]  # both become [R, rows, columns, taps down, taps across]
    row = g.Add(g.Mul(with_trailing_axes(g, images, 2), size(g, x, 2)), indices[0])
    index = g.Add(g.Unsqueeze(g.Mul(row, size(g, x, 3)), down), g.Unsqueeze(indices[1], across))
    weight = g.Mul(g.Unsqueeze(weights[0], down), g.Unsqueeze(weights[1], across))
    table = reshape(g, g.Transpose(x, perm=[0, 2, 3, 1]), -1, size(g, x, 1))
    terms = g.Mul(g.Gather(table, index), g.Unsqueeze(weight, [5]))
    if mode == "avg":
        pooled = g.Div(reduced(g, "ReduceSum", terms, 3, 4), ratio**2)
    else:  # ONNX takes the largest weighted corner, not the largest sample
        pooled = reduced(g, "ReduceMax", terms, 3, 4)
    return g.Transpose(pooled, perm=[0, 3, 1, 2])


def _pixel_weights(g: Emitter, starts: Tensor, step: Tensor, length: Tensor) -> Tensor:
    """[R, bins, length]: each pixel's share in a bin with one sample for each pixel it spans."""
    starts, step = with_trailing_axes(g, starts, 2), with_trailing_axes(g, step, 2)
    count = g.Ceil(step)
    gap = g.Div(step, g.Max(count, 1))
    pixel = g.Unsqueeze(g.cast(positions(g, length), FLOAT32), [1])
    first = g.Floor(g.Sub(g.Div(g.Sub(g.Sub(pixel, 1), starts), g.Max(gap, 0.5)), 0.5))
    sample = g.Add(g.Where(g.Greater(count, 1), g.Max(first, 0), 0), np.arange(_NEAR_SAMPLES))
    shares = _tent(g, g.Add(starts, g.Mul(g.Add(sample, 0.5), gap)), pixel, length)
    shares = g.Where(g.Less(sample, count), g.Div(shares, g.Max(count, 1)), 0)
    return reduced(g, "ReduceSum", shares, 3)


def _weighted_pixels(
    g: Emitter, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor
) -> Tensor:
    """The images are stacked, so that no region needs its own copy of one."""
    batch, channels, height, width = (size(g, x, axis) for axis in range(4))
    is_own = g.Equal(with_trailing_axes(g, images, 3), g.Unsqueeze(positions(g, batch), [1]))
    stacked_rows = g.Mul(batch, height)
    rows_by_image = reshape(g, g.Where(is_own, g.Unsqueeze(rows, [2]), 0), -1, stacked_rows)
    table = reshape(g, g.Transpose(x, perm=[0, 2, 1, 3]), stacked_rows, -1)
    regions, bins = size(g, rows, 0), size(g, rows, 1)
    lines = reshape(g, g.MatMul(rows_by_image, table), regions, g.Mul(bins, channels), width)
    pooled = g.MatMul(lines, g.Transpose(columns, perm=[0, 2, 1]))
    return g.Transpose(reshape(g, pooled, regions, bins, channels, -1), perm=[0, 2, 1, 3])


@lowering("DeformConv")
def sample_and_convolve(
    g: Site,
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0),
    kernel_shape: Sequence[int] = (),
) -> Replacement:
    """DeformConv -> GridSample at every tap, then a 1x1 Conv"""
    require(rank(x) == 4, "it is not two-dimensional")
    kernel = [fixed_size(w, 2), fixed_size(w, 3)]
    count, channels = math.prod(kernel), fixed_size(w, 1) * group
    batch, rows, columns = size(g, x, 0), size(g, offsets, 2), size(g, offsets, 3)
    images = g.Mul(batch, offset_group)
    shifts = reshape(g, g.cast(offsets, FLOAT32), images, count, 2, rows, columns)
    coordinates = []
    for i, tap in enumerate(np.indices(kernel).reshape(2, -1, 1, 1)):
        starts = with_trailing_axes(g, g.Mul(positions(g, (rows, columns)[i]), strides[i]), 1 - i)
        regular = g.cast(g.Add(starts, tap * dilations[i] - pads[i]), FLOAT32)
        place = g.Add(g.Gather(shifts, i, axis=2), regular)
        length = g.cast(size(g, x, 2 + i), FLOAT32)
        coordinates.append(g.Sub(g.Div(g.Add(g.Mul(place, 2), 1), length), 1))
    grid = reshape(g, stack(g, coordinates[::-1], -1), images, count, g.Mul(rows, columns), 2)
    planes = reshape(g, x, images, channels // offset_group, g.Shape(x, start=2))
    samples = g.cast(g.GridSample(g.cast(planes, FLOAT32), grid), x.dtype)
    if mask is not None:
        samples = g.Mul(samples, reshape(g, mask, images, 1, count, g.Mul(rows, columns)))
    unfolded = reshape(g, samples, batch, channels * count, rows, columns)
    return g.Conv(unfolded, g.Reshape(w, [0, -1, 1, 1]), bias, group=group)


@lowering("AffineGrid")
def transform_grid(g: Site, theta: Tensor, shape: Tensor, *, align_corners: int = 0) -> Replacement:
    """AffineGrid -> each axis's coordinates times its column of theta, summed"""
    count = fixed_size(shape, 0) - 2
    columns = g.Unsqueeze(g.cast(theta, FLOAT32), list(range(1, count + 1)))
    grid = g.Gather(columns, count, axis=-1)
    for axis in range(count):  # theta lists the last axis first
        length = part(g, shape, 0, 2 + axis, 3 + axis)
        steps, extent = g.cast(positions(g, length), FLOAT32), g.cast(length, FLOAT32)
        if align_corners:
            places = g.Div(g.Mul(steps, 2), g.Max(g.Sub(extent, 1), 1))
        else:
            places = g.Div(g.Add(g.Mul(steps, 2), 1), extent)
        places = with_trailing_axes(g, g.Sub(places, 1), count - axis)
        grid = g.Add(grid, g.Mul(g.Gather(columns, count - 1 - axis, axis=-1), places))
    return g.cast(grid, theta.dtype)


@lowering("ConvTranspose")
def dilate_weights(
    g: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    **attrs: Any,
) -> Replacement:
    """ConvTranspose with strides and dilations -> one whose weights have zeros in between"""
    if max(dilations, default=1) == 1:
        return None
    for axis, step in enumerate(dilations, 2):
        spread = np.arange((fixed_size(w, axis) - 1) * step + 1)
        w = taps(g, w, axis, g.tensor(np.where(spread % step, -1, spread // step)), 0)
    return g.ConvTranspose(x, w, bias, **attrs | {"kernel_shape": None})


@lowering("Col2Im")
def sum_columns(
    g: Site,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Replacement:
    """Col2Im -> along each axis, the sum of the block entries that land on a pixel"""
    kernel = values_of(block_shape).tolist()
    count, tables, blocks = len(kernel), [], []
    for i, taken in enumerate(kernel):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        before, after = (pads[i], pads[i + count]) if pads else (0, 0)
        length = part(g, image_shape, 0, i, i + 1)
        slack = before + after - (taken - 1) * dilation - 1 + stride
        blocks.append(g.Div(g.Add(length, slack), stride))
        start = g.Add(g.Unsqueeze(positions(g, length), [1]), before - np.arange(taken) * dilation)
        block = g.Div(start, stride)
        lands = g.And(g.Equal(g.Mul(block, stride), start), within(g, block, blocks[-1]))
        tables.append(g.Where(lands, g.Add(g.Mul(blocks[-1], np.arange(taken)), block), -1))
    paired = [0, *(1 + i + side * count for i in range(count) for side in (0, 1))]
    y = g.Transpose(reshape(g, x, -1, *kernel, *blocks), perm=paired)
    y = reshape(g, y, -1, *(g.Mul(n, taken) for n, taken in zip(blocks, kernel, strict=True)))
    for axis, table in enumerate(tables, 1):
        y = reduced(g, "ReduceSum", taps(g, y, axis, table, 0), axis + 1)
    return reshape(g, y, size(g, x, 0), g.Div(size(g, x, 1), math.prod(kernel)), image_shape)


RULES = [align_regions, sample_and_convolve, transform_grid, dilate_weights, sum_columns]
