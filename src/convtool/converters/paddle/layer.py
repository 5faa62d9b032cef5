"""What a converter works with.

A converter's positional parameters are the operator's PIR operands, in order; its keyword-only
ones are attributes. `arguments.py` finds the same values in a legacy operator. A value may be a
number or a list in one file and a tensor in the next, so the helpers here take either. A converter
returns a tensor, a list of them for one slot, or a tuple for several slots.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from convtool.converters.emitting import Extent, channels_first, channels_last
from convtool.converters.paddle.program import MOST_AXES, Op, numpy_dtype
from convtool.converters.registry import Registry
from convtool.graph.emit import Emitter
from convtool.graph.ir import Tensor

if TYPE_CHECKING:
    from convtool.converters.paddle.translate import Scope, Translator

Value = Any  # a number, a tensor, or a list of either
WAY_OUT = "export the model without this layer, for instance without its post-processing"
OPERATORS: Registry[Callable[..., Any]] = Registry("Paddle", WAY_OUT)
operator = OPERATORS
MOST_PARTS = 2**14  # that one operator may split a tensor into


class UnsupportedError(Exception):
    """This use of the operator has no translation."""


class Layer(Emitter):
    """Emits the nodes of one Paddle operator."""

    def __init__(self, source: Op, translator: Translator, scope: Scope) -> None:
        super().__init__(source.name)
        self.source, self.translator, self.scope = source, translator, scope

    @property
    def pir_version(self) -> int:
        return self.translator.program.pir_version

    def extents(self, value: Value) -> list[Extent]:
        """Integers: numbers where they are known, and int64 tensors of shape [1] elsewhere."""
        items: list[Extent] = []
        for part in listed(value):
            if not isinstance(part, Tensor):
                items.append(int(part))
                continue
            count = part.shape[0] if part.shape else 1
            if not isinstance(count, int) or count > MOST_PARTS:
                raise UnsupportedError("it takes a list of sizes whose length varies")
            contents = [None] * count if part.contents is None else part.contents.ravel().tolist()
            for index, item in enumerate(contents):
                if isinstance(item, int | float):
                    items.append(int(item))
                else:
                    items.append(self.sizes([part if count == 1 else self.Gather(part, [index])]))
        return items

    def shape(self, value: Value) -> Tensor:
        items = self.extents(value)
        if len(items) > MOST_AXES:
            raise ValueError(f"a shape has over {MOST_AXES} axes")
        return self.sizes(items)

    def scalar(self, value: Value, dtype: Any) -> Tensor:
        if isinstance(value, Tensor) and value.known is None:
            return self.cast(self.Reshape(value, []) if value.shape else value, dtype)
        return self.tensor(saturated(fixed(value), dtype).reshape(()))

    def along(self, values: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one axis."""
        return self.Reshape(values, [-1] + [1] * (rank - 1 - axis % rank))

    def in_layout(self, layout: str, x: Tensor, emit: Callable[[Tensor], Tensor]) -> Tensor:
        """Applies a channels-first operation to an image in any layout."""
        if not is_channels_last(layout):
            return emit(x)
        return channels_last(self, emit(channels_first(self, x)))


def is_channels_last(layout: str) -> bool:
    return layout.upper() in ("NLC", "NWC", "NHWC", "NDHWC")


def listed(value: Value) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def fixed(value: Value) -> np.ndarray:
    """The flattened values of something that ONNX needs to know before the model runs."""
    parts: list[Any] = [part.known if isinstance(part, Tensor) else part for part in listed(value)]
    if any(part is None for part in parts):
        raise UnsupportedError("one of its settings is computed at run time")
    return np.concatenate([np.ravel(part) for part in parts]) if parts else np.empty(0)


def integers(value: Value) -> list[int]:
    return [int(item) for item in fixed(value)]


def integer(value: Value) -> int:
    return int(fixed(value).item())


def number(value: Value) -> float:
    return float(fixed(value).item())


def is_always(value: Value, expected: float) -> bool:
    known = value.known if isinstance(value, Tensor) else value
    return known is not None and bool(np.all(known == expected))


def saturated(values: Any, dtype: Any) -> np.ndarray:
    """Files hold limits as floats, and those of int64 do not survive the round trip."""
    values = np.asarray(values)
    if np.dtype(dtype).kind not in "iu" or values.dtype.kind != "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    inside = np.maximum(values, limits.min).astype(dtype)
    return np.where(values >= limits.max, np.array(limits.max, dtype), inside)


def element_type(key: Any, default: Any = None) -> Any:
    """The NumPy type of a `dtype` attribute."""
    dtype = default if key in (None, -1) or str(key).startswith("Undefined") else numpy_dtype(key)
    if dtype is None:
        raise UnsupportedError(f"engines have no tensors of Paddle's type {key}")
    return dtype


def static_size(x: Tensor, axis: int) -> int:
    if not isinstance(size := x.shape[axis], int):
        raise UnsupportedError(f"the size of axis {axis} must be fixed when the model is exported")
    return size
