"""NonMaxSuppression with a result of fixed size.

--pad-nms pads the real operator's result, so the reference still runs the real one. The rule here
then replaces the two by a greedy loop, and is checked like any other.
"""

import math

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Graph, Node, Tensor, Variable
from convtool.graph.order import tidy
from convtool.graph.pattern import op, scalar_value, value
from convtool.graph.sizes import LARGEST, bounds
from convtool.passes.lower.notation import (
    Length,
    padded,
    part,
    positions,
    reduced,
    reshape,
    size,
)
from convtool.passes.lower.ranges import whole_range
from convtool.passes.lower.selection import coordinates
from convtool.passes.rule import Replacement, Site, require, rule

MOST_ROUNDS = 100_001
_LOWEST = float(np.finfo(np.float32).min)


def padded_selection(g: Emitter, node: Node, rows: int) -> tuple[Tensor, Tensor]:
    """The best `rows` selections in their usual order, and how many there were in all.

    Rows past those hold -1.
    """
    boxes, scores = node.inputs[:2]
    # A class's further boxes cannot be among the best, and one extra shows that there were more.
    per_class = g.Min(g.sizes([node.input(2) or 0]), rows + 1)
    threshold = g.Max(node.input(4) or g.tensor(_LOWEST), _LOWEST)  # -inf marks a box that is none
    selected = g.like(node, boxes, scores, per_class, node.input(3) or [0.0], threshold)
    room = g.Add(g.Mul(g.Mul(size(g, scores, 0), size(g, scores, 1)), per_class), rows)
    every = g.Reshape(part(g, padded(g, selected, 0, 0, room, -1), 0, 0, room), [-1, 3])
    is_real = g.GreaterOrEqual(g.Gather(every, 0, axis=1), 0)
    merit = g.Where(is_real, g.GatherND(scores, g.Max(every, 0)), -math.inf)
    best = g.multi("TopK", 2, merit, [rows])[1]
    in_order = g.multi("TopK", 2, g.cast(best, FLOAT32), [rows], largest=0)[1]
    found = reduced(g, "ReduceSum", g.cast(is_real, np.int64), 0)
    return g.Gather(every, g.Gather(best, in_order)), found


def is_padded_already(node: Node) -> bool:
    """As the first NonMaxSuppression of a Paddle detector is."""
    pad = node.output.sole_consumer
    cut = pad.output.sole_consumer if pad and pad.kind == "Pad" else None
    return cut is not None and cut.kind == "Slice"


def compacted(g: Emitter, rows: Tensor, is_kept: Tensor, room: Length, fill: Tensor) -> Tensor:
    """[room, columns]: the kept rows in order, then `fill`."""
    place = g.cast(g.CumSum(g.cast(is_kept, np.int32), 0, exclusive=1), np.int64)
    place = g.Where(is_kept, g.Min(place, room), room)  # the others land in a spare row
    blank = g.Expand(fill, g.sizes([g.Add(g.tensor(room), 1), size(g, rows, 1)]))
    return part(g, g.ScatterND(blank, g.Unsqueeze(place, [1]), rows), 0, 0, room)


