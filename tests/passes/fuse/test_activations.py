import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.options import Options
from convtool.passes import cleanup
from convtool.passes.fuse import RECOGNISE
from convtool.passes.rule import Target
from tests.helpers import make_graph, rewritten, weights

SHAPE = ("n", 4, 8)
ROOT2, K = math.sqrt(2), math.sqrt(2 / math.pi)
SLOPES = weights(4, 1)


def recognised(function, *specs, **options):
    graph = make_graph(function, *specs or [SHAPE])
    if not specs:  # wide enough to reach every straight part
        options["inputs"] = {"x": weights(3, 4, 8, scale=5)}
    return rewritten(graph, cleanup.RULES, RECOGNISE, **options)


def erf_gate(g, x, root=ROOT2):
    return g.Add(g.Erf(g.Div(x, root)), 1.0)


def tanh_gate(g, inner):
    return g.Add(1.0, g.Tanh(inner))


def cubic(g, x, cube, factor=0.044715):
    return g.Mul(K, g.Add(x, g.Mul(factor, cube)))


def relu6(g, x):
    return g.Clip(x, 0.0, 6.0)


SPELLINGS = {
    "Gelu": {
        "pytorch": lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5),
        "half first": lambda g, x: g.Mul(g.Mul(x, 0.5), erf_gate(g, x)),
        "dynamo": lambda g, x: g.Mul(x, g.Mul(0.5, erf_gate(g, x))),
        "five digits": lambda g, x: g.Div(g.Mul(erf_gate(g, x, 1.41421), x), 2.0),
        "keras": lambda g, x: g.Mul(x, g.Add(0.5, g.Mul(0.5, g.Erf(g.Mul(x, 1 / ROOT2))))),
        "erfc": lambda g, x: g.Mul(g.Mul(0.5, x), g.Sub(1.0, g.Erf(g.Mul(g.Neg(x), 1 / ROOT2)))),
        "new": lambda g, x: g.Mul(g.Mul(0.5, x), tanh_gate(g, cubic(g, x, g.Pow(x, 3.0)))),
        "cube": lambda g, x: g.Mul(0.5, g.Mul(x, tanh_gate(g, cubic(g, x, g.Mul(x, g.Mul(x, x)))))),
        "fast": lambda g, x: g.Mul(
            g.Mul(0.5, x),
            tanh_gate(g, g.Mul(g.Mul(x, 0.7978845608), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x)))),
        ),
        "sigmoid": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(2.0, cubic(g, x, g.Pow(x, 3.0))))),
    },
    "Swish": {
        "silu": lambda g, x: g.Mul(g.Sigmoid(x), x),
        "quick gelu": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(1.702, x))),
        "divided": lambda g, x: g.Mul(x, g.Sigmoid(g.Div(x, 4.0))),
        "exp": lambda g, x: g.Div(x, g.Add(1.0, g.Exp(g.Neg(x)))),
        "opset 24": lambda g, x: g.Swish(x, alpha=1.5),
    },
    "HardSwish": {
        "paddle": lambda g, x: g.Div(g.Mul(x, relu6(g, g.Add(x, 3.0))), 6.0),
        "gate first": lambda g, x: g.Mul(x, g.Div(relu6(g, g.Add(x, 3.0)), 6.0)),
        "x first": lambda g, x: g.Mul(g.Mul(x, 1 / 6), relu6(g, g.Add(3.0, x))),
        "hard-sigmoid": lambda g, x: g.Mul(x, g.HardSigmoid(x)),
        "min and relu": lambda g, x: g.Div(g.Mul(x, g.Min(g.Relu(g.Add(x, 3.0)), 6.0)), 6.0),
        "centred": lambda g, x: g.Div(g.Mul(x, g.Add(g.Clip(x, -3.0, 3.0), 3.0)), 6.0),
        "standard": lambda g, x: g.HardSwish(x),
    },
    "Mish": {
        "softplus": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
        "log": lambda g, x: g.Mul(g.Tanh(g.Log(g.Add(1.0, g.Exp(x)))), x),
        "threshold": lambda g, x: g.Mul(x, g.Tanh(g.Where(g.Greater(x, 20.0), x, g.Softplus(x)))),
    },
    "Sigmoid": {
        "divided": lambda g, x: g.Div(1.0, g.Add(g.Exp(g.Mul(x, -1.0)), 1.0)),
        "reciprocal": lambda g, x: g.Reciprocal(g.Add(1.0, g.Exp(g.Neg(x)))),
    },
    "HardSigmoid": {
        "relu6": lambda g, x: g.Div(relu6(g, g.Add(x, 3.0)), 6.0),
        "keras": lambda g, x: g.Clip(g.Add(g.Mul(x, 0.2), 0.5), 0.0, 1.0),
        "min and max": lambda g, x: g.Max(g.Min(g.Add(g.Mul(x, 0.3), 0.4), 1.0), 0.0),
        "centred": lambda g, x: g.Add(g.Div(g.Clip(x, -2.0, 2.0), 4.0), 0.5),
    },
    "Relu": {
        "max": lambda g, x: g.Max(0.0, x),
        "clip": lambda g, x: g.Clip(x, 0.0),
        "old clip": lambda g, x: g.Clip(x, 0.0, 3.4028235e38),
        "where": lambda g, x: g.Where(g.Greater(x, 0.0), x, 0.0),
        "twice": lambda g, x: g.Relu(g.Relu(x)),
    },
    "Clip": {
        "relu6": lambda g, x: g.Min(g.Relu(x), 6.0),
        "max of min": lambda g, x: g.Max(g.Min(x, 2.5), -1.0),
        "difference": lambda g, x: g.Sub(g.Relu(x), g.Relu(g.Sub(x, 6.0))),
    },
    "LeakyRelu": {
        "max": lambda g, x: g.Max(g.Mul(0.1, x), x),
        "min": lambda g, x: g.Min(g.Mul(3.0, x), x),
        "where": lambda g, x: g.Where(g.Less(x, 0.0), g.Mul(x, 0.2), x),
        "two relus": lambda g, x: g.Sub(g.Relu(x), g.Mul(0.3, g.Relu(g.Neg(x)))),
        "abs": lambda g, x: g.Add(g.Mul(x, 0.6), g.Mul(g.Abs(x), 0.4)),
        "one slope": lambda g, x: g.PRelu(x, [0.25]),
    },
    "PRelu": {
        "keras": lambda g, x: g.Add(g.Relu(x), g.Mul(-SLOPES, g.Relu(g.Neg(x)))),
        "min": lambda g, x: g.Add(g.Max(x, 0.0), g.Mul(SLOPES, g.Min(x, 0.0))),
        "abs": lambda g, x: g.Add(g.Relu(x), g.Mul(g.Mul(SLOPES, g.Sub(x, g.Abs(x))), 0.5)),
        "where": lambda g, x: g.Where(g.GreaterOrEqual(x, 0.0), x, g.Mul(x, SLOPES)),
    },
}


