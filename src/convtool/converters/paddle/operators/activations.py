"""Activations, alone and as the tail of a fused operator."""

from typing import Any

from convtool.converters.emitting import ACTIVATIONS
from convtool.converters.paddle.layer import (
    Layer,
    UnsupportedError,
    Value,
    is_channels_last,
    number,
    operator,
    static_size,
)
from convtool.graph.ir import Tensor

# For each activation that can be fused: its parameters, as the attributes that may hold them
# followed by the default.
_FUSED: dict[str, list[tuple[Any, ...]]] = {
    "relu6": [("fuse_brelu_threshold", "alpha", "threshold", 6.0)],
    "leaky_relu": [("leaky_relu_alpha", "alpha", "fuse_alpha", 0.02)],
    "swish": [("swish_scale", "swish_beta", "beta", 1.0)],
    "hard_sigmoid": [("slope", "hard_sigmoid_slope", 0.2), ("offset", "hard_sigmoid_offset", 0.5)],
    "hard_swish": [
        ("hard_swish_offset", 3.0),
        ("hard_swish_threshold", 6.0),
        ("hard_swish_scale", 6.0),
    ],
    "gelu": [("approximate", False)],
}


def fused_activation(g: Layer, x: Tensor, kind: str, slopes: Tensor | None = None) -> Tensor:
    """Takes the activation's parameters from the attributes of the operator that carries it."""
    attrs = g.source.attrs
    if kind == "prelu" and slopes is not None:
        return prelu(g, x, slopes, mode=attrs.get("prelu_mode", "channel"))
    if kind == "abs":
        return g.Abs(x)
    if (kind := kind or "identity") not in ACTIVATIONS:
        raise UnsupportedError(f"convtool does not know its fused activation '{kind}'")
    parameters = [
        next((float(attrs[name]) for name in names if name in attrs), default)
        for *names, default in _FUSED.get(kind, [])
    ]
    return ACTIVATIONS[kind](g, x, *parameters)


def _note_if_ambiguous(g: Layer, is_usual: bool) -> None:
    if not is_usual:
        note = (
            f"The model gives {g.source.type} unusual constants. convtool applies them, as Paddle "
            "2.4 and Paddle-Lite do; later versions of Paddle ignore them."
        )
        g.translator.notes[note] = None


@operator("relu6")
def relu6(g: Layer, x: Tensor, *, threshold: float = 6.0) -> Tensor:
    _note_if_ambiguous(g, threshold == 6)
    return ACTIVATIONS["relu6"](g, x, threshold)


@operator("swish", "silu")
def swish(g: Layer, x: Tensor, *, beta: float = 1.0) -> Tensor:
    _note_if_ambiguous(g, beta == 1)
    return ACTIVATIONS["swish"](g, x, beta)


@operator("hardswish", "hard_swish")
def hardswish(
    g: Layer, x: Tensor, *, offset: float = 3.0, threshold: float = 6.0, scale: float = 6.0
) -> Tensor:
    _note_if_ambiguous(g, (offset, threshold, scale) == (3, 6, 6))
    return ACTIVATIONS["hard_swish"](g, x, offset, threshold, scale)


@operator("hardsigmoid", "hard_sigmoid")
def hardsigmoid(g: Layer, x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return g.HardSigmoid(x, alpha=slope, beta=offset)


@operator("leaky_relu")
def leaky_relu(g: Layer, x: Tensor, *, negative_slope: float = 0.02) -> Tensor:
    return g.LeakyRelu(x, alpha=negative_slope)


@operator("gelu")
def gelu(g: Layer, x: Tensor, *, approximate: bool = False) -> Tensor:
    return ACTIVATIONS["gelu"](g, x, approximate)


@operator("prelu")
def prelu(
    g: Layer, x: Tensor, alpha: Tensor, *, mode: str = "all", data_format: str = "NCHW"
) -> Tensor:
    rank = len(x.shape)
    if mode == "element":
        is_shaped = len(alpha.shape) == rank
        return g.PRelu(x, alpha if is_shaped else g.Reshape(alpha, g.Shape(x, start=1)))
    is_last = mode == "all" or is_channels_last(data_format)
    return g.PRelu(x, g.along(alpha, -1 if is_last else 1, rank) if rank else g.Reshape(alpha, []))


@operator("elu")
def elu(g: Layer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.Elu(x, alpha=alpha)


@operator("celu")
def celu(g: Layer, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return g.Mul(g.Elu(g.Div(x, alpha)), alpha) if alpha > 0 else g.Celu(x, alpha=alpha)


@operator("selu")
def selu(g: Layer, x: Tensor, *, scale: float = 1.050701, alpha: float = 1.6732632) -> Tensor:
    return g.Selu(x, gamma=scale, alpha=alpha)


@operator("softplus")
def softplus(g: Layer, x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    scaled = x if beta == 1 else g.Mul(x, beta)
    smooth = g.Softplus(scaled) if beta == 1 else g.Div(g.Softplus(scaled), beta)
    # From 15 on, softplus and the identity round to the same float32.
    return smooth if threshold >= 15 else g.Where(g.Greater(scaled, threshold), x, smooth)


@operator("mish")
def mish(g: Layer, x: Tensor) -> Tensor:
    return g.Mul(x, g.Tanh(g.Softplus(x)))


@operator("logsigmoid", "log_sigmoid")
def logsigmoid(g: Layer, x: Tensor) -> Tensor:
    return g.Neg(g.Softplus(g.Neg(x)))


@operator("softshrink")
def softshrink(g: Layer, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return g.Sub(x, g.Clip(x, -threshold, threshold))


@operator("hardshrink", "hard_shrink")
def hardshrink(g: Layer, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return g.Where(g.Greater(g.Abs(x), threshold), x, 0)


@operator("tanh_shrink")
def tanh_shrink(g: Layer, x: Tensor) -> Tensor:
    return g.Sub(x, g.Tanh(x))


@operator("hardtanh", "brelu")
def hardtanh(g: Layer, x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return g.Clip(x, t_min, t_max)


@operator("thresholded_relu")
def thresholded_relu(g: Layer, x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return g.Where(g.Greater(x, threshold), x, value)


@operator("stanh")
def stanh(g: Layer, x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return g.Mul(g.Tanh(g.Mul(x, scale_a)), scale_b)


@operator("maxout")
def maxout(g: Layer, x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    axis %= len(x.shape)
    split: list[Any] = [g.Shape(x, end=axis), static_size(x, axis) // groups, groups]
    grouped = g.Reshape(x, g.sizes([*split, g.Shape(x, start=axis + 1)]))
    return g.ReduceMax(grouped, [axis + 1], keepdims=0)


@operator("softmax")
def softmax(g: Layer, x: Tensor, *, axis: int = -1) -> Tensor:
    return g.Softmax(x, axis=axis)


@operator("log_softmax")
def log_softmax(g: Layer, x: Tensor, *, axis: int = -1) -> Tensor:
    return g.LogSoftmax(x, axis=axis)


@operator("dropout")
def dropout(
    g: Layer,
    x: Tensor,
    seed: Value = None,
    probability: Value = 0.5,
    *,
    mode: str = "downgrade_in_infer",
) -> Tensor:
    return x if mode == "upscale_in_train" else g.Mul(x, 1 - number(probability))
