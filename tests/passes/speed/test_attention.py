import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes import cleanup, fuse, speed
from convtool.passes.rule import Target
from convtool.passes.schedule import SIMPLIFY, Schedule
from convtool.passes.speed.attention import (
    attend_sequence_first,
    gather_biases,
    hide_query_bias,
    pad_heads,
    simplify_attention,
)
from tests.helpers import assert_same_results, make_graph, rewritten, weights
from tests.passes.speed.attentions import (
    BATCH_FIRST,
    attend,
    bert,
    merge_heads,
    multihead,
    projections,
    split_heads,
    unmasked,
)
from tests.passes.speed.support import applied, kernel, layer_norm, left_alone, linear, nodes

SHAPES = [(1, 5, 12), (2, 5, 12), ("n", 5, 12), ("n", "t", 12), (3, 1, 12)]
LOWEST = float(np.finfo(np.float32).min)
CAUSAL = np.tri(5, dtype=bool)
FIRST_ROW_MASKED = np.tri(5, k=-1, dtype=bool)
LEFT_PADDING = np.float32([-1e4, -1e4, 0, 0, 0])
SHRINK = [*cleanup.RULES, *fuse.FOLD, *speed.SHRINK]


def block(spelling, **options):
    """A norm, attention, its output layer, and the sum with the input."""

    def model(g, x):
        return g.Add(x, linear(g, spelling(g, layer_norm(g, x), **options), x.shape[-1], seed=7))

    return model


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("spelling", BATCH_FIRST)
def test_every_spelling_loses_its_scale_and_two_biases(spelling, shape):
    result = applied(simplify_attention, lambda g, x: spelling(g, x), shape)
    assert not {"Mul", "Div", "Split", "Slice", "Gather"} & set(result.ops)
    assert result.ops.count("Add") == 2  # Q's bias, and V's at the very end
    assert result.ops[-1] == "Add"


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_heads_folded_into_the_batch(shape):
    def model(g, x):
        return multihead(g, x, mask=lambda g, scores: g.Add(scores, weights(2, 5, 5)))

    assert "Mul" not in applied(simplify_attention, model, shape).ops


MASKS = {
    "added": lambda g, s: g.Add(np.where(CAUSAL, 0, -np.inf).astype(np.float32), s),
    "filled": lambda g, s: g.Where(CAUSAL, s, -1e4),
    "filled, the other way round": lambda g, s: g.Where(~CAUSAL, LOWEST, s),
    "a whole row added": lambda g, s: g.Add(s, np.float32(np.where(FIRST_ROW_MASKED, 0, LOWEST))),
    "a whole row filled": lambda g, s: g.Where(FIRST_ROW_MASKED, s, -1e4),
    "position bias, then a scale": lambda g, s: g.Mul(g.Add(s, weights(2, 5, 5)), 0.5),
    "position bias, then filled": lambda g, s: g.Where(CAUSAL, g.Add(s, weights(5, 5)), -1e4),
    "filled, then a scale": lambda g, s: g.Div(g.Where(CAUSAL, s, -1e4), 8.0),
    "filled, then padding": lambda g, s: g.Add(g.Where(CAUSAL, s, LOWEST), 1e5 * LEFT_PADDING),
}


@pytest.mark.parametrize("mask", MASKS)
def test_masks_stay(mask):
    applied(simplify_attention, lambda g, x: bert(g, x, mask=MASKS[mask]), (2, 5, 12))


MIND_A_SHIFT = {
    "filled with zero": lambda g, s: g.Where(CAUSAL, s, 0.0),
    "filled with little": lambda g, s: g.Where(CAUSAL, s, -3.0),
    "capped": lambda g, s: g.Tanh(s),
    "multiplied": lambda g, s: g.Mul(s, weights(5, 5)),
    "transposed": lambda g, s: g.Transpose(s, perm=[0, 1, 3, 2]),
    "the fill is scaled down": lambda g, s: g.Mul(g.Where(CAUSAL, s, -1e4), 1e-4),
    # As in early exports of GPT-2: in a row of padding, the scores compete with the fill.
    "padding as low as the fill": lambda g, s: g.Add(g.Where(CAUSAL, s, -1e4), LEFT_PADDING),
    "padding before the fill": lambda g, s: g.Where(CAUSAL, g.Add(s, LEFT_PADDING), -1e4),
}


