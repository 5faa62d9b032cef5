import numpy as np
import pytest

from convtool.graph.sizes import named
from convtool.passes import cleanup, speed
from convtool.passes.speed.squeeze_excite import (
    average_before_widening,
    average_channels_last,
    average_in_windows,
    gate_as_gemm,
    merge_gate_and_skip,
)
from tests.helpers import make_graph, rewritten
from tests.passes.speed.support import HUGE, applied, conv, left_alone, nodes

AVERAGES = [
    lambda g, x: g.GlobalAveragePool(x),
    lambda g, x: g.ReduceMean(x, [2, 3]),
    lambda g, x: g.ReduceMean(x, [-1, -2], keepdims=0),
]


def test_the_skip_joins_a_small_gate():
    def model(g, x, gate):
        return g.Add(g.Mul(gate, x), x)

    assert applied(merge_gate_and_skip, model, ("n", 4, 5, 5), ("n", 4, 1, 1)).ops == ["Add", "Mul"]
    left_alone(merge_gate_and_skip, model, (2, 4, 5, 5), (2, 4, 5, 5))


def test_a_skip_that_stays():
    def exposed(g, x, gate):
        gated = g.Mul(x, gate)
        return g.Add(x, gated), gated

    left_alone(merge_gate_and_skip, exposed, (4, 5), (4, 1))
    left_alone(merge_gate_and_skip, lambda g, x, a: g.Add(g.Relu(x), g.Mul(x, a)), (4, 5), (4, 1))


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("bias", [False, True])
def test_the_average_is_taken_of_the_fewer_channels(average, bias):
    def model(g, x):
        y = conv(g, x, 6, bias=bias)
        return average(g, y), y

    result = applied(average_before_widening, model, ("n", 3, "h", "w"))
    assert nodes(result, "GlobalAveragePool")[0].inputs[0].name == "x"


@pytest.mark.parametrize(
    "change",
    [{"outputs": 4}, {"size": 3}, {"pads": [1] * 4}, {"strides": [2, 2]}, {"group": 2}],
    ids=str,
)
def test_averages_that_stay_after_their_conv(change):
    def model(g, x):
        return g.GlobalAveragePool(conv(g, x, **{"outputs": 6} | change))

    left_alone(average_before_widening, model, (2, 4, 5, 5))


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize(
    ("image", "window"),
    [((7, 7), [7, 7]), ((16, 21), [8, 7]), ((17, 15), [1, 5]), ((1, 22), [1, 2])],
)
def test_large_images_are_averaged_in_windows(average, image, window):
    result = applied(average_in_windows, average, (HUGE, 2, *image))
    assert [node.attrs["kernel_shape"] for node in nodes(result, "AveragePool")] == [window]


@pytest.mark.parametrize("least", average_in_windows.settings)
def test_the_setting_is_the_smallest_image(least):
    rule, batch = average_in_windows.set_to(least), least // (2 * 16 * 16)
    applied(rule, AVERAGES[0], (named("n", 1, batch), 2, 16, 16))
    left_alone(rule, AVERAGES[0], (named("n", 1, batch - 1), 2, 16, 16))


@pytest.mark.parametrize(
    "spec",
    [
        (HUGE, 2, 17, 19),
        (HUGE, 2, "h", 16),
        (np.int32, (HUGE, 2, 16, 16)),
        (np.float64, (HUGE, 2, 16, 16)),
    ],
    ids=str,
)
def test_images_that_have_no_windows(spec):
    left_alone(average_in_windows, AVERAGES[1], spec)


@pytest.mark.parametrize("average", AVERAGES)
def test_averages_go_channels_last(average):
    assert applied(average_channels_last, average, ("n", 3, "h", "w")).ops[0] == "Transpose"


@pytest.mark.parametrize(
    "rule",
    [average_before_widening, average_in_windows, average_channels_last],
    ids=lambda rule: rule.name,
)
@pytest.mark.parametrize(
    ("axes", "image"), [([1, 2], (4, 4)), ([3], (4, 4)), (None, (4, 4)), ([2, 3], (4, 4, 4))]
)
def test_other_means(rule, axes, image):
    left_alone(rule, lambda g, x: g.ReduceMean(conv(g, x, 6), axes), (HUGE, 3, *image))


@pytest.mark.parametrize("bias", [False, True])
def test_a_conv_of_one_pixel_is_a_gemm(bias):
    assert (
        "Gemm" in applied(gate_as_gemm, lambda g, x: conv(g, x, 6, bias=bias), ("n", 4, 1, 1)).ops
    )


@pytest.mark.parametrize(("width", "attrs"), [("w", {}), (1, {"group": 2}), (1, {"pads": [1] * 4})])
def test_convs_that_are_no_gemm(width, attrs):
    left_alone(gate_as_gemm, lambda g, x: conv(g, x, 6, **attrs), (2, 4, 1, width))


def test_a_whole_block():
    def model(g, x):
        gate = g.Sigmoid(conv(g, g.Relu(conv(g, g.GlobalAveragePool(x), 2)), 8))
        return g.Mul(x, gate)

    result = rewritten(make_graph(model, (HUGE, 8, 16, 16)), [*cleanup.RULES, *speed.RESPELL])
    assert result.ops == [
        *("AveragePool", "Transpose", "ReduceMean"),
        *("Gemm", "Relu", "Gemm", "Sigmoid", "Unsqueeze", "Mul"),
    ]