@pytest.mark.parametrize(("op", "name"), [(op, n) for op, each in SPELLINGS.items() for n in each])
def test_each_spelling_becomes_one_node(op, name):
    assert recognised(SPELLINGS[op][name]).ops == [op]


NEAR_MISSES = {
    "erf slope": lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x, 1.41)), 0.5),
    "erf offset": lambda g, x: g.Mul(x, g.Add(g.Erf(g.Div(x, ROOT2)), 1.01)),
    "erfc of x": lambda g, x: g.Mul(x, g.Sub(1.0, g.Erf(g.Div(x, ROOT2)))),
    "cubic factor": lambda g, x: g.Mul(x, tanh_gate(g, cubic(g, x, g.Pow(x, 3.0), 0.0447))),
    "square": lambda g, x: g.Mul(x, tanh_gate(g, cubic(g, x, g.Pow(x, 2.0)))),
    "other gate input": lambda g, x: g.Mul(x, g.Sigmoid(g.Cos(x))),
    "shifted sigmoid": lambda g, x: g.Mul(x, g.Sigmoid(g.Add(x, 1.0))),
    "raised sigmoid": lambda g, x: g.Mul(x, g.Add(g.Sigmoid(x), 1.0)),
    "beta per channel": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, SLOPES))),
    "gate from 1": lambda g, x: g.Mul(x, g.Clip(g.Add(x, 3.0), 1.0, 6.0)),
    "low threshold": lambda g, x: g.Mul(x, g.Tanh(g.Where(g.Greater(x, 2.0), x, g.Softplus(x)))),
    "two plus exp": lambda g, x: g.Reciprocal(g.Add(2.0, g.Exp(x))),
    "ends at 1.2": lambda g, x: g.Div(relu6(g, g.Add(x, 3.0)), 5.0),
    "floor above 0": lambda g, x: g.Max(x, 0.5),
    "disjoint clamps": lambda g, x: g.Min(g.Max(x, 2.0), 1.0),
    "rising difference": lambda g, x: g.Sub(g.Relu(x), g.Relu(g.Add(x, 6.0))),
    "kink off zero": lambda g, x: g.Where(g.Greater(x, 1.0), x, g.Mul(x, 0.1)),
    "steep side": lambda g, x: g.Max(x, g.Mul(x, 2.0)),
    "slope adds an axis": lambda g, x: g.Max(x, g.Mul(x, np.full((2, 1, 1, 1), 0.1, "f"))),
    "slopes per channel": lambda g, x: g.PRelu(x, SLOPES),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    assert not recognised(NEAR_MISSES[name]).counts.keys() & {rule.name for rule in RECOGNISE}


