import numpy as np
import pytest

from convtool.passes.speed.channels import pad_inner_channels, pad_wide_outputs
from tests.helpers import weights
from tests.passes.speed.support import applied, conv, kernel, left_alone, linear, nodes

IMAGE = ("n", 4, 6, 6)


@pytest.mark.parametrize(
    "between",
    [
        lambda g, y: y,
        lambda g, y: g.Sigmoid(y),
        lambda g, y: g.Clip(y, 0.5, 6.0),
        lambda g, y: g.PRelu(y, weights(6, 1, 1)),
        lambda g, y: g.Add(weights(1, 6, 1, 1), g.Mul(y, 2.0)),
        lambda g, y: g.Mul(y, y),
        lambda g, y: g.Relu(conv(g, y, 6, 3, group=6, strides=[2, 2], pads=[1, 0, 0, 1])),
        lambda g, y: conv(g, y, 6, 2, group=6, dilations=[2, 2], bias=False),
    ],
)
def test_channels_between_convs_are_padded(between):
    def model(g, x):
        y = between(g, conv(g, x, 6, 3, pads=[1] * 4))
        return conv(g, y, 8), conv(g, y, 3, 2, bias=False)

    result = applied(pad_inner_channels, model, IMAGE)
    assert [node.inputs[0].shape[1] for node in nodes(result, "Conv")[-2:]] == [8, 8]


@pytest.mark.parametrize("shape", [(2, 4, "t"), (1, 4, 2, 3, 2)], ids=str)
@pytest.mark.parametrize("channels", [1, 9])
def test_convs_of_other_ranks(shape, channels):
    applied(pad_inner_channels, lambda g, x: conv(g, g.Relu(conv(g, x, channels)), 3), shape)


def test_channels_between_matrices_are_padded():
    def model(g, x):
        y = g.Gemm(x, kernel(6, 4), np.float32([0.5]), transB=1, alpha=0.5, beta=2.0)
        y = g.Softplus(linear(g, g.Gelu(y), 10))
        return g.Gemm(y, kernel(3, 10), weights(3), transB=1, beta=3.0)

    result = applied(pad_inner_channels, model, ("n", 4))
    assert nodes(result, "MatMul")[0].inputs[1].shape == (8, 16)


@pytest.mark.parametrize(
    "rest",
    [
        lambda g, y: [conv(g, y, 8), y],
        lambda g, y: [conv(g, y, 8), g.Neg(y)],
        lambda g, y: conv(g, g.Softmax(y, axis=1), 8),
        lambda g, y: conv(g, g.Reciprocal(y), 8),
        lambda g, y: conv(g, g.Add(y, weights(6)), 8),
        lambda g, y: conv(g, y, 8, group=2),
        lambda g, y: conv(g, y, 12, group=6),
        lambda g, y: linear(g, y, 8),
        lambda g, y: g.ConvTranspose(y, kernel(6, 6, 1, 1)),
    ],
)
def test_channels_that_something_else_would_see(rest):
    left_alone(pad_inner_channels, lambda g, x: rest(g, conv(g, x, 6)), IMAGE)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda g, x: linear(g, x, 1025), ("n", "t", 4)),
        (lambda g, x: linear(g, x, 1025, bias=False), (4,)),
        (lambda g, x: g.Gemm(x, kernel(1025, 4), weights(1025), transB=1, beta=2.0), ("n", 4)),
        (lambda g, x: conv(g, x, 1025), (1, 4, 2, 3)),
    ],
)
def test_wide_outputs_are_padded_and_cut(model, shape):
    last = applied(pad_wide_outputs, model, shape).graph.nodes[-1]
    assert last.op == "Slice"
    assert 1032 in last.inputs[0].shape


def test_a_wide_product_that_is_also_an_output():
    def model(g, x):
        y = linear(g, x, 1025, bias=False)
        return g.Add(y, weights(1025)), y

    applied(pad_wide_outputs, model, (2, 4))


@pytest.mark.parametrize(
    "model",
    [
        lambda g, x: linear(g, x, 1001),
        lambda g, x: linear(g, x, 1032),
        lambda g, x: g.MatMul(kernel(1025, 4), x),
        lambda g, x: g.Gemm(x, weights(4, 1025), weights(4, 1)),
    ],
)
def test_outputs_that_stay(model):
    left_alone(pad_wide_outputs, model, (4, 4))
