import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.graph.sizes import named
from convtool.passes.speed.depthwise import depthwise_in_blocks
from tests.passes.speed.support import HUGE, applied, conv, left_alone, nodes


def depthwise(size=7, **attrs):
    def model(g, x):
        usual = {"outputs": x.shape[1], "group": x.shape[1], "pads": [3] * 4}
        return conv(g, x, size=size, **usual | attrs)

    return model


@given(
    size=st.sampled_from([7, 9, 13, 19]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 13), st.integers(1, 26)),
    bias=st.booleans(),
)
def test_blocks_of_any_image(size, shape, bias):
    model = depthwise(size, pads=[size // 2] * 4, bias=bias)
    (layer,) = nodes(applied(depthwise_in_blocks, model, (HUGE, *shape)), "Conv")
    assert layer.inputs[1].shape[:2] == (32 * shape[0], 32)


@pytest.mark.parametrize("least", depthwise_in_blocks.settings)
def test_the_setting_is_the_smallest_image(least):
    rule, batch = depthwise_in_blocks.set_to(least), least // (2 * 8 * 8)
    applied(rule, depthwise(), (named("n", 1, batch), 2, 8, 8))
    left_alone(rule, depthwise(), (named("n", 1, batch - 1), 2, 8, 8))


def test_automatic_padding():
    applied(depthwise_in_blocks, depthwise(pads=None, auto_pad="SAME_UPPER"), (HUGE, 2, 9, 9))


@pytest.mark.parametrize(
    "change",
    [
        {"size": 5, "pads": [2] * 4},
        {"size": 8},
        {"size": (7, 9)},
        {"pads": [4, 3, 2, 3]},
        {"pads": [0] * 4},
        {"strides": [2, 2]},
        {"dilations": [2, 2]},
        {"outputs": 8},
        {"group": 2},
    ],
    ids=str,
)
def test_other_convs(change):
    left_alone(depthwise_in_blocks, depthwise(**change), (HUGE, 4, 9, 9))


def test_a_height_that_varies():
    left_alone(depthwise_in_blocks, depthwise(), (HUGE, 4, "h", 9))
