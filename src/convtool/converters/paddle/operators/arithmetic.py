"""Elementwise mathematics, comparisons and logic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from convtool.converters.paddle.layer import (
    Layer,
    Value,
    element_type,
    is_always,
    listed,
    number,
    operator,
)
from convtool.converters.paddle.operators.activations import fused_activation
from convtool.graph.ir import FLOAT_TYPES, Tensor
from convtool.graph.sizes import at_least

Formula = str | Callable[..., Tensor]  # an ONNX operator, or a function of an emitter and tensors


def _apply(g: Layer, formula: Formula, *operands: Tensor) -> Tensor:
    return g.op(formula, *operands) if isinstance(formula, str) else formula(g, *operands)


def _is_float(x: Tensor) -> bool:
    return x.dtype in FLOAT_TYPES


def _floats_only(formula: Formula) -> Formula:
    """Paddle computes these in float32 for integers."""
    return lambda g, x: _apply(g, formula, x if _is_float(x) else g.cast(x, np.float32))


def _rounding(formula: Formula) -> Formula:
    return lambda g, x: _apply(g, formula, x) if _is_float(x) else x


def _logic(kind: str, bitwise: str = "") -> Formula:
    def emit(g: Layer, *operands: Tensor) -> Tensor:
        if bitwise and operands[0].dtype != bool:
            return g.op(bitwise, *operands)
        return g.op(kind, *(g.cast(x, bool) for x in operands))

    return emit


def _is_infinite(g: Layer, x: Tensor) -> Tensor:
    return g.IsInf(g.cast(x, x.dtype if x.dtype == np.float64 else np.float32))


def _log1p(g: Layer, x: Tensor) -> Tensor:
    """Near zero, 1 + x loses the digits that matter, and the series has them."""
    series = g.Mul(x, g.Add(g.Mul(x, g.Sub(g.Div(x, 3), 0.5)), 1))
    return g.Where(g.Less(g.Abs(x), 0.01), series, g.Log(g.Add(x, 1)))


def _expm1(g: Layer, x: Tensor) -> Tensor:
    return g.Mul(g.Tanh(g.Mul(x, 0.5)), g.Add(g.Exp(x), 1))


def _floor_divide(g: Layer, x: Tensor, y: Tensor) -> Tensor:
    if _is_float(x):
        return g.Floor(g.Div(x, y))
    if _is_size(x) and _is_size(y):  # a plain Div keeps shape arithmetic symbolic
        return g.Div(x, y)
    return g.Div(g.Sub(x, g.Mod(x, y)), y)


def _is_size(x: Tensor) -> bool:
    return x.contents is not None and all(at_least(item, 0) for item in x.contents.flat)


def _remainder(g: Layer, x: Tensor, y: Tensor) -> Tensor:
    return g.Sub(x, g.Mul(g.Floor(g.Div(x, y)), y)) if _is_float(x) else g.Mod(x, y)


def _atan2(g: Layer, y: Tensor, x: Tensor) -> Tensor:
    angle = g.Where(g.Equal(y, 0), y, g.Atan(g.Div(y, x)))
    turn = g.Where(g.Less(y, 0), np.array(-math.pi, x.dtype), np.array(math.pi, x.dtype))
    return g.Where(g.Less(x, 0), g.Add(angle, turn), angle)


_UNARY: dict[str, Formula] = {
    **{
        kind.lower(): _floats_only(kind)
        for kind in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Reciprocal Sigmoid Sin"
        " Sinh Softsign Sqrt Tan Tanh".split()
    },
    "abs": "Abs",
    "relu": "Relu",
    "sign": "Sign",
    "ceil": _rounding("Ceil"),
    "floor": _rounding("Floor"),
    "trunc": _rounding(lambda g, x: g.Mul(g.Sign(x), g.Floor(g.Abs(x)))),
    "square": lambda g, x: g.Mul(x, x),
    "rsqrt": _floats_only(lambda g, x: g.Reciprocal(g.Sqrt(x))),
    "log2": _floats_only(lambda g, x: g.Div(g.Log(x), math.log(2))),
    "log10": _floats_only(lambda g, x: g.Div(g.Log(x), math.log(10))),
    "log1p": _floats_only(_log1p),
    "expm1": _floats_only(_expm1),
    "isnan isnan_v2": _floats_only("IsNaN"),
    "isinf isinf_v2": _is_infinite,
    "isfinite isfinite_v2": _floats_only(lambda g, x: g.Less(g.Abs(x), math.inf)),
    "logical_not": _logic("Not"),
    "bitwise_not": _logic("Not", "BitwiseNot"),
}
_ARITHMETIC: dict[str, Formula] = {
    "add elementwise_add": "Add",
    "subtract elementwise_sub": "Sub",
    "multiply elementwise_mul": "Mul",
    "divide elementwise_div": "Div",
    "maximum elementwise_max": "Max",
    "minimum elementwise_min": "Min",
    "elementwise_pow": "Pow",
    "floor_divide elementwise_floordiv": _floor_divide,
    "remainder elementwise_mod": _remainder,
    "fmax elementwise_fmax": lambda g, x, y: g.Where(g.Or(g.Less(x, y), _is_nan(g, x)), y, x),
    "fmin elementwise_fmin": lambda g, x, y: g.Where(g.Or(g.Less(y, x), _is_nan(g, x)), y, x),
    "atan2": _atan2,
}
_PREDICATES: dict[str, Formula] = {
    "equal": "Equal",
    "not_equal": lambda g, x, y: g.Not(g.Equal(x, y)),
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
    **{f"logical_{kind.lower()}": _logic(kind) for kind in ("And", "Or", "Xor")},
    **{f"bitwise_{kind.lower()}": _logic(kind, f"Bitwise{kind}") for kind in ("And", "Or", "Xor")},
}


def _is_nan(g: Layer, x: Tensor) -> Tensor:
    return _apply(g, _UNARY["isnan isnan_v2"], x)


def _aligned(g: Layer, x: Tensor, y: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Gives both one type, and lines the one of lower rank up with the other from `axis` on."""
    if x.dtype != y.dtype:
        floats = [t.dtype for t in (x, y) if _is_float(t)]
        dtype = floats[0] if len(floats) == 1 else np.promote_types(x.dtype, y.dtype)
        x, y = g.cast(x, dtype), g.cast(y, dtype)
    low, high = sorted((x, y), key=lambda tensor: len(tensor.shape))
    missing = len(high.shape) - len(low.shape) - axis
    if axis < 0 or not low.shape or low.rank == high.rank or missing == 0:
        return x, y
    if axis > len(high.shape):
        raise ValueError(f"its axis {axis} lies beyond the {len(high.shape)} that its input has")
    if missing > 0:
        lined_up = g.Unsqueeze(low, list(range(-missing, 0)))
    else:  # trailing sizes of 1 may stick out
        lined_up = g.Squeeze(low, list(range(missing, 0)))
    return (lined_up, y) if low is x else (x, lined_up)


