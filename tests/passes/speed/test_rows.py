import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from convtool.passes.speed.rows import compute_needed_rows
from tests.helpers import weights
from tests.passes.speed.support import applied, conv, layer_norm, left_alone, linear, nodes, run

# Each maps [4, 4, 4, 4] to the same shape, so that a mix-up of axes shows only in the values.
# With it, the axes along which a Slice may pass.
LAYERS = {
    "Gelu": (lambda g, x: g.Gelu(x), "0123"),
    "Clip": (lambda g, x: g.Clip(x, None, 0.5), "0123"),
    "Cast": (lambda g, x: g.Cast(x, to=TensorProto.DOUBLE), "0123"),
    "Sub": (lambda g, x: g.Sub(weights(4, 1, 4), x), "0123"),
    "PRelu": (lambda g, x: g.PRelu(x, weights(4, 1, 1)), "0123"),
    "Where": (lambda g, x: g.Where(np.tri(4, dtype=bool), x, weights(4)), "0123"),
    "Softmax": (lambda g, x: g.Softmax(x), "012"),
    "LogSoftmax": (lambda g, x: g.LogSoftmax(x, axis=1), "023"),
    "norm": (layer_norm, "012"),
    "wide norm": (lambda g, x: g.RMSNormalization(x, weights(4, 4), axis=2), "01"),
    "Transpose": (lambda g, x: g.Transpose(x, perm=[1, 2, 3, 0]), "0123"),
    "reversed": (lambda g, x: g.Transpose(x), "0123"),
    "MatMul": (lambda g, x: g.MatMul(x, weights(4, 4)), "0123"),
    "on the left": (lambda g, x: g.MatMul(weights(4, 4, 4), x), "0123"),
    "square": (lambda g, x: g.MatMul(x, x), "0123"),
    "1x1": (lambda g, x: conv(g, x, 4), "0123"),
    "3x3": (lambda g, x: conv(g, x, 4, 3, pads=[1] * 4, bias=False), "01"),
    "grouped": (lambda g, x: conv(g, x, 4, group=2), "0"),
    "CumSum": (lambda g, x: g.CumSum(x, 1), ""),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_slice_passes_only_axes_that_the_layer_treats_apart(layer):
    function, passed = LAYERS[layer]
    for axis in range(4):
        check = applied if str(axis) in passed else left_alone
        check(compute_needed_rows, cut_after([function], axis, 1, 3), (4, 4, 4, 4))


def cut_after(layers, axis, start, end=None):
    """Without an end, a Gather that drops the axis."""

    def model(g, x):
        for layer in layers:
            x = layer(g, x)
        return g.Gather(x, start, axis=axis) if end is None else g.Slice(x, [start], [end], [axis])

    return model


@given(
    names=st.lists(st.sampled_from([n for n in LAYERS if n != "Cast"]), min_size=2, max_size=5),
    axis=st.integers(-4, 3),
    rows=st.sampled_from([(0,), (3,), (-1,), (0, 1), (2, 2**62), (-2, -1), (-9, 2)]),
)
def test_chains_of_layers(names, axis, rows):
    model = cut_after([LAYERS[name][0] for name in names], axis, *rows)
    result = run(compute_needed_rows, model, (4, 4, 4, 4), tolerance=1e-4)
    assert bool(result.counts["compute_needed_rows"]) == (str(axis % 4) in LAYERS[names[-1]][1])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bias", [(4,), (4, 1), (4, 4), ()])
@pytest.mark.parametrize("flips", [{}, {"transA": 1}, {"transB": 1}], ids=str)
def test_gemm(axis, bias, flips):
    def gemm(g, x):
        return g.Gemm(x, weights(4, 4, seed=1), weights(*bias), alpha=0.5, **flips)

    applied(compute_needed_rows, cut_after([gemm], axis, 2), (4, 4))


@pytest.mark.parametrize(
    ("shape", "axis", "check"),
    [
        ([4, 6, 2, 2], 1, applied),
        ([2, 2, 6, 4], 2, applied),
        ([24, 4], 1, applied),
        ([4, 4, 6], 2, left_alone),
        ([4, 4, 6], 1, left_alone),
        ([24, 4], 0, left_alone),
    ],
)
def test_reshape(shape, axis, check):
    check(compute_needed_rows, cut_after([lambda g, x: g.Reshape(x, shape)], axis, 1), (4, 6, 4))


@pytest.mark.parametrize("shape", [(2, 7, 6), ("n", 7, 6), ("n", "t", 6)], ids=str)
def test_only_the_first_token_goes_through_the_last_block(shape):
    def block(g, x):
        return layer_norm(g, g.Add(x, linear(g, g.Gelu(linear(g, layer_norm(g, x), 12)), 6)))

    result = applied(compute_needed_rows, cut_after([block], 1, 0), shape)
    assert [node.output.shape[1] for node in nodes(result, "MatMul")] == [1, 1]


@pytest.mark.parametrize(("row", "check"), [(0, applied), (2, left_alone)])
def test_an_operand_that_broadcasts_only_at_run_time(row, check):
    def model(g, x, other):
        return g.Gather(g.Add(x, other), row, axis=0)

    inputs = {"x": weights(6, 3), "other": weights(1, 3)}
    check(compute_needed_rows, model, (6, 3), ("n", 3), inputs=inputs)


@pytest.mark.parametrize(
    "cut",
    [
        lambda g, y: [g.Gather(y, 0, axis=1), y],
        lambda g, y: [g.Gather(y, 0, axis=1), g.Neg(y)],
        lambda g, y: g.Gather(y, [2, 0], axis=1),
        lambda g, y: g.Gather(y, -1, axis=0),
        lambda g, y: g.Slice(y, [0], [5], [1]),
        lambda g, y: g.Slice(y, [0], [4], [1], [2]),
        lambda g, y: g.Slice(y, [3], [1], [1], [-1]),
        lambda g, y: g.Slice(y, [0], [2], [0]),
    ],
)
def test_cuts_that_stay(cut):
    left_alone(compute_needed_rows, lambda g, x: cut(g, g.Relu(x)), ("n", 8))