@pytest.mark.parametrize("step", MIND_A_SHIFT)
def test_the_key_bias_stays_where_a_shift_of_the_scores_matters(step):
    left_alone(simplify_attention, lambda g, x: bert(g, x, mask=MIND_A_SHIFT[step]), (2, 5, 12))


def test_a_softmax_over_the_queries_is_no_attention():
    def model(g, x):
        q, k, v = projections(g, x)
        scores = g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))
        return g.MatMul(g.Softmax(scores, axis=1), v)

    left_alone(simplify_attention, model, (2, 5, 12))


def test_one_head_without_any_reshaping():
    def model(g, x):
        q, k, v = projections(g, x)
        return g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), g.Mul(v, 3.0))

    assert "Mul" not in applied(simplify_attention, model, ("n", "t", 12)).ops


def test_attention_over_channels_keeps_its_biases():
    def model(g, x):
        q, k, v = (split_heads(g, t, 2, (0, 2, 3, 1)) for t in projections(g, x))
        return g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)

    left_alone(simplify_attention, model, (2, 6, 12))


@pytest.mark.parametrize("memory", [(2, 7, 6), (1, 7, 6), (2, 1, 6), (2, "s", 6)], ids=str)
def test_cross_attention(memory):
    applied(simplify_attention, lambda g, x, m: bert(g, x, memory=m), (2, 5, 12), memory)


@pytest.mark.parametrize("exposed", ["q", "k", "v", "Div", "Softmax"])
@pytest.mark.parametrize("is_read", [False, True])
def test_an_inner_result_that_is_needed_elsewhere(exposed, is_read):
    def model(g, x):
        q, k, v = projections(g, x)
        y = merge_heads(g, attend(g, q, k, v))
        inner = {"q": q, "k": k, "v": v} | {node.op: node.output for node in g.nodes}
        return y, g.Relu(inner[exposed]) if is_read else inner[exposed]

    left_alone(simplify_attention, model, (2, 5, 12))


@pytest.mark.parametrize(
    "ending",
    [
        lambda g, y: y,
        lambda g, y: [merge_heads(g, y), y],
        lambda g, y: g.Reshape(y, [2, 5, 12]),
        lambda g, y: g.Reshape(g.Transpose(y, perm=[0, 2, 3, 1]), [2, 5, 12]),
        lambda g, y: g.Reshape(g.Transpose(y, perm=[1, 2, 0, 3]), [2, 5, 12]),
    ],
)
def test_the_value_bias_stays_unless_the_heads_lie_side_by_side(ending):
    def model(g, x):
        return ending(g, attend(g, *projections(g, x)))

    assert applied(simplify_attention, model, (2, 5, 12)).ops[-1] != "Add"


@pytest.mark.parametrize("perm", [[1, 2, 0, 3], [0, 2, 1, 3]])
def test_values_that_broadcast_over_a_batch_inside_the_heads(perm):
    def model(g, x, memory):
        q, k, v = (split_heads(g, t, 2, (2, 0, 1, 3)) for t in projections(g, x, memory))
        y = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v)
        return g.Reshape(g.Transpose(y, perm=perm), [2, 5, 12])

    applied(simplify_attention, model, (2, 5, 12), (1, 7, 12))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("rows", [(0, 1), (0, 3), (2, 5)])
@pytest.mark.parametrize("cut", [[0], [1, 2]], ids=["queries", "keys"])
def test_projections_of_which_only_some_rows_are_used(batch, rows, cut):
    def model(g, x):
        parts = [
            g.Slice(t, [rows[0]], [rows[1]], [1]) if index in cut else t
            for index, t in enumerate(projections(g, x))
        ]
        return merge_heads(g, attend(g, *parts))

    left_alone(simplify_attention, model, (batch, 5, 12))


