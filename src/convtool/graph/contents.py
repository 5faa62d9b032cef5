"""NumPy versions of the operators that shape arithmetic and weights pass through.

They fold constants, and they also run on object arrays that hold Sizes. Each raises ValueError,
IndexError or TypeError for operands that it cannot handle.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from convtool.graph import sizes
from convtool.graph.ir import FLOAT_TYPES
from convtool.graph.schemas import numpy_type
from convtool.graph.sizes import Dim, at_least

Array = np.ndarray


def _is_symbolic(*arrays: Array) -> bool:
    return any(array.dtype == object for array in arrays)


def _each(function: Callable[[Dim, Dim], Any], a: Array, b: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 2, 1)(a, b), dtype=object)


def _comparison(plain: Callable[..., Array], holds: Callable, fails: Callable) -> Callable:
    def decide(a: Dim, b: Dim) -> bool:
        if holds(a, b) == fails(a, b):
            raise ValueError("the result depends on the input's shape")
        return holds(a, b)

    return lambda a, b: _each(decide, a, b).astype(bool) if _is_symbolic(a, b) else plain(a, b)


def _above(a: Dim, b: Dim) -> bool:
    return at_least(a, b + 1)


_equal = _comparison(np.equal, lambda a, b: a == b, lambda a, b: _above(a, b) or _above(b, a))
_greater = _comparison(np.greater, _above, lambda a, b: at_least(b, a))
_greater_or_equal = _comparison(np.greater_equal, at_least, lambda a, b: _above(b, a))


def _divide(a: Array, b: Array) -> Array:
    if a.dtype in FLOAT_TYPES:
        return a / b
    if (b == 0).any():
        raise ValueError("integer division by zero")
    if not _is_symbolic(a, b):
        return (a - np.fmod(a, b)) // b  # towards zero
    if not all(at_least(dim, 0) for dim in (*a.flat, *b.flat)):
        raise ValueError("rounding depends on the sign")
    return _each(sizes.floor_divide, a, b)


def _cast(x: Array, to: int, **_: Any) -> Array:
    dtype = numpy_type(to)
    if _is_symbolic(x):
        if dtype not in (np.int32, np.int64):
            raise TypeError("sizes stay symbolic only as integers")
        return x
    if not all(t in FLOAT_TYPES or t.kind in "iub" for t in (dtype, x.dtype)):
        raise TypeError("narrow floats saturate, which astype does not")
    return x.astype(dtype)


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if d == 0 and not allowzero else d for i, d in enumerate(shape)])


def slice_of(start: int, end: int, step: int, length: int) -> slice:
    """ONNX clamps a start before the beginning to 0, where Python gives an empty slice."""
    return slice(max(start, -length), end, step)


def _slice(x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[i])
        index[axis] = slice_of(int(starts[i]), int(ends[i]), step, x.shape[axis])
    return x[tuple(index)]


def _axes(axes: Array | None) -> tuple[int, ...] | None:
    return None if axes is None or not axes.size else tuple(axes.reshape(-1).tolist())


def _product(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    if noop_with_empty_axes and _axes(axes) is None:
        return x
    return np.prod(x, axis=_axes(axes), keepdims=bool(keepdims), dtype=x.dtype)


def _fill(shape: Array, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape.tolist())


KERNELS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Equal": _equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist())),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": _greater,
    "GreaterOrEqual": _greater_or_equal,
    "Identity": lambda x: x,
    "Less": lambda a, b: _greater(b, a),
    "LessOrEqual": lambda a, b: _greater_or_equal(b, a),
    "Max": lambda *parts: reduce(np.maximum, parts),
    "Min": lambda *parts: reduce(np.minimum, parts),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "ReduceProd": _product,
    "Reshape": _reshape,
    "Slice": _slice,
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Sub": np.subtract,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
    "Where": np.where,
}


def compute(kind: str, operands: list[Array | None], attrs: dict, dtype: Any) -> Array | None:
    """The operator's result as `dtype`, or as objects while it holds a Size. None if unknown."""
    if kind not in KERNELS or dtype is None or dtype.kind == "O":
        return None
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(KERNELS[kind](*operands, **attrs))
        return settle(result, dtype)
    except (ValueError, IndexError, TypeError, OverflowError):
        return None


def settle(values: Array, dtype: Any) -> Array:
    """Gives `values` their real type, unless a Size is among them."""
    if values.dtype == object and any(isinstance(item, sizes.Size) for item in values.flat):
        return values
    return values.astype(dtype, copy=False)
