"""A view is right if its strides pick the same elements as NumPy does."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.graph.pattern import op, value
from convtool.passes.rule import rule
from convtool.passes.speed.views import View, materialize, selection
from tests.helpers import make_graph
from tests.passes.speed.support import applied, left_alone

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4)


def positions(view):
    found = np.array(view.offset)
    for length, stride in (run for axis in view.axes for run in axis):
        found = found[..., None] + stride * np.arange(length)
    return found.reshape(view.shape)


@st.composite
def regroupings(draw, shape):
    """Another shape of the same volume."""
    result, rest = [], math.prod(shape)
    for _ in range(draw(st.integers(0, 3))):
        result.append(draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
        rest //= result[-1]
    return [*result, rest]


@given(data=st.data(), shape=shapes)
def test_views_follow_numpy(data, shape):
    view, expected = View.of(shape), np.arange(math.prod(shape)).reshape(shape)
    for step in data.draw(st.lists(st.sampled_from("ttrrn"), min_size=3, max_size=8)):
        if step == "t":
            perm = data.draw(st.permutations(range(expected.ndim)))
            after = view.transposed(perm), expected.transpose(perm)
        elif step == "r":
            target = data.draw(regroupings(expected.shape))
            after = view.reshaped(target), expected.reshape(target)
        else:
            axis = data.draw(st.integers(0, expected.ndim - 1))
            start = data.draw(st.integers(0, expected.shape[axis] - 1))
            rows = range(start, data.draw(st.integers(start + 1, expected.shape[axis])))
            after = view.narrowed(axis, start, len(rows)), expected.take(rows, axis)
        view, expected = after if after[0] else (view, expected)
        np.testing.assert_array_equal(positions(view), expected, strict=True)


def test_a_reshape_that_strides_cannot_express():
    assert View.of([2, 3]).transposed([1, 0]).reshaped([2, 3]) is None
    assert View.of([2, 3]).reshaped([2, 2]) is None
    assert View.of([2, 3]).reshaped([2]) is None


def spelled_as(view):
    @rule(op("Gather", value("x")))
    def spell_view(g, x):
        return materialize(g, x, view)

    def model(g, x):
        return g.Gather(x, positions(view))

    return spell_view, model


@given(data=st.data(), shape=shapes)
def test_views_are_spelled_in_three_nodes(data, shape):
    view = View.of(shape).transposed(data.draw(st.permutations(range(len(shape)))))
    view = view.reshaped(data.draw(regroupings(shape))) or view
    result = applied(*spelled_as(view), (math.prod(shape),))
    assert len(result.ops) <= 3


def test_a_view_with_gaps_is_not_spelled():
    left_alone(*spelled_as(View.of([4, 3]).narrowed(1, 0, 2)), (12,))


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (lambda g, x: g.Slice(x, [-4], [99], [-1]), (1, 2, 4)),
        (lambda g, x: g.Slice(x, [0], [1]), (0, 0, 1)),
        (lambda g, x: g.Gather(x, [-1], axis=1), (1, 5, 1)),
        (lambda g, x: g.multi("Split", 3, x, [1, 2, 3], axis=-1)[2], (1, 3, 3)),
        (lambda g, x: g.Slice(x, [3], [3], [1]), None),
        (lambda g, x: g.Slice(x, [0, 0], [1, 1]), None),
        (lambda g, x: g.Slice(x, [-1], [99], [0]), None),
        (lambda g, x: g.Gather(x, [[0]], axis=1), None),
    ],
)
def test_the_range_that_a_node_selects(cut, expected):
    (result,) = make_graph(cut, ("n", 6)).outputs
    assert selection(result.producer, result) == expected
