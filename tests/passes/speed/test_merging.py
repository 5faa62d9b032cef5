import numpy as np
import pytest

from convtool.passes.speed.merging import (
    fold_norm_into_weights,
    merge_convs_in_a_row,
    merge_narrow_convs,
    merge_parallel_convs,
    merge_siblings,
)
from tests.helpers import weights
from tests.passes.speed.support import applied, conv, kernel, layer_norm, left_alone, linear

IMAGE = ("n", 4, 7, 9)
SAME = {"pads": [1] * 4}


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "attrs", [{}, {"pads": [2, 0, 1, 1], "strides": [2, 1]}, {"auto_pad": "SAME_LOWER"}], ids=str
)
def test_convs_in_a_row(attrs, bias):
    def model(g, x):
        return conv(g, conv(g, x, 6, (2, 3), bias=bias, **attrs), 5, bias=not bias)

    assert applied(merge_convs_in_a_row, model, IMAGE).ops == ["Conv"]


def test_a_bottleneck_merges_only_while_it_is_narrow():
    def model(g, x):
        return conv(g, conv(g, x, 2), x.shape[1])

    left_alone(merge_convs_in_a_row, model, (1, 16, 3, 3))
    assert applied(merge_narrow_convs, model, (1, 16, 3, 3)).ops == ["Conv"]
    left_alone(merge_narrow_convs, model, (1, 192, 3, 3))


@pytest.mark.parametrize("rule", [merge_convs_in_a_row, merge_narrow_convs], ids=lambda r: r.name)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"group": 2}, {}),
        ({"size": 3, "dilations": [2, 2]}, {}),
        ({}, {"group": 2}),
        ({}, {"size": 3}),
        ({}, SAME),
        ({}, {"strides": [2, 2]}),
    ],
    ids=str,
)
def test_convs_in_a_row_that_stay_apart(rule, first, second):
    left_alone(rule, lambda g, x: conv(g, conv(g, x, 6, **first), 4, **second), IMAGE)


def test_convs_stay_apart_if_the_first_result_is_needed():
    def model(g, x):
        y = conv(g, x, 6)
        return conv(g, y, 4), y

    assert "needed elsewhere" in left_alone(merge_convs_in_a_row, model, IMAGE).reasons


BRANCHES = {
    "itself": lambda g, x, group: x,
    "affine": lambda g, x, group: g.Sub(g.Mul(x, weights(4, 1, 1)), weights(1, 4, 1, 1)),
    "1x1": lambda g, x, group: conv(g, x, 4, group=group),
    "1x3": lambda g, x, group: conv(g, x, 4, (1, 3), group=group, pads=[0, 1, 0, 1], bias=False),
    "2x2": lambda g, x, group: conv(g, x, 4, 2, group=group, pads=[1, 0, 0, 1]),
    "3x3": lambda g, x, group: conv(g, x, 4, 3, group=group, seed=1, **SAME),
}


@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize("branch", BRANCHES)
def test_parallel_branches(branch, group):
    def model(g, x):
        return g.Add(BRANCHES[branch](g, x, group), conv(g, x, 4, 3, group=group, **SAME))

    assert applied(merge_parallel_convs, model, ("n", 4, "h", "w")).ops == ["Conv"]


def test_parallel_branches_with_strides_or_uneven_padding():
    def strided(g, x):
        return g.Add(conv(g, x, 6, 3, strides=[2, 2], **SAME), conv(g, x, 6, strides=[2, 2]))

    applied(merge_parallel_convs, strided, IMAGE)
    applied(merge_parallel_convs, lambda g, x: g.Add(conv(g, x, 4, 3, pads=[2, 0, 0, 2]), x), IMAGE)


@pytest.mark.parametrize(
    "branch",
    [
        lambda g, x: g.Relu(x),
        lambda g, x: g.Mul(x, weights(4)),
        lambda g, x: conv(g, g.Relu(x), 4),
        lambda g, x: conv(g, x, 4, group=2),
        lambda g, x: conv(g, x, 1),
        lambda g, x: conv(g, x, 4, 3, pads=[2, 2, 0, 0]),
        lambda g, x: conv(g, x, 4, 2, dilations=[2, 2], **SAME),
        lambda g, x: conv(g, x, 4, strides=[4, 4]),
    ],
)
def test_branches_that_stay_apart(branch):
    def model(g, x):
        return g.Add(conv(g, x, 4, 3, **SAME), branch(g, x))

    left_alone(merge_parallel_convs, model, (2, 4, 4, 4))


