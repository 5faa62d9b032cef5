"""Activations made of straight lines: ReLU, clipped and leaky ReLU, PReLU and hard-sigmoid."""

import math
from typing import Any

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import op, scalar, scalar_value, value
from convtool.passes.fuse.algebra import (
    DEPTH,
    ENGINE_FLOATS,
    affines_after,
    claim,
    close,
    fits,
    made_by,
    private_affine_before,
    root,
)
from convtool.passes.rule import Replacement, Site, require, rule

CLAMPS = ("Clip", "Relu", "Max", "Min")
_UNBOUNDED = 3e38  # old opsets write a missing limit as the largest float


def limits(node: Node | None) -> tuple[Tensor, float, float] | None:
    """What the node clamps, and between which numbers."""
    if node is None or node.kind not in CLAMPS or node.output.dtype not in ENGINE_FLOATS:
        return None
    x: Tensor = node.inputs[0]
    low: Any = 0.0
    high: Any = math.inf
    if node.op == "Clip":
        low, high = node.known(1, -math.inf), node.known(2, math.inf)
    elif node.op != "Relu":
        if len(node.inputs) != 2:
            return None
        x, limit = node.inputs[::-1] if isinstance(x, Constant) else node.inputs
        number = scalar_value(limit) if fits(limit.known, x) else None
        low, high = (number, math.inf) if node.op == "Max" else (-math.inf, number)
    if low is None or high is None:
        return None
    low, high = (float(np.asarray(end).item()) for end in (low, high))
    if not low < high:
        return None
    return x, -math.inf if low < -_UNBOUNDED else low, math.inf if high > _UNBOUNDED else high


def _clamp(g: Site, x: Tensor, low: float, high: float) -> Tensor:
    if (low, high) == (0, math.inf):
        return g.Relu(x)
    return g.Clip(x, *(end if math.isfinite(end) else None for end in (low, high)))


@rule(root("Clip", "Max"))
def recognise_relu(g: Site, node: Node) -> Replacement:
    """Max(x, 0), Clip(x, 0, inf) -> Relu(x)"""
    found = limits(node)
    return g.Relu(found[0]) if found and found[1:] == (0, math.inf) else None


@rule(root(*CLAMPS))
def recognise_clip(g: Site, node: Node) -> Replacement:
    """Min(Relu(x), 6), and any other two clamps in a row -> Clip(x, 0, 6)"""
    outer = limits(node)
    inner = outer and limits(outer[0].producer)
    if not outer or not inner:
        return None
    low, high = max(inner[1], outer[1]), min(inner[2], outer[2])
    require(low < high, "the two ranges do not overlap")
    claim(g, node.output, inner[0])
    return _clamp(g, inner[0], low, high)


x = value("x")


@rule(op("Relu", x) - op("Relu", x - scalar("top") | x + scalar("negated")))
def recognise_relu_difference(g: Site, x: Tensor, top: float, negated: float) -> Replacement:
    """Relu(x) - Relu(x - 6) -> Clip(x, 0, 6)"""
    top = -negated if top is None else top
    return _clamp(g, x, 0, top) if top > 0 and x.dtype in ENGINE_FLOATS else None


@rule(root("Clip"))
def recognise_hard_sigmoid(g: Site, node: Node) -> Replacement:
    """Clip(x + 3, 0, 6) / 6, with any constants that end between 0 and 1 -> HardSigmoid(x)"""
    found = limits(node)
    if found is None or not math.isfinite(width := found[2] - found[1]):
        return None
    before = private_affine_before(found[0]) if found[0].sole_consumer else None

    def spans_unit(scale: float, shift: float) -> bool:
        dtype = node.output.dtype
        return close(scale * width, 1, dtype) and close(shift, -found[1] * scale, dtype)

    after = next((run for run in affines_after(node.output) if spans_unit(*run.numbers)), None)
    if after is None or not (after.nodes or (before and before.nodes)):
        return None
    source, (scale, shift) = (before.x, before.numbers) if before else (found[0], (1, 0))
    claim(g, after.result, source)
    alpha, beta = scale / width, (shift - found[1]) / width
    return {after.result: g.HardSigmoid(source, alpha=alpha, beta=beta)}