@rule(
    op(
        "Slice",
        op("Pad", op("NonMaxSuppression", name="nms"), value("pads"), value("fill"), name="pad"),
        0,
        value("room"),
        0,
        name="cut",
    ),
    required=True,
)
def suppress_in_a_loop(
    g: Site, nms: Node, pad: Node, cut: Node, pads: Tensor, fill: Tensor, room: Tensor
) -> Replacement:
    """NonMaxSuppression padded to a fixed size -> a Loop over each class's best box left"""
    is_plain = not (cut.input(4) or pad.input(3) or pad.attrs.get("mode", "constant") != "constant")
    if not is_plain or not _adds_rows(pads, room):
        return None
    boxes, scores = (g.cast(tensor, FLOAT32) for tensor in nms.inputs[:2])
    per_class = nms.input(2) or g.tensor(0)
    most_boxes = bounds(scores.shape[2])[1] if scores.shape else LARGEST
    rounds = min((whole_range(per_class) or (0, LARGEST))[1], most_boxes)
    require(rounds <= MOST_ROUNDS, "its number of boxes for each class has no bound")
    rounds = max(rounds, 1)
    if threshold := nms.input(4):
        scores = g.Where(g.Greater(scores, threshold), scores, -math.inf)
    most_overlap = nms.input(3) or g.tensor(0.0)
    if most_overlap.known is not None and most_overlap.known >= 1:  # nothing is suppressed
        best, indices = g.multi("TopK", 2, padded(g, scores, 2, 0, rounds, -math.inf), [rounds])
        chosen = g.Where(g.Greater(best, -math.inf), indices, -1)
    else:
        corners = _corners(g, boxes, nms.attrs.get("center_point_box", 0))
        body = _round(g, scores, corners, most_overlap)
        by_round = g.multi("Loop", 2, rounds, None, scores, body=body)[1]
        chosen = g.Transpose(reshape(g, by_round, rounds, g.Shape(scores, end=2)), perm=[1, 2, 0])
    chosen = g.Where(g.Less(np.arange(rounds), per_class), chosen, -1)
    flat = g.Reshape(chosen, [-1])
    owners = part(g, coordinates(g, positions(g, size(g, flat, 0)), chosen), 0, 0, 2)
    rows = g.Transpose(g.Concat(owners, g.Unsqueeze(flat, [0]), axis=0), perm=[1, 0])
    return compacted(g, rows, g.GreaterOrEqual(flat, 0), room, fill)


def _adds_rows(pads: Tensor, room: Tensor) -> bool:
    """Whether the padding is `room` rows at the end."""
    if pads.contents is not None and room.contents is not None:
        return pads.contents.tolist() == [0, 0, *room.contents.tolist(), 0]
    parts = pads.producer.inputs if pads.producer and pads.producer.kind == "Concat" else []
    return [t is room or scalar_value(t) for t in parts] == [0, 0, True, 0] and parts[2] is room


def _corners(g: Emitter, boxes: Tensor, is_centered: int) -> list[Tensor]:
    """Each box's low and high edge on one axis, then on the other: [batch, 1, boxes]."""
    columns = [g.Unsqueeze(g.Gather(boxes, index, axis=2), [1]) for index in range(4)]
    edges: list[Tensor] = []
    for a, b in (columns[0::2], columns[1::2]):
        half = g.Div(b, 2) if is_centered else None
        edges += [g.Sub(a, half), g.Add(a, half)] if half else [g.Min(a, b), g.Max(a, b)]
    return edges


def _round(outer: Emitter, scores: Tensor, corners: list[Tensor], most_overlap: Tensor) -> Graph:
    """Takes each class's best box, or -1, and strikes out that box and those that overlap it."""
    number, count = positions(outer, size(outer, scores, 2)), size(outer, scores, 2)
    number, count = outer.cast(number, np.int32), outer.cast(count, np.int32)
    g = Emitter(outer.name, outer.origin)
    step, goes_on = Variable("step", np.int64, ()), Variable("goes_on", bool, ())
    left = Variable("scores_left", FLOAT32, scores.shape)
    best = g.ReduceMax(left, [2])
    index = g.ReduceMin(g.Where(g.Equal(left, best), number, count), [2])  # the first of equals
    is_it = g.Equal(number, index)
    own = [g.ReduceSum(g.Where(is_it, edge, 0), [2]) for edge in corners]
    sides = [
        g.Max(g.Sub(g.Min(corners[i + 1], own[i + 1]), g.Max(corners[i], own[i])), 0)
        for i in (0, 2)
    ]
    areas = [g.Mul(g.Sub(e[1], e[0]), g.Sub(e[3], e[2])) for e in (corners, own)]
    shared = g.Mul(*sides)
    overlap = g.Div(shared, g.Sub(g.Add(*areas), shared))
    is_struck = g.Or(is_it, g.And(g.Greater(shared, 0), g.Greater(overlap, most_overlap)))
    taken = g.Squeeze(g.cast(g.Where(g.Greater(best, -math.inf), index, -1), np.int64), [2])
    outputs = [g.Identity(goes_on), g.Where(is_struck, -math.inf, left), taken]
    body = Graph(g.nodes, [step, goes_on, left], outputs, "suppression")
    tidy(body)
    return body


RULES = [suppress_in_a_loop]
