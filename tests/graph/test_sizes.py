"""What is inferred about run-time sizes must hold in every run."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convtool.graph import sizes
from convtool.graph.execute import Executable
from convtool.graph.sizes import bounds, named
from tests.helpers import make_graph, noise_for
from tests.random_graphs import random_graph

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.floor_divide, operator.floordiv),
    (sizes.minimum, min),
    (sizes.broadcast_dims, lambda a, b: np.broadcast_shapes((a,), (b,))[0]),
]


def assert_sound(pairs):
    """Each pair is an inferred size and its value in one run."""
    seen = {}
    for dim, actual in pairs:
        assert bounds(dim)[0] <= actual <= bounds(dim)[1], dim
        assert seen.setdefault(dim, actual) == actual, dim


@settings(max_examples=300)
@given(st.integers(1, 9), st.integers(0, 5), st.randoms(use_true_random=True))
def test_arithmetic(n, m, random):
    pairs = [(named("n", 1, 9), n), (named("m", 0, 5), m), (1, 1), (2, 2), (3, 3)]
    for _ in range(8):
        (a, x), (b, y) = random.choices(pairs, k=2)
        symbolic, plain = random.choice(OPERATIONS)
        if symbolic is sizes.minimum and min(x, y) < 0:
            continue
        try:
            actual = plain(x, y)
        except (ValueError, ZeroDivisionError):
            continue
        pairs.append((symbolic(a, b), actual))
    assert_sound(pairs)


@pytest.mark.parametrize("seed", range(60))
def test_shapes_and_contents_in_random_graphs(seed):
    graph = random_graph(seed, length=16)
    graph.outputs = [node.output for node in graph.nodes]
    run = Executable(graph)
    for offset in (-2, 0, 1, 8):  # from a size of 1 on
        feed = noise_for(graph, seed=max(offset, 0))
        if offset < 0:
            feed["x"] = feed["x"][
                tuple(slice(d if isinstance(d, int) else 1) for d in graph.inputs[0].shape)
            ]
        pairs = list(zip(graph.inputs[0].shape, feed["x"].shape, strict=True))
        for tensor, values in zip(graph.outputs, run(feed), strict=True):
            assert tensor.dtype == values.dtype
            pairs += zip(tensor.shape, values.shape, strict=True)
            if tensor.contents is not None and values.dtype == np.int64:
                pairs += zip(tensor.contents.ravel().tolist(), values.ravel().tolist(), strict=True)
        assert_sound(pairs)


def test_sizes_that_are_always_equal_compare_equal():
    n, m = named("n", 1, 9), named("m", 1, 9)
    assert (n + m) * (n - m) == n * n - m * m
    assert 12 * n * m // (4 * m) == 3 * n
    assert n // 2 * 2 != n
    assert sizes.unknown() != sizes.unknown()


def test_heads_split_and_merged_give_the_input_shape_again():
    def model(g, x):
        split = g.Reshape(x, g.Concat(g.Shape(x, end=2), [3, -1], axis=0))
        return g.Reshape(split, [0, -1, 12])

    graph = make_graph(model, ("batch", "length", 12))
    assert graph.outputs[0].shape == graph.inputs[0].shape


def test_a_node_that_cannot_run_says_why():
    (node,) = make_graph(lambda g, a, b: g.Add(a, b), (2, 3), (4,)).nodes
    assert node.problem == "the sizes 3 and 4 do not match"
