"""Resizing images, sampling them, and trading their axes."""

from collections.abc import Callable

import numpy as np

from convtool.converters import emitting
from convtool.converters.paddle.layer import (
    Layer,
    Value,
    fixed,
    listed,
    operator,
    static_size,
)
from convtool.converters.paddle.operators.shapes import END
from convtool.graph.ir import Tensor


def _interpolation(mode: str) -> Callable[..., Tensor]:
    def interpolate(
        g: Layer,
        x: Tensor,
        out_size: Value = None,
        size_tensor: Value = None,
        scale: Value = None,
        *,
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        count = len(x.shape) - 2
        size = g.extents(size_tensor) or g.extents(out_size)
        scales = None if size else _scales(g, scale, count)
        if scales is None and not size:
            size = g.extents([out_d, out_h, out_w][-count:])
        is_shifted = mode == "cubic" or (mode == "linear" and align_mode == 0)
        coordinates = "asymmetric" if not is_shifted else "half_pixel"
        if align_corners:
            coordinates = "align_corners"
        elif is_shifted and 1 in size:
            coordinates = "pytorch_half_pixel"
        rounding = "round_prefer_ceil" if align_corners else "floor"

        def emit(x: Tensor) -> Tensor:
            target = size or None
            is_first_version = not g.pir_version and not g.source.type.endswith("_v2")
            is_whole = isinstance(scales, list) and all(s == int(s) for s in scales)
            if scales is not None and is_first_version and not is_whole:
                # There, coordinates follow from the rounded size and not from the scale.
                stretched = g.Mul(g.cast(g.Shape(x, start=2), np.float32), scales)
                target = g.extents(g.cast(stretched, np.int64))
            return emitting.resize(g, x, mode, coordinates, target, scales, rounding)

        return g.in_layout(data_format, x, emit)

    return interpolate


def _scales(g: Layer, scale: Value, count: int) -> list[float] | Tensor | None:
    if isinstance(scale, Tensor) and scale.known is None:
        return g.Expand(g.cast(scale, np.float32), [count])
    factors = fixed(listed(scale))
    return np.broadcast_to(factors, count).tolist() if factors.size and factors.min() > 0 else None


for _name, _mode in {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}.items():
    operator(f"{_name}_interp", f"{_name}_interp_v2")(_interpolation(_mode))


@operator("grid_sample", "grid_sampler")
def grid_sample(
    g: Layer,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    mode = {"bilinear": "linear", "nearest": "nearest"}[mode]
    return g.GridSample(
        x, grid, mode=mode, padding_mode=padding_mode, align_corners=int(align_corners)
    )


@operator("affine_grid")
def affine_grid(g: Layer, x: Tensor, shape: Value, *, align_corners: bool = True) -> Tensor:
    size = [g.size_of(x, 0), *g.extents(shape)[1:]]
    return g.AffineGrid(x, g.sizes(size), align_corners=int(align_corners))


@operator("pixel_shuffle")
def pixel_shuffle(g: Layer, x: Tensor, *, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    return g.in_layout(
        data_format, x, lambda x: g.DepthToSpace(x, blocksize=upscale_factor, mode="CRD")
    )


def _swap_channel_groups(g: Layer, x: Tensor, groups: int) -> Tensor:
    image = [g.size_of(x, 2), g.size_of(x, 3)]
    channels = static_size(x, 1)
    grouped = g.Reshape(x, g.sizes([0, groups, channels // groups, *image]))
    return g.Reshape(g.Transpose(grouped, perm=[0, 2, 1, 3, 4]), g.sizes([0, channels, *image]))


@operator("pixel_unshuffle")
def pixel_unshuffle(
    g: Layer, x: Tensor, *, downscale_factor: int, data_format: str = "NCHW"
) -> Tensor:
    def emit(x: Tensor) -> Tensor:
        blocks = g.SpaceToDepth(x, blocksize=downscale_factor)
        return _swap_channel_groups(g, blocks, downscale_factor**2)

    return g.in_layout(data_format, x, emit)


@operator("channel_shuffle", "shuffle_channel")
def channel_shuffle(
    g: Layer, x: Tensor, *, groups: int = 0, group: int = 1, data_format: str = "NCHW"
) -> Tensor:
    return g.in_layout(data_format, x, lambda x: _swap_channel_groups(g, x, groups or group))


@operator("temporal_shift")
def temporal_shift(
    g: Layer, x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Tensor:
    def emit(x: Tensor) -> Tensor:
        channels = static_size(x, 1)
        first, second = int(channels * shift_ratio), int(channels * 2 * shift_ratio)
        clips = g.Reshape(x, g.sizes([-1, seg_num, g.Shape(x, start=1)]))
        padded = emitting.pad(g, clips, [(1, 1), (0, 0), (0, 0), (0, 0)])
        parts = [
            g.Slice(padded, [frame, start], [frame + seg_num, end], [1, 2])
            for frame, start, end in [(0, 0, first), (2, first, second), (1, second, END)]
        ]
        return g.Reshape(g.Concat(*parts, axis=2), g.Shape(x))

    return g.in_layout(data_format, x, emit)
