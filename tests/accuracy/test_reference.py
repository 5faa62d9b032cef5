import math

import numpy as np
import pytest

from convtool.accuracy.error import relative_error
from convtool.accuracy.reference import MOST_SAMPLES, Reference
from convtool.accuracy.samples import Samples
from convtool.errors import InputError
from convtool.options import parse_shapes
from tests.helpers import make_graph, weights

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([3e30, 4.5e30], [3e30, 4e30], 0.1),
        ([3.0, 4.5, -INF, NAN], [3.0, 4.0, -INF, NAN], 0.1),
        ([1.0, NAN], [1.0, 2.0], INF),
        ([1.0, INF], [1.0, 2.0], INF),
        ([1.0, INF], [1.0, -INF], INF),
        ([[1.0]], [1.0], INF),
        ([], [], 0),
    ],
)
def test_error_of_floats(actual, expected, error):
    assert relative_error(np.float32(actual), np.float32(expected)) == pytest.approx(error)


def test_integers_must_be_equal():
    assert relative_error(np.int64([10**9]), np.int64([10**9 + 1])) == INF
    assert relative_error(np.int32([7]), np.int64([7])) == 0


def reference_for(function, samples=None, shape="x=1x4:2x4:3x4", spec=("n", 4)):
    graph = make_graph(function, spec)
    return Reference(graph, graph, Samples(samples, graph.inputs), parse_shapes([shape]))


def test_a_dynamic_model_is_checked_at_other_shapes_than_its_samples():
    reference = reference_for(lambda g, x: g.Mul(x, 2.0), {"x": weights(2, 4)})
    right_at_two = make_graph(lambda g, x: g.Mul(x, g.cast(g.Shape(x, end=1), "f")), ("n", 4))
    check = reference.check(right_at_two, "rewrites", 1e-4)
    assert reference.is_proof
    assert (check.shapes, check.passed) == (["2x4", "1x4", "3x4"], False)


@pytest.mark.parametrize(
    ("function", "caveat"),
    [
        (lambda g, x: g.Mul(x, 1e-9), "near zero"),
        (lambda g, x: g.Add(x, g.RandomNormalLike(x)), "random"),
        (lambda g, x: g.op("acme.Magic", x), "does not run on the CPU"),
    ],
)
def test_a_check_that_says_nothing_says_so(function, caveat):
    reference = reference_for(function, {"x": weights(2, 4)})
    assert caveat in " ".join(reference.caveats)
    assert not reference.is_proof
    assert not reference.says_something


def test_generated_inputs_are_no_proof():
    reference = reference_for(lambda g, x: g.Relu(x))
    assert reference.says_something
    assert not reference.is_proof


def test_a_shape_too_large_for_the_cpu_is_left_out():
    reference = reference_for(lambda g, x: g.Relu(x), shape=f"x=1x4:1x4:{2**30}x4")
    assert len(reference.cases) == 1
    assert "too large" in " ".join(reference.caveats)


def test_many_samples_are_thinned_evenly():
    samples = [{"x": np.full((1, 4), float(index))} for index in range(100)]
    cases = reference_for(lambda g, x: g.Neg(x), samples, "x=1x4").cases
    assert len(cases) <= MOST_SAMPLES
    assert [case.inputs["x"][0, 0] for case in cases] == list(range(0, 100, 8))


def test_a_sample_on_which_the_model_fails_is_bad_input():
    with pytest.raises(InputError, match="fails on the sample"):
        reference_for(lambda g, x: g.Gather(weights(3), x), {"x": [9]}, "x=1", (np.int64, (1,)))


@pytest.mark.parametrize(
    ("subject", "passed"), [("rewrites", True), ("fp16", False), ("engine", False)]
)
def test_only_exact_rewrites_get_an_allowance_for_noise(subject, passed):
    given = weights(1, 4)
    reference = reference_for(
        lambda g, x: g.Sub(x, given * np.float32(1.00001)), {"x": given}, "x=1x4"
    )
    results = [[case.expected[0] * 1.01] for case in reference.cases]
    assert reference.compare(results, subject, "CPU", 1e-4).passed == passed


def test_rounding_noise_does_not_excuse_a_real_error():
    def floored(g, x):
        return g.Floor(x)

    reference = reference_for(floored, {"x": np.float32([[1, 2, 3, 4.5]])}, "x=1x4")
    assert not reference.check(
        make_graph(lambda g, x: g.Ceil(x), ("n", 4)), "rewrites", 1e-4
    ).passed
