import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.accuracy.emulate import emulated
from convtool.graph.ir import BFLOAT16, FLOAT16
from convtool.passes.fuse import GROUP, RECOGNISE
from tests.helpers import make_graph, rewritten, weights


def run(function, x):
    return emulated(make_graph(function, (x.dtype, x.shape)))({"x": x})[0]


def test_fp16_overflows():
    def model(g, x):
        half = g.cast(x, FLOAT16)
        return g.cast(g.Sqrt(g.Mul(half, half)), np.float32)

    assert run(model, np.float32([1000.3, 100.3, 1e-5])).tolist() == [np.inf, 100.3125, 0]


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
@given(seed=st.integers(0, 99), scale=st.sampled_from([1e-3, 1, 200]))
def test_every_node_rounds_as_numpy_does(dtype, seed, scale):
    x, c = (weights(50, seed=s, scale=scale).astype(dtype) for s in (seed, seed + 1))
    with np.errstate(over="ignore"):
        expected = ((x * c + x) - c).astype(np.float32)
    np.testing.assert_array_equal(run(lambda g, x: g.Sub(g.Add(g.Mul(x, c), x), c), x), expected)


def test_sums_inside_an_operator_keep_fp32():
    ones = np.ones((1, 4096), FLOAT16)  # a running sum in fp16 would stop at 2048
    assert run(lambda g, x: g.MatMul(x, ones.T), ones).item() == 4096


def test_an_overflow_inside_a_fused_node_shows():
    graph = make_graph(lambda g, x: g.Clip(g.Mul(x, x), 1.0), (FLOAT16, (1,)))
    fused = rewritten(graph, RECOGNISE, GROUP)
    assert fused.ops == ["Mul+Clip"]
    assert emulated(fused.graph)({"x": np.float16([300])})[0] == np.inf
