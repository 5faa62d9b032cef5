"""A Paddle program, in the form that both file formats share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from convtool.errors import InputError
from convtool.graph.ir import BFLOAT16
from convtool.graph.sizes import LARGEST

MOST_NESTING = 12  # of branches and loops
MOST_AXES = 16
LITE_KERNEL = "__@kernel_type_attr@__"  # the attribute that Paddle-Lite gives each operator
# What reading a field of the wrong kind, size or value comes to.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    DecodeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
# The legacy format's code, then the spellings in PIR's types and attributes.
_SPELLINGS: list[tuple[Any, ...]] = [
    (np.bool_, 0, "bool"),
    (np.int16, 1, "i16", "int16"),
    (np.int32, 2, "i32", "int32"),
    (np.int64, 3, "i64", "int64"),
    (np.float16, 4, "f16", "float16"),
    (np.float32, 5, "f32", "float32"),
    (np.float64, 6, "f64", "float64"),
    (np.uint8, 20, "ui8", "uint8"),
    (np.int8, 21, "i8", "int8"),
    (BFLOAT16, 22, "bf16", "bfloat16"),
]
_DTYPES = {key: np.dtype(dtype) for dtype, *keys in _SPELLINGS for key in keys}


def numpy_dtype(key: Any) -> Any:
    """None for Paddle's "undefined", and for complex and 8-bit floats."""
    return _DTYPES.get(key)


class TensorType(NamedTuple):
    dtype: Any
    dims: tuple[int, ...]  # negative where unknown

    @classmethod
    def of(cls, dtype: Any, dims: Any) -> TensorType:
        if len(dims) > MOST_AXES or not all(type(d) is int and d <= LARGEST for d in dims):
            raise ValueError("a tensor has an impossible shape")
        return cls(numpy_dtype(dtype), tuple(dims))


@dataclass
class Op:
    """A slot holds a list of variables. The legacy format names its slots; PIR numbers them."""

    type: str
    name: str
    inputs: dict[str | int, list[str]]
    outputs: list[list[str]]  # the main result first
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)


@dataclass
class Block:
    ops: list[Op]
    results: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass
class Program:
    main: Block
    pir_version: int = 0  # 0 for the legacy format
    types: dict[str, TensorType] = field(default_factory=dict)  # by variable
    # Each of these pairs a name with a variable.
    inputs: list[tuple[str, str]] = field(default_factory=list)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    parameters: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_from_lite(self) -> bool:
        return any(LITE_KERNEL in op.attrs for op in self.main.ops)

    @property
    def weights(self) -> dict[str, TensorType]:
        return {name: self.types[variable] for name, variable in self.parameters}


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise InputError(f"nests branches and loops more than {MOST_NESTING} deep")
