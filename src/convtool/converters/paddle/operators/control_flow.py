"""Branches, loops, and lists of tensors."""

from typing import Any

import numpy as np

from convtool.converters.paddle.layer import Layer, UnsupportedError, Value, integer, operator
from convtool.converters.paddle.operators.creation import filled
from convtool.converters.paddle.operators.shapes import concat, stack
from convtool.converters.paddle.program import Block
from convtool.graph import sizes
from convtool.graph.emit import Emitter
from convtool.graph.ir import Graph, Node, Tensor, Variable

_LISTS = "it changes a list of tensors in a loop or a branch, and engines have no such lists"
_UNASSIGNED = [0.0, 1.77113e27]


def _run(g: Layer, block: Block, arguments: dict[str, Any]) -> tuple[list[Node], list[Any]]:
    scope = g.scope.new_child(arguments)
    nodes = g.translator.run(block, scope)
    return nodes, [scope.get(name) for name in block.results]


def _body(
    g: Layer, nodes: list[Node], inputs: list[Variable], results: list[Tensor], dtypes: list[Any]
) -> Graph:
    tail = Emitter(g.name)
    outputs = [tail.Identity(tail.cast(t, dtype)) for t, dtype in zip(results, dtypes, strict=True)]
    return Graph(nodes + tail.nodes, inputs, outputs, g.name)


def _is_stand_in(value: Tensor, real: Tensor) -> bool:
    """The exporter puts a number where a Python variable has not been assigned yet."""
    if value.known is None or value.rank == real.rank or real.shape in ((), (1,)):
        return False
    return value.known.size == 1 and bool(np.isclose(_UNASSIGNED, value.known.item(), atol=0).any())


def _blank(g: Layer, like: Tensor) -> Tensor:
    shape = [dim if isinstance(dim, int) else 1 for dim in like.shape]
    return filled(g, g.sizes(shape), 0, like.dtype)


@operator("if", "conditional_block")
def branch(g: Layer, condition: Tensor) -> tuple[Any, ...]:
    condition = g.scalar(condition, bool)
    if condition.known is not None:
        nodes, results = _run(g, g.source.blocks[0 if condition.known else 1], {})
        g.nodes += nodes
        return tuple(results)
    return _choose(g, condition, *(_run(g, block, {}) for block in g.source.blocks))


@operator("select_input")
def select_input(g: Layer, mask: Tensor, otherwise: Tensor, then: Tensor) -> tuple[Any, ...]:
    """A branch of a translated model ends in this; the legacy reader merges it into its `if`."""
    return _choose(g, g.scalar(mask, bool), ([], [then]), ([], [otherwise]))


def _choose(g: Layer, condition: Tensor, *sides: tuple[list[Node], list[Any]]) -> tuple[Any, ...]:
    (then_nodes, then), (else_nodes, otherwise) = sides
    merged = [a if a is b else None for a, b in zip(then, otherwise, strict=True)]
    differing = [i for i, a in enumerate(then) if a is not otherwise[i]]
    differing = [i for i in differing if then[i] is not None and otherwise[i] is not None]
    if any(isinstance(side[i], list) for side in (then, otherwise) for i in differing):
        raise UnsupportedError(_LISTS)
    if differing:
        for i in differing:
            for side, other in [(then, otherwise), (otherwise, then)]:
                if other[i].known is None and _is_stand_in(side[i], other[i]):
                    side[i] = _blank(g, other[i])
        dtypes = [then[i].dtype for i in differing]
        outputs = g.multi(
            "If",
            len(differing),
            condition,
            then_branch=_body(g, then_nodes, [], [then[i] for i in differing], dtypes),
            else_branch=_body(g, else_nodes, [], [otherwise[i] for i in differing], dtypes),
        )
        for index, tensor in zip(differing, outputs, strict=True):
            merged[index] = tensor
    return tuple(merged)


