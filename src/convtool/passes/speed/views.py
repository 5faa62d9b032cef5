"""What a chain of Reshape, Transpose and Slice nodes does, as strides into its first tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convtool.graph.emit import reshape_target
from convtool.graph.ir import Node, Tensor
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import Dim, bounds, exact_quotient, volume
from convtool.passes.cleanup.chains import permutation
from convtool.passes.rule import Site, require

Run = tuple[Dim, Dim]  # a length and a stride


@dataclass(frozen=True)
class View:
    """Each axis is a list of runs, outermost first. An axis of size 1 has none."""

    axes: list[list[Run]]
    offset: Dim = 0

    @classmethod
    def of(cls, shape: Sequence[Dim]) -> "View":
        strides = [volume(tuple(shape[axis + 1 :])) for axis in range(len(shape))]
        return cls([[] if n == 1 else [(n, step)] for n, step in zip(shape, strides, strict=True)])

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tuple(volume(tuple(length for length, _ in axis)) for axis in self.axes)

    @property
    def runs(self) -> list[Run]:
        """Of all axes in a row, joined where one continues another."""
        joined: list[Run] = []
        for length, stride in (run for axis in self.axes for run in axis):
            if joined and joined[-1][1] == length * stride:
                length = length * joined.pop()[0]
            joined.append((length, stride))
        return joined

    def transposed(self, perm: Sequence[int]) -> "View":
        return replace(self, axes=[self.axes[axis] for axis in perm])

    def reshaped(self, shape: Sequence[Dim]) -> "View | None":
        runs, axes = self.runs[::-1], []
        for size in shape:
            axis: list[Run] = []
            while size != 1:
                if not runs or size == 0:
                    return None
                length, stride = runs.pop()
                if (rest := exact_quotient(size, length)) is not None:
                    axis, size = [*axis, (length, stride)], rest
                elif (inner := exact_quotient(length, size)) is not None:
                    axis, size = [*axis, (size, stride * inner)], 1
                    runs.append((inner, stride))
                else:
                    return None
            axes.append(axis)
        return None if runs else replace(self, axes=axes)

    def narrowed(self, axis: int, start: int, length: Dim) -> "View | None":
        runs = View([self.axes[axis]]).runs
        if len(runs) != 1:
            return None
        axes = list(self.axes)
        axes[axis] = [] if length == 1 else [(length, runs[0][1])]
        return View(axes, self.offset + start * runs[0][1])

    def through(self, node: Node, result: Tensor) -> "View | None":
        """The view after `node`, whose first input is this one."""
        if result.shape is None or node.problem:
            return None
        if node.kind in RESHAPES:
            return self.reshaped(result.shape)
        if node.kind == "Transpose":
            return self.transposed(permutation(node) or [])
        part = selection(node, result)
        view = part and self.narrowed(*part)
        return view.reshaped(result.shape) if view else None


def selection(node: Node, result: Tensor) -> tuple[int, int, int] | None:
    """The axis, start and length of the one range that a Slice, Split or Gather takes."""
    shape = node.inputs[0].shape
    if not shape or result.shape is None:
        return None
    axis, start = node.attrs.get("axis", 0), None
    length: Any = 1
    if node.kind == "Split":
        lengths = [t.shape and t.shape[axis] for t in node.outputs]
        index = node.outputs.index(result)
        if all(isinstance(n, int) for n in lengths):
            start, length = sum(lengths[:index]), lengths[index]
    elif node.kind == "Gather" and (indices := node.known(1)) is not None:
        start = int(indices.item()) if indices.size == 1 and indices.ndim < 2 else None
    elif node.kind == "Slice":
        starts, axes = node.known(1), node.known(3, np.zeros(1, int))
        if starts is not None and axes is not None and starts.size == 1:
            axis, length = int(axes[0]), result.shape[int(axes[0])]
            start = int(starts[0]) if np.all(node.known(4, 1) == 1) else None
    if start is not None and start < 0:
        start = max(start + shape[axis], 0) if isinstance(shape[axis], int) else None
    if start is None or not isinstance(length, int) or not length:
        return None
    return axis % len(shape), start, length


def reshape(g: Site, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    if x.shape == tuple(shape):
        return x
    target = reshape_target(x.shape, shape)
    require(target is not None, "too many sizes are known only at run time")
    return g.Reshape(x, target)


def materialize(g: Site, base: Tensor, view: View) -> Tensor:
    """At most Reshape, Transpose, Reshape. The view must take each element of `base` once."""
    runs = [run for axis in view.axes for run in View([axis]).runs or [(1, 0)]]
    order = _outermost_first(runs)
    if order is None or len(runs) > 8:
        runs = view.runs
        order = _outermost_first(runs)
    require(order is not None and len(runs) <= 8, "the layout is too intricate")
    assert order is not None
    if len(view.runs) > 1:
        base = reshape(g, base, [runs[index][0] for index in order])
        base = g.Transpose(base, perm=[order.index(index) for index in range(len(runs))])
    return reshape(g, base, view.shape)


def _outermost_first(runs: Sequence[Run]) -> list[int] | None:
    """The order in which the runs lie in memory; those of length 1 come first."""
    order: list[int] = []
    stride: Dim = 1
    rest = [index for index, (length, _) in enumerate(runs) if length != 1]
    while rest:
        inner = next((index for index in rest if runs[index][1] == stride), None)
        if inner is None:
            return None
        rest.remove(inner)
        order, stride = [inner, *order], stride * runs[inner][0]
    return [index for index, (length, _) in enumerate(runs) if length == 1] + order


def at_most(*dims: Dim) -> int:
    """The largest that the product of these sizes gets within the profile."""
    return bounds(volume(dims))[1]
