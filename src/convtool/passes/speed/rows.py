"""Moves a Slice or Gather up the graph, so that rows which nobody reads are never computed."""

from collections.abc import Callable
from typing import Any

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.schemas import BROADCASTING, POINTWISE, RESHAPES
from convtool.graph.sizes import at_least, volume
from convtool.passes.cleanup.chains import permutation
from convtool.passes.fuse.algebra import credit
from convtool.passes.rule import Replacement, Site, require, rule
from convtool.passes.speed.convs import conv_2d
from convtool.passes.speed.views import at_most, reshape, selection

Take = Callable[[Tensor, int], Tensor]  # cuts the wanted rows out of an axis
_ROW_NORMS = ("LayerNormalization", "RMSNormalization")


@rule(op(["Slice", "Gather"], value("x"), name="node"))
def compute_needed_rows(g: Site, node: Node, x: Tensor) -> Replacement:
    """Slice(Op(x)) -> Op(Slice(x))"""
    part, source = selection(node, node.output), x.producer
    if (
        not part
        or not source
        or x.sole_consumer is not node
        or source.output is not x
        or x.contents is not None
    ):
        return None
    axis, start, length = part
    if 2 * length > at_most(x.shape[axis]) or not at_least(x.shape[axis], start + length):
        return None
    if any(tensor.name and tensor.shape is None for tensor in source.inputs) or source.problem:
        return None

    def take(tensor: Tensor, at: int) -> Tensor:
        """Leaves an operand alone that broadcasts along the axis, counted from the end."""
        if not tensor.name or -at > len(tensor.shape) or tensor.shape[at] == 1:
            return tensor
        # Row 0 is right whether or not a run-time size of 1 broadcasts.
        is_safe = tensor.shape[at] == x.shape[axis] or start + length == 1
        require(is_safe, "an operand may broadcast along that axis")
        return g.Slice(tensor, [start], [start + length], [at % len(tensor.shape)])

    credit(g, source)
    g.name = source.name
    result = _on_rows(g, source, axis - len(x.shape), length, take)
    return None if result is None else reshape(g, result, node.output.shape)


def _on_rows(g: Site, node: Node, axis: int, length: int, take: Take) -> Tensor | None:
    x, rank = node.inputs[0] if node.inputs else None, len(node.output.shape)
    if x is None or any(tensor.is_used for tensor in node.outputs[1:]):
        return None
    own_axis = node.attrs.get("axis", -1) % rank - rank
    if node.kind in POINTWISE | BROADCASTING | {"Cast"}:
        return g.like(node, *(take(tensor, axis) for tensor in node.inputs))
    if node.kind in ("Softmax", "LogSoftmax") and axis != own_axis:
        return g.like(node, take(x, axis))
    if node.kind in _ROW_NORMS and axis < own_axis:
        return g.like(node, *(take(tensor, axis) for tensor in node.inputs))
    if node.kind == "Transpose":
        return g.like(node, take(x, (permutation(node) or [])[axis] - rank))
    if node.kind in RESHAPES:
        return _through_reshape(g, node, axis, length, take)
    if node.kind == "MatMul" and min(len(t.shape) for t in node.inputs) > 1:
        left, right = node.inputs
        return g.MatMul(
            left if axis == -1 else take(left, axis), right if axis == -2 else take(right, axis)
        )
    if node.kind == "Gemm":
        operands: list[Any] = [*node.inputs[:2], *(take(c, axis) for c in node.inputs[2:])]
        flipped = node.attrs.get("transB" if axis == -1 else "transA")
        operands[axis + 2] = take(operands[axis + 2], -3 - axis if flipped else axis)
        return g.like(node, *operands)
    conv = conv_2d(node)
    if conv and axis == -3 and conv.groups == 1:
        return g.like(node, x, take(node.inputs[1], -4), *(take(b, -1) for b in node.inputs[2:]))
    if conv and (axis == -4 or (conv.is_pointwise and axis > -3)):
        return g.like(node, take(x, axis), *node.inputs[1:])
    return None


def _through_reshape(g: Site, node: Node, axis: int, length: int, take: Take) -> Tensor | None:
    x, shape = node.inputs[0], list(node.output.shape)
    for at in range(-len(x.shape), 0):
        if x.shape[at] == shape[axis] and volume(x.shape[:at]) == volume(tuple(shape[:axis])):
            shape[axis] = length
            return reshape(g, take(x, at), shape)
    return None


RULES = [compute_needed_rows]
