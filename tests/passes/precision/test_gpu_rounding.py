"""The estimate is held against sums that are really carried out in fp16, step by step."""

import numpy as np
import pytest

from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.passes.precision.gpu_rounding import as_on_gpu
from tests.helpers import make_graph, weights

HALF = np.float16


def summed_in_half(terms):
    total = HALF(0)
    for term in terms:
        total = (total + term).astype(HALF)
    return total


@pytest.mark.parametrize("depth", [256, 4096])
def test_a_matrix_product_gets_the_error_of_tensor_cores(depth):
    x, w = weights(64, depth).astype(HALF), weights(depth, 32).astype(HALF)
    graph = make_graph(lambda g, x: g.MatMul(x, w), (HALF, x.shape))
    a, b = x.astype(float), w.astype(float)
    steps = (a[:, i : i + 16] @ b[i : i + 16] for i in range(0, depth, 16))
    real = relative_error(summed_in_half(steps), a @ b)
    assert relative_error(emulated(graph)({"x": x})[0], a @ b) < real / 2
    estimate = relative_error(emulated(as_on_gpu(graph))({"x": x})[0], a @ b)
    assert estimate == pytest.approx(real, rel=0.35)


def test_a_depthwise_filter_that_cancels_a_bright_background_gets_its_large_error():
    x = (weights(1, 64, 12, 12, scale=0.1) + 5).astype(HALF)
    w = weights(64, 1, 3, 3)
    w = (w - w.mean(axis=(2, 3), keepdims=True)).astype(HALF)
    graph = make_graph(lambda g, x: g.Conv(x, w, group=64), (HALF, x.shape))
    taps = [
        x[:, :, i : i + 10, j : j + 10].astype(float) * w[:, :, i, j, None]
        for i, j in np.ndindex(3, 3)
    ]
    real = relative_error(summed_in_half(taps), sum(taps))
    assert relative_error(emulated(graph)({"x": x})[0], sum(taps)) < real / 10
    estimate = relative_error(emulated(as_on_gpu(graph))({"x": x})[0], sum(taps))
    assert estimate == pytest.approx(real, rel=0.35)


def test_tf32_rounds_operands_as_fp16_does_but_keeps_their_range():
    x, w = weights(8, 64), weights(64, 8)
    graph = make_graph(lambda g, x: g.MatMul(x, w), x.shape)
    expected = x.astype(HALF).astype(float) @ w.astype(HALF) * 2**20
    (actual,) = emulated(as_on_gpu(graph, tf32=True))({"x": x * 2**20})
    assert relative_error(actual, expected) < 1e-5
    assert relative_error(emulated(as_on_gpu(graph))({"x": x})[0], x @ w) < 1e-6


@pytest.mark.parametrize(
    "layer",
    [
        lambda g, x: g.ConvTranspose(x, half(64, 8, 3, 3), half(16), group=2, strides=[1, 2]),
        lambda g, x: g.Conv(x, half(64, 1, 3, 3), half(64), group=64, dilations=[2, 1]),
        lambda g, x: g.Gemm(g.Flatten(x), half(4, 1600), half(4), transB=1, alpha=0.5, beta=2.0),
    ],
)
def test_only_the_rounding_changes(layer):
    graph, x = make_graph(layer, (HALF, ("n", 64, 5, 5))), {"x": half(2, 64, 5, 5)}
    assert 0 < relative_error(emulated(as_on_gpu(graph))(x)[0], emulated(graph)(x)[0]) < 5e-3


def half(*shape):
    return weights(*shape).astype(HALF)
