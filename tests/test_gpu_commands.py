"""`run`, `verify`, `bench` and `inspect` on a GPU. Loading is slow, so there are two engines."""

import json
import shutil

import numpy as np
import pytest

from convtool import jobs
from tests.helpers import convtool, save_model, weights

pytestmark = pytest.mark.gpu


def network(seed):
    def function(g, x, gain):
        features = g.Relu(g.Conv(x, weights(16, 3, 3, 3, seed=seed), pads=[1] * 4))
        features.name = "features"
        return g.Mul(g.Conv(features, weights(8, 16, 1, 1)), gain)

    return function, ("n", 3, 16, 16), (1,)


def succeeds(*arguments):
    result = convtool(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    jobs.build(save_model(folder / "m.onnx", *network(0)), folder / "m.engine", verify=False)
    np.savez(folder / "x.npz", x=weights(11, 3, 16, 16), gain=np.float32([2]))
    return folder


def test_run_gives_the_models_outputs_for_a_batch_larger_than_the_profile(folder, tmp_path):
    import onnxruntime

    saved = tmp_path / "y.npz"
    report = succeeds("run", folder / "m.engine", "--inputs", folder / "x.npz", "-o", saved)
    session = onnxruntime.InferenceSession(folder / "m.onnx", providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, dict(np.load(folder / "x.npz")))
    assert report["samples"][0]["y"]["shape"] == [11, 8, 16, 16]
    assert np.linalg.norm(np.load(saved)["y"] - expected) < 1e-2 * np.linalg.norm(expected)


def test_verify_passes_the_right_model_and_fails_another(folder, tmp_path):
    report = succeeds("verify", folder / "m.engine", folder / "m.onnx")
    assert report["passed"] and len(report["shapes"]) == 3
    other = save_model(tmp_path / "other.onnx", *network(1))
    result = convtool("verify", folder / "m.engine", other, "--inputs", folder / "x.npz")
    assert result.exit_code == 4, result.output
    assert "FAILED" in result.stdout


def test_a_cut_and_pinned_engine_verifies_from_its_manifest(folder, tmp_path):
    model, engine = folder / "m.onnx", tmp_path / "cut.engine"
    jobs.build(model, engine, outputs=["features", "y"], pin={"gain": [3.0]}, verify=False)
    assert succeeds("verify", engine, model)["errors"].keys() == {"features", "y"}


def test_bench_times_the_shape_that_was_asked_for(folder):
    report = succeeds("bench", folder / "m.engine", "--shape", "x=2x3x16x16", "--runs", 20)
    assert 0 < report["median_ms"] <= report["p99_ms"]
    assert "x=2x3x16x16" in report["shapes"] and report["cuda_graph"]


def test_inspect_times_each_kernel_and_traces_it_to_the_model(folder):
    report = succeeds("inspect", folder / "m.engine")
    assert report["view"] == "kernels", report["notes"]
    (kernel,) = [layer for layer in report["layers"] if "Conv+Relu" in layer["op"]]
    assert {"Conv_0", "Relu_1"} <= set(kernel["source"])
    assert kernel["ms"] > 0 and kernel["layout"] and kernel["flops"]
    assert report["latency"]["median_ms"] > 0
    assert [port["name"] for port in report["outputs"]] == ["y"]


def test_inspect_lists_kernels_without_a_manifest(folder, tmp_path):
    report = succeeds("inspect", shutil.copy(folder / "m.engine", tmp_path), "--no-timing")
    assert any("Conv_0" in layer["source"] for layer in report["layers"])
    assert all(layer["ms"] is None for layer in report["layers"])
