"""Bounds on whole numbers that follow from the graph alone, whatever the inputs are."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from convtool.graph.ir import FLOAT_TYPES, Node, Tensor
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import bounds

Range = tuple[Any, Any]
MOST_DEPTH = 24
# Each result is one of the first input's values.
SELECTS = RESHAPES | frozenset(
    "DepthToSpace Expand Gather GatherElements GatherND GlobalMaxPool Identity MaxPool ReduceMax"
    " ReduceMin Slice SpaceToDepth Split Tile Transpose".split()
)


def type_range(dtype: Any) -> Range | None:
    """None unless the type holds whole numbers only."""
    if dtype is None or not dtype.name.startswith(("bool", "int", "uint")):
        return None
    return (0, 1) if dtype.kind == "b" else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)


def contains(outer: Range | None, inner: Range | None) -> bool:
    return bool(outer and inner and outer[0] <= inner[0] and inner[1] <= outer[1])


def whole_range(tensor: Tensor, depth: int = 0, seen: dict | None = None) -> Range | None:
    """The least and greatest value; None if some may not be whole numbers."""
    seen = {} if seen is None else seen
    if tensor not in seen:
        found, node = None, tensor.producer
        if tensor.contents is not None:
            found = _range_of(tensor.contents)
        elif node is not None and depth < MOST_DEPTH and tensor is node.output:
            found = _from_producer(node, lambda t: whole_range(t, depth + 1, seen))
        by_type = type_range(tensor.dtype)
        seen[tensor] = found if by_type is None or contains(by_type, found) else by_type
    return seen[tensor]


def _range_of(values: np.ndarray) -> Range | None:
    if not values.size:
        return 0, 0
    if values.dtype == object:
        lows, highs = zip(*map(bounds, values.flat), strict=True)
        return min(lows), max(highs)
    if values.dtype in FLOAT_TYPES and not (np.isfinite(values) & (values % 1 == 0)).all():
        return None
    return int(values.min()), int(values.max())


def _from_producer(node: Node, range_of: Any) -> Range | None:
    kind = node.kind
    if kind in ("Round", "Floor", "Ceil"):
        return range_of(node.inputs[0]) or (-math.inf, math.inf)
    if kind in SELECTS or kind == "Cast":
        found = range_of(node.inputs[0])
        # Rounding to a float may step over a bound.
        exact = node.output.dtype not in FLOAT_TYPES or contains((-(2**8), 2**8), found)
        exact = exact or (node.output.dtype == np.float32 and contains((-(2**24), 2**24), found))
        return found if exact or found is None else (-math.inf, math.inf)
    if kind not in ("Add", "Sub", "Min", "Max", "Clip", "Mod", "Concat", "Where"):
        return None
    operands = [range_of(t) if t.name else None for t in node.inputs[kind == "Where" :]]
    if None in operands:
        return None
    lows, highs = zip(*operands, strict=True)
    if kind == "Add":
        return sum(lows), sum(highs)
    if kind == "Sub":
        return lows[0] - highs[1], highs[0] - lows[1]
    if kind == "Mod":
        return (0, highs[1] - 1) if lows[1] > 0 and not node.attrs.get("fmod") else None
    if kind == "Clip":
        return (min(lows[1], lows[2]), highs[2]) if len(operands) == 3 else None
    return (max if kind == "Max" else min)(lows), (min if kind == "Min" else max)(highs)
