import pytest
from hypothesis import given
from hypothesis import strategies as st

import convtool
from convtool.engine import cuda
from convtool.passes.lower.short_sums import lengthen_short_sum
from tests.helpers import make_graph, rewritten, save_model, weights

LAYERS = [
    lambda g, x, w: g.MatMul(x, w),
    lambda g, x, w: g.Gemm(x, w, w[0], transB=1, alpha=0.5),
    lambda g, x, w: g.Add(x, g.Gemm(x, w)),
]


def network(depth, layer=LAYERS[1]):
    def model(g, x):
        for seed in range(depth):
            x = g.Tanh(layer(g, x, weights(x.shape[-1], x.shape[-1], seed=seed, scale=0.5)))
        return x

    return model


def lengthened(model, shape):
    return rewritten(make_graph(model, shape), [lengthen_short_sum]).counts["lengthen_short_sum"]


@given(st.integers(1, 13), st.integers(2, 7), st.sampled_from(LAYERS[:2]))
def test_every_fourth_layer_gets_a_longer_sum(depth, width, layer):
    assert lengthened(network(depth, layer), (1, width)) == depth // 4


def test_a_skip_carries_the_chain_past_a_longer_sum():
    assert lengthened(network(8, LAYERS[2]), (1, 5)) == 5


@pytest.mark.parametrize("shape", [(1, 8), (2, 5), ("n", 5), (1, 1)])
def test_near_misses(shape):
    assert not lengthened(network(8), shape)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_engine_of_a_narrow_network_is_small(device, tmp_path, monkeypatch):
    """Without the rule, it holds 23 MB of source."""
    if device == "cpu":
        monkeypatch.setattr(cuda, "find_gpu", lambda: None)
    record = convtool.build(
        save_model(tmp_path / "m.onnx", network(7), (1, 5)), tmp_path / "m.plan"
    )
    assert record.engine.size < 3e6
    assert (record.checks[-1].subject == "engine") == (device == "gpu")
