"""Short forms that the lowerings share.

Sizes are tensors of shape [1] whether they are static or not. Constant folding removes the static
ones, so one spelling serves fixed and free shapes alike.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT_TYPES, Tensor, Variable
from convtool.graph.sizes import LARGEST, bounds
from convtool.passes.rule import require

Length = int | Tensor
END = np.iinfo(np.int64).max


def rank(x: Tensor) -> int:
    require(x.shape is not None, f"the rank of '{x.name}' is not known")
    return len(x.shape)


def size(g: Emitter, x: Tensor, axis: int) -> Variable:
    return g.Shape(x, start=axis, end=axis + 1 or None)


def fixed_size(x: Tensor, axis: int) -> int:
    is_fixed = rank(x) and isinstance(x.shape[axis], int)
    require(is_fixed, f"axis {axis} of '{x.name}' needs a fixed size")
    return x.shape[axis]


def largest_size(x: Tensor, axis: int) -> int:
    """The most that the profile allows."""
    most = bounds(x.shape[axis])[1] if rank(x) else LARGEST
    require(most < LARGEST, f"axis {axis} of '{x.name}' has no known upper bound")
    return most


def values_of(x: Tensor | None, default: Any = None) -> Any:
    """A constant operand's array, or `default` if the operand is absent."""
    if x is None:
        return default
    require(x.known is not None, f"'{x.name}' must be a constant")
    return x.known


def limits(dtype: np.dtype) -> tuple[Any, Any]:
    """What no value of the type is below, and above."""
    if dtype in FLOAT_TYPES:
        return -math.inf, math.inf
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def reshape(g: Emitter, x: Tensor, *sizes: Length) -> Variable:
    return g.Reshape(x, g.sizes(sizes))


def as_scalar(g: Emitter, value: Length) -> Variable:
    return g.Reshape(g.tensor(value), np.zeros(0, np.int64))


def positions(g: Emitter, length: Length) -> Tensor:
    """0, 1, ..., length - 1"""
    limit = as_scalar(g, length)
    if limit.known is not None:
        return g.tensor(np.arange(int(limit.known), dtype=np.int64))
    return g.Range(0, g.cast(limit, np.int64), 1)


def with_trailing_axes(g: Emitter, x: Tensor, count: int) -> Tensor:
    return g.Unsqueeze(x, list(range(-count, 0))) if count else x


def part(g: Emitter, x: Tensor, axis: int, start: Length, end: Length = END) -> Variable:
    return g.Slice(x, g.sizes([start]), g.sizes([end]), [axis])


def padded(g: Emitter, x: Tensor, axis: int, before: Length, after: Length, fill: Any) -> Variable:
    pads: list[Length] = [0] * 2 * rank(x)
    pads[axis % rank(x)], pads[axis % rank(x) + rank(x)] = before, after
    return g.Pad(x, g.sizes(pads), fill)


def stack(g: Emitter, parts: Sequence[Tensor], axis: int) -> Variable:
    return g.Concat(*(g.Unsqueeze(item, [axis]) for item in parts), axis=axis)


def move_axis(g: Emitter, x: Tensor, source: int, destination: int) -> Variable:
    order = list(range(rank(x)))
    order.insert(destination % rank(x), order.pop(source))
    return g.Transpose(x, perm=order)


def within(g: Emitter, index: Tensor, length: Length) -> Variable:
    return g.And(g.GreaterOrEqual(index, 0), g.Less(index, length))


def where(g: Emitter, condition: Tensor, chosen: Any, other: Any) -> Variable:
    """Where for any type: ONNX Runtime has none for booleans."""
    if not any(isinstance(x, Tensor) and x.dtype == np.dtype(bool) for x in (chosen, other)):
        return g.Where(condition, chosen, other)
    return g.Or(g.And(condition, chosen), g.And(g.Not(condition), other))


def taps(g: Emitter, x: Tensor, axis: int, index: Tensor, fill: Any = None) -> Variable:
    """Gather along `axis`, which is not negative. Past the ends it reads `fill`, or the edge."""
    length = as_scalar(g, size(g, x, axis))
    taken = g.Gather(x, g.Min(g.Max(index, 0), g.Sub(length, 1)), axis=axis)
    if fill is None:
        return taken
    return g.Where(with_trailing_axes(g, within(g, index, length), rank(x) - axis - 1), taken, fill)


def reduced(g: Emitter, op: str, x: Tensor, *axes: int) -> Variable:
    return g.op(op, x, list(axes), keepdims=0)


def plus(g: Emitter, x: Tensor, *others: Tensor | None) -> Tensor:
    """The sum of those that are present."""
    for other in others:
        x = x if other is None else g.Add(x, other)
    return x


def floor_divide(g: Emitter, x: Tensor, divisor: Any) -> Variable:
    """For integers, whose Div rounds towards zero."""
    return g.Div(g.Sub(x, g.Mod(x, divisor)), divisor)
