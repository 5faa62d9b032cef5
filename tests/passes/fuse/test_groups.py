import numpy as np
import pytest

from convtool.passes.fuse import GROUP, RECOGNISE
from tests.helpers import make_graph, rewritten, weights

IMAGE = ("n", 4, 5, 5)
ACTIVATIONS = {
    **{
        op: lambda g, x, op=op: g.op(op, x)
        for op in "Relu Sigmoid Tanh Gelu Mish LeakyRelu HardSigmoid HardSwish".split()
    },
    "Swish": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "Clip": lambda g, x: g.Clip(x, 0.0, 6.0),
    "PRelu": lambda g, x: g.PRelu(x, weights(4, 1, 1)),
}
LAYERS = {
    "Conv": lambda g, x: g.Conv(x, weights(4, 2, 3, 3), weights(4), group=2, pads=[1] * 4),
    "ConvTranspose": lambda g, x: g.ConvTranspose(x, weights(4, 4, 1, 1)),
    "MatMul+Add": lambda g, x: g.Add(weights(5), g.MatMul(x, weights(5, 5))),
}


def grouped(function, *specs):
    return rewritten(make_graph(function, *specs or [IMAGE]), RECOGNISE, GROUP)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("layer", LAYERS)
def test_layer_and_activation(layer, activation):
    apply, activate = LAYERS[layer], ACTIVATIONS[activation]
    assert grouped(lambda g, x: activate(g, apply(g, x))).ops == [f"{layer}+{activation}"]
    residual = grouped(lambda g, x: activate(g, g.Add(x, apply(g, x))))
    assert residual.ops == [f"{layer}+Add+{activation}"]


def test_gemm():
    result = grouped(lambda g, x: g.Relu(g.Gemm(x, weights(4, 3), weights(3))), ("n", 4))
    assert result.ops == ["Gemm+Relu"]


@pytest.mark.parametrize("activation", ["Relu", "Swish", "PRelu"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
def test_elementwise_and_activation(op, activation):
    result = grouped(lambda g, a, b: ACTIVATIONS[activation](g, g.op(op, a, b)), (4, 1, 1), IMAGE)
    assert result.ops == [f"{op}+{activation}"]


def test_a_result_that_is_needed_elsewhere_is_not_swallowed():
    def model(g, x):
        y = LAYERS["Conv"](g, x)
        return g.Relu(y), y

    result = grouped(model)
    assert result.ops == ["Conv", "Relu"]
    assert "also needed elsewhere" in result.reasons


def test_of_two_layers_before_a_sum_the_private_one_is_taken():
    def model(g, x):
        shared = LAYERS["ConvTranspose"](g, x)
        return g.Relu(g.Add(shared, LAYERS["Conv"](g, shared)))

    assert grouped(model).ops == ["ConvTranspose", "Conv+Add+Relu"]


def test_a_group_ends_at_its_activation():
    result = grouped(lambda g, x: g.Tanh(g.Add(x, g.Relu(LAYERS["Conv"](g, x)))))
    assert result.ops == ["Conv+Relu", "Add+Tanh"]


def test_a_residual_that_broadcasts_the_layer_is_elementwise():
    result = grouped(lambda g, x: g.Relu(g.Add(x, g.Conv(x, weights(4, 4, 5, 5)))))
    assert result.ops == ["Conv", "Add+Relu"]


def test_index_arithmetic_is_not_fused():
    assert grouped(lambda g, x: g.Clip(g.Add(x, 1), 0, 1), (np.int64, (3,))).ops == ["Add", "Clip"]
