"""Models that are quantized already, as symmetric int8 Q/DQ with the same scales.

Paddle's scale is the largest magnitude, and ONNX's is the step between two levels. Between its
quantizers and dequantizers, Paddle holds the levels as floats.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from convtool.converters.paddle.layer import (
    Layer,
    UnsupportedError,
    Value,
    fixed,
    integers,
    listed,
    operator,
)
from convtool.converters.paddle.program import LITE_KERNEL
from convtool.graph.ir import Tensor

_MOVES = ("Reshape", "Flatten", "Transpose")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
_LEAST_STEP = 1e-30  # a channel of zeros has a scale of zero, which ONNX forbids


def _top_level(bits: int) -> int:
    if not 2 <= bits <= 8:
        raise UnsupportedError(f"it quantizes to {bits} bits, and engines have at most 8")
    return 2 ** (bits - 1) - 1


def _steps(values: Any) -> np.ndarray:
    steps = np.maximum(np.asarray(values, np.float32).ravel(), np.float32(_LEAST_STEP))
    return steps.reshape(()) if steps.size == 1 else steps


def _convert(g: Layer, kind: str, x: Tensor, steps: np.ndarray, axis: int) -> Tensor:
    along = axis % len(x.shape) if steps.ndim else None
    if along is not None and x.shape[along] != steps.size:
        raise ValueError(f"it has {steps.size} scales for {x.shape[along]} channels")
    return g.op(kind, x, steps, np.zeros(steps.shape, np.int8), axis=along)


def _quantize(
    g: Layer, x: Tensor, steps: np.ndarray, axis: int, low: int, high: int, to_even: bool = False
) -> Tensor:
    trailing = len(x.shape) - 1 - axis % len(x.shape) if steps.ndim else 0
    spread = steps.reshape(steps.shape + (1,) * trailing)
    if x.known is not None:
        ratio = x.known / spread
        whole = np.rint(ratio) if to_even else np.trunc(ratio + np.copysign(0.5, ratio))
        return g.tensor(np.clip(whole, low, high).astype(np.int8))
    if high < 127:
        x = g.Min(x, spread * high)
    is_positive = x.producer is not None and x.producer.op in ("Relu", "Sigmoid", "Softmax")
    if low > -128 and not is_positive:
        x = g.Max(x, spread * low)
    return _convert(g, "QuantizeLinear", g.cast(x, np.float32), steps, axis)


def _dequantize(g: Layer, levels: Tensor, steps: np.ndarray, axis: int) -> Tensor:
    return _convert(g, "DequantizeLinear", levels, steps, axis)


def _levels(g: Layer, x: Tensor) -> Tensor | None:
    """The int8 tensor that holds the same numbers as x."""
    if x.dtype == np.int8:
        return x
    if x.producer and x.producer.op == "Cast" and x.producer.inputs[0].dtype == np.int8:
        return x.producer.inputs[0]
    if x.known is not None and np.array_equal(whole := x.known.astype(np.int8), x.known):
        return g.tensor(whole)
    return None


def _rescaled(g: Layer, x: Tensor, steps: np.ndarray, axis: int) -> Tensor:
    """x times its steps: as DequantizeLinear, if x holds int8 levels."""
    if (levels := _levels(g, x)) is not None:
        return _dequantize(g, levels, steps, axis)
    factor = g.along(g.tensor(steps), axis, len(x.shape)) if steps.ndim else steps
    return g.Mul(g.cast(x, np.float32), factor)


def _refuse_offset(zero_point: Value) -> None:
    if fixed(zero_point).any():
        raise UnsupportedError("its zero point is not 0, and TensorRT quantizes symmetrically")


@operator("quantize_linear")
def quantize_linear(
    g: Layer,
    x: Tensor,
    scale: Tensor,
    zero_point: Value = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int = 127,
    round_type: int = 0,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    if qmax > 127:
        raise UnsupportedError("it quantizes to 8-bit floats")
    _refuse_offset(zero_point)
    top = min(_top_level(bit_length), qmax)
    low = -top if round_type else -top - 1
    levels = _quantize(g, x, _steps(fixed(scale) / top), quant_axis, low, top, not round_type)
    return g.cast(levels, x.dtype)


@operator("dequantize_linear")
def dequantize_linear(
    g: Layer,
    x: Tensor,
    scale: Tensor,
    zero_point: Value = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int = 127,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    _refuse_offset(zero_point)
    top = qmax if qmax > 127 else min(_top_level(bit_length), qmax)
    return g.cast(_rescaled(g, x, _steps(fixed(scale) / top), quant_axis), scale.dtype)


def _fake_quantizer(per_channel: bool, dequantizes: bool) -> Callable[..., tuple[Tensor, Tensor]]:
    def fake_quantize(
        g: Layer,
        x: Tensor,
        in_scale: Tensor | None = None,
        *,
        bit_length: int = 8,
        quant_axis: int = 0,
        round_type: int = 1,
    ) -> tuple[Tensor, Tensor]:
        top = _top_level(bit_length)
        others = [i for i in range(len(x.shape)) if not per_channel or i != quant_axis]
        if in_scale is None and x.known is None:  # measured anew for each input
            largest = g.Max(g.ReduceMax(g.Abs(x), others), _LEAST_STEP)
            step = g.Div(largest, top)
            whole = g.Round(g.Div(x, step))
            return g.Mul(whole, step) if dequantizes else whole, g.Reshape(largest, [-1])
        if in_scale is None:
            in_scale = g.tensor(np.abs(np.asarray(x.known)).max(tuple(others)).ravel())
        steps, low = _steps(fixed(in_scale) / top), -top if round_type else -top - 1
        levels = _quantize(g, x, steps, quant_axis, low, top, not round_type)
        result = _dequantize(g, levels, steps, quant_axis) if dequantizes else levels
        return g.cast(result, x.dtype), in_scale

    return fake_quantize


for _stem in ("quantize", "quantize_dequantize"):
    _back = _stem != "quantize"
    operator(f"fake_{_stem}_abs_max")(_fake_quantizer(False, _back))
    operator(f"fake_{_stem}_moving_average_abs_max")(_fake_quantizer(False, _back))
    operator(f"fake_channel_wise_{_stem}_abs_max")(_fake_quantizer(True, _back))
operator("fake_quantize_range_abs_max")(_fake_quantizer(False, False))


@operator("moving_average_abs_max_scale")
@operator("calib", "calib_once")
def observer(g: Layer, x: Tensor) -> Tensor:
    """Paddle-Lite's calib changes how a tensor is stored; each int8 layer rounds its own input."""
    return x


