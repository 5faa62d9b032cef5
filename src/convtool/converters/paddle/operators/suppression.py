"""Non-maximum suppression.

All the work is done at fixed sizes, up to one last NonMaxSuppression that lists the detections.
That is the one which --pad-nms gives a fixed number of rows.
"""

import numpy as np

from convtool.converters.emitting import Extent
from convtool.converters.paddle.layer import Layer, UnsupportedError, Value, operator
from convtool.converters.paddle.operators.creation import filled, positions
from convtool.converters.paddle.operators.detection import last_axis
from convtool.graph.ir import Tensor
from convtool.graph.sizes import LARGEST

_DROPPED = -1e4  # below every score, and within float16


def _cap(limit: int) -> list[int]:
    """Paddle writes -1 for no limit."""
    return [LARGEST if limit < 0 else limit]


def _at_most(g: Layer, limit: int, size: Extent) -> Tensor:
    if limit < 0:
        return g.sizes([size])
    return g.sizes([min(limit, size)]) if isinstance(size, int) else g.Min(size, [limit])


def _foreground(g: Layer, scores: Tensor, background: int) -> Tensor:
    if background < 0:
        return scores
    classes = g.Unsqueeze(positions(g, g.size_of(scores, 1)), [1])
    return g.Where(g.Equal(classes, background), _DROPPED, scores)


