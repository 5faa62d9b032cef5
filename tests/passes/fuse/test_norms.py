import numpy as np
import pytest
from onnx import TensorProto

from convtool.passes import cleanup
from convtool.passes.fuse import RECOGNISE
from tests.helpers import make_graph, rewritten, weights

SHAPE = ("n", 6, 8)
GAMMA, BETA = weights(8), weights(8, seed=1)
EPSILON = 0.01  # large enough for a wrong one to show


def recognised(function, spec=SHAPE, **options):
    return rewritten(
        make_graph(lambda g, x: function(g, x), spec), cleanup.RULES, RECOGNISE, **options
    )


def mean(g, x, axes=(-1,)):
    return g.ReduceMean(x, list(axes))


def deviation(g, x, axes=(-1,)):
    return g.Sqrt(g.Add(mean(g, g.Pow(x, 2.0), axes), EPSILON))


def normalized(g, x, axes=(-1,)):
    centred = g.Sub(x, mean(g, x, axes))
    return g.Div(centred, deviation(g, centred, axes))


def scale_first(g, x):
    centred = g.Sub(x, mean(g, x))
    return g.Add(g.Div(g.Mul(GAMMA, centred), deviation(g, g.Sub(x, mean(g, x)))), BETA)


def keras(g, x, version=2):
    middle = mean(g, x)
    k = g.Mul(g.Reciprocal(deviation(g, g.Sub(x, middle))), GAMMA)
    offset = g.Sub(BETA, g.Mul(middle, k)) if version == 2 else g.Add(g.Mul(g.Neg(middle), k), BETA)
    return g.Add(g.Mul(x, k), offset)


def flax(g, x):
    middle = g.Div(g.ReduceSum(x, [2]), 8.0)
    variance = g.Max(0.0, g.Sub(mean(g, g.Mul(x, x)), g.Mul(middle, middle)))
    return g.Mul(g.Sub(x, middle), g.Mul(g.Pow(g.Add(variance, EPSILON), -0.5), GAMMA))


def pooled(g, x):
    centred = g.Sub(x, g.GlobalAveragePool(x))
    variance = g.Unsqueeze(g.ReduceMean(g.Mul(centred, centred), [2], keepdims=0), [2])
    return g.Div(centred, g.Pow(g.Add(EPSILON, variance), 0.5))


LAYER_NORMS = {
    "pytorch": lambda g, x: g.Add(g.Mul(normalized(g, x), GAMMA), BETA),
    "bare": normalized,
    "two axes": lambda g, x: g.Mul(normalized(g, x, (1, 2)), weights(6, 8)),
    "scale first": scale_first,
    "keras 2": keras,
    "keras 3": lambda g, x: keras(g, x, 3),
    "flax": flax,
    "pooled": pooled,
    "second affine": lambda g, x: g.Sub(g.Div(g.LayerNormalization(x, GAMMA, BETA), 3.0), BETA),
}
RMS_NORMS = {
    "llama": lambda g, x: g.Mul(GAMMA, g.Mul(x, g.Div(1.0, deviation(g, x)))),
    "dynamo": lambda g, x: g.Mul(g.Mul(x, g.Reciprocal(deviation(g, x))), GAMMA),
    "divided": lambda g, x: g.Div(x, deviation(g, x)),
    "no epsilon": lambda g, x: g.Div(x, g.Sqrt(g.Mul(g.ReduceSumSquare(x, [2]), 1 / 8))),
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm(name):
    assert recognised(LAYER_NORMS[name]).ops == ["LayerNormalization"]


@pytest.mark.parametrize("name", RMS_NORMS)
def test_rms_norm(name):
    assert recognised(RMS_NORMS[name]).ops == ["RMSNormalization"]


def test_channels_first_layer_norm_takes_its_parameters_through_the_transpose():
    def model(g, x):
        return g.Add(g.Mul(weights(6, 1, 1), normalized(g, x, [1])), weights(6, 1, 1, seed=1))

    assert recognised(model, ("n", 6, "h", 5)).ops == [
        "Transpose",
        "LayerNormalization",
        "Transpose",
    ]


def test_casts_around_a_half_precision_norm_go():
    def model(g, x):
        wide = RMS_NORMS["divided"](g, g.Cast(x, to=TensorProto.FLOAT))
        return g.Mul(g.Cast(wide, to=TensorProto.FLOAT16), GAMMA)

    inputs = {"x": weights(2, 6, 8, scale=1000).astype(np.float16)}  # the squares overflow fp16
    result = recognised(model, (np.float16, SHAPE), inputs=inputs, tolerance=1e-3)
    assert result.ops == ["RMSNormalization"]


def test_casts_stay_if_the_parameters_need_fp32():
    def model(g, x):
        wide = g.LayerNormalization(g.Cast(x, to=TensorProto.FLOAT), GAMMA)
        return g.Cast(wide, to=TensorProto.FLOAT16)

    assert "need fp32" in recognised(model, (np.float16, SHAPE)).reasons


def mixed_axes(g, x):
    centred = g.Sub(x, mean(g, x))
    return g.Div(centred, deviation(g, centred, [1]))


def unbiased(g, x):
    centred = g.Sub(x, mean(g, x))
    return g.Div(centred, g.Sqrt(g.Div(g.ReduceSum(g.Mul(centred, centred), [2]), 7.0)))


NEAR_MISSES = {
    "unbiased": unbiased,
    "not centred": lambda g, x: g.Div(x, deviation(g, g.Sub(x, mean(g, x)))),
    "epsilon outside": lambda g, x: g.Div(x, g.Add(g.Sqrt(mean(g, g.Mul(x, x))), EPSILON)),
    "fourth power": lambda g, x: g.Div(x, g.Sqrt(mean(g, g.Pow(x, 4.0)))),
    "multiplied": lambda g, x: g.Mul(x, deviation(g, x)),
    "axis dropped": lambda g, x: g.Div(x, g.Sqrt(g.ReduceMean(g.Mul(x, x), [2], keepdims=0))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays(name):
    assert not any("Normalization" in op for op in recognised(NEAR_MISSES[name], (8, 8, 8)).ops)


def test_statistics_over_different_axes_are_no_layer_norm():
    assert "LayerNormalization" not in recognised(mixed_axes).ops


def test_a_free_size_is_given_as_the_reason():
    assert "not fixed" in recognised(normalized, (2, "n")).reasons


def test_what_a_norm_cannot_absorb_stays():
    per_row = recognised(lambda g, x: g.Mul(normalized(g, x), weights(6, 1)))
    assert per_row.ops == ["LayerNormalization", "Mul"]
    shifted = recognised(lambda g, x: g.Add(RMS_NORMS["llama"](g, x), BETA))
    assert shifted.ops == ["RMSNormalization", "Add"]


def test_a_shared_norm_keeps_its_parameters():
    def model(g, x):
        y = normalized(g, x)
        return g.Mul(y, GAMMA), g.Relu(y)

    assert recognised(model).ops == ["LayerNormalization", "Mul", "Relu"]
