"""Attention masks hold -1e9 or less. Clamped, they fit half precision and attention stays fused."""

import numpy as np

from convtool.graph.cost import MOVES_DATA
from convtool.graph.ir import FLOAT32, Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.passes.rule import Replacement, Site, rule

HALF_MAX = 65504.0
FLOOR = -49152.0  # scores vanish in its rounding, as they do in -1e9's, and cannot overflow it
# Through these, a huge value stays huge.
CARRIES_MASK = (MOVES_DATA | {"Add", "Sub", "Mul", "Neg", "Where", "Min", "Trilu", "Sum"}) - {
    "Shape"
}
_DEPTH = 12


def is_huge(values: np.ndarray) -> bool:
    """Infinities are not: half precision has them too."""
    if (
        values.dtype != FLOAT32
        or not values.size
        or -HALF_MAX <= values.min() <= values.max() <= HALF_MAX
    ):
        return False
    return bool((np.abs(values[np.isfinite(values)]) > HALF_MAX).any())


def _is_mask(tensor: Tensor) -> bool:
    frontier = {tensor}
    for _ in range(_DEPTH):
        if any(isinstance(t, Constant) and is_huge(t.values) for t in frontier):
            return True
        producers = [t.producer for t in frontier if t.producer]
        frontier = {t for node in producers if node.op in CARRIES_MASK for t in node.inputs}
    return False


@rule(
    op("Softmax", op("Add", value("scores"), value("mask")), name="softmax")
    | op(
        "Softmax",
        op("Where", value(), value("scores"), constant("mask"), name="where"),
        name="softmax",
    )
    | op(
        "Softmax",
        op("Where", value(), constant("mask"), value("scores"), name="where"),
        name="softmax",
    ),
    approximate=True,
)
def clamp_attention_mask(
    g: Site, softmax: Node, where: Node | None, scores: Tensor, mask: Tensor
) -> Replacement:
    """Softmax(scores + mask of -1e9) -> Softmax(scores + Max(mask, -49152))"""
    if g.target.precision == "bf16" or not _is_mask(mask) or _is_mask(scores):
        return None
    clamped = g.Max(mask, FLOOR)
    if where is None:
        return g.like(softmax, g.Add(scores, clamped))
    return g.like(softmax, g.Where(*(clamped if t is mask else t for t in where.inputs)))


RULES = [clamp_attention_mask]
