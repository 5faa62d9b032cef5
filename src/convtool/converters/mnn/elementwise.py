"""Arithmetic, comparisons, activations and casts."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from convtool.converters.emitting import ACTIVATIONS
from convtool.converters.mnn import tables
from convtool.converters.mnn.rows import pointwise
from convtool.converters.mnn.step import OPERATORS, Step, boolean_behind, made_by, require
from convtool.converters.mnn.weights import BOOL, DTYPES
from convtool.graph.ir import Tensor

Operation = str | Callable[..., Tensor]  # an ONNX operator's name, or a function that emits nodes


def _emit(operation: Operation, g: Step, *inputs: Tensor) -> Tensor:
    return g.op(operation, *inputs) if isinstance(operation, str) else operation(g, *inputs)


def _multiply(g: Step, a: Tensor, b: Tensor) -> Tensor:
    if boolean_behind(a) and boolean_behind(b):
        return g.And(g.truth(a), g.truth(b))
    # The converter spells most PReLUs x * (x < 0 ? slope : 1).
    where = made_by(b, "Where")
    less = where and made_by(where.inputs[0], "Less")
    if where and less and less.inputs[0] is a and a.dtype == np.float32 and b.shape == a.shape:
        zero, one = less.known(1), where.known(2)
        if all(v is not None and v.shape == () for v in (zero, one)) and (zero, one) == (0, 1):
            return g.PRelu(a, where.inputs[1])
    return g.Mul(a, b)


def _remainder(g: Step, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == np.float32:
        return g.Mod(a, b, fmod=1)
    if a.known is not None and b.known is not None and b.known.all() and b.known.size == 1:
        return g.tensor(np.mod(a.known, b.known))  # axes and indices, which must stay known
    return g.Mod(a, b)


def _floor_divide(g: Step, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == np.float32:
        return g.Floor(g.Div(a, b))
    quotient = g.Div(a, b)
    if quotient.contents is not None and quotient.contents.dtype == object:
        return quotient  # of sizes, which are never negative
    return g.Div(g.Sub(a, _remainder(g, a, b)), b)


def _floor_remainder(g: Step, a: Tensor, b: Tensor) -> Tensor:
    """On integers, MNN's division rounds towards zero here."""
    quotient = g.Floor(g.Div(a, b)) if a.dtype == np.float32 else g.Div(a, b)
    return g.Sub(a, g.Mul(quotient, b))


def _power(g: Step, a: Tensor, b: Tensor) -> Tensor:
    return g.cast(g.Pow(g.cast(a, np.float32), g.cast(b, np.float32)), a.dtype)


def _square(g: Step, x: Tensor) -> Tensor:
    return g.Mul(x, x)


BINARY: dict[str, Operation] = {
    "ADD": "Add",
    "SUB": "Sub",
    "MUL": _multiply,
    "REALDIV": "Div",
    "POW": _power,
    "MINIMUM": "Min",
    "MAXIMUM": "Max",
    "FLOORDIV": _floor_divide,
    "FLOORMOD": _floor_remainder,
    "MOD": _remainder,
    "SquaredDifference": lambda g, a, b: _square(g, g.Sub(a, b)),
    "MUL_SILU": lambda g, a, b: g.Mul(a, ACTIVATIONS["swish"](g, b)),
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "EQUAL": "Equal",
    "NOTEQUAL": lambda g, a, b: g.Not(g.Equal(a, b)),
    "LOGICALOR": lambda g, a, b: g.Or(g.truth(a), g.truth(b)),
    "LOGICALXOR": lambda g, a, b: g.Xor(g.truth(a), g.truth(b)),
}
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # halves go away from zero
_SAME_NAME = """Abs Neg Floor Ceil Sqrt Exp Log Sin Cos Tan Asin Acos Atan Reciprocal Acosh Sinh
    Asinh Atanh Sign Cosh Erf Sigmoid Tanh HardSwish""".split()
UNARY: dict[str, Operation] = {
    **{op.upper(): op for op in _SAME_NAME},
    "SQUARE": _square,
    "RSQRT": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "LOG1P": lambda g, x: g.Log(g.Add(x, 1)),
    "EXPM1": lambda g, x: g.Sub(g.Exp(x), 1),
    "ERFC": lambda g, x: g.Sub(1, g.Erf(x)),
    "BNLL": "Softplus",
    "ROUND": lambda g, x: g.Mul(g.Sign(x), g.Floor(g.Add(g.Abs(x), _ALMOST_HALF))),
    "GELU": partial(ACTIVATIONS["gelu"], tanh=True),
    "GELU_STANDARD": ACTIVATIONS["gelu"],
    "SILU": ACTIVATIONS["swish"],
}
_FOR_INTEGERS = (_square, "Abs", "Neg", "Sign")


