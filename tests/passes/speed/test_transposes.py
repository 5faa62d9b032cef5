import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes import cleanup, speed
from convtool.passes.speed.transposes import (
    activate_before_moving,
    shorten_layout_chain,
    sink_transposes,
    stay_sequence_first,
)
from tests.helpers import make_graph, rewritten, weights
from tests.passes.speed.attentions import bert
from tests.passes.speed.support import applied, conv, layer_norm, left_alone, linear

LAST, FIRST, SWAP = [0, 2, 3, 1], [0, 3, 1, 2], [1, 0, 2]
CUBE = (3, 3, 3, 3)  # a mix-up of axes shows only in the values


def tokens_and_back(perm):
    def model(g, x):
        tokens = g.Transpose(g.Reshape(x, [0, 3, 9]), perm=[0, 2, 1])
        return g.Transpose(g.Reshape(tokens, [0, 3, 3, 3]), perm=perm)

    return model


def test_transposes_that_undo_each_other_across_a_reshape():
    assert "Transpose" not in applied(shorten_layout_chain, tokens_and_back(FIRST), CUBE).ops
    applied(shorten_layout_chain, tokens_and_back(FIRST), ("n", 3, 3, 3))


@pytest.mark.parametrize("perm", [LAST, [0, 3, 2, 1]])
def test_transposes_that_do_not_undo_each_other(perm):
    left_alone(shorten_layout_chain, tokens_and_back(perm), CUBE)


MOVES = [
    lambda g, y: g.Transpose(y, perm=LAST),
    lambda g, y: g.DepthToSpace(y, blocksize=2, mode="CRD"),
    lambda g, y: g.Transpose(g.Reshape(y, [0, 4, -1]), perm=[0, 2, 1]),
    lambda g, y: g.Unsqueeze(g.Flatten(y), [0]),
]


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(
    "act", [lambda g, y: g.Elu(y, alpha=0.3), lambda g, y: g.Clip(y, None, 0.5)]
)
def test_an_activation_moves_up_to_its_conv(move, act):
    result = applied(activate_before_moving, lambda g, x: act(g, move(g, conv(g, x, 4))), CUBE)
    assert result.ops[1] in ("Elu", "Clip")


def test_activations_that_stay():
    def exposed(g, x):
        y = conv(g, x, 4)
        return g.Relu(g.Flatten(y)), y

    left_alone(activate_before_moving, exposed, CUBE)
    left_alone(activate_before_moving, lambda g, x: g.Relu(g.Flatten(g.Neg(x))), CUBE)
    left_alone(activate_before_moving, lambda g, x: g.Softmax(g.Flatten(conv(g, x, 4))), CUBE)


@pytest.mark.parametrize(
    "step",
    [
        lambda g, y: g.Relu(y),
        lambda g, y: g.Clip(y, 0.0, 0.5),
        lambda g, y: g.Clip(y, np.float32([0]), np.float32([0.5])),
        lambda g, y: g.Mul(y, weights(3)),
        lambda g, y: g.Sub(weights(3, 1, 3), y),
        lambda g, y: g.Pow(y, np.int64([1, 2, 3])),
        lambda g, y: g.Where(g.Greater(y, weights(3, 1)), y, g.Neg(y)),
    ],
)
def test_transposes_sink_until_they_cancel(step):
    def model(g, x):
        return g.Transpose(step(g, g.Transpose(x, perm=LAST)), perm=FIRST)

    assert "Transpose" not in applied(sink_transposes, model, ("n", 3, 3, 3)).ops


@pytest.mark.parametrize(
    "step",
    [
        lambda g, x, y: g.Add(y, x),
        lambda g, x, y: g.Add(y, g.Transpose(x, perm=FIRST)),
        lambda g, x, y: g.Add(y, weights(2, 1, 1, 1, 1)),
        lambda g, x, y: g.Softmax(y),
        lambda g, x, y: layer_norm(g, y),
        lambda g, x, y: linear(g, y, 3),
        lambda g, x, y: [g.Relu(y), y],
        lambda g, x, y: [g.Relu(y), g.Softmax(y)],
    ],
)
def test_transposes_that_stay(step):
    left_alone(sink_transposes, lambda g, x: step(g, x, g.Transpose(x, perm=LAST)), CUBE)


@pytest.mark.parametrize(
    "step",
    [
        lambda g, y: layer_norm(g, y, axis=1),
        lambda g, y: g.MatMul(y, weights(3, 3, 3)),
        lambda g, y: g.MatMul(y, weights(3)),
        lambda g, y: g.MatMul(weights(3, 3), y),
    ],
)
def test_layers_that_see_more_than_the_last_axis(step):
    left_alone(stay_sequence_first, lambda g, x: step(g, g.Transpose(x, perm=SWAP)), (3, 3, 3))


@pytest.mark.parametrize("shape", [(4, 4, 8), ("n", "t", 8)], ids=str)
def test_a_stream_stays_sequence_first_from_block_to_block(shape):
    def model(g, x):
        for seed in range(3):
            x = g.Add(x, linear(g, bert(g, layer_norm(g, x)), 8, seed=seed))
            x = g.Add(x, linear(g, g.Gelu(linear(g, layer_norm(g, x), 16)), 8, seed=seed))
        return x

    stages = [[*cleanup.RULES, *rules] for rules in (speed.RESHAPE, [stay_sequence_first])]
    result = rewritten(make_graph(model, shape), *stages)
    assert sum(node.attrs.get("perm") == SWAP for node in result.graph.nodes) <= 3


STEPS = [
    lambda g, y, other: g.Tanh(y),
    lambda g, y, other: g.Add(y, other),
    lambda g, y, other: g.Sub(other, linear(g, y, 3)),
    lambda g, y, other: g.Mul(y, weights(3, 1)),
    lambda g, y, other: g.Add(weights(3, 1, 3), y),
    lambda g, y, other: layer_norm(g, y, epsilon=0.1),
    lambda g, y, other: linear(g, y, 3),
    lambda g, y, other: g.Softmax(y, axis=0),
    lambda g, y, other: g.Reshape(g.Transpose(g.Reshape(y, [9, 3])), [3, 3, 3]),
]


@given(
    steps=st.lists(
        st.tuples(
            st.sampled_from([SWAP, SWAP, None, None, [2, 0, 1], [1, 2, 0], [0, 2, 1]]),
            st.sampled_from(STEPS),
            st.integers(0, 8),
        ),
        min_size=3,
        max_size=8,
    ),
    exposed=st.integers(1, 8),
)
def test_any_mix_of_transposes_and_layers(steps, exposed):
    def model(g, x):
        tensors = [x]
        for perm, step, other in steps:
            tensors += [g.Transpose(tensors[-1], perm=perm)] if perm else []
            tensors.append(step(g, tensors[-1], tensors[other % len(tensors)]))
        return list(dict.fromkeys([tensors[-1], *tensors[exposed : exposed + 1]]))

    rewritten(make_graph(model, (3, 3, 3)), [*cleanup.RULES, *speed.CANCEL], tolerance=1e-4)
