"""JSON values back into the dataclasses that they were written from, with their types checked."""

import typing
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any

_hints = cache(typing.get_type_hints)


def revive(kind: Any, value: Any) -> Any:
    """Raises TypeError or ValueError for a misfit. Keys that `kind` lacks are passed over."""
    if kind is Any or type(value) is kind:
        return value
    if kind is float and isinstance(value, int | str):  # JSON has no infinity, so that is text
        return float(value)
    outer, inner = typing.get_origin(kind), typing.get_args(kind)
    if outer is UnionType:
        return None if value is None else revive(inner[0], value)
    if outer is list and isinstance(value, list):
        return [revive(inner[0], item) for item in value]
    if outer is dict and isinstance(value, dict):
        return {key: revive(inner[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = _hints(kind)
        return kind(**{key: revive(hints[key], value[key]) for key in value.keys() & hints})
    raise TypeError(f"found {type(value).__name__} in place of {kind.__name__}")
