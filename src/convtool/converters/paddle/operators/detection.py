"""Anchors, box decoding and region pooling."""

import math

import numpy as np

from convtool.converters.paddle.layer import Layer, Value, operator
from convtool.converters.paddle.operators.creation import positions
from convtool.graph.ir import Tensor


def _cells(g: Layer, x: Tensor) -> tuple[Tensor, Tensor]:
    """The (x, y) of each cell of a feature map, as [H, W, 2], and the map's width and height."""
    size = g.Shape(x, start=2)
    rows, columns = (positions(g, g.size_of(x, axis)) for axis in (2, 3))
    planes = [g.Expand(line, size) for line in (columns, g.Unsqueeze(rows, [1]))]
    cells = g.Concat(*(g.Unsqueeze(plane, [2]) for plane in planes), axis=2)
    return g.cast(cells, x.dtype), g.cast(g.Gather(size, [1, 0]), x.dtype)


def last_axis(g: Layer, x: Tensor, start: int, end: int) -> Tensor:
    return g.Slice(x, [start], [end], [-1])


@operator("yolo_box")
def yolo_box(
    g: Layer,
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    count, depth = len(anchors) // 2, 5 + class_num
    cells, extent = _cells(g, x)

    def per_cell(start: int, depth: int) -> Tensor:  # [N, anchor, H, W, depth]
        channels = g.Slice(x, [start], [start + count * depth], [1])
        grouped = g.Reshape(channels, g.sizes([0, count, depth, g.Shape(x, start=2)]))
        return g.Transpose(grouped, perm=[0, 1, 3, 4, 2])

    raw = per_cell(count if iou_aware else 0, depth)
    confidence = g.Sigmoid(last_axis(g, raw, 4, 5))
    if iou_aware:
        overlap = g.Pow(g.Sigmoid(per_cell(0, 1)), iou_aware_factor)
        confidence = g.Mul(g.Pow(confidence, 1 - iou_aware_factor), overlap)
    shift = g.Add(g.Mul(g.Sigmoid(last_axis(g, raw, 0, 2)), scale_x_y), (1 - scale_x_y) / 2)
    image = g.Reshape(g.cast(g.Gather(img_size, [1, 0], axis=1), x.dtype), [-1, 1, 1, 1, 2])
    cell_size = g.Div(image, extent)
    centre = g.Mul(g.Add(cells, shift), cell_size)
    priors = np.reshape(anchors, (count, 1, 1, 2)) / (2 * downsample_ratio)
    half = g.Mul(g.Mul(g.Exp(last_axis(g, raw, 2, 4)), priors), cell_size)
    low, high = g.Sub(centre, half), g.Add(centre, half)
    if clip_bbox:
        low, high = g.Relu(low), g.Min(high, g.Sub(image, 1))
    scores = g.Mul(g.Sigmoid(last_axis(g, raw, 5, depth)), confidence)
    is_weak = g.Less(confidence, conf_thresh)
    boxes = g.Reshape(g.Where(is_weak, 0, g.Concat(low, high, axis=-1)), [0, -1, 4])
    return boxes, g.Reshape(g.Where(is_weak, 0, scores), [0, -1, class_num])


@operator("prior_box")
def prior_box(
    g: Layer,
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: Value = None,
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for index, side in enumerate(min_sizes):
        own = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            large = math.sqrt(side * max_sizes[index])
            own.insert(1 if min_max_aspect_ratios_order else len(own), (large, large))
        shapes += own
    cells, extent = _cells(g, x)
    whole = g.cast(g.Gather(g.Shape(image), [3, 2]), x.dtype)
    step = [step_w, step_h] if step_w and step_h else g.Div(whole, extent)
    centres = g.Unsqueeze(g.Mul(g.Add(cells, offset), step), [2])
    corners = [g.Div(g.Add(centres, np.array(shapes) * side), whole) for side in (-0.5, 0.5)]
    boxes = g.Concat(*corners, axis=-1)
    spread = g.Expand(np.array(variances, x.dtype), g.Shape(boxes))
    return g.Clip(boxes, 0, 1) if clip else boxes, spread


@operator("box_coder")
def box_coder(
    g: Layer,
    prior_box: Tensor,
    prior_box_var: Tensor | None = None,
    target_box: Value = None,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Value = None,
) -> Tensor:
    pixel, is_decoding = int(not box_normalized), code_type == "decode_center_size"

    def size_of(boxes: Tensor) -> Tensor:
        return g.Add(g.Sub(last_axis(g, boxes, 2, 4), last_axis(g, boxes, 0, 2)), pixel)

    if is_decoding and axis == 1:
        prior_box = g.Unsqueeze(prior_box, [1])
        prior_box_var = None if prior_box_var is None else g.Unsqueeze(prior_box_var, [1])
    spread = (variance or 1) if prior_box_var is None else prior_box_var
    size = size_of(prior_box)
    centre = g.Add(last_axis(g, prior_box, 0, 2), g.Mul(size, 0.5))
    if not is_decoding:
        target = g.Unsqueeze(target_box, [1])
        middle = g.Mul(g.Add(last_axis(g, target, 0, 2), last_axis(g, target, 2, 4)), 0.5)
        codes = g.Div(g.Sub(middle, centre), size), g.Log(g.Abs(g.Div(size_of(target), size)))
        return g.Div(g.Concat(*codes, axis=-1), spread)
    deltas = g.Mul(target_box, spread)
    centre = g.Add(g.Mul(last_axis(g, deltas, 0, 2), size), centre)
    half = g.Mul(g.Mul(g.Exp(last_axis(g, deltas, 2, 4)), size), 0.5)
    return g.Concat(g.Sub(centre, half), g.Sub(g.Add(centre, half), pixel), axis=-1)


@operator("roi_align")
def roi_align(
    g: Layer,
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    rows = positions(g, g.size_of(rois, 0))
    if rois_num is None:
        images = g.Mul(rows, 0)
    else:
        is_past = g.GreaterOrEqual(g.Unsqueeze(rows, [1]), g.CumSum(g.cast(rois_num, np.int64), 0))
        images = g.ReduceSum(g.cast(is_past, np.int64), [1], keepdims=0)
    return g.RoiAlign(
        x,
        rois,
        images,
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