def _binary(operation: Operation, g: Step, a: Tensor, b: Tensor) -> Tensor:
    def emit(a: Tensor, b: Tensor) -> Tensor:
        y = _emit(operation, g, a, b)
        if y.dtype == np.bool_:
            return g.cast(y, np.int32)
        if not g.parameters(tables.Binary).relu:
            return y
        return g.Relu(y) if y.dtype == np.float32 else g.Max(y, 0)

    return pointwise(g, emit, *g.alike(a, b))


def _unary(operation: Operation, g: Step, x: Tensor) -> Tensor:
    if x.dtype != np.float32 and operation in ("Floor", "Ceil"):
        return x
    require(x.dtype == np.float32 or operation in _FOR_INTEGERS, "it takes floats only")
    return pointwise(g, partial(_emit, operation, g), x)


for _name, _operation in BINARY.items():
    OPERATORS(f"BinaryOp.{_name}")(partial(_binary, _operation))
for _name, _operation in UNARY.items():
    OPERATORS(f"UnaryOp.{_name}")(partial(_unary, _operation))
OPERATORS("Sigmoid")(partial(_unary, "Sigmoid"))
OPERATORS("TanH")(partial(_unary, "Tanh"))


@OPERATORS("Eltwise")
def eltwise(g: Step, *inputs: Tensor) -> Tensor:
    p = g.parameters(tables.Eltwise)
    is_known = not p.operation.isdigit() and not len(p.coefficients)
    require(is_known, "coefficients and newer operations are not supported")
    return pointwise(g, lambda *xs: reduce(partial(g.op, p.operation), xs), *g.alike(*inputs))


@OPERATORS("ReLU")
def relu(g: Step, x: Tensor) -> Tensor:
    slope = g.parameters(tables.Relu).slope
    return _unary(partial(ACTIVATIONS["leaky_relu"], alpha=slope) if slope else "Relu", g, x)


@OPERATORS("ReLU6")
def clip(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.Relu6)
    return _unary(lambda g, x: g.Clip(x, p.low, p.high), g, x)


@OPERATORS("ELU")
def elu(g: Step, x: Tensor) -> Tensor:
    return _unary(lambda g, x: g.Elu(x, alpha=g.parameters(tables.Elu).alpha), g, x)


@OPERATORS("Selu")
def selu(g: Step, x: Tensor) -> Tensor:
    p = g.parameters(tables.Selu)
    return _unary(lambda g, x: g.Selu(x, alpha=p.alpha, gamma=p.scale), g, x)


def _per_channel(g: Step, x: Tensor, values: np.ndarray) -> np.ndarray:
    if x.dtype != np.float32 or len(x.shape) < 2 or not len(values):
        raise ValueError("it needs floats with channels, and a value for each")
    return values.reshape(-1, *[1] * (0 if g.layout == "NHWC" else len(x.shape) - 2))


@OPERATORS("PReLU")
def prelu(g: Step, x: Tensor) -> Tensor:
    slopes = g.parameters(tables.PRelu).slopes
    if len(slopes) == 1:
        return _unary(partial(ACTIVATIONS["leaky_relu"], alpha=float(slopes[0])), g, x)
    return g.PRelu(x, _per_channel(g, x, slopes))


@OPERATORS("Scale")
def scale(g: Step, x: Tensor) -> Tensor:
    factors, bias = g.weights.scale_and_bias(g.layer, g.parameters(tables.Scale))
    y = g.Mul(x, _per_channel(g, x, factors))
    return g.Add(y, _per_channel(g, x, bias)) if len(bias) else y


@OPERATORS("Select")
def select(g: Step, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == np.float32 and b.known is not None and not b.known.any():
        b = g.cast(b, np.float32)  # the converter's Trilu selects an integer zero
    return g.Where(g.truth(condition), *g.alike(a, b))


def _convert(g: Step, x: Tensor, dtype: Any) -> Tensor:
    is_size = x.dtype == np.int64 and dtype == np.int32
    return x if is_size else g.cast(boolean_behind(x) or x if dtype != x.dtype else x, dtype)


@OPERATORS("Cast")
def cast(g: Step, x: Tensor) -> Tensor:
    code = g.parameters(tables.Cast).dtype
    require(code in DTYPES, f"MNN's data type {code} is not supported")
    return g.cast(g.truth(x), np.int32) if code == BOOL else _convert(g, x, DTYPES[code])


@OPERATORS("CastLike")
def cast_like(g: Step, x: Tensor, like: Tensor) -> Tensor:
    return _convert(g, x, like.dtype)
