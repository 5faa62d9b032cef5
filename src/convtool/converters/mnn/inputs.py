"""The sizes of the inputs.

MNN resizes any input on request, and its converter even stores a free batch size as 1. So the
file's sizes are defaults, which --shape replaces.
"""

from collections.abc import Mapping

from convtool.graph import sizes
from convtool.graph.infer import forget, infer
from convtool.graph.ir import Graph
from convtool.graph.sizes import Dim, Shape, Size
from convtool.options import Profile

Stored = Mapping[str, list[int]]  # by input; a size below 1 is free


def _symbol(index: int, axis: int, low: int = 1, high: int = sizes.LARGEST) -> Dim:
    return sizes.named(f"size_{index}_{axis}", low, high)


def input_shapes(stored: Stored, asked: Profile) -> dict[str, Shape]:
    """Where some inputs are not asked for, sizes that may have to follow the others stay free."""
    changed = {
        (axis, size)
        for name, shapes in asked.items()
        for axis, size in enumerate(stored[name])
        if not shapes.min[axis] == size == shapes.max[axis]
    }

    def dim(index: int, name: str, axis: int, size: int) -> Dim:
        if len(asked) == len(stored):
            return _symbol(index, axis, asked[name].min[axis], asked[name].max[axis])
        return _symbol(index, axis) if size < 1 or (axis, size) in changed else size

    return {
        name: tuple(dim(index, name, axis, size) for axis, size in enumerate(dims))
        for index, (name, dims) in enumerate(stored.items())
    }


def tie_sizes(graph: Graph, stored: Stored, asked: Profile) -> None:
    """Gives one name to free sizes of different inputs that the model broadcasts together.

    The file names no sizes, yet a mask must be as long as its text. A stored size that was left
    free in vain gets its value back.
    """
    if len(graph.inputs) < 2:
        return
    groups = {dim: {dim} for t in graph.inputs for dim in t.shape if isinstance(dim, Size)}
    met = {dim for node in graph.nodes for t in node.outputs for dim in t.shape or ()}
    for dim in met:
        for term, _ in dim.terms if isinstance(dim, Size) else ():
            for symbol in term:
                joined = set().union(*(groups.get(part, ()) for part in symbol.parts))
                groups.update(dict.fromkeys(joined, joined))
    resized = {dim for tensor in graph.inputs if tensor.name in asked for dim in tensor.shape}
    before = [tensor.shape for tensor in graph.inputs]
    for tensor in graph.inputs:
        shape = []
        for dim, size in zip(tensor.shape, stored[tensor.name], strict=True):
            group = groups.get(dim, {dim})
            if size > 0 and not group & resized:
                dim = size
            elif len({sizes.bounds(member) for member in group}) == 1:
                dim = min(group, key=str)
            shape.append(dim)
        tensor.shape = tuple(shape)
    if before != [tensor.shape for tensor in graph.inputs]:
        forget(graph)
        infer(graph)