@pytest.mark.parametrize("size", [3, 5, 15])
@pytest.mark.parametrize("shape", [(1, 5), ("n", "t"), (2, 1)], ids=str)
@pytest.mark.parametrize("heads", [1, 3])
def test_heads_are_padded_to_a_multiple_of_eight(size, shape, heads):
    result = applied(pad_heads, block(bert, heads=heads), (*shape, heads * size))
    (softmax,) = nodes(result, "Softmax")
    assert softmax.output.sole_consumer.output.shape[-1] == (8 if size < 8 else 16)


def test_heads_are_padded_before_a_gemm():
    def model(g, x):
        flat = g.Reshape(bert(g, x), [-1, 12])
        return g.Gemm(flat, kernel(7, 12), weights(7), transB=1, alpha=0.5, beta=2.0)

    applied(pad_heads, model, ("n", 5, 12))


def test_heads_are_not_padded_unless_one_layer_takes_the_zeros_away():
    def exposed(g, x):
        y = bert(g, x)
        return linear(g, y, 4), y

    left_alone(pad_heads, block(bert), (2, 5, 16))
    left_alone(pad_heads, exposed, (2, 5, 12))
    left_alone(pad_heads, lambda g, x: g.Relu(bert(g, x)), (2, 5, 12))
    left_alone(pad_heads, lambda g, x: g.MatMul(kernel(4, 12), bert(g, x)), (2, 12, 12))


def shrunk(model, *specs):
    return rewritten(make_graph(model, *specs), SHRINK)


def projects_without_bias(result):
    readers = [user for node in nodes(result, "LayerNormalization") for user in node.output.outputs]
    products = [node.output for node in readers if node.op == "MatMul"]
    return products and all(product.sole_consumer.op == "Reshape" for product in products)


@pytest.mark.parametrize("spelling", BATCH_FIRST)
def test_the_query_bias_hides_in_the_norm(spelling):
    result = shrunk(block(spelling), ("n", "t", 16))
    assert result.counts["hide_query_bias"] == 1
    assert projects_without_bias(result)


@pytest.mark.parametrize("shift", [None, np.float32([0.1]), np.full(16, -3, np.float32)])
def test_the_query_bias_hides_in_any_shift(shift):
    def model(g, x):
        return bert(g, g.LayerNormalization(x, 1 + weights(16, scale=0.2), shift))

    assert projects_without_bias(shrunk(model, (2, 5, 16)))


def test_other_readers_of_the_norm_get_what_they_had():
    def model(g, x):
        y = layer_norm(g, x)
        return g.Add(linear(g, bert(g, y), 16, seed=7), y), y, g.Relu(y)

    assert projects_without_bias(shrunk(model, (2, 5, 16)))


def test_the_query_bias_hides_in_cross_attention():
    result = shrunk(lambda g, x, m: bert(g, layer_norm(g, x), memory=m), (2, 5, 16), (2, 7, 6))
    assert projects_without_bias(result)


def test_two_attentions_on_one_norm_settle():
    def model(g, x, m):
        y = layer_norm(g, x)
        other = [linear(g, t, 16, seed=seed) for seed, t in enumerate([y, m, m], 3)]
        return bert(g, y), merge_heads(g, attend(g, *other))

    assert 1 <= shrunk(model, (2, 5, 16), (2, 7, 6)).counts["hide_query_bias"] <= 2


@pytest.mark.parametrize(
    ("norm", "reason"),
    [
        (lambda g, x: g.Relu(x), "no LayerNormalization"),
        (lambda g, x: g.RMSNormalization(x, weights(16)), "no LayerNormalization"),
        (lambda g, x: layer_norm(g, x, axis=1), "no LayerNormalization"),
        (lambda g, x: g.LayerNormalization(x, np.float32([0] + [1] * 15)), "drops a channel"),
        (lambda g, x: g.LayerNormalization(x, g.ReduceMax(x, [0, 1], keepdims=0)), "vary"),
    ],
)
def test_the_query_bias_stays_without_a_known_sum(norm, reason):
    result = shrunk(lambda g, x: bert(g, norm(g, x)), (2, 5, 16))
    assert not result.counts[hide_query_bias.name]
    assert reason in result.reasons


