"""--pad-nms: gives NonMaxSuppression, and all that follows from it, a fixed number of rows.

Shape inference names each run-time length. The rows that count are always the first ones, so one
number for each length says which they are. A node may treat rows one by one, or be one of the few
that are taught here to leave the others out. Any other node is refused.
"""

from functools import reduce
from typing import Any

import numpy as np

from convtool.errors import InputError, Obstacle, UnbuildableError
from convtool.graph.emit import Emitter
from convtool.graph.infer import forget, infer, infer_node
from convtool.graph.ir import Graph, Node, Tensor, Variable
from convtool.graph.order import tidy
from convtool.graph.schemas import BROADCASTING, POINTWISE, REDUCTIONS, RESHAPES
from convtool.graph.sizes import Dim, Size, exact_quotient, unknown, volume
from convtool.passes.driver import rewrite
from convtool.passes.lower.candidates import NMS, drop_empty_guard, filters
from convtool.passes.lower.nms import compacted, is_padded_already, padded_selection
from convtool.passes.lower.notation import (
    as_scalar,
    limits,
    padded,
    part,
    positions,
    rank,
    reduced,
    size,
    values_of,
    where,
    with_trailing_axes,
)
from convtool.passes.lower.selection import coordinates
from convtool.passes.lower.wording import CUT
from convtool.passes.rule import Declined, require
from convtool.passes.upgrade import upgrade

MOST_ROWS = 100_000
OVERFLOW = "nms_overflow"
_ELEMENTWISE = POINTWISE | BROADCASTING | {"Cast", "IsNaN", "IsInf"}
# They keep rows apart whenever the row axis is still there afterwards.
_ROW_BY_ROW = REDUCTIONS | frozenset(
    "ArgMax ArgMin AveragePool BatchNormalization Concat ConstantOfShape Conv ConvTranspose Expand"
    " Gemm GlobalAveragePool MatMul MaxPool Pad Range Resize RoiAlign Split Tile Transpose".split()
)
_DEFAULT_AXIS = {"Softmax": -1, "LogSoftmax": -1, "TopK": -1}
# Operator: the inputs that set its result's size, and so must count the padding too.
SIZE_OPERANDS = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "OneHot": [1],
    "Pad": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [2, 3],
    "Slice": [1, 2, 4],
    "Split": [1],
    "Tile": [1],
    "TopK": [1],
}


def pad_nms(graph: Graph, rows: int) -> list[str]:
    """Changes the graph in place, and returns notes."""
    if not 0 < rows <= MOST_ROWS:
        raise InputError(f"--pad-nms must be from 1 to {MOST_ROWS}, not {rows}")
    if not any(node.kind == NMS and not is_padded_already(node) for node in graph.walk()):
        return ["--pad-nms changed nothing: the model has no NonMaxSuppression to pad."]
    upgrade(graph)
    rewrite(graph, [drop_empty_guard])
    padder = _Padder(graph, rows)
    for node in list(graph.nodes):
        padder.visit(node)
    if padder.obstacles:
        raise UnbuildableError("--pad-nms cannot carry its padding through:", padder.obstacles)
    counts = padder.finish()
    tidy(graph)
    forget(graph)
    infer(graph)
    counted = f"{', '.join(map(repr, counts))} counts the rows before those, and " if counts else ""
    return [
        f"NonMaxSuppression keeps its {rows} best boxes, and padded rows hold -1. "
        f"{counted}'{OVERFLOW}' is true if it found more."
    ]


