import numpy as np
import pytest

import convtool
from convtool.passes.speed.channels_first import stay_channels_first
from tests.helpers import save_model, weights
from tests.passes.speed.support import applied, conv, layer_norm, left_alone, linear

LAST, FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
CUBE = (4, 4, 4, 4)  # a mix-up of axes shows only in the values


def visit(steps, back=FIRST):
    return lambda g, x: g.Transpose(steps(g, g.Transpose(x, perm=LAST)), perm=back)


def feed_forward(g, x):
    hidden = g.Gelu(linear(g, layer_norm(g, x, epsilon=0.1), 4 * x.shape[-1]))
    return g.Mul(weights(x.shape[-1], seed=2), linear(g, hidden, x.shape[-1], seed=1))


@pytest.mark.parametrize("shape", [CUBE, ("n", 4, "h", "w")])
def test_a_feed_forward_block_becomes_convolutions(shape):
    result = applied(stay_channels_first, visit(feed_forward), shape)
    assert result.ops == ["ChannelNorm", "Mul", "Add", "Conv", "Gelu", "Conv", "Mul"]


@pytest.mark.parametrize(
    "steps",
    [
        lambda g, x: g.LayerNormalization(x, weights(4), axis=3),
        lambda g, x: g.Clip(linear(g, x, 6, bias=False), None, 0.5),
        lambda g, x: g.Add(weights(1, 1, 4), g.Add(linear(g, x, 4, bias=False), 2.0)),
        lambda g, x: linear(g, g.Add(x, weights(4)), 1),
    ],
)
def test_other_chains(steps):
    assert "Transpose" not in applied(stay_channels_first, visit(steps), CUBE).ops


def test_the_bias_of_a_convolution_from_before_the_chain_stays_apart():
    def model(g, x):
        return visit(lambda g, y: layer_norm(g, g.Add(y, weights(4))))(g, conv(g, x, 4, 3))

    applied(stay_channels_first, model, CUBE)


def read_twice(g, x):
    y = layer_norm(g, g.Transpose(x, perm=LAST))
    return g.Transpose(y, perm=FIRST), y


@pytest.mark.parametrize(
    "model",
    [
        visit(feed_forward, back=[0, 3, 2, 1]),
        visit(lambda g, x: g.LayerNormalization(x, weights(4, 4), axis=2)),
        visit(lambda g, x: g.LayerNormalization(x, weights(4, 1))),
        visit(lambda g, x: g.Add(layer_norm(g, x), weights(4, 1))),
        visit(lambda g, x: g.MatMul(weights(4, 4), x)),
        visit(lambda g, x: g.MatMul(x, weights(4, 4, 4))),
        visit(lambda g, x: g.Softmax(layer_norm(g, x))),
        visit(lambda g, x: g.Relu(x)),
        lambda g, x: g.Transpose(layer_norm(g, x), perm=FIRST),
        read_twice,
    ],
)
def test_near_misses(model):
    left_alone(stay_channels_first, model, CUBE)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("scale", [1e-4, 1, 3000])
def test_in_fp16_the_norm_bears_squares_beyond_its_range(tmp_path, scale, device):
    def block(g, x):
        return visit(feed_forward)(g, conv(g, x, 32, 3, group=32, bias=False))

    model = save_model(tmp_path / "m.onnx", block, ("n", 32, "h", 16))
    inputs = [{"x": weights(n, 32, 8 * n, 16) * np.float32(scale)} for n in (1, 2)]
    job = convtool.build if device == "gpu" else convtool.optimize
    record = job(model, tmp_path / "out.onnx", inputs=inputs, precision="fp16", runtime="rtx")
    assert "stay_channels_first" in record.rewrites
    assert record.checks[-1].error < 3e-3
    assert not any("too much error" in reason for reason in record.kept.values())
