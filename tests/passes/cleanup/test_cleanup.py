import numpy as np
import pytest
from onnx import TensorProto

from convtool.graph.ir import Constant
from convtool.passes import cleanup
from convtool.passes.cleanup.constants import FREE_ELEMENTS
from convtool.passes.cleanup.duplicates import share_weights
from tests.helpers import assert_same_results, make_graph, rewritten, weights
from tests.onnx_files import parsed, saved, through_all_passes

SHAPE = ("n", 4, 6)
FLOAT, HALF, DOUBLE = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE


def cleaned(function, spec=SHAPE):
    """Without the Cos that keeps the result from being an output."""
    graph = make_graph(lambda g, x: g.Cos(function(g, x)), spec)
    return rewritten(graph, cleanup.RULES).ops[:-1]


def rows(g, x):
    return g.Shape(x, end=1)


CASES = {
    "identity": (lambda g, x: g.Dropout(g.Identity(x), 0.5), ""),
    "neutral": (lambda g, x: g.Pow(g.Sub(g.Mul(np.ones(6, "f"), x), 0.0), 1.0), ""),
    "zero minus": (lambda g, x: g.Sub(0.0, x), "Sub"),
    "neutral but wider": (lambda g, x: g.Add(x, np.zeros((2, 1, 1, 1), "f")), "Add"),
    "whole slice": (lambda g, x: g.Slice(x, [0], [2**62], [0]), ""),
    "reversal": (lambda g, x: g.Slice(x, [-1], [-99], [1], [-1]), "Slice"),
    "no padding": (lambda g, x: g.Pad(x, [0] * 6), ""),
    "shifting pad": (lambda g, x: g.Pad(x, [0, 1, 0, 0, -1, 0]), "Pad"),
    "own shape": (lambda g, x: g.Expand(g.Reshape(x, g.Shape(x)), g.Shape(x)), ""),
    "empty part": (lambda g, x: g.Concat(x, g.Slice(x, [0], [0], [1]), axis=1), ""),
    "decided where": (lambda g, x: g.Where([False], g.Neg(x), x), ""),
    "wide cast": (lambda g, x: g.Cast(g.Cast(x, to=DOUBLE), to=FLOAT), ""),
    "rounding cast": (lambda g, x: g.Cast(g.Cast(x, to=HALF), to=FLOAT), "Cast Cast"),
    "truncating cast": (lambda g, x: g.Cast(g.cast(x, np.int32), to=FLOAT), "Cast Cast"),
    "reshapes": (lambda g, x: g.Unsqueeze(g.Flatten(x), [0]), "Reshape"),
    "undone reshape": (lambda g, x: g.Reshape(g.Flatten(x), [-1, 4, 6]), ""),
    "transposes": (lambda g, x: g.Transpose(g.Transpose(x, perm=[1, 2, 0])), "Transpose"),
    "undone transpose": (lambda g, x: g.Transpose(g.Transpose(x)), ""),
    "constants": (lambda g, x: g.Add(x, g.Erf(g.Transpose(weights(6, 4)))), "Add"),
    "fixed size": (lambda g, x: g.Div(x, g.Sqrt(g.cast(g.Shape(x, start=2), "f"))), "Div"),
    "free size": (lambda g, x: g.Div(x, g.cast(rows(g, x), "f")), "Shape Cast Div"),
    "computed target": (lambda g, x: g.Reshape(x, g.sizes([g.Mul(rows(g, x), 2), 12])), "Reshape"),
    "integer division": (lambda g, x: g.Add(x, g.cast(g.Div([-7], [2]), "f")), "Add"),
    "cast like": (lambda g, x: g.Mul(x, g.CastLike(np.int64(3), x)), "Mul"),
    "duplicates": (lambda g, x: g.Sub(g.Mul(x, weights(6)), g.Mul(x, weights(6))), "Mul Sub"),
    "other weights": (
        lambda g, x: g.Sub(g.Mul(x, weights(6)), g.Mul(x, -weights(6))),
        "Mul Mul Sub",
    ),
    "other attributes": (lambda g, x: g.Sub(g.Elu(x), g.Elu(x, alpha=2)), "Elu Elu Sub"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_remains(name):
    function, ops = CASES[name]
    assert cleaned(function) == ops.split()


def test_a_fraction_of_a_length_is_not_computed_in_integers():
    def model(g, x):
        end = g.cast(g.Mul(g.cast(g.Shape(x, start=2), "f"), 0.5), np.int64)
        return g.Slice(x, [0], end, [2])

    assert cleaned(model) == ["Slice"]


def test_a_small_constant_is_not_inflated():
    def model(g, x):
        return g.Add(x, g.Expand(weights(1), [FREE_ELEMENTS + 1]))

    result = rewritten(make_graph(model, (1,)), cleanup.RULES)
    assert result.ops == ["Expand", "Add"]
    assert "too large" in result.reasons


def test_large_weights_are_folded():
    def model(g, x):
        return g.Add(x, g.Concat(weights(FREE_ELEMENTS), g.Neg(weights(FREE_ELEMENTS)), axis=0))

    assert cleaned(model, (1,)) == ["Add"]


def test_random_numbers_are_neither_folded_nor_merged():
    def model(g, x):
        return g.Sum(
            x, g.RandomNormalLike(weights(2), seed=1.0), g.RandomNormalLike(weights(2), seed=1.0)
        )

    assert cleaned(model, (2,)) == ["RandomNormalLike", "RandomNormalLike", "Sum"]


def test_equal_weights_are_stored_once():
    nearly = weights(1000)
    nearly[1] += 1

    def model(g, x):
        return g.Sub(g.Mul(g.Add(x, weights(1000)), weights(1000)), nearly)

    graph = make_graph(model, (1,))
    shared = graph.clone()
    share_weights(shared)
    assert len({t for node in shared.nodes for t in node.inputs if isinstance(t, Constant)}) == 2
    assert_same_results(graph, shared)


@pytest.mark.parametrize(("shape", "decided"), [("x=2x4:3x4:5x4", True), ("x=1x4:3x4:5x4", False)])
def test_a_branch_that_the_profile_decides_is_inlined(tmp_path, shape, decided):
    model = parsed(
        """m (float[n, 4] x) => (float[n, 4] y) { rows = Shape<end = 1>(x) c = Equal(rows, one)
        y = If(c) <then_branch = t () => (float[n, 4] a) { a = Neg(x) },
                   else_branch = e () => (float[n, 4] b) { h = Abs(x) b = Sqrt(h) }> }""",
        one=np.int64([1]),
    )
    graph = through_all_passes(
        saved(model, tmp_path / "m.onnx"), {"x": weights(3, 4)}, shape=[shape]
    )
    assert ([node.op for node in graph.nodes] == ["Abs", "Sqrt"]) == decided
