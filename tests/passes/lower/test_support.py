"""Asking the runtime, and reporting what remains."""

import numpy as np
import onnx
import pytest

import convtool
from convtool import pipeline
from convtool.compiling import compile_engine
from convtool.engine.runtime import RTX
from convtool.engine.worker import Worker
from convtool.errors import UnbuildableError
from convtool.graph.export import export
from convtool.narrowing import suspects
from convtool.options import Options, ShapeRange
from convtool.passes import lower
from convtool.passes.lower.wording import NO_SUCH_OPERATOR, in_our_words
from convtool.passes.rule import Target
from tests.helpers import make_graph, rewritten, save_model, weights
from tests.passes.lower.examples import integers
from tests.passes.lower.lowered import STAGES
from tests.passes.lower.standard_examples import fake_quantized


@pytest.fixture(scope="module")
def worker():
    with Worker(RTX) as running:
        yield running


def listening(worker, questions):
    real = pipeline.target_for(Options(), worker)

    def refusals(models):
        questions.extend(models)
        return real.refusals(models)

    return Target(refusals=refusals)


def test_an_ordinary_model_asks_nothing(worker):
    def model(g, x):
        y = g.MaxPool(g.HardSwish(g.Conv(x, weights(4, 3, 3, 3))), kernel_shape=[2, 2])
        y = g.Reshape(g.Resize(y, None, np.float32([1, 1, 2, 2])), [0, 4, -1])
        y = g.LayerNormalization(g.Gelu(g.MatMul(y, weights(100, 8))), weights(8))
        return g.ArgMax(g.Softmax(y), axis=2)

    questions = []
    target = listening(worker, questions)
    result = rewritten(make_graph(model, ("n", 3, 8, 8)), *STAGES, target=target)
    assert lower.obstacles(result.graph, target) == []
    assert questions == []


def test_equal_nodes_share_one_small_question_and_stay_if_the_runtime_takes_them(worker):
    def model(g, x):
        for seed in range(3):
            x = g.Einsum(x, weights(200, 200, seed=seed, scale=0.1), equation="ab,bc->ac")
        return x

    questions = []
    result = rewritten(make_graph(model, (2, 200)), *STAGES, target=listening(worker, questions))
    assert result.ops == ["Einsum"] * 3
    assert len(questions) == 1
    assert len(questions[0]) < 500


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("answer", [None, "it fails"])
def test_int8_weights_become_floats_only_where_int8_convolutions_fail(op, answer):
    def model(g, x):
        format_ = np.float32([0.01, 0.02]), np.zeros(2, np.int8)
        stored = g.DequantizeLinear(integers(np.int8, 2, 2, 3, 3), *format_, axis=0)
        for w in (stored, fake_quantized(g, weights(2, 2, 3, 3), *format_, axis=0)):
            x = g.op(op, fake_quantized(g, x, np.float32(0.05), np.int8(0)), w, weights(2))
        return x

    target = Target(refusals=lambda models: [answer])
    result = rewritten(make_graph(model, (1, 2, 6, 6)), *STAGES, target=target)
    assert result.ops.count("DequantizeLinear") == (2 if answer else 4)


def mixed(g, x):
    dilated = g.MaxPool(g.Relu(x), kernel_shape=[2], dilations=[2])
    unknown = g.op("my.domain.Secret", x)
    unknown.dtype = x.dtype
    return dilated, g.NonZero(x), g.Unique(x), unknown


def test_every_offending_node_is_listed_at_once_without_noise(tmp_path):
    with pytest.raises(UnbuildableError) as error:
        convtool.build(save_model(tmp_path / "m.onnx", mixed, (1, 2, 6)), tmp_path / "m.engine")
    assert sorted(found.op for found in error.value.obstacles) == ["NonZero", "Secret", "Unique"]
    assert all(found.way_out for found in error.value.obstacles)
    assert NO_SUCH_OPERATOR in str(error.value)
    assert not {"cuda", "assertion", "plugin", ".cpp"} & set(str(error.value).lower().split())
    assert not (tmp_path / "m.engine").exists()


def test_nodes_that_wait_only_for_an_obstacle_are_not_blamed(tmp_path):
    def model(g, x):
        unknown = g.op("my.domain.Secret", x)
        unknown.dtype = x.dtype
        return g.MaxPool(unknown, kernel_shape=[2], dilations=[2]), g.op(
            "com.microsoft.Gelu", unknown
        )

    with pytest.raises(UnbuildableError) as error:
        convtool.optimize(save_model(tmp_path / "m.onnx", model, (1, 2, 6)), tmp_path / "out.onnx")
    assert [found.op for found in error.value.obstacles] == ["Secret"]


def test_each_layer_has_a_standing(worker):
    found = lower.standings(make_graph(mixed, (1, 2, 6)), pipeline.target_for(Options(), worker))
    assert {name.split("_")[0]: standing.status for name, standing in found.items()} == {
        "MaxPool": "lowered",
        "Secret": "unsupported",
        "NonZero": "unsupported",
        "Unique": "unsupported",
    }


def test_a_failure_that_names_no_node_is_narrowed_to_one(worker, tmp_path):
    def model(g, x):  # built as it stands: the runtime parses an int8 Sigmoid, and then fails
        y = g.Sigmoid(g.cast(g.Exp(g.Neg(g.Abs(x))), np.int8))
        y.dtype = np.dtype(np.int8)
        return g.Tanh(g.Relu(g.cast(y, np.float32)))

    exported, profile = export(make_graph(model, (2, 3))), {"x": ShapeRange.of((2, 3))}
    with pytest.raises(UnbuildableError) as error:
        compile_engine(worker, exported, profile, [], Options(), tmp_path / "m.engine")
    assert [found.node for found in error.value.obstacles] == ["Sigmoid_4"]
    assert "_src" not in str(error.value)


@pytest.mark.parametrize("culprit", range(6))
def test_bisection_finds_a_culprit_anywhere(culprit):
    def model(g, x):
        for _ in range(6):
            x = g.Neg(x)
        return x

    def builds(part):
        onnx.shape_inference.infer_shapes(part, strict_mode=True)
        return len(part.graph.node) <= culprit

    (found,) = suspects(export(make_graph(model, (2,))).whole(), builds)
    assert found.name == f"Neg_{culprit}"


@pytest.mark.parametrize(
    ("complaint", "gist"),
    [
        (
            '(antialias == 0) && "Antialiasing is not supported currently."',
            "Antialiasing is not supported currently",
        ),
        ("Assertion failed: cacheDims == 4: The tensor must be 4D.", "The tensor must be 4D"),
        (
            "x (cudaError 35: CUDA driver version is insufficient)\n"
            "IBuilder::build: Error Code 4: API Usage Error (K is big. In f at /_src/a.cpp:1)",
            "K is big",
        ),
    ],
)
def test_complaints_lose_their_noise(complaint, gist):
    assert in_our_words(complaint) == f"the runtime refuses it: {gist}"