def _behind_moves(x: Tensor, change: Callable[[Tensor], Tensor | None], g: Layer) -> Tensor | None:
    """Applies `change` to what x is a reshaped or transposed form of, and repeats those moves."""
    node = x.producer
    if node is None or node.op not in _MOVES:
        return change(x)
    changed = _behind_moves(node.inputs[0], change, g)
    return None if changed is None else g.like(node, changed, *node.inputs[1:])


def _dequantize_operands(g: Layer, y: Tensor, step: Any, weight_steps: Any) -> Tensor | None:
    """Frozen models multiply levels and scale the product. TensorRT wants the factors scaled."""

    def scaled(x: Tensor, steps: Any, axis: int) -> Tensor | None:
        levels = _levels(g, x)
        return None if levels is None else _dequantize(g, levels, _steps(steps), axis)

    def product(y: Tensor) -> Tensor | None:
        node = y.producer
        if node is None or node.op not in _PRODUCTS or len(node.inputs) != 2:
            return None
        axis = {"Conv": 0, "ConvTranspose": 1, "MatMul": -1}[node.op]
        if np.size(weight_steps) not in (1, node.inputs[1].shape[axis]):
            return None
        x = _behind_moves(node.inputs[0], lambda x: scaled(x, step, 0), g)
        weight = scaled(node.inputs[1], weight_steps, axis)
        return None if x is None or weight is None else g.like(node, x, weight)

    return _behind_moves(y, product, g)


@operator("fake_dequantize_max_abs", "dequantize_abs_max")
def fake_dequantize(g: Layer, x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    if scale.known is None:
        return g.Mul(x, g.Div(g.scalar(scale, x.dtype), max_range))
    largest = fixed(scale)
    moved = _dequantize_operands(g, x, largest / 127, 127 / max_range)
    return _rescaled(g, x, _steps(largest / max_range), 0) if moved is None else moved


@operator("fake_channel_wise_dequantize_max_abs")
def fake_channel_wise_dequantize(
    g: Layer,
    x: Tensor,
    scales: Value,
    *,
    quant_bits: Value = 8,
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Tensor:
    """With one scale x is a weight; with two, the product of a weight and an activation."""
    of_weight, *of_input = listed(scales)
    tops = [_top_level(bits) for bits in integers(quant_bits)]
    steps = fixed(of_weight) / tops[0]
    if not of_input:
        return _rescaled(g, x, _steps(steps), quant_axis)
    if of_input[0].known is not None:
        moved = _dequantize_operands(g, x, fixed(of_input) / tops[-1], steps)
        if moved is not None:
            return moved
    step = g.Div(g.scalar(of_input[0], x.dtype), tops[-1])
    return g.Mul(_rescaled(g, x, _steps(steps), x_num_col_dims), step)


def _lite_steps(g: Layer, *names: str) -> np.ndarray | None:
    """Paddle-Lite's scales are steps already."""
    found = (g.source.attrs[name] for name in names if name in g.source.attrs)
    return next(map(_steps, found), None)


def _rounded(g: Layer, x: Tensor, steps: np.ndarray | None) -> Tensor:
    if steps is None or not g.source.attrs.get("enable_int8"):
        return x
    node = x.producer
    if node and node.op == "DequantizeLinear" and np.array_equal(node.known(1), steps):
        return x
    return _dequantize(g, _quantize(g, x, steps, 1, -127, 127), steps, 1)


def lite_operands(g: Layer, x: Tensor, weight: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The factors of a product that Paddle-Lite may have quantized. `axis` holds the channels."""
    x = _rounded(g, x, _lite_steps(g, "Input0_scale", "X0_scale", "input_scale"))
    names = ["Filter0_scale", "W0_scale", "Y0_scale", "weight_scale", f"{weight.name}_quant_scale"]
    if (steps := _lite_steps(g, *names)) is not None:
        if steps.ndim and np.all(steps == steps[0]):
            steps = _steps(steps[0])
        if weight.dtype.kind == "i":
            return x, _rescaled(g, weight, steps, axis)
        if g.source.attrs.get("enable_int8"):
            return x, _dequantize(g, _quantize(g, weight, steps, axis, -127, 127), steps, axis)
    # A frozen PaddleSlim model may store its levels as integers.
    return x, g.cast(weight, x.dtype)


def lite_result(g: Layer, y: Tensor) -> Tensor:
    if "fp32_out" in str(g.source.attrs.get(LITE_KERNEL)):
        return y
    return _rounded(g, y, _lite_steps(g, "Output0_scale", "Out0_scale", "output_scale"))
