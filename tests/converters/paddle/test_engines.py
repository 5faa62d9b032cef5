"""Paddle models all the way to an engine."""

from pathlib import Path

import numpy as np
import pytest

import convtool
from convtool.graph.execute import Executable
from tests.converters.paddle import recorded
from tests.helpers import convtool as run_command

SAMPLE = Path(__file__).parents[3] / "samples" / "paddle_classifier"
DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def built_results(case, device, folder, **options):
    """Of the engine on the GPU, or of the graph that it was built from on the CPU."""
    inputs, expected = recorded.values(recorded.unpack(case, folder / "model"))
    engine, saved = folder / "m.engine", folder / "m.onnx"
    options |= {"inputs": inputs, "precision": "fp32", "save_onnx": saved}
    record = convtool.build(folder / "model", engine, **options)
    assert not record.withdrawn
    graph = convtool.load(saved).graph
    if device == "cpu":
        return Executable(graph)(inputs)[: len(expected)], expected
    (outputs,) = convtool.run(engine, inputs)
    return [outputs[tensor.name] for tensor in graph.outputs[: len(expected)]], expected


def test_the_sample_builds_from_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command("build", SAMPLE)
    assert result.exit_code == 0, result.output
    assert "1x3x32x32:4x3x64x64:8x3x128x128" in result.output
    assert "Conv+Add+Relu" in result.output
    assert (tmp_path / "paddle_classifier.engine").exists()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["pir4/pooling-free", "pir4/decoder-free", "pir1/yolo-free"])
def test_the_engine_computes_what_paddle_did(case, device, tmp_path):
    tolerance = 1e-4 if device == "cpu" else 5e-3  # TF32
    recorded.assert_match(*built_results(case, device, tmp_path), tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_recurrent_layers_compute_what_paddle_did(device, tmp_path):
    """The last layer starts from a slice of the GRU's first state."""
    recorded.assert_match(*built_results("legacy/recurrent-free", device, tmp_path), 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["pir4/suppression-free", "legacy/matrix_suppression-fixed"])
def test_padded_detections_start_with_those_of_paddle(case, device, tmp_path):
    actual, expected = built_results(case, device, tmp_path, pad_nms=24)
    assert actual[0].shape == (24, 6)
    pairs = list(zip(actual, expected, strict=True))
    recorded.assert_match([ours[: len(theirs)] for ours, theirs in pairs], expected, 1e-4)
    assert all(np.all(ours[len(theirs) :] == -1) for ours, theirs in pairs)
