"""Finds attention, however an exporter spelled it, and the projections that feed it."""

from dataclasses import dataclass, replace

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import scalar_value
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import exact_quotient, volume
from convtool.passes.fuse.algebra import made_by
from convtool.passes.fuse.linear import layer_of
from convtool.passes.rule import Site
from convtool.passes.speed.convs import padded
from convtool.passes.speed.views import Run, View, materialize

_LAYOUT = {*RESHAPES, "Transpose", "Split", "Slice", "Gather"}
_MOST_STEPS = 12
_LOW_FILL = -1e4  # far below any score, if no other mask or scale comes with it
_LOWEST_FILL = -1e9  # swallows any score that is added to it
Step = tuple[Node, Tensor]  # a node between the scores and the Softmax, and its input from them


@dataclass(frozen=True)
class Heads:
    """`x @ weights + bias`, seen as [..., tokens, head size]. The columns go head by head."""

    x: Tensor
    weights: np.ndarray  # [inputs, heads, head size]
    bias: np.ndarray  # [heads, head size]
    axes: list[list[Run | None]]  # runs over x's rows, and None where the heads lie
    nodes: list[Node]  # that compute it now
    scale: float = 1.0

    def with_head_size(self, size: int) -> "Heads":
        return replace(self, weights=padded(self.weights, 2, size), bias=padded(self.bias, 1, size))

    @property
    def view(self) -> View:
        count, size = self.bias.shape
        width = count * size
        axes = [
            [(count, size) if run is None else (run[0], run[1] * width) for run in axis]
            for axis in self.axes
        ]
        return View([*axes, [(size, 1)]])

    def project(self, g: Site) -> Tensor:
        weights = (
            self.weights if self.scale == 1 else self.weights * self.weights.dtype.type(self.scale)
        )
        y = g.MatMul(self.x, np.ascontiguousarray(weights.reshape(len(weights), -1)))
        bias = (self.bias.reshape(-1) * self.scale).astype(weights.dtype)
        return g.Add(y, bias) if bias.any() else y

    def emit(self, g: Site) -> Tensor:
        return materialize(g, self.project(g), self.view)


def scale_step(node: Node | None) -> tuple[Tensor, float] | None:
    """The operand and the factor of a multiplication by a number."""
    if node is None or node.kind not in ("Mul", "Div"):
        return None
    for x, c in (node.inputs, node.inputs[::-1])[: 1 + (node.op == "Mul")]:
        number = scalar_value(c)
        if number and np.isfinite(number) and x.rank == node.output.rank:
            return x, number if node.op == "Mul" else 1 / number
    return None


def trace_heads(tensor: Tensor, transposed: bool = False) -> Heads | None:
    """Follows reshaping and scaling back to a linear layer. Keys come `transposed`."""
    steps: list[tuple[Node, Tensor]] = []
    nodes: list[Node] = []
    scale = 1.0
    while (node := tensor.producer) and len(nodes) < _MOST_STEPS:
        if scaled := scale_step(node):
            tensor, scale = scaled[0], scale * scaled[1]
        elif node.kind in _LAYOUT:
            steps.insert(0, (node, tensor))
            tensor = node.inputs[0]
        else:
            break
        nodes.append(node)
    found = _projection(tensor)
    view = View.of(tensor.shape) if found else None
    for node, result in steps:
        view = view and view.through(node, result)
    if not found or not view or len(view.axes) < 3:
        return None
    x, weights, bias, layers = found
    *outer, tokens, inner = [*view.axes[:-2], *view.axes[-2:][:: -1 if transposed else 1]]
    split = _split_off_heads([*outer, tokens], View([inner]).runs, view.offset, weights.shape[1])
    if split is None or None in split[0][-1]:
        return None
    axes, columns = split
    rows = volume(tuple(run[0] for axis in axes for run in axis if run))
    if rows != volume(tensor.shape[:-1]):  # some are sliced away
        return None
    flat = columns.reshape(-1)
    is_range = (np.diff(flat) == 1).all()  # then it needs no copy
    taken = weights[:, flat[0] : flat[-1] + 1] if is_range else weights[:, flat]
    return Heads(x, taken.reshape(-1, *columns.shape), bias[columns], axes, nodes + layers, scale)


def _projection(tensor: Tensor) -> tuple[Tensor, np.ndarray, np.ndarray, list[Node]] | None:
    nodes, extra = [], np.zeros(1)
    if add := made_by(tensor, "Add"):
        tensor, addend = add.inputs if isinstance(add.inputs[1], Constant) else add.inputs[::-1]
        if not isinstance(addend, Constant) or addend.values.size not in (1, *addend.shape[-1:]):
            return None
        nodes, extra = [add], addend.values.reshape(-1)
    layer = layer_of(made_by(tensor, "MatMul", "Gemm"))
    if not layer or layer.input_axis != -1 or layer.node.attrs.get("alpha", 1) != 1:
        return None
    if tensor.shape is None or layer.bias.ndim > 1 or (add and add.output.shape != tensor.shape):
        return None
    weights = layer.weights.values if layer.inputs_first else layer.weights.values.T
    bias = np.broadcast_to(layer.bias + extra, weights.shape[1])
    return layer.x, weights, bias, [*nodes, layer.node]


