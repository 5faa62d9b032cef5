"""Pooling, resizing and the other layers that work on images."""

from typing import Any

import numpy as np

from convtool.converters import emitting
from convtool.converters.mnn import tables
from convtool.converters.mnn.step import OPERATORS, Step, check_window, require
from convtool.graph.ir import Tensor
from convtool.graph.sizes import is_static


def _pool_kind(table: Any) -> str:
    if table.kind not in ("max", "avg") or table.padding not in ("explicit", "valid", "same"):
        raise ValueError("it has an unknown kind of pooling or padding")
    return table.kind


@OPERATORS("Pooling")
def pooling(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.Pool)
    require(len(g.layer.outputs) == 1, "the positions of the maxima are not supported")
    if p.is_global:
        return g.on_image(x, lambda image: emitting.global_pool(g, image, _pool_kind(p)))
    return g.on_image(x, lambda image: _pool(g, image, p))


def _pool(g: Step, x: Tensor, p: tables.Pool) -> Tensor:
    kind, kernel, strides = _pool_kind(p), [p.kernel_y, p.kernel_x], [p.stride_y, p.stride_x]
    listed = [p.pads[0], 0, p.pads[1], 0] if len(p.pads) == 2 else p.pads
    top, left, bottom, right = listed or [p.pad_y, p.pad_x] * 2
    check_window(*kernel, *strides, pads=[top, left, bottom, right])
    pads = [(top, bottom), (left, right)] if p.padding == "explicit" else [(0, 0)] * 2
    is_caffe = p.padding == "explicit" and not p.pads
    counts = kind == "avg" and (p.counting == "include" or (p.counting == "default" and is_caffe))
    ceil = p.ceil and p.padding == "explicit"
    if p.padding == "same":
        if not is_static(x.shape[2:]) and max(strides) > 1:
            require(not counts, "with padding that counts, the image's size must be fixed")
            op = "MaxPool" if kind == "max" else "AveragePool"
            return g.op(op, x, kernel_shape=kernel, strides=strides, auto_pad="SAME_UPPER")
        sizes = [size if isinstance(size, int) else 1 for size in x.shape[2:]]
        pads = [emitting.same_pads(*axis) for axis in zip(sizes, kernel, strides, strict=True)]
    if counts and any(before != after for before, after in pads):
        # MNN counts as much padding at the end as there is at the start, and no more.
        require(not ceil, "uneven padding that counts cannot be combined with rounding up")
        x = emitting.pad(g, x, [(before, min(before, after)) for before, after in pads])
        pads, counts = [(0, max(after - before, 0)) for before, after in pads], False
    reaches = [
        (before, after + (_overhang(size, before + after - span, stride) if ceil else 0))
        for size, span, stride, (before, after) in zip(
            x.shape[2:], kernel, strides, pads, strict=True
        )
    ]
    if any(max(pair) >= span for pair, span in zip(reaches, kernel, strict=True)):
        require(kind == "max", "a window may hold nothing but padding")
        # There MNN repeats the edge.
        x, pads, ceil = emitting.pad(g, x, reaches, mode="edge"), [(0, 0)] * 2, False
    return emitting.pool(g, x, kind, kernel, strides, pads, ceil, counts)


def _overhang(size: Any, growth: int, stride: int) -> int:
    return -(size + growth) % stride if isinstance(size, int) else stride - 1


@OPERATORS("Pooling3D")
def pooling_3d(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.Pool3D)
    require(p.is_global, "only global pooling is supported in three dimensions")
    return g.on_image(x, lambda image: emitting.global_pool(g, image, _pool_kind(p)), rank=3)


