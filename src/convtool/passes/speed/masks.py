"""What exporters put around attention's Softmax, and which keeps it from fusing or slows it."""

import sys

import ml_dtypes
import numpy as np

from convtool.graph.ir import FLOAT_TYPES, Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import broadcast
from convtool.passes.rule import Replacement, Site, rule

_ELEMENTWISE = {"Where", "Cast", "Sub", "Mul", "Not", "And", "Or", "Equal"}
_DEPTH = 6
_LARGEST_SCORE = 5000


def _unexpanded(g: Site, mask: Tensor, depth: int = _DEPTH) -> Tensor:
    """The same values but for broadcasting, without the steps that only repeat them."""
    node = mask.producer
    if node is None or not depth:
        return mask
    if node.kind == "Expand":
        return _unexpanded(g, node.inputs[0], depth - 1)
    if node.kind == "And":
        for condition, other in (node.inputs, node.inputs[::-1]):
            if isinstance(condition, Constant) and condition.values.all():
                return _unexpanded(g, other, depth - 1)
    if node.kind not in _ELEMENTWISE:
        return mask
    operands = [_unexpanded(g, tensor, depth - 1) for tensor in node.inputs]
    return mask if operands == list(node.inputs) else g.like(node, *operands)


@rule(op("Softmax", value("scores") + value("mask"), name="softmax"))
def broadcast_mask_late(g: Site, softmax: Node, scores: Tensor, mask: Tensor) -> Replacement:
    """Softmax(scores + Expand(mask)) -> Softmax(scores + mask)"""
    small = _unexpanded(g, mask)
    if small is mask or None in (scores.shape, small.shape):
        return None
    is_same = broadcast(scores.shape, small.shape) == softmax.output.shape
    return g.like(softmax, g.Add(scores, small)) if is_same else None


def _is_finite(tensor: Tensor, limit: float = sys.float_info.max, depth: int = _DEPTH) -> bool:
    """Whether no mask of -inf, or beyond `limit`, can be in it. What a MatMul computes is fine."""
    node = tensor.producer
    if tensor.dtype is not None and tensor.dtype.kind in "biu":
        return True
    if tensor.dtype in FLOAT_TYPES:  # a Cast to this type turns anything larger into infinity
        limit = min(limit, float(ml_dtypes.finfo(tensor.dtype).max))
    if isinstance(tensor, Constant):
        return float(np.abs(tensor.values).max(initial=0)) <= limit
    if node is None or not depth:
        return False
    if node.kind == "Add":  # two finite masks can add up to -inf; in fp16, one and a score can
        has_scores, limit = any(map(_is_scores, node.inputs)), limit - _LARGEST_SCORE
        return has_scores and all(_is_finite(t, limit, depth - 1) for t in node.inputs)
    carries = node.kind in {*RESHAPES, "Where", "Expand", "Slice", "Cast"}
    return _is_scores(tensor) or (
        carries and all(_is_finite(t, limit, depth - 1) for t in node.inputs)
    )


def _is_scores(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.kind == "MatMul"


@rule(op("Where", op("IsNaN", value("p")), constant(), value("p")))
def drop_nan_guard(g: Site, p: Tensor) -> Replacement:
    """Where(IsNaN(p), 0, p) -> p, for a Softmax that no row of -inf can reach"""
    softmax = p.producer
    return p if softmax and softmax.kind == "Softmax" and _is_finite(softmax.inputs[0]) else None


RULES = [drop_nan_guard, broadcast_mask_late]