@operator("while")
def loop(g: Layer, condition: Tensor, *carried: Value) -> tuple[Any, ...]:
    (block,) = g.source.blocks
    # A legacy loop assigns to the variables around it.
    initial = carried if g.pir_version else [g.scope.get(name) for name in block.arguments]
    if any(isinstance(value, list) for value in initial):
        raise UnsupportedError(_LISTS)
    starts = {i: value for i, value in enumerate(initial) if value is not None}
    shapes = {i: value.shape for i, value in starts.items()}
    while True:
        tail = Emitter(g.name)
        inner = {i: Variable(f"{g.name}/carried", starts[i].dtype, shapes[i]) for i in starts}
        nodes, (again, *results) = _run(g, block, {block.arguments[i]: inner[i] for i in inner})
        for i, start in starts.items():  # a scalar and a vector of one pass for each other
            if {start.shape, results[i].shape} == {(), (1,)}:
                results[i] = tail.Reshape(results[i], list(start.shape))
        if unset := [i for i in starts if _is_stand_in(starts[i], results[i])]:
            starts |= {i: _blank(g, results[i]) for i in unset}
            shapes |= {i: starts[i].shape for i in unset}
        elif (widened := {i: _covering(shapes[i], results[i].shape) for i in starts}) != shapes:
            shapes = widened
        else:
            break
        for node in nodes + tail.nodes:
            node.detach()
    counters = [Variable(f"{g.name}/trip", np.int64, ()), Variable(f"{g.name}/going", bool, ())]
    ends = [tail.Reshape(again, []), *(results[i] for i in starts)]
    dtypes = [bool, *(value.dtype for value in starts.values())]
    body = _body(g, nodes + tail.nodes, [*counters, *inner.values()], ends, dtypes)
    finals = g.multi(
        "Loop", len(starts), None, g.scalar(condition, bool), *starts.values(), body=body
    )
    for tensor, shape in zip(finals, shapes.values(), strict=True):
        tensor.shape = tuple(dim if isinstance(dim, int) else sizes.unknown() for dim in shape)
    return tuple(map(dict(zip(starts, finals, strict=True)).get, range(len(initial))))


def _covering(before: sizes.Shape, after: sizes.Shape) -> sizes.Shape:
    """The shape of a carried tensor, with a free size wherever a trip may change it."""
    if len(before) != len(after):
        raise UnsupportedError("a tensor changes its rank from one trip to the next")
    return tuple(
        a if a == b or not isinstance(a, int) else sizes.unknown()
        for a, b in zip(before, after, strict=True)
    )


@operator("combine")
def combine(g: Layer, *parts: Tensor) -> list[Tensor]:
    return list(parts)


@operator("builtin.split")
def unpack(g: Layer, parts: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(parts)


@operator("array_read", "read_from_array", "builtin.slice")
def array_read(g: Layer, x: list[Tensor], index: Value) -> Tensor:
    return x[integer(index)]


@operator("create_array")
def create_array(g: Layer) -> list[Tensor]:
    return []


@operator("array_write", "write_to_array")
def array_write(g: Layer, array: Value = None, x: Value = None, index: Value = None) -> Value:
    items = list(g.scope.get(g.source.outputs[0][0], []) if array is None else array)
    if index.known is None:
        raise UnsupportedError(_LISTS)
    items[integer(index) : integer(index) + 1] = [x]
    if array is not None:  # PIR writes in place
        g.scope[g.source.inputs[0][0]] = items
    return items


@operator("array_length", "lod_array_length")
def array_length(g: Layer, x: list[Tensor]) -> Tensor:
    return g.tensor(np.array(len(x), np.int64))


@operator("array_to_tensor", "tensor_array_to_tensor")
def array_to_tensor(g: Layer, x: list[Tensor], *, axis: int = 0, use_stack: bool = False) -> Tensor:
    return stack(g, x, axis=axis) if use_stack else concat(g, x, axis)
