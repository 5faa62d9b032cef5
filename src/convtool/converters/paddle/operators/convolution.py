"""Convolutions, with all that Paddle and Paddle-Lite fuse into them."""

from typing import Any

from convtool.converters.emitting import Extent, channels_first, onnx_pads, pad, same_pads
from convtool.converters.paddle.layer import (
    Layer,
    UnsupportedError,
    Value,
    integers,
    is_channels_last,
    operator,
    static_size,
)
from convtool.converters.paddle.operators.activations import fused_activation
from convtool.converters.paddle.operators.creation import positions
from convtool.converters.paddle.operators.quantization import lite_operands, lite_result
from convtool.graph.ir import Tensor


def per_axis(values: Value, count: int, least: int = 1) -> list[int]:
    items = integers(values) or [least]
    if len(items) not in (1, count) or min(items) < least:
        raise ValueError(f"{items} does not suit a window of {count} axes")
    return items * (count // len(items))


def padding_pairs(paddings: Value, algorithm: str, count: int) -> list[tuple[int, int]]:
    """Files give one amount for each axis, or two."""
    amounts = [0] if algorithm in ("SAME", "VALID") else integers(paddings)
    if len(amounts) != 2 * count:
        return [(amount, amount) for amount in per_axis(amounts, count, 0)]
    amounts = per_axis(amounts, 2 * count, 0)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def same_pairs(x: Tensor, kernel: Any, strides: list[int]) -> list[tuple[int, int]] | None:
    """None if the padding depends on a free size."""
    axes = list(zip(x.shape[2:], kernel, strides, strict=True))
    if any(not isinstance(size, int) and 1 not in (span, stride) for size, span, stride in axes):
        return None
    return [same_pads(size if isinstance(size, int) else 1, *window) for size, *window in axes]


def _kernel(x: Tensor, weight: Tensor) -> list[int]:
    if not 2 < len(weight.shape) == len(x.shape):
        raise ValueError("its input and its filter differ in rank")
    return [static_size(weight, axis) for axis in range(2, len(weight.shape))]


def _epilogue(g: Layer, y: Tensor, residual: Tensor | None, slopes: Tensor | None) -> Tensor:
    """Paddle-Lite, cuDNN and oneDNN each have their own attributes for the activation."""
    attrs = g.source.attrs
    if residual is not None:
        y = g.Add(y, residual)
    flags = {"fuse_relu": "relu", "fuse_brelu": "relu6"}
    kinds = [
        attrs.get("with_act", True) and attrs.get("act_type"),
        attrs.get("activation", "relu" if "fus" in g.source.type else ""),
        *(kind for flag, kind in flags.items() if attrs.get(flag)),
    ]
    if attrs.get("fuse_activation") not in (None, "", "relu"):
        raise UnsupportedError("it was optimized for oneDNN: use the model as it was exported")
    y = fused_activation(g, y, next(filter(None, kinds), attrs.get("fuse_activation", "")), slopes)
    return fused_activation(g, y, attrs.get("scale_activation_type", ""))


@operator("conv2d", "depthwise_conv2d")
@operator("conv3d")
@operator("fused_conv2d_add_act", "conv2d_fusion")
def conv(
    g: Layer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual_data: Tensor | None = None,
    *,
    strides: Value = None,
    paddings: Value = None,
    padding_algorithm: str = "EXPLICIT",
    dilations: Value = None,
    groups: int = 1,
    data_format: str = "NCHW",
    prelu_alpha: Tensor | None = None,
    second_input: Tensor | None = None,
    fuse_elementwise_op_type: str = "",
    split_channels: Value = None,
) -> Value:
    kernel = _kernel(x, weight)
    count, is_same = len(kernel), padding_algorithm == "SAME"
    strides, dilations = per_axis(strides, count), per_axis(1 if is_same else dilations, count)
    if residual_data is not None and is_channels_last(data_format):
        residual_data = channels_first(g, residual_data)

    def emit(x: Tensor) -> Tensor:
        pairs = padding_pairs(paddings, padding_algorithm, count)
        found = same_pairs(x, kernel, strides) if is_same else pairs
        y = g.Conv(
            *lite_operands(g, x, weight, 0),
            bias if bias is None or bias.rank == 1 else g.Reshape(bias, [-1]),
            kernel_shape=kernel,
            strides=strides,
            dilations=dilations,
            group=per_axis(groups, 1)[0],
            **({"pads": onnx_pads(found)} if found else {"auto_pad": "SAME_UPPER"}),
        )
        return _epilogue(g, y, residual_data, prelu_alpha)

    y = g.in_layout(data_format, x, emit)
    if second_input is not None:  # Paddle-Lite adds this one after the activation
        y = g.Add(y, second_input)
        y = g.Relu(y) if fuse_elementwise_op_type.endswith("activation") else y
    y = lite_result(g, y)
    if parts := integers(split_channels):
        return y, g.multi("Split", len(parts), y, parts, axis=1)
    return y


@operator("conv2d_transpose", "depthwise_conv2d_transpose")
@operator("conv3d_transpose")
def conv_transpose(
    g: Layer,
    x: Tensor,
    weight: Tensor,
    output_size: Value = None,
    *,
    bias: Tensor | None = None,
    strides: Value = None,
    paddings: Value = None,
    output_padding: Value = None,
    padding_algorithm: str = "EXPLICIT",
    dilations: Value = None,
    groups: int = 1,
    data_format: str = "NCHW",
    prelu_alpha: Tensor | None = None,
) -> Tensor:
    kernel = _kernel(x, weight)
    count, is_same = len(kernel), padding_algorithm == "SAME"
    strides, dilations = per_axis(strides, count), per_axis(1 if is_same else dilations, count)
    wanted = g.extents(output_size)

    def emit(x: Tensor) -> Tensor:
        pairs = padding_pairs(paddings, padding_algorithm, count)
        if is_same and (pairs := same_pairs(x, kernel, strides) or []) == []:
            raise UnsupportedError("with SAME padding and a stride, its input needs a fixed size")
        extra = per_axis(output_padding, count, 0)
        is_static = all(isinstance(size, int) for size in (*wanted, *x.shape[2:]))
        for i, size in enumerate(wanted):
            span = (kernel[i] - 1) * dilations[i] + 1 - sum(pairs[i])
            # With free sizes, make the largest result that Paddle allows, and cut it.
            plain = (x.shape[2 + i] - 1) * strides[i] + span
            extra[i] = size - plain if is_static else strides[i] - 1
        y: Tensor = g.ConvTranspose(
            *lite_operands(g, x, weight, 0 if groups == weight.shape[0] > 1 else 1),
            bias,
            kernel_shape=kernel,
            strides=strides,
            dilations=dilations,
            group=per_axis(groups, 1)[0],
            pads=onnx_pads(pairs),
            output_padding=per_axis(extra, count, 0) if any(extra) else None,
        )
        if wanted and not is_static:
            y = g.Slice(y, [0] * count, g.sizes(wanted), list(range(2, 2 + count)))
        return _epilogue(g, y, None, prelu_alpha)

    return lite_result(g, g.in_layout(data_format, x, emit))


@operator("deformable_conv", "deformable_conv_v1")
def deformable_conv(
    g: Layer,
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    *,
    strides: Value,
    paddings: Value,
    dilations: Value,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    return g.DeformConv(
        x,
        weight,
        offset,
        None,
        mask,
        kernel_shape=_kernel(x, weight),
        strides=per_axis(strides, 2),
        pads=onnx_pads(padding_pairs(paddings, "EXPLICIT", 2)),
        dilations=per_axis(dilations, 2),
        group=groups,
        offset_group=deformable_groups,
    )


@operator("unfold")
def unfold(
    g: Layer, x: Tensor, *, kernel_sizes: Value, strides: Value, paddings: Value, dilations: Value
) -> Tensor:
    top, left, bottom, right = per_axis(paddings, 4, 0)
    kernel = per_axis(kernel_sizes, 2)
    x = pad(g, x, [(top, bottom), (left, right)])
    windows = zip((2, 3), kernel, per_axis(strides, 2), per_axis(dilations, 2), strict=True)
    for axis, span, stride, dilation in reversed(list(windows)):
        limit = g.Sub(g.scalar(g.size_of(x, axis), "int64"), (span - 1) * dilation)
        taps = g.Unsqueeze(g.Mul(positions(g, span), dilation), [1])
        x = g.Gather(x, g.Add(taps, g.Range(0, limit, stride)), axis=axis)
    rows: Extent = static_size(x, 1) * kernel[0] * kernel[1]
    return g.Reshape(g.Transpose(x, perm=[0, 1, 2, 4, 3, 5]), [0, rows, -1])