def _unary(formula: Formula) -> Callable[..., Tensor]:
    def unary(g: Layer, x: Tensor) -> Tensor:
        return _apply(g, formula, x)

    return unary


def _predicate(formula: Formula) -> Callable[..., Tensor]:
    def predicate(g: Layer, x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        return _apply(g, formula, *_aligned(g, x, y, axis))

    return predicate


def _arithmetic(formula: Formula) -> Callable[..., Tensor]:
    def arithmetic(
        g: Layer,
        x: Tensor,
        y: Tensor,
        *,
        axis: int = -1,
        activation_type: str = "",
        fuse_scale: bool = False,
        scale: float = 1.0,
        bias: float = 0.0,
    ) -> Tensor:
        x, y = _aligned(g, x, y, axis)
        if x.dtype == bool:
            return g.cast(_apply(g, formula, g.cast(x, np.int32), g.cast(y, np.int32)), bool)
        result = _apply(g, formula, x, y)
        if fuse_scale:  # Paddle-Lite
            result = _affine(g, result, scale, bias)
        return fused_activation(g, result, activation_type)

    return arithmetic


for _table, _converter in [(_UNARY, _unary), (_ARITHMETIC, _arithmetic), (_PREDICATES, _predicate)]:
    for _names, _formula in _table.items():
        operator(*_names.split())(_converter(_formula))
for _kind in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow"):
    operator(f"fusion_elementwise_{_kind.lower()}_activation")(_arithmetic(_kind))


@operator("fused_elemwise_add_activation", "fused_elemwise_activation")
def fused_elemwise_activation(
    g: Layer, x: Tensor, y: Tensor, *, functor_list: list[str], axis: int = -1, scale: float = 0.0
) -> Tensor:
    """The list names the outer function first; an inner activation applies to y alone."""
    kinds = {"elementwise_add": "Add", "elementwise_mul": "Mul"}
    outer, inner = functor_list

    def activate(kind: str, z: Tensor) -> Tensor:
        if kind == "gelu":
            return g.Gelu(z, approximate="tanh")
        return g.Mul(z, scale) if kind == "scale" else fused_activation(g, z, kind)

    if outer in kinds:
        return g.op(kinds[outer], *_aligned(g, x, activate(inner, y), axis))
    return activate(outer, g.op(kinds[inner], *_aligned(g, x, y, axis)))


def _affine(g: Layer, x: Tensor, scale: Value, bias: Value) -> Tensor:
    if not is_always(scale, 1):
        x = g.Mul(x, g.scalar(scale, x.dtype))
    return x if is_always(bias, 0) else g.Add(x, g.scalar(bias, x.dtype))


@operator("scale")
def scale_and_shift(
    g: Layer,
    x: Tensor,
    scale: Value = 1.0,
    *,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    activation_type: str = "",
    scale1: float = 1.0,
    bias1: float = 0.0,
) -> Tensor:
    """Integers are scaled by the factor's whole part. The last three are Paddle-Lite's."""
    if bias_after_scale:
        x = _affine(g, x, scale, bias)
    else:
        x = _affine(g, _affine(g, x, 1, bias), scale, 0)
    return _affine(g, fused_activation(g, x, activation_type), scale1, bias1)


@operator("increment")
def increment(g: Layer, x: Tensor, *, increase: float = 1.0) -> Tensor:
    return _affine(g, x, 1, increase)


@operator("pow")
def power(g: Layer, x: Tensor, exponent: Value = 1.0) -> Tensor:
    return g.Pow(x, g.scalar(exponent, x.dtype))


@operator("clip")
def clip(g: Layer, x: Tensor, min: Value, max: Value) -> Tensor:
    return g.Clip(x, g.scalar(min, x.dtype), g.scalar(max, x.dtype))


@operator("round")
def round_to_nearest(g: Layer, x: Tensor, *, decimals: int = 0) -> Tensor:
    if not _is_float(x):
        return x
    x = _affine(g, x, 10.0**decimals, 0)
    if g.pir_version > 1:
        whole = g.Round(x)
    else:  # halves went away from zero up to Paddle 3.0
        is_half = g.Equal(g.Sub(x, g.Floor(x)), 0.5)
        whole = g.Where(is_half, g.Add(x, g.Mul(g.Sign(x), 0.5)), g.Round(x))
    return g.Div(whole, 10.0**decimals) if decimals else whole


@operator("logit")
def logit(g: Layer, x: Tensor, *, eps: float = 1e-6) -> Tensor:
    x = g.Clip(x, eps, 1 - eps) if eps else x
    return g.Log(g.Div(x, g.Sub(1, x)))


@operator("lerp")
def lerp(g: Layer, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return g.Add(x, g.Mul(weight, g.Sub(y, x)))


@operator("isclose")
def isclose(
    g: Layer, x: Tensor, y: Tensor, rtol: Value, atol: Value, *, equal_nan: bool = False
) -> Tensor:
    relative, absolute = (float(t) if isinstance(t, str) else number(t) for t in (rtol, atol))
    near = g.LessOrEqual(g.Abs(g.Sub(x, y)), _affine(g, g.Abs(y), relative, absolute))
    near = g.Or(near, g.Equal(x, y))
    return g.Or(near, g.And(g.IsNaN(x), g.IsNaN(y))) if equal_nan else near


@operator("add_n")
def add_n(g: Layer, x: Value) -> Tensor:
    return reduce(g.Add, listed(x))


@operator("cast")
def cast(g: Layer, x: Tensor, *, dtype: Any) -> Tensor:
    return g.cast(x, element_type(dtype))


@operator("where")
def where(g: Layer, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == bool:  # ONNX Runtime selects no booleans
        return g.Or(g.And(condition, x), g.And(g.Not(condition), y))
    return g.Where(condition, x, y)


@operator("masked_fill")
def masked_fill(g: Layer, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return where(g, g.cast(mask, bool), g.cast(value, x.dtype), x)