def test_biases_are_gathered_next_to_their_layer():
    def model(g, x, y):
        return g.Add(g.Add(weights(6, seed=3), y), linear(g, x, 6))

    assert applied(gather_biases, model, (2, 5, 4), (5, 6)).ops == ["MatMul", "Add", "Add"]


def test_biases_stay_apart():
    def shared(g, x):
        y = linear(g, x, 6)
        return g.Add(y, g.Add(x, weights(6, seed=3))), y

    left_alone(gather_biases, shared, (6, 6))
    left_alone(gather_biases, lambda g, x: g.Add(linear(g, x, 6), g.Add(x, weights(6, 1))), (6, 6))


@pytest.mark.parametrize("shape", [(2, 5, 12), (5, 5, 12), ("n", 5, 12), ("n", "t", 12)], ids=str)
@pytest.mark.parametrize("spelling", BATCH_FIRST)
def test_attention_goes_sequence_first(spelling, shape):
    result = applied(attend_sequence_first, lambda g, x: spelling(g, x), shape)
    batch, tokens, width = result.graph.inputs[0].shape
    assert nodes(result, "MatMul")[0].inputs[0].shape == (tokens, batch, width)


def test_a_mask_for_each_sample_stays_batch_first():
    def model(g, x, mask):
        return bert(g, x, mask=lambda g, scores: g.Add(scores, mask))

    applied(attend_sequence_first, model, ("n", "t", 12), ("n", 1, 1, "t"))


def test_sequence_first_is_for_self_attention_on_a_batch():
    left_alone(attend_sequence_first, lambda g, x: bert(g, x), (1, 5, 12))
    left_alone(attend_sequence_first, lambda g, x: multihead(g, x), (2, 5, 12))
    left_alone(attend_sequence_first, lambda g, x, m: bert(g, x, memory=m), (2, 5, 12), (2, 7, 12))


@pytest.mark.parametrize("shape", [(5, 5, 12), (2, 5, 12)])
def test_a_result_that_only_has_the_shape_of_batch_first(shape):
    def model(g, x):
        y = g.Transpose(attend(g, *projections(g, x)), perm=[2, 0, 1, 3])
        return g.Reshape(y, list(shape))

    left_alone(attend_sequence_first, model, shape)


def test_attention_in_half_precision():
    def model(g, x):
        q, k, v = projections(g, x)  # the constants take the type of x
        return linear(g, merge_heads(g, attend(g, q, k, v)), 4)

    for rule in (simplify_attention, pad_heads, attend_sequence_first):
        applied(rule, model, (np.float16, (2, 5, 12)), tolerance=5e-3)


@given(
    spellings=st.lists(st.sampled_from([*BATCH_FIRST, multihead]), min_size=1, max_size=2),
    batch=st.sampled_from([1, 2, 4, "n"]),
    tokens=st.sampled_from([1, 2, 4, "t"]),
    heads=st.integers(1, 4),
    size=st.sampled_from([2, 3, 4, 8]),
    is_masked=st.booleans(),
    first_token=st.booleans(),
)
def test_encoders_through_all_stages(spellings, batch, tokens, heads, size, is_masked, first_token):
    tokens = 3 if tokens == "t" and multihead in spellings else tokens

    def model(g, x, bias):
        mask = (lambda g, scores: g.Add(scores, bias)) if is_masked else unmasked
        for spelling in spellings:
            x = block(spelling, heads=heads, mask=mask)(g, x)
        return g.Gather(x, 0, axis=1) if first_token else x

    graph = make_graph(model, (batch, tokens, 2 * heads * size), (batch, 1, 1, tokens))
    result, counts = Schedule(Target(precision="fp16")).run(graph, SIMPLIFY)
    assert counts["simplify_attention"] == len(spellings)
    assert_same_results(graph, result, tolerance=1e-4)
