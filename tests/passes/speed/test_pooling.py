import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes.speed import pooling
from tests.helpers import make_graph, rewritten


def pooled(shape=("n", 9, 8, 4), activation="Relu", perm=(0, 3, 1, 2), **attrs):
    def function(g, x):
        image = g.Transpose(g.op(activation, x), perm=list(perm))
        return g.MaxPool(image, **{"kernel_shape": [3, 3], "pads": [1] * 4} | attrs)

    return rewritten(make_graph(function, shape), pooling.RULES, tolerance=0)


@given(st.data())
def test_any_small_window_becomes_a_maximum_of_slices(data):
    pair = st.lists(st.integers(1, 3), min_size=2, max_size=2)
    kernel, strides = data.draw(pair), data.draw(pair)
    pads = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    shape = ("n", data.draw(st.integers(3, 9)), data.draw(st.integers(3, 9)), 2)
    assert "MaxPool" not in pooled(shape, kernel_shape=kernel, strides=strides, pads=pads).ops


def test_negative_values_are_fine_where_nothing_is_padded():
    assert "MaxPool" not in pooled(activation="Neg", pads=[0] * 4).ops


@pytest.mark.parametrize(
    "change",
    [
        {"activation": "Neg"},
        {"perm": (0, 3, 2, 1)},
        {"shape": (1, "h", 8, 4)},
        {"kernel_shape": [5, 5]},
        {"dilations": [2, 2]},
        {"ceil_mode": 1, "strides": [2, 2]},
    ],
    ids=str,
)
def test_near_misses_stay(change):
    assert "MaxPool" in pooled(**change).ops