def test_a_branch_that_is_needed_elsewhere_stays():
    def model(g, x):
        side = conv(g, x, 4)
        return g.Add(conv(g, x, 4, 3, **SAME), side), side

    left_alone(merge_parallel_convs, model, IMAGE)


@pytest.mark.parametrize("shape", [IMAGE, (2, 4, 9)], ids=str)
def test_sibling_convs(shape):
    def model(g, x):
        spread = {"dilations": [2] * (x.rank - 2)}
        alike = [conv(g, x, outputs, 3, bias=outputs != 5, **spread) for outputs in (2, 5, 3)]
        return *alike, conv(g, x, 2, 3), conv(g, x, 2, 3, group=2), conv(g, x, 4, 3, group=2)

    assert applied(merge_siblings, model, shape).ops.count("Conv") == 4


def test_sibling_matmuls_that_share_weights():
    def model(g, x):
        shared = g.tensor(weights(4, 3))
        return g.MatMul(x, shared), linear(g, x, 5), g.MatMul(g.Relu(x), shared)

    assert applied(merge_siblings, model, ("n", "t", 4)).ops.count("MatMul") == 2


@pytest.mark.parametrize(
    "other",
    [
        lambda g, x: g.MatMul(weights(3, 4), x),
        lambda g, x: g.MatMul(x, weights(4)),
        lambda g, x: g.MatMul(x, weights(2, 4, 3)),
        lambda g, x: g.MatMul(x, x),
    ],
)
def test_matmuls_that_are_no_siblings(other):
    left_alone(merge_siblings, lambda g, x: [linear(g, x, 5), other(g, x)], (4, 4))


@pytest.mark.parametrize(
    "norm",
    [
        layer_norm,
        lambda g, x: layer_norm(g, x, axis=0),
        lambda g, x: g.LayerNormalization(x, weights(6)),
        lambda g, x: g.LayerNormalization(x, weights(6), np.float32([0.5])),
        lambda g, x: g.RMSNormalization(x, weights(6)),
    ],
)
def test_a_norm_folds_into_all_its_readers(norm):
    def model(g, x):
        y = norm(g, x)
        gemm = g.Gemm(y, kernel(3, 6), weights(5, 3), transB=1, alpha=0.5, beta=2.0)
        return linear(g, y, 4), gemm

    plain = applied(fold_norm_into_weights, model, (5, 6)).graph.nodes[0]
    assert (plain.known(1) == 1).all()
    assert plain.input(2) is None


def test_a_norm_does_not_change_weights_that_others_share():
    def model(g, x):
        shared = g.tensor(weights(6, 3))
        return g.MatMul(layer_norm(g, x), shared), g.MatMul(x, shared)

    applied(fold_norm_into_weights, model, ("n", "t", 6))


@pytest.mark.parametrize(
    "reader",
    [
        lambda g, y: y,
        lambda g, y: g.Relu(y),
        lambda g, y: g.MatMul(weights(3, 6), y),
        lambda g, y: g.Gemm(y, weights(6, 3), transA=1),
    ],
)
def test_a_norm_with_another_reader_keeps_its_scale(reader):
    def model(g, x):
        y = layer_norm(g, x)
        return linear(g, y, 4), reader(g, y)

    left_alone(fold_norm_into_weights, model, (6, 6))


@pytest.mark.parametrize(("scale", "shift"), [((5, 6), (5, 6)), ((6,), (5, 6))])
def test_a_norm_with_parameters_for_each_row_keeps_them(scale, shift):
    def model(g, x):
        return linear(g, g.LayerNormalization(x, weights(*scale), weights(*shift), axis=1), 4)

    left_alone(fold_norm_into_weights, model, (2, 5, 6))
