"""The fields of an MNN file that convtool reads."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from convtool.converters.mnn.flat import (
    Table,
    array,
    byte,
    child,
    children,
    choice,
    flag,
    integer,
    integers,
    real,
    text,
    texts,
)
from convtool.converters.mnn.layer_types import LAYER_TYPES

T = TypeVar("T", bound=Table)
LAYOUTS = "NCHW NHWC NC4HW4"
SOURCES = "caffe tensorflow tflite onnx torch"
PADDINGS = "explicit valid same"


class Input(Table):
    CODE = 21
    dims, dtype, layout = integers(0), integer(1, 1), choice(2, LAYOUTS, default=2)


class Blob(Table):
    CODE = 7
    dims, layout, dtype = integers(0), choice(1, LAYOUTS), integer(2, 1)
    raw_bytes, int8s, int32s = array(3, np.uint8), array(4, np.int8), array(5, np.int32)
    int64s, floats, external = array(6, np.int64), array(7), integers(9, np.int64)


class Window(Table):
    pad_x, pad_y, kernel_x, kernel_y = integer(0), integer(1), integer(2, 1), integer(3, 1)
    stride_x, stride_y = integer(4, 1), integer(5, 1)
    dilation_x, dilation_y = integer(6, 1), integer(7, 1)
    padding, groups, filters = choice(8, PADDINGS), integer(9, 1), integer(10)
    relu, relu6, pads, output_pads = flag(12), flag(13), integers(14), integers(15)
    has_output_shape = flag(16)


class Encoding(Table):
    codes, scales, method = array(0, np.uint8), array(1), integer(2)
    factor, lowest_code, has_minima = real(4), integer(8), integer(9)
    is_for_int8, has_wide_shape = flag(10), flag(11)
    dense_size, positions = integer(12), array(13, np.uint32)
    half_scales, has_half_scales = array(14, np.float16), flag(15)


class Convolution(Table):
    CODE = 9
    window, weights, bias = child(0, Window), array(1), array(2)
    encoding, external = child(3, Encoding), integers(6, np.int64)


class Pool(Table):
    CODE = 31
    pad_x, pad_y, is_global = integer(0), integer(1), flag(2)
    kernel_x, kernel_y, stride_x, stride_y = integer(3), integer(4), integer(5), integer(6)
    kind, padding, ceil = choice(7, "max avg"), choice(8, PADDINGS), flag(10, True)
    pads, counting = integers(11), choice(12, "default include exclude")


class Pool3D(Table):
    CODE = 79
    strides, kernel, pads = integers(0), integers(1), integers(2)
    kind, padding, is_global = choice(3, "max avg"), choice(4, PADDINGS), flag(5)


class Interp(Table):
    CODE = 22
    scale_x, scale_y, width, height = real(0), real(1), integer(2), integer(3)
    method = choice(4, "none floor linear cubic round_prefer_floor", integer)
    aligns_corners, has_half_pixels = flag(5), flag(6)
    coordinates = choice(10, "unset align_corners half_pixel pytorch_half_pixel asymmetric centres")


class GridSample(Table):
    CODE = 91
    mode, border = choice(0, "linear nearest"), choice(1, "zeros border reflection")
    aligns_corners, is_gradient = flag(2), flag(3)


class DepthSpace(Table):
    CODE = 75
    block, order = integer(0), choice(1, "DCR CRD")


class LocalResponse(Table):
    CODE = 23
    is_spatial, size, alpha, beta, bias = integer(0), integer(1), real(2), real(3), real(4, 1.0)


class Binary(Table):
    CODE = 6
    relu = integer(2)
    operation = choice(
        0,
        """ADD SUB MUL DIV MAX_TEMP MIN_TEMP POW REALDIV MINIMUM MAXIMUM GREATER GREATER_EQUAL LESS
        FLOORDIV SquaredDifference EQUAL LESS_EQUAL FLOORMOD 18 MOD ATAN2 LOGICALOR NOTEQUAL
        BITWISE_AND BITWISE_OR BITWISE_XOR LOGICALXOR LEFTSHIFT RIGHTSHIFT MUL_SILU""",
        integer,
    )


class Unary(Table):
    CODE = 70
    operation = choice(
        0,
        """ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P
        BNLL ACOSH SINH ASINH ATANH SIGN ROUND COSH ERF ERFC ERFINV EXPM1 SIGMOID TANH HARDSWISH
        GELU GELU_STANDARD SILU""",
        integer,
    )


class Eltwise(Table):
    CODE = 14
    operation, coefficients = choice(0, "Mul Add Max Sub"), array(1)


class Reduction(Table):
    CODE = 50
    operation = choice(0, "SUM ASUM SUMSQ MEAN MAXIMUM MINIMUM PROD ANY ALL")
    axes, keeps_axes = integers(1), flag(3)


class Relu(Table):
    CODE = 51
    slope = real(0)


class Relu6(Table):
    CODE = 52
    low, high = real(0), real(1, 6.0)


class PRelu(Table):
    CODE = 32
    slopes = array(1)


class Elu(Table):
    CODE = 81
    alpha = real(0)


class Selu(Table):
    CODE = 59
    scale, alpha = real(0), real(1)


class Scale(Table):
    CODE = 58
    scale, bias, external = array(1), array(2), integers(3, np.int64)


class LayerNorm(Table):
    CODE = 88
    axes, epsilon, scale, bias = integers(0), real(1), array(2), array(3)
    groups, external, is_rms = integer(4, 1), integers(5, np.int64), flag(6)


class MatMul(Table):
    CODE = 25
    transposes_a, transposes_b = flag(1), flag(2)


class BatchMatMul(Table):
    CODE = 73
    transposes_a, transposes_b = flag(0), flag(1)


class Attention(Table):
    CODE = 98
    has_cache, has_packed_output, scale = flag(0, True), flag(5), real(6)


class Cast(Table):
    CODE = 8
    dtype = integer(1)


class Axis(Table):
    CODE = 4
    axis = integer(0)


class ArgMax(Table):
    CODE = 2
    axis = integer(2)


class TopK(Table):
    CODE = 68
    largest = flag(2, True)


class CumSum(Table):
    CODE = 94
    exclusive, reverse = flag(0), flag(1)


class OneHot(Table):
    CODE = 83
    axis = integer(1, -1)


class Shape(Table):
    CODE = 101
    has_start, start, has_end, end = flag(0), integer(1), flag(2), integer(3)


class Reshape(Table):
    CODE = 55
    dims, layout = integers(0), choice(1, LAYOUTS)


class Flatten(Table):
    CODE = 17
    axis, last_axis = integer(0), integer(1)


class Squeeze(Table):
    CODE = 64
    axes = integers(0)


class ExpandDims(Table):
    CODE = 15
    axis = integer(2)


class Permute(Table):
    CODE = 29
    order = integers(0)


class Convert(Table):
    CODE = 66
    layout = choice(1, LAYOUTS)


class Pack(Table):
    CODE = 28
    axis = integer(1)


class Split(Table):
    CODE = 61
    axis, points, source = integer(0), integers(1), choice(2, SOURCES)


class StridedSlice(Table):
    CODE = 65
    open_starts, open_ends, ellipsis = integer(2), integer(3), integer(4)
    new_axes, dropped_axes, is_onnx = integer(5), integer(6), integer(7)


class Pad(Table):
    CODE = 84
    mode = choice(0, "constant reflect symmetric edge")


_FAMILIES: dict[str, Any] = {"BinaryOp": Binary, "UnaryOp": Unary, "Reduction": Reduction}


class Layer(Table):
    inputs, parameter_code, name, outputs = integers(0), byte(1), text(3), integers(4)
    type_code, layout, weights_file = integer(5), choice(6, LAYOUTS, default=1), text(7)

    @cached_property
    def kind(self) -> str:
        """`Pooling`, or `BinaryOp.ADD` for a type that stands for many operations."""
        name = LAYER_TYPES.get(self.type_code, f"type {self.type_code}")
        return f"{name}.{self.parameters(_FAMILIES[name]).operation}" if name in _FAMILIES else name

    @cached_property
    def _parameters(self) -> dict[type, Table]:
        return {}

    def has(self, kind: type[Table]) -> bool:
        return self.parameter_code == kind.CODE

    def parameters(self, kind: type[T]) -> T:
        """Their defaults, if the layer has none."""
        if self.parameter_code and not self.has(kind):
            raise ValueError(f"the layer '{self.name}' has another type's parameters")
        if kind not in self._parameters:
            self._parameters[kind] = self.child(2, kind)
        return self._parameters[kind]  # type: ignore[return-value]


class Range(Table):
    scale = real(0)


class Description(Table):
    tensor, int8_range = integer(1), child(4, Range)


class Net(Table):
    descriptions, layers, output_names = children(1, Description), children(3, Layer), texts(4)
    source, tensor_names, usage = choice(6, SOURCES), texts(7), choice(9, "run train static")
