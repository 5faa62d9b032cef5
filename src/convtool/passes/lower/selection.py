"""Selections whose size only seems to depend on the data, and TopK beyond the runtime's limit."""

from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, FLOAT_TYPES, Node, Tensor
from convtool.graph.pattern import Match, op, value
from convtool.graph.schemas import BROADCASTING, POINTWISE, RESHAPES
from convtool.passes.lower.faults import MOST_TOP, most_selected
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    limits,
    padded,
    part,
    positions,
    rank,
    size,
    stack,
    taps,
    values_of,
    where,
    with_trailing_axes,
)
from convtool.passes.rule import Declined, Replacement, Site, require, rule

MOST_ROUNDS = 64
_SUMMARIES = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]
_ELEMENTWISE = POINTWISE | BROADCASTING | {"Cast"}


@lowering("TopK")
def select_in_rounds(
    g: Site, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Replacement:
    """TopK of over 3840 -> rounds of TopK, each on what the ones before have left"""
    rounds = -(-most_selected(g.node) // MOST_TOP)
    if rounds < 2:
        return None
    require(rounds <= MOST_ROUNDS, f"it selects over {MOST_ROUNDS * MOST_TOP} values")
    # The worst value marks what is taken, so real ones have to be just better than that.
    is_float, side = x.dtype in FLOAT_TYPES, 0 if largest else 1
    worst = limits(x.dtype)[side]
    next_worst = np.nextafter(np.float32(worst), 0) if is_float else worst + (1 if largest else -1)
    keys = g.op("Max" if largest else "Min", g.cast(x, FLOAT32) if is_float else x, next_worst)
    keys = padded(g, keys, axis, 0, g.Max(g.Sub(MOST_TOP, size(g, x, axis)), 0), worst)
    found = []
    for _ in range(rounds):
        best, indices = g.multi("TopK", 2, keys, [MOST_TOP], axis=axis, largest=largest)
        marks = g.Expand(g.tensor(worst, keys.dtype), g.Shape(best))
        keys = g.ScatterElements(keys, indices, marks, axis=axis)
        found.append(indices)
    chosen = part(g, g.Concat(*found, axis=axis), axis, 0, k)
    return [g.GatherElements(x, chosen, axis=axis), chosen]


@rule(op("Compress", value("x"), value("mask"), name="node"), required=True)
def gather_constant_choice(g: Site, node: Node, x: Tensor, mask: Tensor) -> Replacement:
    """Compress(x, constant) -> Gather"""
    source = x if "axis" in node.attrs else g.Reshape(x, [-1])
    return g.Gather(source, np.flatnonzero(values_of(mask)), axis=node.attrs.get("axis", 0))


def constant_fill(x: Tensor) -> Any:
    """The one value that a tensor of any shape is filled with, or None."""
    node = x.producer
    if node is None:
        return x.known.reshape(()) if x.known is not None and x.known.size == 1 else None
    if node.kind == "ConstantOfShape":
        return node.attrs.get("value", np.zeros(1, np.float32)).reshape(())
    fill = constant_fill(node.inputs[0]) if node.kind in ("Expand", "Cast") else None
    return None if fill is None else fill.astype(x.dtype)


def coordinates(g: Emitter, flat: Tensor, x: Tensor) -> Tensor:
    """[rank, n]: the places in `x` of the elements with these numbers."""
    rows = []
    for axis in range(rank(x) - 1, 0, -1):
        rows.append(g.Mod(flat, size(g, x, axis)))
        flat = g.Div(flat, size(g, x, axis))
    return stack(g, [flat, *reversed(rows)], 0)


@rule(op("NonZero", value("x")), required=True)
def count_through_ones(g: Site, x: Tensor) -> Replacement:
    """NonZero(ones) -> Range"""
    if not constant_fill(x) or not rank(x):
        return None
    return coordinates(g, positions(g, g.ReduceProd(g.Shape(x))), x)


_places = op("Transpose", op("NonZero", value("mask"), shared=True), name="places", shared=True)
_spread = op("Expand", op(RESHAPES, value("mask"), name="lengthened", shared=True), shared=True)


class _Unselected:
    """Computes for every element what the model computes for the selected ones."""

    def __init__(self, g: Emitter, mask: Tensor, places: Tensor) -> None:
        self.g, self.given, self.mask, self.places = g, mask, g.cast(mask, bool), places
        require(rank(places) == 2 and places.shape[1] == rank(mask), "its indices are rearranged")
        self.done: dict[Tensor, Tensor] = {}

    def has_rows(self, x: Tensor) -> bool:
        return bool(rank(x)) and x.shape[0] == self.places.shape[0]

    def of(self, x: Tensor) -> Tensor:
        if x not in self.done:
            self.done[x] = self._compute(x) if self.has_rows(x) else x
        return self.done[x]

    def covered(self, data: Tensor) -> Tensor:
        is_whole = rank(data) and data.shape[: self.mask.rank] == self.mask.shape
        require(is_whole, "its mask has another shape than its data")
        return data

    def _compute(self, x: Tensor) -> Tensor:
        node = x.producer
        if node and node.kind == "GatherND" and node.inputs[1] is self.places:
            require(not node.attrs.get("batch_dims"), "it has batch axes")
            return self.covered(node.inputs[0])
        if (fill := constant_fill(x)) is not None:
            return self.g.tensor(fill)
        if node is None or node.kind not in _ELEMENTWISE:
            raise Declined(f"'{x.name}' is not computed element by element")
        may_trap = node.op in ("Div", "Mod") and x.dtype.kind == "i" and node.known(1) is None
        require(not may_trap, "it might divide an unselected integer by zero")
        for operand in filter(lambda t: t.name, node.inputs):
            is_spread = rank(operand) < rank(x) or operand.shape[0] == 1
            require(is_spread != self.has_rows(operand), f"'{operand.name}' is not row by row")
        return self.g.like(node, *(self.of(t) if t.name else t for t in node.inputs))

    def updates(self, x: Tensor) -> Tensor:
        """As `of`, and also for rows that are handed out in order."""
        g, node = self.g, x.producer
        if node and node.kind == "Slice" and np.array_equal(node.known(1), [0]):
            is_prefix = np.array_equal(node.known(3, [0]), [0]) and np.all(node.known(4, 1) == 1)
            x = node.inputs[0] if is_prefix else x
        if self.has_rows(x):
            return self.of(x)
        if (whole := self._whole_rows(x)) is not None:
            return whole
        flat = g.CumSum(g.Reshape(g.cast(self.mask, np.int32), [-1]), 0, exclusive=1)
        return taps(g, x, 0, g.Reshape(g.cast(flat, np.int64), g.Shape(self.mask)))

    def _whole_rows(self, x: Tensor) -> Tensor | None:
        """PyTorch reads with a mask of fewer axes, but writes flat values with it expanded."""
        rows = x.producer.inputs[0] if x.producer and x.producer.kind in RESHAPES else None
        read, spread = rows and _selected_by(rows), next(_spread.match(self.given, Match()), None)
        if not (rows and read and spread and x.rank == 1):
            return None
        mask, inner = read.captures["mask"], rows.shape[1:]
        is_by_row = spread.captures["lengthened"].output.shape == mask.shape + (1,) * len(inner)
        is_same = spread.captures["mask"] is mask and self.mask.shape == mask.shape + inner
        require(is_same and is_by_row, "it writes other rows than it reads")
        return _Unselected(self.g, mask, read.captures["places"].output).of(rows)


@rule(op("ScatterND", value("data"), _places, value("updates"), name="node"), required=True)
def assign_under_mask(
    g: Site, node: Node, data: Tensor, mask: Tensor, places: Node, updates: Tensor
) -> Replacement:
    """x[mask] = f(y[mask]) through NonZero -> Where(mask, f(y), x)"""
    if node.attrs.get("reduction", "none") != "none":
        return None
    dense = _Unselected(g, mask, places.output)
    condition = with_trailing_axes(g, dense.mask, rank(dense.covered(data)) - rank(mask))
    return where(g, condition, dense.updates(updates), data)


@rule(op(_SUMMARIES, value("x"), name="node"), required=True)
def summarize_under_mask(g: Site, node: Node, x: Tensor) -> Replacement:
    """x[mask].sum(), mean(), max() or min() through NonZero -> the same of Where(mask, x)"""
    found = _selected_by(x) if x.rank == 1 else None
    if found is None or node.attrs.get("noop_with_empty_axes"):
        return None
    dense = _Unselected(g, found.captures["mask"], found.captures["places"].output)
    require(dense.has_rows(x), f"'{x.name}' is not row by row")
    neutral = dict(zip(_SUMMARIES[2:], limits(x.dtype), strict=True)).get(node.op, 0)
    values = g.Reshape(g.Where(dense.mask, dense.of(x), neutral), [-1])
    if node.op != "ReduceMean":
        return g.like(node, values)
    count = g.ReduceSum(g.cast(dense.mask, np.int32), keepdims=0)
    return g.Div(g.ReduceSum(values, **node.attrs), g.cast(count, x.dtype))


def _selected_by(x: Tensor) -> Match | None:
    """The transposed NonZero whose rows `x` is computed from."""
    node = x.producer
    while node and node.kind in _ELEMENTWISE:
        node = next((t.producer for t in node.inputs if t.shape == x.shape), None)
    if node is None or node.kind != "GatherND":
        return None
    return next(_places.match(node.inputs[1], Match()), None)


EXPAND = [gather_constant_choice, count_through_ones, assign_under_mask, summarize_under_mask]
RULES = [select_in_rounds]
