"""Tensors with more axes than the runtime allows.

Each node on one becomes Reshape, the same node on merged axes, Reshape. Neighbouring Reshapes then
cancel, and with them the tensor.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import groupby
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op
from convtool.graph.schemas import BROADCASTING, POINTWISE, REDUCTIONS, RESHAPES
from convtool.passes.lower.faults import MOST_AXES
from convtool.passes.lower.notation import fixed_size, part, rank, reshape, values_of
from convtool.passes.rule import Replacement, Rule, Site, require, rule

Groups = Sequence[Sequence[int]]


def _is_high(tensor: Tensor) -> bool:
    return (tensor.rank or 0) > MOST_AXES


def _on_high_ranks(kinds: Any) -> Callable[[Callable[[Site, Node], Replacement]], Rule]:
    def define(function: Callable[[Site, Node], Replacement]) -> Rule:
        @wraps(function)
        def apply(g: Site, node: Node) -> Replacement:
            is_needed = _is_high(node.output) or any(map(_is_high, node.inputs))
            return function(g, node) if is_needed and not node.problem else None

        return rule(op(kinds, name="node"), required=True)(apply)

    return define


def _merged(g: Emitter, sizes: Tensor, groups: Groups) -> Tensor:
    products = [g.ReduceProd(g.Gather(sizes, list(group))) if group else 1 for group in groups]
    return g.sizes(products)


def _runs(keys: Sequence[Any]) -> list[list[int]]:
    """Neighbouring axes with equal keys."""
    runs = [list(run) for _, run in groupby(range(len(keys)), keys.__getitem__)]
    require(len(runs) <= MOST_AXES, "too few of its axes can be merged")
    return runs


@_on_high_ranks(["Shape", "Size"])
def measure_high_rank(g: Site, node: Node) -> Replacement:
    """Shape(Reshape(x, s)) of too many axes -> s"""
    source = node.inputs[0].producer
    if source is None or source.kind != "Reshape":
        return None
    x, target, count = source.inputs[0], _without_copies(g, source), rank(source.output)
    rest = g.Div(g.ReduceProd(g.sizes([1, g.Shape(x)])), g.Abs(g.ReduceProd(target)))
    sizes = g.Where(g.Less(target, 0), rest, target)
    if node.op == "Size":
        return g.ReduceProd(sizes, keepdims=0)
    return part(g, sizes, 0, node.attrs.get("start", 0), node.attrs.get("end", count))


@_on_high_ranks(RESHAPES)
def reshape_high_rank(g: Site, node: Node) -> Replacement:
    """Reshapes through too many axes -> one Reshape"""
    x, source = node.inputs[0], node.inputs[0].producer
    if node.op != "Reshape":
        return g.Reshape(x, _resulting_sizes(g, node))
    if not _is_high(x) or source is None or source.kind != "Reshape":
        return None
    return g.Reshape(source.inputs[0], _without_copies(g, node))


def _without_copies(g: Emitter, node: Node) -> Tensor:
    """A Reshape's target, with the input's sizes in place of its zeros."""
    (x, target), count = node.inputs, rank(node.output)
    old = part(g, g.sizes([g.Shape(x), *[0] * count]), 0, 0, count)
    return target if node.attrs.get("allowzero") else g.Where(g.Equal(target, 0), old, target)


def _resulting_sizes(g: Emitter, node: Node) -> Tensor:
    x, count = node.inputs[0], rank(node.output)
    axes = list(range(rank(x)))
    if node.op == "Flatten":
        split = node.attrs.get("axis", 1)
        return _merged(g, g.Shape(x), [axes[:split], axes[split:]])
    if node.op == "Squeeze":
        dropped = values_of(node.input(1), np.flatnonzero([dim == 1 for dim in x.shape])) % rank(x)
        return _merged(g, g.Shape(x), [[axis] for axis in axes if axis not in dropped])
    added = values_of(node.inputs[1]) % count
    return _merged(g, g.Shape(x), [[] if axis in added else [axes.pop(0)] for axis in range(count)])


@_on_high_ranks("Transpose")
def transpose_high_rank(g: Site, node: Node) -> Replacement:
    """Transpose of too many axes -> Transposes of the axes that move together"""
    x, sizes = node.inputs[0], g.Shape(node.inputs[0])
    perm = list(node.attrs.get("perm") or range(rank(x))[::-1])
    order = sorted(perm)
    while order != perm:
        # Puts as many leading axes in place as one Transpose can.
        steps = (
            perm[:n] + [a for a in order if a not in perm[:n]] for n in range(len(perm), 0, -1)
        )
        step, groups = next(
            (step, groups) for step in steps if len(groups := _together(order, step)) <= MOST_AXES
        )
        before = sorted(groups, key=lambda group: order.index(group[0]))
        x = g.Transpose(g.Reshape(x, _merged(g, sizes, before)), perm=[*map(before.index, groups)])
        order = step
    return g.Reshape(x, g.Gather(sizes, perm))


def _together(before: list[int], after: list[int]) -> list[list[int]]:
    """The runs of `after` that are neighbours in `before` too."""
    runs = groupby(after, lambda axis: before.index(axis) - after.index(axis))
    return [list(run) for _, run in runs]


@_on_high_ranks([*POINTWISE, *BROADCASTING, "Cast", "IsNaN", "IsInf"])
def broadcast_high_rank(g: Site, node: Node) -> Replacement:
    """An elementwise operator on too many axes -> on the axes that broadcast alike"""
    count, operands = rank(node.output), [t for t in node.inputs if t.name and rank(t)]
    shapes = [(1,) * (count - rank(t)) + t.shape for t in operands]
    runs = _runs([_pattern(column, axis) for axis, column in enumerate(zip(*shapes, strict=True))])
    sizes = {t: _ones_in_front(g, g.Shape(t), count) for t in operands}
    inputs = [g.Reshape(t, _merged(g, sizes[t], runs)) if t in sizes else t for t in node.inputs]
    result = g.like(node, *inputs)
    return g.Reshape(result, g.Max(*sizes.values()))


def _pattern(column: Sequence[Any], axis: int) -> Any:
    """Which operands broadcast along an axis. If that is not known, it merges with none."""
    return tuple(dim == 1 for dim in column) if len(set(column) - {1}) <= 1 else axis


@_on_high_ranks(["Expand", "Tile"])
def repeat_high_rank(g: Site, node: Node) -> Replacement:
    """Expand or Tile of too many axes -> a Tile along each axis that grows"""
    x, count = node.inputs[0], rank(node.output)
    sizes, shape = _ones_in_front(g, g.Shape(x), count), (1,) * (count - rank(x)) + x.shape
    times = _ones_in_front(g, node.inputs[1], count)
    if node.op == "Expand":
        times = g.Div(g.Max(sizes, times), sizes)
    for axis in (axis for axis in range(count) if shape[axis] != node.output.shape[axis]):
        flat = g.Reshape(x, _merged(g, sizes, [range(axis), range(axis, count)]))
        x = g.Tile(flat, g.sizes([1, part(g, times, 0, axis, axis + 1)]))
        sizes = g.Where(np.arange(count) == axis, g.Mul(sizes, times), sizes)
    return g.Reshape(x, sizes)


def _ones_in_front(g: Emitter, sizes: Tensor, count: int) -> Tensor:
    return g.sizes([*[1] * (count - fixed_size(sizes, 0)), sizes])


@_on_high_ranks(REDUCTIONS)
def reduce_high_rank(g: Site, node: Node) -> Replacement:
    """A reduction of too many axes -> of merged axes"""
    x, count = node.inputs[0], rank(node.inputs[0])
    axes = [axis % count for axis in values_of(node.input(1), ())]
    require(axes or not node.attrs.get("noop_with_empty_axes"), "it has no axes")
    is_reduced = [axis in axes or not axes for axis in range(count)]
    runs, sizes = _runs(is_reduced), g.Shape(x)
    merged_axes = [index for index, run in enumerate(runs) if is_reduced[run[0]]]
    result = g.like(node, g.Reshape(x, _merged(g, sizes, runs)), merged_axes)
    kept = [[] if gone else [axis] for axis, gone in enumerate(is_reduced)]
    return g.Reshape(
        result, _merged(g, sizes, [a for a in kept if a or node.attrs.get("keepdims", 1)])
    )


@_on_high_ranks(["Concat", "Gather", "LogSoftmax", "Slice", "Softmax", "Split"])
def along_one_of_many_axes(g: Site, node: Node) -> Replacement:
    """An operator along one of too many axes -> along the middle one of three"""
    x, *others = node.inputs
    if node.op == "Slice" and fixed_size(others[0], 0) > 1:
        count = fixed_size(others[0], 0)
        axes = node.input(3) or g.tensor(list(range(count)))
        for i in range(count):
            operands = [t and part(g, t, 0, i, i + 1) for t in (*others[:2], axes, node.input(4))]
            x = g.Slice(x, *operands)
        return x
    axis = node.attrs.get("axis", -1 if "Softmax" in node.op else 0)
    axis = int(values_of(node.input(3), [0])[0] if node.op == "Slice" else axis) % rank(x)
    sizes, groups = g.Shape(x), [range(axis), [axis], range(axis + 1, rank(x))]

    def in_three(tensor: Tensor) -> Tensor:
        return g.Reshape(tensor, _merged(g, g.Shape(tensor), groups))

    operands = [in_three(x), *(map(in_three, others) if node.op == "Concat" else others)]
    if node.op == "Slice":
        results = [g.Slice(*operands[:3], [1], node.input(4))]
    else:
        results = g.multi(node.op, len(node.outputs), *operands, **node.attrs | {"axis": 1})
    before, after = part(g, sizes, 0, 0, axis), part(g, sizes, 0, axis + 1)
    return [reshape(g, t, before, g.Shape(t, start=1, end=-1), after) for t in results]


RULES = [
    measure_high_rank,
    reshape_high_rank,
    transpose_high_rank,
    broadcast_high_rank,
    repeat_high_rank,
    reduce_high_rank,
    along_one_of_many_axes,
]