# Each of these commutes with a positive scale, so a formula made of them is two straight lines
# through the origin, and its values at 1 and -1 tell all.
_HOMOGENEOUS: dict[str, Any] = {
    "Abs": np.abs,
    "Add": np.add,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Relu": lambda a: np.maximum(a, 0),
    "Sub": np.subtract,
    "Where": np.where,
}
_KINDS = (*_HOMOGENEOUS, "Mul", "Div", "Clip")


def _value_at(point: float, tensor: Tensor, x: Tensor, depth: int = DEPTH - 2) -> Any:
    """None unless the tensor is such a formula in x."""
    if tensor is x:
        return np.float64(point)
    if scalar_value(tensor) == 0:
        return np.float64(0)
    node = made_by(tensor, *_KINDS)
    if node is None or not depth:
        return None
    operands, function = list(node.inputs), _HOMOGENEOUS.get(node.op)
    if node.op == "Clip":
        found = limits(node)
        if found is None or {*found[1:]} - {0, math.inf, -math.inf}:
            return None
        operands, function = operands[:1], lambda a: np.clip(a, *found[1:])
    elif node.op in ("Mul", "Div"):
        factor = operands.pop(0 if node.op == "Mul" and operands[0].known is not None else 1).known
        if factor is None or factor.dtype not in ENGINE_FLOATS:
            return None
        combine = np.multiply if node.op == "Mul" else np.divide
        function = lambda a: combine(a, factor.astype(np.float64))  # noqa: E731
    elif node.op in ("Max", "Min") and len(operands) != 2:
        return None
    values = []
    for operand in operands:
        values.append(_value_at(point, operand, x, depth - 1))
        if values[-1] is None:
            return None
    assert function is not None
    with np.errstate(all="ignore"):
        return function(*values)


def _wants_prelu(g: Site) -> bool:
    return "prelu" in g.target.options.plugins


@rule(root("Add", "Sub", "Max", "Min", "Where"))
def recognise_leaky_relu(g: Site, node: Node) -> Replacement:
    """Max(x, a * x), Where(x > 0, x, a * x), Relu(x) - a * Relu(-x) -> LeakyRelu or PRelu"""
    if node.output.dtype not in ENGINE_FLOATS or sum(t.known is None for t in node.inputs) < 2:
        return None
    x: Tensor = node.output
    for _ in range(DEPTH - 2):
        step = made_by(x, *_KINDS)
        if step is None:
            return None
        x = next((tensor for tensor in step.inputs if tensor.known is None), x)
        if len(x.outputs) > 1 and (rising := _value_at(1, node.output, x)) is not None:
            break
    else:
        return None
    slope = -_value_at(-1, node.output, x)
    if x.dtype != node.output.dtype or not close(rising, 1, x.dtype) or close(slope, 1, x.dtype):
        return None
    require(np.isfinite(slope).all() and fits(slope, x), "the slope does not fit the input")
    claim(g, node.output, x)
    if not slope.any():
        return g.Relu(x)
    return (
        g.LeakyRelu(x, alpha=slope.item())
        if slope.size == 1 and not _wants_prelu(g)
        else g.PRelu(x, slope)
    )


@rule(op("PRelu", x, scalar("slope")))
def simplify_prelu(g: Site, x: Tensor, slope: float) -> Replacement:
    """PRelu(x, one slope) -> LeakyRelu(x)"""
    require(not _wants_prelu(g), "--plugins asks for it as a PReLU")
    return g.LeakyRelu(x, alpha=float(slope)) if x.dtype in ENGINE_FLOATS else None


RULES = [
    recognise_relu,
    recognise_clip,
    recognise_relu_difference,
    recognise_hard_sigmoid,
    recognise_leaky_relu,
    simplify_prelu,
]
