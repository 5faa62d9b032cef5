"""Nodes that return their input."""

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.graph.schemas import RESHAPES
from convtool.passes.rule import Replacement, Site, rule

x = value("x")


def _keeps_shape(node: Node, x: Tensor) -> bool:
    return x.shape is not None and x.shape == node.output.shape


@rule(op("Identity", x))
def drop_identity(g: Site, x: Tensor) -> Replacement:
    """Identity(x) -> x"""
    return x


@rule(op(["Concat", "Sum", "Mean", "Max", "Min"], name="node"))
def drop_lone_operand(g: Site, node: Node) -> Replacement:
    """Concat(x), Concat(x, empty), Sum(x) -> x"""
    parts = list(node.inputs)
    if node.op == "Concat":
        parts = [t for t in parts if not t.shape or t.shape[node.attrs["axis"]] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return g.like(node, *parts) if len(parts) < len(node.inputs) else None


@rule(op("Dropout", x, name="node"))
def drop_dropout(g: Site, node: Node, x: Tensor) -> Replacement:
    """Dropout(x) outside training -> x"""
    training = node.known(2, False)
    return x if training is not None and not training else None


@rule(op("Cast", x, name="node"))
def drop_cast(g: Site, node: Node, x: Tensor) -> Replacement:
    """Cast(x) to x's own type -> x"""
    return x if x.dtype is not None and x.dtype == node.output.dtype else None


@rule(op([*RESHAPES, "Expand", "Tile", "Slice", "Pad", "Split"], x, name="node"))
def drop_same_shape(g: Site, node: Node, x: Tensor) -> Replacement:
    """Reshape, Expand, Tile, Slice, Pad or Split that moves nothing -> x"""
    if not _keeps_shape(node, x) or len(node.outputs) > 1:
        return None
    if node.op == "Slice" and not np.all(node.known(4, 1) == 1):  # it may reverse
        return None
    return None if node.op == "Pad" and not np.all(node.known(1) == 0) else x


@rule(op("Transpose", x, name="node"))
def drop_transpose(g: Site, node: Node, x: Tensor) -> Replacement:
    """Transpose(x) by 0, 1, 2, ... -> x"""
    perm = node.attrs.get("perm")
    return x if perm is not None and list(perm) == sorted(perm) else None


@rule(op(["Add", "Sub", "Mul", "Div", "Pow"], x, constant("c"), name="node"))
def drop_neutral_operand(g: Site, node: Node, x: Tensor, c: Constant) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1, x ** 1 -> x, unless the constant broadcasts x"""
    neutral = 0 if node.op in ("Add", "Sub") else 1
    keeps_shape = c.rank == 0 or _keeps_shape(node, x)
    is_neutral = c.values.size and c.values.flat[0] == neutral and (c.values == neutral).all()
    return x if keeps_shape and is_neutral else None


@rule(op("Where", constant("condition"), value("a"), value("b"), name="node"))
def drop_decided_where(
    g: Site, node: Node, condition: Constant, a: Tensor, b: Tensor
) -> Replacement:
    """Where(all true, a, b) -> a"""
    chosen = a if condition.values.all() else None if condition.values.any() else b
    return chosen if chosen is not None and _keeps_shape(node, chosen) else None


RULES = [
    drop_identity,
    drop_lone_operand,
    drop_dropout,
    drop_cast,
    drop_same_shape,
    drop_transpose,
    drop_neutral_operand,
    drop_decided_where,
]
