"""Two Casts, Reshapes or Transposes in a row."""

import numpy as np

from convtool.graph.emit import reshape_target
from convtool.graph.ir import BFLOAT16, FLOAT_TYPES, Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.schemas import RESHAPES
from convtool.passes.rule import Replacement, Site, require, rule

x = value("x")


def _holds_every_value(wide: np.dtype, narrow: np.dtype) -> bool:
    if narrow == BFLOAT16:
        return wide in (np.float32, np.float64)
    if not all(dtype.kind in "biuf" and dtype.isbuiltin == 1 for dtype in (wide, narrow)):
        return narrow == bool and wide in FLOAT_TYPES  # noqa: E721
    # NumPy calls int64 -> float64 safe, though it rounds.
    return np.can_cast(narrow, wide) and (narrow.kind == wide.kind or narrow.itemsize < 8)


@rule(op("Cast", op("Cast", x, name="first", shared=True), name="second"))
def merge_casts(g: Site, first: Node, second: Node, x: Tensor) -> Replacement:
    """Cast(Cast(x)) -> Cast(x), if the first loses nothing"""
    if x.dtype is None:
        return None
    require(_holds_every_value(first.output.dtype, x.dtype), "the first Cast rounds or truncates")
    # From an integer, a narrower integer wraps around; from a float it need not.
    wraps = first.output.dtype in FLOAT_TYPES and x.dtype.kind in "iu"
    target = second.output.dtype
    require(not wraps or target in FLOAT_TYPES or np.can_cast(x.dtype, target), "it may overflow")
    return g.like(second, x)


@rule(op(RESHAPES, op(RESHAPES, x, shared=True), name="second"))
def merge_reshapes(g: Site, second: Node, x: Tensor) -> Replacement:
    """Reshape(Reshape(x)) -> Reshape(x), for Flatten, Squeeze and Unsqueeze too"""
    shape = second.output.shape
    if shape is None or second.problem or second.output.contents is not None:
        return None
    if shape == x.shape:
        return x
    target = reshape_target(x.shape, shape)
    return None if target is None else g.Reshape(x, target)


def permutation(node: Node) -> list[int] | None:
    rank = node.inputs[0].rank
    return node.attrs.get("perm") or (None if rank is None else list(range(rank))[::-1])


@rule(op("Transpose", op("Transpose", x, name="first", shared=True), name="second"))
def merge_transposes(g: Site, first: Node, second: Node, x: Tensor) -> Replacement:
    """Transpose(Transpose(x)) -> Transpose(x)"""
    inner, outer = permutation(first), permutation(second)
    if inner is None or outer is None or second.problem:
        return None
    return g.Transpose(x, perm=[inner[axis] for axis in outer])


RULES = [merge_casts, merge_reshapes, merge_transposes]