class _Padder:
    def __init__(self, graph: Graph, rows: int) -> None:
        self.graph, self.rows = graph, rows
        self.g = Emitter("pad_nms")
        self.counts: dict[Dim, Tensor] = {}  # for each padded length, how many rows count
        self.unpadded: dict[Tensor, Tensor] = {}  # for sizes, their values without the padding
        self.overflows: list[Tensor] = []
        self.obstacles: list[Obstacle] = []
        self.lost: set[Tensor] = set()  # what follows from an obstacle
        self.filters = filters(graph)

    def row_axes(self, x: Tensor) -> list[int]:
        return [axis for axis, dim in enumerate(x.shape or ()) if dim in self.counts]

    def is_real(self, x: Tensor, axis: int) -> Tensor:
        length = size(self.g, x, axis)
        return self.g.Less(positions(self.g, length), self.counts.get(x.shape[axis], length))

    def masked(self, x: Tensor, fill: Any, axes: list[int] | None = None) -> Tensor:
        g, result = self.g, x
        for axis in self.row_axes(x) if axes is None else axes:
            is_real = with_trailing_axes(g, self.is_real(x, axis), rank(x) - axis - 1)
            result = where(g, is_real, result, fill)
            result.shape = x.shape
        return result

    def replace(self, old: Variable, new: Tensor, axis: int, count: Tensor) -> None:
        """`old` gets a new producer, and keeps its name and its readers."""
        shape = list(new.shape if old.shape is None else old.shape)
        shape[axis] = shape[axis] if isinstance(shape[axis], Size) else unknown()
        assert old.producer is not None
        old.producer.detach()
        self.g.Identity(new)
        self.g.nodes[-1].outputs = [old]
        old.shape, old.dtype, self.counts[shape[axis]] = tuple(shape), new.dtype, count

    def visit(self, node: Node) -> None:
        if not self.lost.isdisjoint(node.reads):
            self.lost.update(node.outputs)
            return
        infer_node(node)
        self.g.name, self.g.origin = node.name, node.origin
        try:
            self.adapt(node)
        except Declined as refusal:
            self.obstacles.append(Obstacle(node.name, node.op, str(refusal), CUT))
            self.lost.update(node.outputs)

    def adapt(self, node: Node) -> None:
        has_rows = any(map(self.row_axes, node.reads))
        has_sizes = any(tensor in self.unpadded for tensor in node.reads)
        if node.bodies:
            has_nms = any(n.kind == NMS for body in node.bodies for n in body.walk())
            require(not (has_rows or has_sizes or has_nms), "the selection reaches its subgraph")
        elif node.kind == NMS:
            if not is_padded_already(node):
                self.suppress(node)
        elif node.kind in ("NonZero", "Compress"):
            if has_rows or node in self.filters:
                self.select(node)
        elif has_rows and node.kind in ("Shape", "Size"):
            self.measure(node)
        elif has_rows or has_sizes:
            sizing = [node.input(index) for index in SIZE_OPERANDS.get(node.kind, ())]
            if not has_rows and not any(tensor in self.unpadded for tensor in sizing):
                self.compute_on_sizes(node)
                return
            for index, tensor in enumerate(node.inputs):
                if tensor in self.unpadded and index not in SIZE_OPERANDS.get(node.kind, ()):
                    node.inputs[index] = self.unpadded[tensor]
            self.work_on_rows(node)

    def suppress(self, node: Node) -> None:
        g = self.g
        node.inputs[1] = self.masked(node.inputs[1], -np.inf)
        selected, found = padded_selection(g, node, self.rows)
        self.overflows.append(g.Greater(found, self.rows))
        # Until the outputs, padded rows point at the first box, so that no index is out of range.
        self.replace(node.output, g.Max(selected, 0), 0, g.Min(found, self.rows))

    def select(self, node: Node) -> None:
        g, x = self.g, node.inputs[0]
        mask = g.cast(self.masked(node.inputs[-1], 0), bool)
        numbers, count = self.places_of(g.Reshape(mask, [-1]))
        if node.kind == "NonZero":
            self.replace(node.output, coordinates(g, numbers, mask), 1, count)
        else:
            source, axis = (
                x if "axis" in node.attrs else g.Reshape(x, [-1]),
                node.attrs.get("axis", 0),
            )
            self.replace(node.output, g.Gather(source, numbers, axis=axis), axis, count)

    def places_of(self, flags: Tensor) -> tuple[Tensor, Tensor]:
        """Where a vector is true, filled up with zeros, and how often it is."""
        g, room = self.g, size(self.g, flags, 0)
        numbers = compacted(g, g.Unsqueeze(positions(g, room), [1]), flags, room, g.tensor(0))
        return g.Reshape(numbers, [-1]), reduced(g, "ReduceSum", g.cast(flags, np.int64), 0)

    def join(self, node: Node, axis: int) -> None:
        """A Concat of lists: the padding between them moves to the end."""
        g = self.g
        flags = g.Concat(*(self.is_real(x, axis) for x in node.inputs), axis=0)
        numbers, count = self.places_of(flags)
        self.replace(
            node.output, g.Gather(g.like(node, *node.inputs), numbers, axis=axis), axis, count
        )

    def scatter(self, node: Node) -> None:
        """Padded updates land in a spare row, which is cut off again."""
        g, (data, indices, updates) = self.g, node.inputs
        is_by_row = node.attrs.get("axis", 0) == 0 and self.row_axes(indices) == [0]
        require(is_by_row and self.row_axes(data) == [0], "it would take padded rows for real ones")
        room, count = size(g, data, 0), self.counts[data.shape[0]]
        places = g.Where(g.Less(indices, 0), g.Add(indices, g.cast(count, indices.dtype)), indices)
        places.shape = indices.shape
        places = self.masked(places, g.cast(room, indices.dtype))
        result = g.like(node, padded(g, data, 0, 0, 1, None), places, updates)
        self.replace(node.output, part(g, result, 0, 0, room), 0, count)

    def reshape(self, node: Node) -> None:
        """Each row may also become several, as when boxes for each class become one list."""
        x, y = node.inputs[0], node.output
        if self.row_axes(x) == [0] and y.rank and y.shape[0] not in self.counts:
            factor = exact_quotient(y.shape[0], x.shape[0])
            if isinstance(factor, int):
                self.counts[y.shape[0]] = self.g.Mul(self.counts[x.shape[0]], factor)
        ahead = [[volume(t.shape[:a]) for a in self.row_axes(t)] for t in (x, y)]
        require(ahead[0] == ahead[1], "it mixes the rows")

    def measure(self, node: Node) -> None:
        g, x = self.g, node.inputs[0]
        sizes = [self.counts.get(dim) or size(g, x, axis) for axis, dim in enumerate(x.shape)]
        if node.kind == "Size":
            self.unpadded[node.output] = g.ReduceProd(g.sizes(sizes), keepdims=0)
        elif node.output.known is None:
            self.unpadded[node.output] = g.sizes(
                sizes[node.attrs.get("start") : node.attrs.get("end")]
            )

    def compute_on_sizes(self, node: Node) -> None:
        """A result may serve as a size or as a value, so both forms are kept."""
        contents = node.output.contents
        if contents is not None and not any(self.is_padded(dim) for dim in contents.flat):
            return
        operands = [self.unpadded.get(tensor, tensor) for tensor in node.inputs]
        results = self.g.multi(node.kind, len(node.outputs), *operands, **node.attrs)
        self.unpadded.update(zip(node.outputs, results, strict=True))

    def is_padded(self, dim: Any) -> bool:
        symbols = {s for term, _ in dim.terms for s in term} if isinstance(dim, Size) else set()
        return any(Size({(symbol,): 1}) in self.counts for symbol in symbols)

    def work_on_rows(self, node: Node) -> None:
        kind, x = node.kind, node.inputs[0]
        axes = self.axes_worked_on(node)
        on_rows = [axis for axis in self.row_axes(x) if axis in axes]
        if on_rows and kind in ("ReduceSum", "ReduceMax", "ReduceMin"):
            numbers = (False, True) if x.dtype.kind == "b" else limits(x.dtype)
            neutral = {"ReduceMax": numbers[0], "ReduceMin": numbers[1]}.get(kind, 0)
            node.inputs[0] = self.masked(x, neutral, on_rows)
            return
        if kind == "Concat" and any(axes[0] in self.row_axes(t) for t in node.inputs):
            if len(node.inputs) > 1:
                self.join(node, axes[0])
            return
        if kind == "ScatterElements":
            self.scatter(node)
            return
        if on_rows and kind in ("TopK", "Slice"):
            self.shorten(node, on_rows[0])
        elif kind in _ELEMENTWISE:
            self.align(node)
        elif kind in ("Gather", "GatherND", "GatherElements"):
            require(not on_rows or self.row_axes(node.inputs[1]), "it may pick a padded row")
        elif kind in RESHAPES:
            self.reshape(node)
        elif kind == "CumSum":
            require(not (on_rows and node.attrs.get("reverse")), "it sums from the padded end")
        else:
            is_known = kind in _ROW_BY_ROW or kind in _DEFAULT_AXIS or kind == "Slice"
            require(is_known and not on_rows, "it would take padded rows for real ones")
        for result in filter(lambda tensor: tensor.is_used, node.outputs):
            is_mixed = any(self.is_padded(d) and d not in self.counts for d in result.shape or ())
            require(self.row_axes(result) and not is_mixed, "its result has no axis for the rows")

    def axes_worked_on(self, node: Node) -> list[int]:
        """Of the first input."""
        count, kind = rank(node.inputs[0]), node.kind
        if kind in REDUCTIONS:
            axes = list(values_of(node.input(1), ())) or range(count)
        elif kind == "Slice":
            axes = values_of(node.input(3), range(node.inputs[1].shape[0]))
        elif kind == "GatherND":
            axes = range(count)
        elif kind in ("MatMul", "Gemm", "CumSum"):
            axes = [values_of(node.inputs[1]).item() if kind == "CumSum" else -1]
        elif kind.startswith(("Gather", "Arg")) or kind in (*_DEFAULT_AXIS, "Concat", "Split"):
            axes = [node.attrs.get("axis", _DEFAULT_AXIS.get(kind, 0))]
        else:
            axes = []
        return [int(axis) % count for axis in axes]

    def shorten(self, node: Node, axis: int) -> None:
        """TopK and Slice keep the first rows, after sorting or as they are."""
        g, x = self.g, node.inputs[0]
        if node.kind == "TopK":
            worst = limits(x.dtype)[0 if node.attrs.get("largest", 1) else 1]
            node.inputs[0], end = self.masked(x, worst, [axis]), node.inputs[1]
            is_all = end.contents is not None and end.contents.tolist() == [x.shape[axis]]
        else:
            end, is_all = node.inputs[2], False
            is_prefix = np.array_equal(node.known(1), [0]) and np.all(node.known(4, 1) == 1)
            require(is_prefix, "it takes other rows than the first ones")
            require(end.known is None or end.known >= 0, "it counts from the end")
        length = x.shape[axis] if is_all else unknown()
        wanted = g.cast(as_scalar(g, self.unpadded.get(end, end)), np.int64)
        self.counts.setdefault(length, g.Min(self.counts[x.shape[axis]], wanted))
        for result in node.outputs:
            result.shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])

    def align(self, node: Node) -> None:
        """Lengths that meet in a broadcast are one and the same, whatever their names."""
        shape = list(node.output.shape or ())
        for operand in node.inputs:
            for axis in self.row_axes(operand) if shape else ():
                shape[axis - rank(operand)] = operand.shape[axis]
        node.output.shape = node.output.shape and tuple(shape)

    def finish(self) -> list[str]:
        """Fills the outputs' padded rows, and adds the new outputs. Returns the counts' names."""
        g, graph = self.g, self.graph
        g.name, g.origin = "pad_nms", ("pad_nms",)
        added: dict[Any, Tensor] = {}

        def output(x: Tensor, name: str) -> Tensor:
            result = g.Identity(x)
            result.name = name
            return result

        for index, tensor in enumerate(graph.outputs):
            for dim in (tensor.shape[axis] for axis in self.row_axes(tensor)):
                if dim not in added:
                    added[dim] = output(g.cast(self.counts[dim], np.int32), f"{tensor.name}_count")
            fill = 0 if tensor.dtype is not None and tensor.dtype.kind in "ub" else -1
            if (new := self.unpadded.get(tensor) or self.masked(tensor, fill)) is not tensor:
                graph.outputs[index], tensor.is_output = output(new, tensor.name), False
        graph.outputs += [*added.values(), output(reduce(g.Or, self.overflows), OVERFLOW)]
        graph.nodes += g.nodes
        return [tensor.name for tensor in added.values()]
