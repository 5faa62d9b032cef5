import numpy as np

from convtool.accuracy.emulate import emulated
from convtool.passes.speed.approximations import tanh_gelu
from tests.passes.speed.support import applied, left_alone


def test_tanh_gelu_is_as_close_as_it_says():
    inputs = {"x": np.linspace(-8, 8, 1001, dtype=np.float32)}
    exact = left_alone(tanh_gelu, lambda g, x: g.Mul(x, _normal_cdf(g, x)), (1001,), inputs=inputs)
    result = applied(tanh_gelu, lambda g, x: g.Gelu(x), (1001,), inputs=inputs, tolerance=1e-3)
    (expected,), (actual,) = (emulated(r.graph)(inputs) for r in (exact, result))
    assert 1e-4 < np.abs(actual - expected).max() < 5e-4


def _normal_cdf(g, x):
    return g.Mul(g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0), 0.5)


def test_a_gelu_that_is_approximate_already():
    left_alone(tanh_gelu, lambda g, x: g.Gelu(x, approximate="tanh"), (4,))
