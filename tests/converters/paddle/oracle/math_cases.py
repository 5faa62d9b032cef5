"""Elementwise operators, reductions and products. Each `yield` is an output."""

import numpy as np
import paddle
import paddle.nn.functional as F
from recording import IS_PIR, bools, case, exactly, floats, ints, weight


def each(module, names, *operands):
    return [getattr(module, name)(*operands) for name in names.split()]


@case(floats(-2, 6), floats(2, 4, low=-0.9, high=0.9), floats(2, 4, low=1.1))
def unary(x, unit, large):
    yield from each(paddle, "abs asinh atan ceil cos cosh erf exp expm1 floor reciprocal", x)
    yield from each(paddle, "sign sin sinh square tan tanh trunc stanh", x)
    yield from each(paddle, "acos asin atanh log1p", unit)
    yield from each(paddle, "acosh log log2 log10 sqrt rsqrt", large)
    yield from each(paddle, "log1p expm1", unit * 1e-6)
    yield paddle.logit(unit, eps=0.1)


@case(exactly([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 1.26, -3.7], "float32"))
def rounding(x):
    yield paddle.round(x)
    if IS_PIR:
        yield paddle.round(x[6:], decimals=1)


@case(exactly([1, np.inf, -np.inf, np.nan, 0], "float32"), floats(5))
def non_finite(x, y):
    yield from each(paddle, "isnan isinf isfinite", x)
    yield from each(paddle, "fmax fmin", x, y)
    yield paddle.isclose(x, x + 1e-6, atol=1e-4, equal_nan=True)
    yield paddle.isclose(y, y * 1.01)
    yield paddle.full([2], float("-inf")) + y[:2]


@case(floats(-2, 8, low=-8, high=8))
def activations(x):
    yield from each(F, "relu relu6 sigmoid swish silu hardswish hardsigmoid leaky_relu gelu", x)
    yield from each(F, "mish softsign log_sigmoid tanhshrink selu softplus hardtanh", x)
    yield from (F.elu(x, 0.7), F.celu(x, 1.5), F.gelu(x, True), F.leaky_relu(x, 0.3))
    yield from (F.softshrink(x, 2.0), F.hardshrink(x, 2.0), F.thresholded_relu(x, 2.0))
    yield from (F.softplus(x, 2.0, 3.0), F.hardsigmoid(x, 0.2, 0.4), F.selu(x, 1.5, 2.0))
    yield from (F.softmax(x, 0), F.softmax(x), F.log_softmax(x))
    yield F.dropout(x, 0.25, training=False, mode="downscale_in_infer")
    yield F.dropout(x, 0.25, training=False)


@case(floats(-2, 4, -2, 3))
def prelu_and_maxout(x):
    yield from (F.prelu(x, weight(1)), F.prelu(x, weight(4)), F.prelu(x, weight(3), "NHWC"))
    yield from (F.prelu(x[:, :, 0, 0], weight(4)), F.maxout(x, 2), F.maxout(x, 3, axis=3))


@case(floats(-2, 1, 4), floats(3, 4))
def binary(x, y):
    yield from each(paddle, "add subtract multiply divide maximum minimum remainder", x, y)
    yield paddle.atan2(y, y.flip(0))
    yield from each(paddle, "equal not_equal less_than less_equal", x.floor(), y.floor())
    yield from each(paddle, "greater_than greater_equal", x.floor(), y.floor())
    yield from (paddle.pow(x.abs(), y), paddle.pow(y, 3), paddle.lerp(x, y, 0.25))
    yield from (paddle.where(y > 0, y, y.exp()), paddle.add_n([y, y * y, y.abs()]))
    yield from (paddle.clip(y, -1, 0.5), paddle.clip(y, min=x.min() / 2), paddle.dist(x, y, 3))
    yield from (paddle.scale(y, 2, 1), paddle.scale(y, 2, 1, False), paddle.scale(y, x[0, 0, :1]))
    yield paddle.masked_fill(y, y > 0, -7.0)


@case(ints(-2, 6, low=-9, high=9), exactly([2, -3, 4, -1, 5, 3]), ints(6, dtype="int32"))
def integers(x, y, small):
    yield from each(paddle, "add multiply floor_divide remainder maximum", x, y)
    yield from each(paddle, "bitwise_and bitwise_or bitwise_xor", x, y)
    yield from (paddle.bitwise_not(x), x * 3 + 1, paddle.clip(x, -2), paddle.abs(x))
    yield from (paddle.sum(small), paddle.cumsum(x, 1), paddle.increment(y[:1], 2))
    if IS_PIR:
        yield paddle._C_ops.increment(y[1:2], 3.0)
    yield from (x.astype("float32"), (x.astype("float32") / 2).astype("int32"), x.astype("bool"))


@case(bools(-2, 5), bools(5))
def logic(x, y):
    yield from each(paddle, "logical_and logical_or logical_xor bitwise_and bitwise_or equal", x, y)
    yield from each(paddle, "logical_not bitwise_not any all sum", x)
    yield from (paddle.any(x, 0), paddle.all(x, 0, keepdim=True))


@case(floats(-2, 3, -4))
def reductions(x):
    for name in "sum mean max min amax amin prod logsumexp var".split():
        reduce = getattr(paddle, name)
        yield from (reduce(x), reduce(x, -1), reduce(x, [0, 2], keepdim=True))
    for order in (0, 1, 2, 3, float("inf"), float("-inf")):
        yield paddle.linalg.norm(x, order, axis=1)
    yield from (paddle.linalg.norm(x, "fro", axis=[1, 2]), F.normalize(x, axis=1))
    yield from (paddle.cumsum(x), paddle.cumsum(x, 1), paddle.var(x, 1, unbiased=False))


@case(floats(-2, -5, low=-99, high=99), exactly([2], "int32"))
def sorting(x, k):
    yield from (
        paddle.argmax(x),
        paddle.argmax(x, 1, keepdim=True),
        paddle.argmin(x, 0, dtype="int32"),
    )
    yield from (*paddle.topk(x, 3), *paddle.topk(x, 1, axis=0, largest=False), *paddle.topk(x, k))
    yield from (paddle.argsort(x), paddle.sort(x, 0, descending=True))


@case(floats(-2, 3, 4), floats(3, 4), floats(4))
def products(x, y, v):
    yield from (paddle.matmul(x, y, False, True), paddle.matmul(x, y, True), paddle.matmul(x, v))
    yield from (paddle.bmm(x, x.transpose([0, 2, 1])), paddle.mv(y, v), paddle.dot(y, y))
    yield paddle.addmm(weight(1, 2), y, weight(4, 2), beta=0.5, alpha=2.0)
    yield from (paddle.einsum("bij,kj->bik", x, y), F.linear(x, weight(4, 2), weight(2)))
