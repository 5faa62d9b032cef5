import pytest

from convtool.passes.speed.long_sums import split_long_convs, split_long_matmuls
from tests.helpers import weights
from tests.passes.speed.support import HUGE, applied, conv, kernel, left_alone, linear, nodes


@pytest.mark.parametrize("parts", split_long_matmuls.settings)
@pytest.mark.parametrize("rows", [(17,), (2, 9), ("n", 5), (1, "t")], ids=str)
def test_a_long_matmul_is_split(parts, rows):
    rule = split_long_matmuls.set_to(parts)
    result = applied(rule, lambda g, x: linear(g, x, 5), (*rows, 1536))
    assert nodes(result, "MatMul")[0].inputs[1].shape == (parts, 1536 // parts, 5)


@pytest.mark.parametrize("bias", [(5,), (17, 1), ()])
def test_a_long_gemm_is_split(bias):
    def model(g, x):
        return g.Gemm(x, kernel(5, 1536), weights(*bias), transB=1, beta=2.0)

    applied(split_long_matmuls, model, (17, 1536))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda g, x: linear(g, x, 5), (17, 1024)),
        (lambda g, x: linear(g, x, 5), (17, 1537)),
        (lambda g, x: linear(g, x, 5), (15, 1536)),
        (lambda g, x: linear(g, x, 5), (HUGE, 1536)),
        (lambda g, x: linear(g, x, 5), ("n", "t", 1536)),
        (lambda g, x: g.Gemm(x, weights(1536, 5), alpha=0.5), (17, 1536)),
        (lambda g, x: g.Gemm(x, weights(1536, 5), transA=1), (1536, 17)),
        (lambda g, x: g.MatMul(weights(17, 1536), x), (1536, 17)),
    ],
)
def test_matmuls_that_stay_whole(model, shape):
    left_alone(split_long_matmuls, model, shape)


@pytest.mark.parametrize("parts", split_long_convs.settings)
@pytest.mark.parametrize(
    "attrs",
    [{"pads": [1, 0, 2, 1], "strides": [1, 2]}, {"auto_pad": "SAME_LOWER", "bias": False}],
    ids=str,
)
def test_a_long_conv_is_split(parts, attrs):
    rule = split_long_convs.set_to(parts)
    result = applied(rule, lambda g, x: conv(g, x, 3, (2, 3), **attrs), ("n", 256, 4, 5))
    assert nodes(result, "Conv")[0].attrs["group"] == parts


@pytest.mark.parametrize(
    ("attrs", "shape"),
    [
        ({"size": 1}, (2, 256, 5, 5)),
        ({}, (2, 130, 5, 5)),
        ({}, (1, 256, 5, 5)),
        ({}, (HUGE, 256, 5, 5)),
        ({"group": 2}, (2, 256, 5, 5)),
        ({"dilations": [2, 2]}, (2, 256, 8, 8)),
    ],
)
def test_convs_that_stay_whole(attrs, shape):
    left_alone(split_long_convs, lambda g, x: conv(g, x, 4, **{"size": 3} | attrs), shape)
