"""Activations of the form x * gate(x): GELU, swish, hard-swish and mish."""

import math
from collections.abc import Callable
from itertools import permutations, takewhile

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import Match, op, scalar, value
from convtool.passes.fuse.algebra import (
    ENGINE_FLOATS,
    Affine,
    Product,
    affines_after,
    affines_before,
    claim,
    close,
    made_by,
    polynomial,
    private_affine_before,
    root,
    times,
)
from convtool.passes.fuse.rectifiers import limits
from convtool.passes.rule import Replacement, Site, require, rule

SWISH, HARD_SWISH = "convtool.Swish", "convtool.HardSwish"
_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELU_CURVES = {
    "Erf": [0, math.sqrt(0.5)],
    "Tanh": [0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE],
    "Sigmoid": [0, 2 * _TANH_SLOPE, 0, 2 * 0.044715 * _TANH_SLOPE],
}

# Given x, the gate's core and the gate as a scale and a shift of that core, a reader returns the
# activation's kind and attributes, and the number by which x * gate exceeds it.
Found = tuple[str, dict, float] | None
Reader = Callable[[Tensor, Node, float, float], Found]


def _recognise(g: Site, node: Node, cores: tuple[str, ...], read: Reader) -> Replacement:
    if node.output.dtype not in ENGINE_FLOATS or any(t.known is not None for t in node.inputs):
        return None
    product = Product().expand(node)
    for gate, other in permutations(product.factors, 2):
        *_, outer = affines_before(gate)
        core = made_by(outer.x, *cores)
        if core is None:
            continue
        for linear in takewhile(_only_scales, affines_before(other)):
            if found := read(linear.x, core, *outer.numbers):
                *_, after = takewhile(_only_scales, affines_after(node.output))
                rest = product.without(gate, other)
                rest.coefficient *= found[2] * linear.numbers[0] * after.numbers[0]
                claim(g, after.result, linear.x, *rest.factors, *rest.divisors)
                return {after.result: rest.applied(g, g.op(found[0], linear.x, **found[1]))}
    return None


def _only_scales(run: Affine) -> bool:
    return not run.shifts


def _gelu(x: Tensor, core: Node, scale: float, shift: float) -> Found:
    found, wanted = polynomial(core.inputs[0], x), _GELU_CURVES[core.op]
    if found is None or len(found) != len(wanted):
        return None
    if core.op == "Sigmoid":
        is_gelu, excess = not shift and close(found, wanted, x.dtype), scale
    else:
        sign = math.copysign(1, found[1])  # both are odd, and erfc comes as 1 - Erf(-x)
        is_gelu = close(found * sign, wanted, x.dtype) and close(shift, scale * sign, x.dtype)
        excess = 2 * shift
    # An earlier x may still fit, unless this one is where the paths part.
    require(is_gelu or x.sole_consumer, "its constants are not those of GELU")
    attrs = {} if core.op == "Erf" else {"approximate": "tanh"}
    return ("Gelu", attrs, excess) if is_gelu else None


def _swish(x: Tensor, core: Node, scale: float, shift: float) -> Found:
    found = polynomial(core.inputs[0], x)
    if found is None or len(found) != 2 or found[0] or shift:
        return None
    return SWISH, {"alpha": float(found[1])}, scale


def _hard_swish(x: Tensor, core: Node, scale: float, shift: float) -> Found:
    source, low, high = limits(core) or (core.inputs[0], 0, 1 if core.op != "Clip" else math.inf)
    found, width = polynomial(source, x), high - low
    if found is None or len(found) != 2 or not math.isfinite(width):
        return None
    require(close(shift, -low * scale, x.dtype), "the gate does not start at zero")
    beta, alpha = float(found[0]), float(found[1])
    if core.op == "HardSigmoid":
        slope = core.attrs.get("alpha", 0.2)
        alpha, beta = alpha * slope, beta * slope + core.attrs.get("beta", 0.5)
    return HARD_SWISH, {"alpha": alpha / width, "beta": (beta - low) / width}, scale * width


x = value("x")
_PLAIN_SOFTPLUS = op("Softplus", x) | op("Log", op("Exp", x) + 1)
_SOFTPLUS = _PLAIN_SOFTPLUS | op("Where", op("Greater", x, scalar("cut")), x, _PLAIN_SOFTPLUS)
_SOFTPLUS_IS_LINEAR = 15  # from here on, in fp32


def _mish(x: Tensor, core: Node, scale: float, shift: float) -> Found:
    match = next(_SOFTPLUS.match(core.inputs[0], Match({"x": x})), None)
    if match is None or shift or match.captures.get("cut", math.inf) < _SOFTPLUS_IS_LINEAR:
        return None
    return "Mish", {}, scale


@rule(root("Mul"))
def recognise_gelu(g: Site, node: Node) -> Replacement:
    """0.5 * x * (1 + Erf(x / sqrt(2))), or its form with Tanh -> Gelu(x)"""
    return _recognise(g, node, tuple(_GELU_CURVES), _gelu)


@rule(root("Mul"))
def recognise_swish(g: Site, node: Node) -> Replacement:
    """x * Sigmoid(a * x) -> Swish(x)"""
    return _recognise(g, node, ("Sigmoid",), _swish)


@rule(root("Mul"))
def recognise_hard_swish(g: Site, node: Node) -> Replacement:
    """x * Clip(x + 3, 0, 6) / 6, x * HardSigmoid(x), with any constants -> HardSwish(x)"""
    return _recognise(g, node, ("Clip", "HardSigmoid"), _hard_swish)


@rule(root("Mul"))
def recognise_mish(g: Site, node: Node) -> Replacement:
    """x * Tanh(Softplus(x)) -> Mish(x)"""
    return _recognise(g, node, ("Tanh",), _mish)


_ONE_PLUS_EXP = op("Exp", x) + 1


@rule(value("top") / _ONE_PLUS_EXP | op("Reciprocal", _ONE_PLUS_EXP))
def recognise_sigmoid(g: Site, top: Tensor | None, x: Tensor) -> Replacement:
    """y / (1 + Exp(-x)) -> y * Sigmoid(x)"""
    if x.dtype not in ENGINE_FLOATS:
        return None
    run = private_affine_before(x)
    source, scale = (x, 1.0) if run.shifts else (run.x, run.numbers[0])
    gate = g.Sigmoid(times(g, source, -scale))
    is_one = top is None or (top.rank == 0 and top.known == 1)
    return gate if is_one else g.Mul(top, gate)


@rule(root("Swish", "HardSwish"))
def adopt_swish(g: Site, node: Node) -> Replacement:
    """ONNX's Swish and HardSwish -> convtool's, which every runtime can build"""
    if node.op == "Swish":
        return g.op(SWISH, node.inputs[0], alpha=node.attrs.get("alpha", 1.0))
    return g.op(HARD_SWISH, node.inputs[0], alpha=1 / 6, beta=0.5)


RULES = [
    recognise_gelu,
    recognise_swish,
    recognise_hard_swish,
    recognise_mish,
    recognise_sigmoid,
    adopt_swish,
]
