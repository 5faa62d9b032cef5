import numpy as np
import onnx
import pytest

from convtool.graph.deviations import with_unsigned_weights
from convtool.graph.execute import Executable
from tests.helpers import make_graph
from tests.passes.lower.contrib_examples import ms

ONE, ZERO, SIGNED_ZERO = np.float32(1), np.uint8(0), np.int8(0)
W = np.full((16, 16), 127, np.int8)
SUM = 16 * 255 * 127  # 16 bits do not hold two of these products
COARSE = np.float32(SUM / 200)


def as_image(g, x):
    return g.Reshape(x, [-1, 16, 1, 1])


PRODUCTS = {
    "plain": (lambda g, x: g.MatMulInteger(x, W), SUM),
    "offset": (lambda g, x: g.MatMulInteger(x, W, ZERO, np.int8(-3)), 16 * 255 * 130),
    "conv": (lambda g, x: g.ConvInteger(as_image(g, x), W[..., None, None]), SUM),
    "linear": (lambda g, x: g.QLinearMatMul(x, ONE, ZERO, W, ONE, SIGNED_ZERO, COARSE, ZERO), 200),
    "linear_conv": (
        lambda g, x: g.QLinearConv(
            as_image(g, x), ONE, ZERO, W[..., None, None], ONE, SIGNED_ZERO, COARSE, ZERO
        ),
        200,
    ),
    "to_float": (lambda g, x: ms(g, "MatMulIntegerToFloat", x, W, ONE, np.ones(16, "f")), SUM),
    "dynamic": (lambda g, x: ms(g, "DynamicQuantizeMatMul", g.cast(x, np.float32), W, ONE), SUM),
    "gemm": (lambda g, x: ms(g, "QGemm", x, ONE, ZERO, W, ONE, SIGNED_ZERO), SUM),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_integer_products_are_exact(name):
    function, expected = PRODUCTS[name]
    run = Executable(make_graph(function, (np.uint8, (4, 16))))
    (actual,) = run({"x": np.full((4, 16), 255, np.uint8)})
    np.testing.assert_array_equal(actual, expected)


def test_signed_activations_keep_their_signed_weights():
    graph = make_graph(lambda g, x: g.MatMulInteger(x, W), (np.int8, (4, 16)))
    assert with_unsigned_weights(graph) is graph


@pytest.mark.skipif(onnx.__version__.startswith("1.23"), reason="its reference is wrong too")
@pytest.mark.parametrize(("op", "expected"), [("AveragePool", [2, 4, 5.5]), ("MaxPool", [3, 8, 8])])
def test_same_padding_counts_the_dilations(op, expected):
    attrs = {"kernel_shape": [3], "dilations": [2], "strides": [2], "auto_pad": "SAME_UPPER"}
    run = Executable(make_graph(lambda g, x: g.op(op, x, **attrs), (1, 1, 6)))
    (actual,) = run({"x": np.float32([[[9, 1, 9, 3, 9, 8]]])})
    np.testing.assert_allclose(actual, [[expected]])