def _best_per_image(
    g: Layer, boxes: Tensor, scores: Tensor, members: Tensor | None, limit: int, by_class: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Paddle's three results: rows of class, score and box; the boxes' indices; rows per image.

    `scores` is [N, class, candidate], and `members` tells each candidate's box.
    """
    flat = g.Flatten(scores, axis=1)
    count, width = _at_most(g, limit, g.size_of(flat, 1)), g.sizes([g.size_of(scores, 2)])
    best, cells = g.multi("TopK", 2, flat, count, axis=1)
    # Suppression at an overlap of 1 drops nothing but the empty places.
    squares = g.Expand(np.array([0, 0, 1, 1], np.float32), g.sizes([g.Shape(best), 4]))
    merits = g.Unsqueeze(g.cast(best, np.float32), [1])
    kept = g.NonMaxSuppression(squares, merits, _cap(limit), [1.0], [_DROPPED])
    images, ranks = g.Gather(kept, 0, axis=1), g.Gather(kept, 2, axis=1)
    places, classes = g.Add(g.Mul(images, count), ranks), g.Div(cells, width)

    def picked(values: Tensor) -> Tensor:
        return g.Gather(g.Reshape(values, [-1]), places)

    if by_class:
        groups = g.Add(g.Mul(images, g.sizes([g.size_of(scores, 1)])), picked(classes))
        keys = g.cast(g.Add(g.Mul(groups, count), ranks), np.int32)
        places = g.Gather(places, g.multi("TopK", 2, keys, g.Shape(keys), largest=0)[1])
    if members is None:
        chosen = g.Sub(cells, g.Mul(classes, width))
    else:
        chosen = g.GatherElements(g.Flatten(members, axis=1), cells, axis=1)
    index = g.Add(g.Mul(g.Div(places, count), g.sizes([g.size_of(boxes, 1)])), picked(chosen))
    columns = [g.Unsqueeze(g.cast(picked(t), boxes.dtype), [1]) for t in (classes, best)]
    is_own = g.Equal(g.Unsqueeze(images, [1]), positions(g, g.size_of(boxes, 0)))
    return (
        g.Concat(*columns, g.Gather(g.Reshape(boxes, [-1, 4]), index), axis=1),
        g.cast(g.Unsqueeze(index, [1]), np.int32),
        g.ReduceSum(g.cast(is_own, np.int32), [0], keepdims=0),
    )


@operator("multiclass_nms3", "multiclass_nms2", "multiclass_nms")
def multiclass_nms(
    g: Layer,
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Value = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    if len(scores.shape) != 3:
        raise UnsupportedError("each class has boxes of its own, as in two-stage detectors")
    if nms_eta < 1 and nms_threshold > 0.5:
        raise UnsupportedError("its threshold adapts (nms_eta), and ONNX's is fixed")
    scores, candidates = _foreground(g, scores, background_label), g.size_of(scores, 2)
    if nms_top_k >= 0 and not (isinstance(candidates, int) and candidates <= nms_top_k):
        top = g.multi("TopK", 2, scores, _at_most(g, nms_top_k, candidates), axis=2)[0]
        scores = g.Where(g.Less(scores, g.ReduceMin(top, [2])), _DROPPED, scores)
    limit = min((k for k in (nms_top_k, keep_top_k) if k >= 0), default=-1)
    # In pixels, a box includes its last row and column.
    boxes = bboxes if normalized else g.Add(bboxes, [0, 0, 1, 1])
    selected = g.NonMaxSuppression(
        g.cast(boxes, np.float32),
        g.cast(scores, np.float32),
        _cap(limit),
        [float(nms_threshold)],
        [max(float(score_threshold), _DROPPED)],
    )
    room = g.Mul(g.ReduceProd(g.Shape(scores, end=2)), _at_most(g, limit, candidates))
    selected = g.Slice(g.Pad(selected, g.sizes([0, 0, room, 0]), -1), [0], room, [0])
    # The survivors' scores go back to their places, and the padded rows to one more image.
    shape = g.Add(g.Shape(scores), [1, 0, 0])
    places = g.Where(g.Less(last_axis(g, selected, 0, 1), 0), g.Sub(shape, 1), selected)
    values = g.GatherND(scores, g.Max(selected, 0))
    survivors = g.ScatterND(filled(g, shape, _DROPPED, scores.dtype), places, values)
    return _best_per_image(g, bboxes, g.Slice(survivors, [0], [-1], [0]), None, keep_top_k, True)


@operator("matrix_nms")
def matrix_nms(
    g: Layer,
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, ...]:
    """Each score decays with its box's overlap with better boxes of the same class."""
    count = _at_most(g, nms_top_k, g.size_of(scores, 2))
    ranked, members = g.multi("TopK", 2, _foreground(g, scores, background_label), count, axis=2)
    boxes = g.GatherND(bboxes, g.Unsqueeze(members, [3]), batch_dims=1)
    ranks = positions(g, count)
    is_better = g.Less(ranks, g.Unsqueeze(ranks, [1]))  # [box, other box]
    overlaps = g.Where(is_better, _overlaps(g, boxes, int(not normalized)), 0)
    worst = g.Unsqueeze(g.ReduceMax(overlaps, [3], keepdims=0), [2])
    if use_gaussian:
        decay = g.Exp(g.Mul(g.Sub(g.Mul(worst, worst), g.Mul(overlaps, overlaps)), gaussian_sigma))
    else:
        decay = g.Div(g.Sub(1, overlaps), g.Max(g.Sub(1, worst), 1e-20))
    decayed = g.Mul(ranked, g.ReduceMin(g.Where(is_better, decay, 1), [3], keepdims=0))
    is_kept = g.And(g.Greater(ranked, score_threshold), g.Greater(decayed, post_threshold))
    return _best_per_image(
        g, bboxes, g.Where(is_kept, decayed, _DROPPED), members, keep_top_k, False
    )


def _overlaps(g: Layer, boxes: Tensor, pixel: int) -> Tensor:
    """Intersection over union, of every pair along the last axis but one."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = g.Where(g.Less(high, low), 0, g.Add(g.Sub(high, low), pixel))
        return g.ReduceProd(sides, [-1], keepdims=0)

    a, b = ([last_axis(g, g.Unsqueeze(boxes, [i]), s, s + 2) for s in (0, 2)] for i in (-2, -3))
    common = area(g.Max(a[0], b[0]), g.Min(a[1], b[1]))
    return g.Div(common, g.Max(g.Sub(g.Add(area(*a), area(*b)), common), 1e-20))