def _split_off_heads(
    axes: list[list[Run]], inner: list[Run], offset: object, width: int
) -> tuple[list[list[Run | None]], np.ndarray] | None:
    """Tells the runs over rows from the one over heads, and lists each head's columns."""
    size, step = inner[0] if len(inner) == 1 else (None, None)
    if not (isinstance(offset, int) and isinstance(size, int) and isinstance(step, int)):
        return None
    starts, result = np.array([offset]), []
    for axis in axes:
        runs: list[Run | None] = []
        for length, stride in axis:
            if (rows := exact_quotient(stride, width)) is not None:
                runs.append((length, rows))
                continue
            if len(starts) > 1 or not isinstance(stride, int):
                return None
            if not isinstance(length, int) or length * stride > width:  # it goes on into the rows
                more = exact_quotient(length * stride, width)
                if more is None or width % stride:
                    return None
                runs, length = [*runs, (more, 1)], width // stride
            starts = offset + stride * np.arange(length)
            runs.append(None)
        result.append(runs)
    columns = starts[:, None] + step * np.arange(size)
    return (result, columns) if columns.max() < width else None


@dataclass(frozen=True)
class Attention:
    query: Heads
    key: Heads
    value: Heads
    masks: list[Step]
    softmax: Node
    is_rescaled: bool

    def weigh(self, g: Site, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        rank = len(key.shape)
        scores = g.MatMul(query, g.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2]))
        for node, through in self.masks:
            scores = g.like(node, *(scores if t is through else t for t in node.inputs))
        return g.MatMul(g.like(self.softmax, scores), value)


def _leads_to_scores(tensor: Tensor, depth: int = 6) -> list[Step] | None:
    """The steps from a MatMul to `tensor`, none of which minds a shift of a whole row."""
    node = tensor.producer
    if node is None or not depth or tensor.sole_consumer is None:
        return None
    if node.kind == "MatMul":
        return [] if not any(isinstance(t, Constant) for t in node.inputs) else None
    scaled = scale_step(node)
    operands = [scaled[0]] if scaled else node.inputs if node.kind == "Add" else []
    if node.kind == "Where":
        fills = [scalar_value(t) for t in node.inputs[1:]]
        pairs = zip(node.inputs[1:], fills[::-1], strict=True)
        operands = [t for t, fill in pairs if (fill or 0) <= _LOW_FILL]
    elif node.kind in RESHAPES and tensor.shape and node.inputs[0].shape:
        operands = node.inputs[:1] if node.inputs[0].shape[-2:] == tensor.shape[-2:] else []
    for operand in operands:
        if (earlier := _leads_to_scores(operand, depth - 1)) is not None:
            return [*earlier, (node, operand)]
    return None


def _may_rival_fill(masks: list[Step]) -> bool:
    """Whether scores can come near a Where's fill, which a shift of the row does not move."""
    fills, is_mild = [], True
    for node, through in masks:
        other = next((t for t in node.inputs[::-1] if t is not through), through)
        if node.kind == "Where":
            fills.append(scalar_value(other) or 0)
        elif scaled := scale_step(node):
            is_mild &= abs(scaled[1]) >= 0.05
        elif node.kind == "Add":
            is_mild &= other.known is not None and other.known.min(initial=0) > _LOW_FILL / 10
    return not is_mild and any(fill > _LOWEST_FILL for fill in fills)


def find_attention(softmax: Node, value: Tensor) -> Attention | None:
    rank, steps = softmax.output.rank, _leads_to_scores(softmax.inputs[0])
    if steps is None or not rank or softmax.attrs.get("axis", -1) % rank != rank - 1:
        return None
    product = (steps[0][1] if steps else softmax.inputs[0]).producer
    assert product
    traced = [
        trace_heads(product.inputs[0]),
        trace_heads(product.inputs[1], True),
        trace_heads(value),
    ]
    q, k, v = traced
    if not q or not k or not v or q.bias.shape != k.bias.shape:
        return None
    scale = k.scale
    while steps and (scaled := scale_step(steps[0][0])):
        scale, steps = scale * scaled[1], steps[1:]
    if _may_rival_fill(steps):
        return None
    inner = {product, softmax, *(node for heads in (q, k, v) for node in heads.nodes)}
    users = {
        u for heads in (q, k, v) for node in heads.nodes for t in node.outputs for u in t.outputs
    }
    leaks = any(t.is_output for node in inner for t in node.outputs)
    if leaks or not users <= inner | set(softmax.output.outputs):
        return None
    is_rescaled = (scale, q.scale, v.scale) != (1, 1, 1)
    return Attention(
        replace(q, scale=q.scale * scale), replace(k, scale=1), v, steps, softmax, is_rescaled
    )
