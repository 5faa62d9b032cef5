"""Constants, ranges, and tensors made from the shapes of others."""

from typing import Any

import numpy as np

from convtool.converters.paddle.layer import (
    Layer,
    UnsupportedError,
    Value,
    element_type,
    integer,
    operator,
    saturated,
)
from convtool.converters.paddle.program import LITE_KERNEL
from convtool.graph.infer import SMALL
from convtool.graph.ir import Tensor


def filled(g: Layer, shape: Tensor, value: Value, dtype: Any) -> Tensor:
    scalar = g.scalar(value, dtype)
    if scalar.known is None:
        return g.Expand(scalar, shape)
    if shape.known is not None and np.prod(np.maximum(shape.known, 1), dtype=float) <= SMALL:
        return g.tensor(np.full(shape.known, scalar.known))
    return g.ConstantOfShape(shape, value=scalar.known.reshape(1))


@operator("full", "fill_constant")
def full(g: Layer, *, shape: Value, value: Value = 0, dtype: Any, str_value: str = "") -> Tensor:
    if str_value and not isinstance(value, Tensor):  # it has all the digits
        value = int(str_value) if str_value.lstrip("-").isdecimal() else float(str_value)
    return filled(g, g.shape(shape), value, element_type(dtype))


@operator("full_with_tensor")
def full_with_tensor(g: Layer, value: Value, shape: Value, *, dtype: Any) -> Tensor:
    return filled(g, g.shape(shape), value, element_type(dtype))


@operator("full_like", "fill_any_like", "fill_zeros_like", "empty_like")
def full_like(g: Layer, x: Tensor, value: Value = 0, *, dtype: Any = None) -> Tensor:
    return filled(g, g.Shape(x), value, element_type(dtype, x.dtype))


@operator("empty")
def empty(g: Layer, shape: Value, *, dtype: Any) -> Tensor:
    return filled(g, g.shape(shape), 0, element_type(dtype))


@operator("full_batch_size_like", "fill_constant_batch_size_like")
def full_batch_size_like(
    g: Layer,
    x: Tensor,
    *,
    shape: Value,
    dtype: Any,
    value: float = 0.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    extents = g.extents(shape)
    extents[output_dim_idx] = g.size_of(x, input_dim_idx)
    return filled(g, g.sizes(extents), value, element_type(dtype))


@operator("full_int_array")
def full_int_array(g: Layer, *, value: list[int], dtype: Any) -> Tensor:
    return g.tensor(saturated(value, element_type(dtype)))


@operator("assign_value")
def assign_value(g: Layer, *, values: list[Any], shape: list[int], dtype: Any) -> Tensor:
    return g.tensor(saturated(values, element_type(dtype)).reshape(shape))


@operator(
    "assign",
    *"share_data assign_out memcpy memcpy_d2h memcpy_h2d print io_copy io_copy_once".split(),
)
def assign(g: Layer, x: Value) -> Value:
    return x


@operator("layout", "layout_once")
def layout(g: Layer, x: Tensor) -> Tensor:
    """Paddle-Lite's packing into OpenCL images leaves the axes as they are."""
    if "Image" not in str(g.source.attrs.get(LITE_KERNEL)):
        raise UnsupportedError("it reorders the axes for one Paddle-Lite target")
    return x


@operator("arange", "range")
def arange(g: Layer, start: Value, end: Value, step: Value, *, dtype: Any = None) -> Tensor:
    dtype = element_type(dtype, start.dtype)
    return g.Range(*(g.scalar(bound, dtype) for bound in (start, end, step)))


@operator("linspace")
def linspace(g: Layer, start: Value, stop: Value, num: Value, *, dtype: Any) -> Tensor:
    dtype = element_type(dtype)
    real = np.float64 if dtype == np.float64 else np.float32
    first, last = (g.cast(g.scalar(end, dtype), real) for end in (start, stop))
    count = g.scalar(num, np.int64)
    step = g.Div(g.Sub(last, first), g.cast(g.Max(g.Sub(count, 1), 1), real))
    return g.cast(g.Add(first, g.Mul(g.cast(g.Range(0, count, 1), real), step)), dtype)


def positions(g: Layer, count: Value) -> Tensor:
    """0, 1, ... up to `count`."""
    return g.Range(0, g.scalar(count, np.int64), 1)


@operator("eye")
def eye(g: Layer, num_rows: Value, num_columns: Value = -1, *, dtype: Any) -> Tensor:
    (width,) = g.extents(num_columns)
    rows, columns = positions(g, num_rows), positions(g, num_rows if width == -1 else width)
    return g.cast(g.Equal(g.Unsqueeze(rows, [1]), columns), element_type(dtype))


@operator("one_hot", "one_hot_v2")
def one_hot(g: Layer, x: Tensor, num_classes: Value) -> Tensor:
    if g.source.type != "one_hot" or g.pir_version:  # the first version replaces a last axis of 1
        x = g.Unsqueeze(x, [-1])
    return g.cast(g.Equal(g.cast(x, np.int64), positions(g, num_classes)), np.float32)


@operator("sequence_mask")
def sequence_mask(g: Layer, x: Tensor, max_len: Value = -1, *, dtype: Any) -> Tensor:
    if not (isinstance(max_len, Tensor) and max_len.known is None) and integer(max_len) < 0:
        raise UnsupportedError("its size depends on the data: export it with `maxlen` set")
    mask = g.Less(positions(g, max_len), g.Unsqueeze(g.cast(x, np.int64), [-1]))
    return g.cast(mask, element_type(dtype))


@operator("shape", "shape64")
def shape_of(g: Layer, x: Tensor) -> Tensor:
    return g.cast(g.Shape(x), np.int64 if g.source.type == "shape64" else np.int32)


@operator("numel", "size")
def numel(g: Layer, x: Tensor) -> Tensor:
    return g.Size(x)