def test_a_wrong_constant_is_given_as_the_reason():
    assert "not those of GELU" in recognised(NEAR_MISSES["erf slope"]).reasons


def test_a_gate_that_is_needed_elsewhere_stays():
    def model(g, x):
        gate = g.Sigmoid(x)
        return g.Mul(x, gate), gate

    result = recognised(model)
    assert result.ops == ["Sigmoid", "Mul"]
    assert "also needed elsewhere" in result.reasons


def test_other_factors_of_the_product_stay():
    result = recognised(lambda g, x, up: g.Mul(g.Mul(x, up), g.Sigmoid(x)), SHAPE, SHAPE)
    assert result.ops == ["Swish", "Mul"]


def test_the_input_may_be_a_scaled_tensor_itself():
    result = recognised(lambda g, x: SPELLINGS["Gelu"]["half first"](g, g.Mul(x, 3.0)))
    assert result.ops == ["Mul", "Gelu"]


def test_the_new_node_names_the_layers_behind_it():
    (node,) = recognised(SPELLINGS["HardSwish"]["paddle"]).graph.nodes
    assert sorted(node.origin) == ["Add_0", "Clip_1", "Div_3", "Mul_2"]


@pytest.mark.parametrize("name", ["pytorch", "new", "fast"])
def test_constants_rounded_to_half_precision_still_match(name):
    result = recognised(SPELLINGS["Gelu"][name], (np.float16, SHAPE), tolerance=2e-3)
    assert result.ops == ["Gelu"]


def test_one_slope_stays_a_prelu_for_the_plugin():
    target = Target(options=Options(plugins=["prelu"]))
    assert recognised(SPELLINGS["LeakyRelu"]["one slope"], target=target).ops == ["PRelu"]


def test_integers_are_no_activations():
    assert recognised(lambda g, x: g.Max(x, 0), (np.int64, SHAPE)).ops == ["Max"]


@given(st.floats(-4, 4), st.floats(0.5, 8), st.floats(0.5, 8))
def test_hard_swish_with_any_constants(offset, top, divisor):
    result = recognised(
        lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, offset), 0.0, top)), divisor), tolerance=5e-5
    )
    assert result.ops in (["HardSwish"], ["HardSwish", "Mul"])
