"""What looks like a lowering's business, and must be left alone."""

import numpy as np
import pytest

from convtool.passes import lower
from convtool.passes.driver import rewrite
from convtool.passes.rule import Target
from tests.helpers import make_graph, weights
from tests.passes.lower.lowered import lowered
from tests.passes.lower.standard_examples import fake_quantized, high, loop, places, whole_rows

F, I64 = np.float32, np.int64


def reasons(function, *specs):
    result = lowered(make_graph(function, *specs))
    return " ".join(obstacle.reason for obstacle in lower.obstacles(result.graph, Target()))


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (
            lambda g, x: fake_quantized(g, x, F(0.1), np.int8(0)),
            ["QuantizeLinear", "DequantizeLinear"],
        ),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[1, 1]), ["MaxPool"]),
        (lambda g, x: g.Resize(x, None, F([1, 1, 0.5, 1.5]), mode="linear"), ["Resize"]),
        (
            lambda g, x: g.ScatterElements(x, np.zeros((1, 1, 1, 1), I64), weights(1, 1, 1, 1)),
            ["ScatterElements"],
        ),
        (
            lambda g, x: g.MaxPool(
                x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1
            ),
            ["MaxPool"],
        ),
        (lambda g, x: g.Trilu(g.Clip(x, 1, 1), upper=0), ["Clip", "Trilu"]),
        (lambda g, x: g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], mode="wrap"), ["Pad"]),
        (lambda g, x: g.Elu(g.Elu(x, alpha=0.5), alpha=0.7), ["Elu", "Elu"]),
        (lambda g, x: g.multi("TopK", 2, x, [3]), ["TopK"]),
        (lambda g, x: g.Softmax(g.Gelu(x)), ["Gelu", "Softmax"]),
    ],
)
def test_everyday_forms_stay_as_they_are(function, ops):
    assert lowered(make_graph(function, (1, 2, 4, 4))).ops == ops


def test_a_zero_point_next_to_128_is_not_made_symmetric():
    result = lowered(make_graph(lambda g, x: fake_quantized(g, x, F(0.02), np.uint8(127)), (4, 8)))
    assert "QuantizeLinear" not in result.ops
    assert not result.counts["sign_activations"]


def test_values_that_fit_a_byte_are_not_wrapped_and_one_more_is():
    def model(limit):
        return lambda g, x: g.cast(g.cast(g.Clip(x, 0, limit), np.uint8), F)

    feed = {"x": np.int32([-3, 7, 255, 256, 999])}
    assert "Mod" not in lowered(make_graph(model(255), (np.int32, (5,))), feed).ops
    assert "Mod" in lowered(make_graph(model(256), (np.int32, (5,))), feed).ops


def test_a_long_loop_that_the_runtime_can_run_stays_a_loop():
    graph = make_graph(lambda g, x: loop(g, I64(500), lambda b, i, s: [b.Tanh(s)], x), (2, 3))
    assert lowered(graph).ops == ["Loop"]


def test_a_growing_loop_of_unknown_length_is_an_obstacle():
    def model(g, x, rounds):
        return loop(g, rounds, lambda b, i, s: [b.Concat(s, weights(1, 3), axis=0)], x)

    assert "changes its shape" in reasons(model, (2, 3), (I64, ()))


def test_a_size_that_the_gpu_computes_from_floats_is_left_to_the_runtime():
    def model(g, x):
        start = g.ArgMax(g.ReduceSum(x, [1]), axis=0, keepdims=0)
        return g.Slice(x, start, g.Add(start, 2), [0])

    assert reasons(model, (4, 3)) == ""


def test_nonzero_of_zeros_or_of_data_is_no_range():
    assert "depends on the data" in reasons(
        lambda g, x: g.NonZero(g.ConstantOfShape(g.Shape(x))), ("n",)
    )
    assert "depends on the data" in reasons(lambda g, x: g.NonZero(x), (4,))


def test_selected_values_that_interact_are_not_made_dense():
    def model(g, x):
        where = places(g, g.Greater(x, 0))
        return g.ScatterND(x, where, g.Softmax(g.GatherND(x, where)))

    assert "depends on the data" in reasons(model, (3, 4))


def test_rows_that_are_written_as_columns_are_not_made_dense():
    def model(g, x, flags):
        return whole_rows(g, x, flags, axes=(0, 2))

    assert "depends on the data" in reasons(model, (3, 3, 3), (bool, (3,)))


def test_uint64_values_that_may_use_the_top_bit_are_not_compared_as_signed():
    def model(g, x):
        return g.Greater(g.cast(x, np.uint64), np.uint64(5))

    assert "may not fit in int64" in reasons(model, (I64, (4,)))


def test_an_output_with_too_many_axes_is_an_obstacle():
    assert "10 axes" in reasons(lambda g, x: high(g, x), (2, 384))


def test_an_attribute_that_a_lowering_does_not_know_stops_it():
    graph = make_graph(lambda g, x: g.op("com.microsoft.QuickGelu", x, beta=2.0), (2, 3))
    assert not rewrite(graph, lower.EXPAND)
    assert "beta" in graph.nodes[0].notes["expand_quick_gelu"]
