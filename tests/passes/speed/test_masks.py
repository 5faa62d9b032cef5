import numpy as np
import pytest
from onnx import TensorProto

from convtool.passes.speed.masks import broadcast_mask_late, drop_nan_guard
from tests.helpers import weights
from tests.passes.speed.support import applied, left_alone

LOWEST = float(np.finfo(np.float32).min)
# The second sample is all padding.
PADDED = {"x": weights(2, 4, 4), "keep": np.array([[[1, 1, 0, 0]], [[0, 0, 0, 0]]], bool)}


def guarded(mask, dtype=np.float32):
    def model(g, x, keep):
        p = g.Softmax(mask(g, g.MatMul(x, x), keep))
        return g.Where(g.IsNaN(p), np.zeros((), dtype), p)

    return model, (dtype, (2, 4, 4)), (bool, (2, 1, 4))


@pytest.mark.parametrize(
    "mask",
    [
        lambda g, scores, keep: scores,
        lambda g, scores, keep: g.Add(scores, g.Where(keep, 0.0, LOWEST)),
        lambda g, scores, keep: g.Add(g.Expand(g.Where(keep, 0.0, LOWEST), [2, 4, 4]), scores),
        lambda g, scores, keep: g.Where(keep, scores, LOWEST),
        lambda g, scores, keep: g.Add(scores, g.Cast(keep, to=TensorProto.FLOAT)),
    ],
)
def test_the_guard_goes_where_no_row_can_be_minus_infinity(mask):
    assert "IsNaN" not in applied(drop_nan_guard, *guarded(mask), inputs=PADDED).ops


def _twice(g, scores, keep):
    mask = g.Where(keep, 0.0, LOWEST)
    return g.Add(g.Add(scores, mask), mask)


@pytest.mark.parametrize(
    "mask",
    [
        lambda g, scores, keep: g.Add(scores, g.Where(keep, 0.0, -np.inf)),
        lambda g, scores, keep: g.Where(keep, scores, -np.inf),
        lambda g, scores, keep: g.Add(scores, g.Log(g.Cast(keep, to=TensorProto.FLOAT))),
        _twice,
    ],
)
def test_the_guard_stays_for_fully_masked_rows(mask):
    left_alone(drop_nan_guard, *guarded(mask), inputs=PADDED)


def test_the_guard_stays_for_a_mask_that_a_cast_makes_infinite():
    def mask(g, scores, keep):
        return g.Add(scores, g.Cast(g.Where(keep, 0.0, LOWEST), to=TensorProto.FLOAT16))

    left_alone(drop_nan_guard, *guarded(mask, np.float16), inputs=PADDED)


@pytest.mark.parametrize(("fill", "check"), [(-65504, left_alone), (-1e4, applied)])
def test_the_guard_stays_where_scores_and_mask_overflow_fp16(fill, check):
    def mask(g, scores, keep):
        return g.Add(scores, g.Where(keep, np.float16(0), np.float16(fill)))

    x = np.tile(np.float32([[1, 1, 1, 1], [-9, -9, -9, -9], [9, 9, 9, 9], [9, 9, 9, 9]]), (2, 1, 1))
    check(drop_nan_guard, *guarded(mask, np.float16), inputs=PADDED | {"x": x})


def test_the_guard_stays_for_a_mask_that_the_caller_gives():
    def model(g, x, mask):
        p = g.Softmax(g.Add(g.MatMul(x, x), mask))
        return g.Where(g.IsNaN(p), 0.0, p)

    left_alone(drop_nan_guard, model, (4, 4), (4, 4))


def test_a_mask_is_built_small():
    def model(g, scores, padding):
        keep = g.And(np.ones((1, 1, 1, 1), bool), g.Greater(padding, 0.0))
        wide = g.Cast(g.Expand(keep, g.Shape(scores)), to=TensorProto.FLOAT)
        return g.Softmax(g.Add(g.Mul(g.Sub(1.0, wide), -1e4), scores))

    result = applied(broadcast_mask_late, model, ("n", 2, "t", "t"), ("n", 1, 1, "t"))
    assert not {"Expand", "And"} & set(result.ops)


def test_a_mask_that_is_also_an_output_stays_large_there():
    def model(g, scores, mask):
        wide = g.Expand(mask, [2, 4, 4])
        return g.Softmax(g.Add(scores, wide)), wide

    applied(broadcast_mask_late, model, (2, 4, 4), (2, 1, 4))


@pytest.mark.parametrize("scores", [(1, 4, 4), (4, 4), (2, 4, 1)])
def test_an_expand_that_shapes_the_result_stays(scores):
    def model(g, scores, mask):
        return g.Softmax(g.Add(scores, g.Expand(mask, [2, 4, 4])))

    left_alone(broadcast_mask_late, model, scores, (4, 1))


def test_a_condition_that_is_not_always_true_stays():
    def model(g, scores, padding):
        keep = g.And(np.tri(4, dtype=bool), g.Greater(padding, 0.0))
        return g.Softmax(g.Add(scores, g.Where(keep, 0.0, -1e4)))

    left_alone(broadcast_mask_late, model, (2, 4, 4), (2, 1, 4))
