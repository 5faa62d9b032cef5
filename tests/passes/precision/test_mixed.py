"""What stays in fp32, and why. Each model goes the whole way, and is checked in true precision."""

import math

import numpy as np
import onnx
import pytest

import convtool
from convtool.accuracy.reference import Reference
from convtool.passes.precision.mixed import MixedPrecision
from tests.helpers import make_graph, save_model, weights

X = weights(32, 64)


@pytest.fixture
def reduce(tmp_path):
    def run(function, job=convtool.optimize, precision="fp16", samples=None, **options):
        samples = samples or {"x": X}
        specs = [(values.dtype, values.shape) for values in samples.values()]
        model = save_model(tmp_path / "m.onnx", function, *specs)
        return job(model, tmp_path / "out.onnx", precision=precision, inputs=samples, **options)

    return run


def dense(g, x, seed=0, scale=0.125):
    return g.MatMul(x, weights(64, 64, seed=seed, scale=scale))


def reasons(record):
    return " ".join(record.kept.values())


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_tame_model_is_all_half_between_two_casts(reduce, tmp_path, precision):
    record = reduce(lambda g, x: dense(g, g.Relu(dense(g, x)), 1), precision=precision)
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert [node.op_type for node in graph.node] == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert [port.dtype for port in (*record.inputs, *record.outputs)] == ["float32"] * 2
    assert not record.kept and 1e-4 < record.checks[-1].error < 1e-2


def norm(g, x):
    return g.LayerNormalization(x, np.ones(64, np.float32))


def position(g, x, scale):
    return g.Add(dense(g, x, 1), g.op(scale, g.Mul(dense(g, x), 300.0)))


@pytest.mark.parametrize(
    ("function", "near_miss", "reason"),
    [
        (
            lambda g, x: g.Tanh(g.Div(g.Abs(dense(g, x, scale=4000)), 1e4)),
            lambda g, x: g.Tanh(g.Div(g.Abs(dense(g, x, scale=40)), 1e2)),
            "too near fp16's limit",
        ),
        (
            lambda g, x: norm(g, dense(g, x, scale=30)),
            lambda g, x: norm(g, dense(g, x)),
            "squares in this norm overflow",
        ),
        (
            lambda g, x: g.Log(g.Add(g.Relu(x), 1e-12)),
            lambda g, x: g.Log(g.Add(g.Relu(x), 1e-2)),
            "epsilon",
        ),
        (lambda g, x: position(g, x, "Sin"), lambda g, x: position(g, x, "Abs"), "an angle"),
        (
            lambda g, x: g.CumSum(dense(g, x), np.int64(1)),
            lambda g, x: g.ReduceSum(dense(g, x), [1]),
            "running sum",
        ),
    ],
    ids=["overflow", "norm", "epsilon", "angle", "running sum"],
)
def test_a_hazard_stays_in_fp32_and_its_near_miss_does_not(reduce, function, near_miss, reason):
    assert reason in reasons(reduce(function))
    assert not reduce(near_miss).kept


@pytest.mark.parametrize("fill", [-1e9, float(np.finfo(np.float32).min)])
def test_a_mask_constant_gives_no_nan_even_in_a_row_that_is_all_masked(reduce, fill):
    def attend(g, x, mask):
        bias = g.Mul(g.Sub(1.0, g.cast(mask, np.float32)), fill)
        return dense(g, g.Softmax(g.Add(dense(g, x), bias)), 1)

    mask = (np.arange(64) < np.arange(32)[:, None]).astype(np.int64)
    record = reduce(attend, samples={"x": X, "mask": mask})
    assert record.precision == "fp16" and record.checks[-1].passed
    assert not any("MatMul" in name for name in record.kept)


def test_another_spelling_inherits_measured_choices_but_not_a_namesakes_hazard():
    def mixed():
        graph = make_graph(lambda g, x: [g.Mul(x, 1e9), g.Tanh(x), g.Exp(x)], (2, 2))
        graph.nodes[1].origin = graph.nodes[0].origin
        return MixedPrecision(graph, "fp16", samples=[])

    first, second = mixed(), mixed()
    first.kept[first.graph.nodes[2]] = "measured"
    second.keep_like(first.result(None, None))
    assert [node.op for node in second.kept] == ["Mul", "Exp"]


def cancelling(g, x):
    """The middle loses its digits in half precision, though its values are all in range."""
    y = dense(g, g.Relu(dense(g, x)), 1)
    small = g.Sub(g.Abs(g.Add(y, 500.0)), 500.0)
    return dense(g, g.Relu(dense(g, g.Tanh(small), 2)), 3)


def test_the_search_moves_only_the_culprits_back(reduce):
    record = reduce(cancelling)
    assert "too much error" in reasons(record) and record.checks[-1].error < 1e-2
    assert len(record.kept) <= 3
    assert not reduce(cancelling, tolerance=0.5).kept


def test_auto_is_half_only_where_samples_prove_it(reduce, tmp_path):
    assert reduce(dense_only, precision="auto").precision == "fp16"
    record = convtool.optimize(tmp_path / "m.onnx", tmp_path / "plain.onnx")
    assert record.precision == "fp32" and "--inputs" in " ".join(record.notes)


def dense_only(g, x):
    return dense(g, x)


def edges(g, x):
    """Each filter sums to zero, so a bright image makes the partial sums dwarf the result."""
    w = weights(32, 1, 3, 3).astype(np.float16).astype(np.float32)
    w[:, :, 2, 2] -= w.sum(axis=(2, 3))
    found = g.Conv(x, w.astype(np.float16).astype(np.float32), group=32)
    return g.Conv(g.Relu(found), weights(32, 32, 1, 1))


# Exact in fp16, as the filters are: all the error comes from the sums.
BRIGHT = {"x": (weights(2, 32, 40, 40) + 200).astype(np.float16).astype(np.float32)}


def test_without_a_gpu_the_check_allows_for_sums_in_half_precision(reduce):
    assert list(reduce(edges, samples=BRIGHT).kept) == ["Conv_0"]


CANCELS = weights(64, 64) - weights(64, 64).mean(axis=0)


@pytest.mark.gpu
def test_an_engine_that_fails_on_the_gpu_is_rebuilt_until_it_passes(reduce, monkeypatch):
    """The CPU's check is blinded, so that only the GPU can see the lost digits."""
    check = Reference.check
    monkeypatch.setattr(
        Reference, "check", lambda self, graph, subject, _: check(self, graph, subject, math.inf)
    )
    record = reduce(
        lambda g, x: g.MatMul(g.Abs(g.Add(x, 500.0)), CANCELS), job=convtool.build, cache=False
    )
    assert record.checks[-1].subject == "engine" and record.checks[-1].passed
    assert "so it was rebuilt" in " ".join(record.notes)
    assert record.kept
