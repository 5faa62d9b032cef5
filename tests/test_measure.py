"""All of `run`, `verify` and `bench` that needs no GPU."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool import GateError, InputError, jobs, measure
from convtool.options import Options, ShapeRange
from convtool.record import Check
from convtool.report import measured
from tests.helpers import convtool, save_model, weights

TYPES = {"x": np.dtype(np.float32)}
PROFILE = {"x": ShapeRange.parse("2x3:4x3:8x3")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    model = save_model(folder / "m.onnx", lambda g, x: g.Relu(x), ("n", 3))
    jobs.build(model, folder / "m.engine", verify=False)
    (folder / "samples").mkdir()
    np.savez(folder / "samples/x.npz", x=weights(2, 3))
    return folder


@pytest.mark.parametrize("line", ["run m.engine", "bench m.engine", "verify m.engine m.onnx"])
def test_without_a_gpu_the_exit_code_is_5(folder, monkeypatch, line):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = convtool(*line.split())
    assert result.exit_code == 5
    assert "install NVIDIA's driver" in result.stderr and not result.stdout


@pytest.mark.parametrize(
    "line, message",
    [
        ("run none.engine", "none.engine"),
        ("bench m.onnx", "m.onnx is no TensorRT engine"),
        ("verify m.engine none.onnx", "none.onnx"),
        ("verify m.engine m.onnx --tolerance -1", "positive"),
        ("bench m.engine --runs 0", "runs must be"),
        ("run m.engine -o m.engine", "input"),
        ("run m.engine -o m.engine.json", "input"),
        ("run m.engine --inputs samples/x.npz -o samples/../samples/x.npz", "input"),
        ("run m.engine --inputs samples -o samples/y.npz", "among the samples"),
    ],
)
def test_bad_usage_is_named_before_a_gpu_is_needed(folder, monkeypatch, line, message):
    monkeypatch.chdir(folder)
    result = convtool(*line.split())
    assert result.exit_code == 2
    assert message in result.stderr


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_each_sample_gets_its_own_rows_back(counts):
    samples = [{"x": weights(count, 3, seed=seed)} for seed, count in enumerate(counts)]
    results = [{"y": 2 * batch["x"]} for batch in measure.feed(TYPES, PROFILE, samples, None)]
    joined = measure.rejoined(results, {"x": [(count, 3) for count in counts]}, PROFILE)
    for sample, result in zip(samples, joined, strict=True):
        np.testing.assert_array_equal(result["y"], 2 * sample["x"])


def test_outputs_without_a_row_per_input_row_stay_apart():
    results = [{"sum": np.ones(1)}, {"sum": np.zeros(1)}]
    assert list(measure.rejoined(results, {"x": [(16, 3)]}, PROFILE)) == results


def test_noise_has_the_opt_shape_unless_another_is_asked_for():
    assert next(measure.feed(TYPES, PROFILE, None, None))["x"].shape == (4, 3)
    assert next(measure.feed(TYPES, PROFILE, None, ["x=7x3"]))["x"].shape == (7, 3)


@pytest.mark.parametrize("shape", ["x=9x3", "x=1x3", "x=4", "x=4x3x1", "z=4x3"])
def test_a_shape_that_the_engine_does_not_take_is_refused(shape):
    with pytest.raises(InputError, match="the engine's"):
        next(measure.feed(TYPES, PROFILE, None, [shape]))


def test_any_output_can_be_saved(tmp_path):
    outputs = {"file": np.arange(3), "a/b:0": np.ones(2, ml_dtypes.bfloat16), "ü": np.array(True)}
    measure.save_outputs(tmp_path / "y.npz", outputs)
    saved = dict(np.load(tmp_path / "y.npz"))
    assert {name: values.tolist() for name, values in saved.items()} == {
        "file": [0, 1, 2],
        "a/b:0": [1.0, 1.0],
        "ü": True,
    }
    assert [values.dtype.name for values in saved.values()] == ["int64", "float32", "bool"]


def behind(tmp_path, function, outputs=("y",), shape="x=2x3"):
    model = jobs.load(save_model(tmp_path / "m.onnx", function, (2, 3)))
    return measure.source_behind(tmp_path / "e", outputs, model, Options(shape=shape), "rtx")


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: g.RandomNormalLike(x),
        lambda g, x: g.Sub(x, x),
        lambda g, x: g.Log(g.Sub(g.Neg(g.Abs(x)), 1.0)),
    ],
)
def test_verify_does_not_pass_when_no_output_says_anything(tmp_path, function):
    with pytest.raises(GateError, match="could not be verified"):
        behind(tmp_path, function)


def test_verify_refuses_a_model_with_other_inputs_or_outputs(tmp_path):
    assert behind(tmp_path, lambda g, x: g.Relu(x)).reference.cases
    with pytest.raises(InputError, match="the outputs logits"):
        behind(tmp_path, lambda g, x: g.Relu(x), outputs=["logits"])
    with pytest.raises(InputError, match="the inputs image"):
        behind(tmp_path, lambda g, x: g.Relu(x), shape="image=2x3")


def test_results_that_are_not_finite_stay_strict_json():
    figures = measured.statistics({"y": np.float32([np.nan, 1]), "none": np.zeros((0, 4))})
    content = json.loads(measured.as_json(figures), parse_constant=pytest.fail)
    assert content["y"]["max"] == "nan" and content["none"]["max"] is None
    assert "0x4" in measured.outputs_text([figures], [])


def test_the_verdict_names_each_output():
    lines = measured.check_text(Check("engine", "H100", 0.01, {"a": 1e-3, "b": np.inf})).split("\n")
    assert [line.split() for line in lines[1:3]] == [["a", "0.001", "ok"], ["b", "inf", "FAILED"]]
