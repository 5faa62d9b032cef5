"""Normalization."""

from convtool.converters.paddle.layer import (
    Layer,
    is_channels_last,
    operator,
)
from convtool.converters.paddle.operators.activations import fused_activation
from convtool.converters.paddle.operators.creation import filled
from convtool.graph.ir import Tensor


def _or_filled(g: Layer, given: Tensor | None, shape: Tensor, value: int, like: Tensor) -> Tensor:
    return filled(g, shape, value, like.dtype) if given is None else given


@operator("batch_norm", "sync_batch_norm")
def batch_norm(
    g: Layer,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    channels = g.shape(list(mean.shape))
    affine = _or_filled(g, scale, channels, 1, mean), _or_filled(g, bias, channels, 0, mean)
    return g.in_layout(
        data_format, x, lambda x: g.BatchNormalization(x, *affine, mean, variance, epsilon=epsilon)
    )


@operator("affine_channel")
def affine_channel(
    g: Layer, x: Tensor, scale: Tensor, bias: Tensor, *, data_format: str = "NCHW"
) -> Tensor:
    axis, rank = -1 if is_channels_last(data_format) else 1, len(x.shape)
    return g.Add(g.Mul(x, g.along(scale, axis, rank)), g.along(bias, axis, rank))


@operator("layer_norm")
def layer_norm(
    g: Layer,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    axis = begin_norm_axis % len(x.shape)
    shape = g.sizes([g.size_of(x, index) for index in range(axis, len(x.shape))])
    affine = [_or_filled(g, scale, shape, 1, x), _or_filled(g, bias, shape, 0, x)]
    affine = [
        g.cast(t if t.rank == shape.shape[0] else g.Reshape(t, shape), x.dtype) for t in affine
    ]
    return g.LayerNormalization(x, *affine, axis=axis - len(x.shape), epsilon=epsilon)


@operator("instance_norm")
def instance_norm(
    g: Layer,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    activation_type: str = "",
) -> Tensor:
    channels = g.sizes([g.size_of(x, 1)])
    affine = _or_filled(g, scale, channels, 1, x), _or_filled(g, bias, channels, 0, x)
    y = g.InstanceNormalization(x, *affine, epsilon=epsilon)
    return fused_activation(g, y, activation_type)


@operator("group_norm")
def group_norm(
    g: Layer,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    def emit(x: Tensor) -> Tensor:
        grouped = instance_norm(g, g.Reshape(x, [0, groups, -1]), epsilon=epsilon)
        y = g.Reshape(grouped, g.Shape(x))
        y = y if scale is None else g.Mul(y, g.along(scale, 1, len(x.shape)))
        return y if bias is None else g.Add(y, g.along(bias, 1, len(x.shape)))

    return g.in_layout(data_format, x, emit)


@operator("lrn")
def lrn(
    g: Layer,
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> Tensor:
    """ONNX divides alpha by the window's size, and Paddle does not."""
    return g.in_layout(
        data_format, x, lambda x: g.LRN(x, size=n, bias=k, alpha=alpha * n, beta=beta)
    )


@operator("norm")
def norm(g: Layer, x: Tensor, *, axis: int = 1, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    length = g.Sqrt(g.Add(g.ReduceSum(g.Mul(x, x), [axis]), epsilon))
    return g.Div(x, length), length