@OPERATORS("Interp")
def interpolate(g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    p, rank = g.parameters(tables.Interp), len(x.shape)
    require(rank in (3, 4), "only images of one or two dimensions can be resized")
    mode, coordinates, rounding = _resize_modes(p)
    size: Any = None
    if given is None:
        if p.width and p.height:
            size = [p.height, p.width]
        scales, is_exact = [p.scale_y, p.scale_x], False
    elif given.dtype == np.float32 and given.shape == (rank,):
        require(given.known is not None, "its scales must be constant")
        scales, is_exact = _image_axes(g, given.known.tolist(), [1, 1]), True  # type: ignore[union-attr]
        if coordinates == "align_corners":  # older files ignore the corners here
            coordinates, is_exact = (
                ("asymmetric", True) if p.coordinates == "unset" else (coordinates, False)
            )
    else:
        size = g.items(g.cast(given, np.int64))
        if len(size) == rank:
            size = _image_axes(g, size, [x.shape[0], x.shape[-1 if g.layout == "NHWC" else 1]])
    if size is None and not all(0 < scale < 2**16 for scale in scales):
        raise ValueError(f"it has the scales {scales}")
    if size is not None and any(isinstance(item, int) and item < 1 for item in size):
        raise ValueError("it resizes to less than one pixel")

    def resize(image: Tensor) -> Tensor:
        if size is None and (is_exact or all(scale == int(scale) for scale in scales)):
            return emitting.resize(g, image, mode, coordinates, None, scales, rounding)
        height, width = size or [_scaled(g, image, axis, s) for axis, s in enumerate(scales, 2)]
        return emitting.resize(g, image, mode, coordinates, [height, width], None, rounding)

    return g.on_image(x, resize)


def _resize_modes(p: tables.Interp) -> tuple[str, str, str]:
    is_nearest = p.method in ("floor", "round_prefer_floor")
    require(is_nearest or p.method in ("linear", "cubic"), "it has an unknown method")
    mode, coordinates = "nearest" if is_nearest else p.method, p.coordinates
    if coordinates == "unset":
        coordinates = "align_corners" if p.aligns_corners else "asymmetric"
        if p.has_half_pixels and p.method != "floor":
            coordinates = "half_pixel"
    if coordinates == "centres" and p.method == "floor":
        return mode, "half_pixel", "round_prefer_ceil"
    require(not coordinates.isdigit() and coordinates != "centres", "its coordinates are unusual")
    return mode, coordinates, p.method


def _image_axes(g: Step, values: list[Any], unchanged: list[Any]) -> list[Any]:
    """Height and width, from a value for every axis."""
    values = [values[0], values[-1], *values[1:-1]] if g.layout == "NHWC" else values
    for value, same in zip(values, unchanged, strict=False):
        differs = isinstance(value, int | float) and isinstance(same, int) and value != same
        require(not differs, "it resizes the batch or the channels")
    return [*values[2:], 1][:2]


def _scaled(g: Step, x: Tensor, axis: int, scale: float) -> int | Tensor:
    size = g.size_of(x, axis)
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    return g.cast(g.Mul(g.cast(size, np.float32), scale), np.int64)


@OPERATORS("GridSample")
def grid_sample(g: Step, x: Tensor, grid: Tensor) -> Tensor:
    p = g.parameters(tables.GridSample)
    is_known = not (p.is_gradient or p.mode.isdigit() or p.border.isdigit())
    require(is_known, "this mode is not supported")
    attrs = {"mode": p.mode, "padding_mode": p.border, "align_corners": int(p.aligns_corners)}
    return g.on_image(x, lambda image: g.GridSample(image, grid, **attrs))


@OPERATORS("DepthToSpace")
def depth_to_space(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.DepthSpace)
    mode = "DCR" if p.order == "DCR" else "CRD"
    return g.on_image(x, lambda image: g.DepthToSpace(image, blocksize=_block(p), mode=mode))


@OPERATORS("SpaceToDepth")
def space_to_depth(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.DepthSpace)
    require(p.order == "DCR", "only the DCR order is supported")
    return g.on_image(x, lambda image: g.SpaceToDepth(image, blocksize=_block(p)))


def _block(p: tables.DepthSpace) -> int:
    if not 0 < p.block < 2**15:
        raise ValueError(f"it has blocks of {p.block}")
    return p.block


@OPERATORS("LRN")
def local_response(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.LocalResponse)
    require(not p.is_spatial and p.size % 2, "only odd windows across channels are supported")
    check_window(p.size, pads=[0])
    attrs = {"size": p.size, "alpha": p.alpha, "beta": p.beta, "bias": p.bias}
    return g.on_image(x, lambda image: g.LRN(image, **attrs))
