"""Sequences and optionals whose contents are known while the graph is rewritten.

Whatever makes a sequence becomes a SequenceConstruct, and whatever reads one takes its inputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.order import tidy
from convtool.graph.pattern import op, value
from convtool.passes.lower.control import MOST_NODES, inlined
from convtool.passes.lower.notation import (
    fixed_size,
    move_axis,
    part,
    rank,
    reshape,
    stack,
    values_of,
)
from convtool.passes.rule import Replacement, Site, require, rule

_LISTS = ["SequenceConstruct", "SequenceEmpty"]
_listed = op(_LISTS, name="source", shared=True)


def _sequence(g: Site, items: Sequence[Tensor]) -> Tensor:
    return g.SequenceConstruct(*items) if items else g.SequenceEmpty()


def _position(node: Node, index: int, length: int, default: int) -> int:
    position = int(values_of(node.input(index), np.array(default)).item())
    require(-length <= position <= default, f"its position {position} is outside the sequence")
    return position + length if position < 0 else position


@rule(op("SplitToSequence", value("x"), name="node"), required=True)
def split_to_tensors(g: Site, node: Node, x: Tensor) -> Replacement:
    """SplitToSequence(x) -> Split(x)"""
    axis, split = node.attrs.get("axis", 0), node.input(1)
    if split is not None and split.rank == 1:
        return _sequence(g, g.multi("Split", fixed_size(split, 0), x, split, axis=axis))
    length, step = fixed_size(x, axis), int(values_of(split, 1))
    require(step > 0 and length // step <= MOST_NODES, "it has too many parts")
    if split is None and not node.attrs.get("keepdims", 1):
        return _sequence(g, [g.Gather(x, index, axis=axis) for index in range(length)])
    sizes = [min(step, length - start) for start in range(0, length, step)]
    return _sequence(g, g.multi("Split", len(sizes), x, sizes, axis=axis) if sizes else [])


@rule(
    op("SequenceAt", op("SplitToSequence", value("x"), name="source", shared=True), value("index")),
    required=True,
)
def take_from_split(g: Site, source: Node, x: Tensor, index: Tensor) -> Replacement:
    """SequenceAt(SplitToSequence(x)) along a free size -> Gather or Slice"""
    axis, split = source.attrs.get("axis", 0), source.input(1)
    if split is None:
        index = g.Reshape(index, [1] if source.attrs.get("keepdims", 1) else np.zeros(0, np.int64))
        return g.Gather(x, index, axis=axis)
    require(split.rank == 0 and values_of(index) >= 0, "the place of its part is not known")
    start = int(values_of(index)) * int(values_of(split))
    return part(g, x, axis, start, start + int(values_of(split)))


@rule(op(["SequenceInsert", "SequenceErase"], _listed, name="node"), required=True)
def edit_sequence(g: Site, node: Node, source: Node) -> Replacement:
    """SequenceInsert or SequenceErase -> the list that results"""
    items = list(source.inputs)
    if node.op == "SequenceInsert":
        items.insert(_position(node, 2, len(items), len(items)), node.inputs[1])
    else:
        require(items, "its sequence is empty")
        del items[_position(node, 1, len(items), len(items) - 1)]
    return _sequence(g, items)


@rule(
    op(["SequenceAt", "SequenceLength", "ConcatFromSequence"], _listed, name="node"), required=True
)
def read_sequence(g: Site, node: Node, source: Node) -> Replacement:
    """SequenceAt, SequenceLength or ConcatFromSequence -> the tensors themselves"""
    items = list(source.inputs)
    if node.op == "SequenceLength":
        return g.tensor(len(items))
    require(items, "its sequence is empty")
    if node.op == "ConcatFromSequence":
        axis = node.attrs["axis"]
        return stack(g, items, axis) if node.attrs.get("new_axis") else g.Concat(*items, axis=axis)
    if node.known(1) is not None:
        return items[_position(node, 1, len(items), len(items) - 1)]
    is_uniform = all(item.shape is not None and item.shape == items[0].shape for item in items)
    require(is_uniform, "its position is not a constant, and the tensors differ in shape")
    return g.Gather(stack(g, items, 0), g.Reshape(node.inputs[1], np.zeros(0, np.int64)))


@rule(op("ConcatFromSequence", value("items"), name="node"), required=True)
def collect_by_scanning(g: Site, node: Node, items: Tensor) -> Replacement:
    """A Loop that only appends to an empty sequence, then a Concat -> a Loop with a scan output"""
    loop = items.producer
    if loop is None or loop.kind != "Loop" or items.sole_consumer is not node:
        return None
    (body,), place = loop.bodies, loop.outputs.index(items)
    start, append = loop.inputs[2 + place].producer, body.inputs[2 + place].sole_consumer
    is_appended = append and append.kind == "SequenceInsert" and not append.input(2)
    if not (start and start.kind == "SequenceEmpty" and append and is_appended):
        return None
    require(append.output is body.outputs[1 + place] and not append.output.outputs, "it is read")
    item = append.inputs[1]
    outer = {dim for t in body.captured() for dim in t.shape or ()}
    is_steady = all(isinstance(dim, int) or dim in outer for dim in item.shape or ())
    require(item.shape is not None and is_steady, "its tensors may differ in shape")
    twins: dict[Any, Any] = {}
    copy = body.clone_body(twins)
    del copy.inputs[2 + place]
    copy.outputs.pop(1 + place).is_output = False
    copy.outputs.append(twins[item])
    tidy(copy)
    inputs, others = [*loop.inputs[: 2 + place], *loop.inputs[3 + place :]], list(loop.outputs)
    others.remove(items)
    *results, rounds = g.multi("Loop", len(loop.outputs), *inputs, body=copy)
    is_new, axis = node.attrs.get("new_axis", 0), node.attrs["axis"]
    axis %= rank(item) + is_new
    joined = move_axis(g, rounds, 0, axis)
    if not is_new:
        joined = reshape(g, joined, g.Shape(joined, end=axis), -1, g.Shape(joined, start=axis + 2))
    return {node.output: joined, **dict(zip(others, results, strict=True))}


@rule(op("SequenceMap", _listed, name="node"), required=True)
def map_sequence(g: Site, node: Node, source: Node) -> Replacement:
    """SequenceMap -> its body, once for each tensor"""
    count = len(source.inputs)
    columns = []
    for tensor in node.inputs:
        is_list = tensor.producer is not None and tensor.producer.kind in _LISTS
        require(is_list or tensor.dtype is not None, f"the length of '{tensor.name}' is not known")
        columns.append(tensor.producer.inputs if tensor.producer and is_list else [tensor] * count)
    require(all(len(column) == count for column in columns), "its sequences differ in length")
    results = [inlined(g, node.bodies[0], row) for row in zip(*columns, strict=True)]
    return [_sequence(g, [row[index] for row in results]) for index in range(len(node.outputs))]


@rule(op(["OptionalGetElement", "OptionalHasElement"], name="node"), required=True)
def unwrap_optional(g: Site, node: Node) -> Replacement:
    """OptionalGetElement(Optional(x)) -> x, and OptionalHasElement -> a constant"""
    content = node.input(0)
    if content and content.producer and content.producer.kind == "Optional":
        content = content.producer.input(0)
    elif content and content.dtype is None:
        return None
    return content if node.op == "OptionalGetElement" else g.tensor(np.array(content is not None))


RULES = [
    split_to_tensors,
    take_from_split,
    edit_sequence,
    read_sequence,
    collect_by_scanning,
    map_sequence,
    unwrap_optional,
]
