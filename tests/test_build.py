import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import convtool as api
from convtool.engine.runtime import TENSORRT
from tests.helpers import convtool, save_model, weights

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def model(tmp_path):
    return save_model(
        tmp_path / "m.onnx", lambda g, x: g.Relu(g.Conv(x, weights(8, 3, 3, 3))), ("n", 3, 8, 8)
    )


def test_a_model_becomes_a_real_engine_with_its_manifest(model, tmp_path):
    result = convtool("build", model, "-o", tmp_path / "m.engine")
    assert result.exit_code == 0, result.output
    assert (tmp_path / "m.engine").read_bytes()[1:4] == b"trt"
    manifest = json.loads((tmp_path / "m.engine.json").read_text())
    assert manifest["inputs"][0]["shape"] == "1x3x8x8:4x3x8x8:8x3x8x8"
    for fact in ["Conv+Relu", "on the CPU", "loads in TensorRT", "1 to 8", "pass --inputs"]:
        assert fact in result.stdout
    assert not result.stderr  # no progress bar off a terminal


def test_the_samples_project_builds(tmp_path):
    folder = shutil.copytree(SAMPLES, tmp_path / "samples")
    outcomes = api.build_project(folder, jobs=2)
    assert [outcome.message for outcome in outcomes] == [""] * len(outcomes)
    assert {outcome.record.precision for outcome in outcomes[:2]} == {"fp16"}
    assert (folder / "encoder.engine").read_bytes()[1:4] == b"trt"


def test_odd_names_and_paths(tmp_path, monkeypatch):
    name = "a/b:0=c\x1b[2J"
    proto = onnx.load(save_model(tmp_path / "m.onnx", lambda g, x: g.Relu(x), ("n", "w")))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    (tmp_path / "мой 模型.v2.ONNX").write_bytes(proto.SerializeToString())
    monkeypatch.chdir(tmp_path)
    result = convtool("build", "мой 模型.v2.ONNX", "--shape", f"{name}=1,4:2X4:3x4")
    assert result.exit_code == 0, result.output
    assert "a/b:0=c\\x1b[2J  float32  1x4:2x4:3x4" in result.stdout
    assert Path("мой 模型.v2.engine").exists()


def test_the_api_takes_text_paths_and_a_loaded_model(model, tmp_path):
    stages = []
    record = api.optimize(
        api.load(str(model)),
        str(tmp_path / "new" / "out.onnx"),
        shape={"x": (2, 3, 8, 8)},
        report=str(tmp_path / "report.json"),
        on_progress=lambda stage, done: stages.append(stage),
    )
    assert record.inputs[0].shape == "2x3x8x8"
    assert "rewriting" in stages
    onnx.checker.check_model(tmp_path / "new" / "out.onnx")
    assert json.loads((tmp_path / "report.json").read_text())["passed"]


def test_the_api_names_an_unknown_option(model):
    with pytest.raises(api.InputError, match="'precison': did you mean 'precision'"):
        api.build(model, precison="fp16")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "convtool", "build", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "rich", "jinja2", "tensorrt_rtx"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_progress_bar_and_colour_unless_told_otherwise(tmp_path, no_color):
    (tmp_path / "convtool.toml").write_text("targets.lost.model = 'lost.onnx'")
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    command = [sys.executable, "-m", "convtool", "build"]
    subprocess.run(command, cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment)
    shown = os.read(screen, 2**16)
    os.close(screen), os.close(terminal)
    assert b"\x1b[?25l" in shown  # the bar hides the cursor
    assert (b"\x1b[31m" in shown) != bool(no_color)


def test_doctor_builds_an_engine_to_find_out():
    result = convtool("doctor", "--json")
    findings = {finding["subject"]: finding for finding in json.loads(result.stdout)}
    assert result.exit_code == 0
    assert findings["building"]["ok"]
    assert findings["GPU"]["ok"] or not findings["running"]["ok"]


@pytest.mark.skipif(TENSORRT.is_installed, reason="needs a runtime to be missing")
@pytest.mark.parametrize("command", [["doctor"], ["build", SAMPLES / "convnet.onnx"]])
def test_a_missing_runtime_says_what_to_install(command):
    result = convtool(*command, "--runtime", "tensorrt")
    assert result.exit_code == 5
    assert "pip install tensorrt" in result.output


def test_the_shell_completes_flags_and_their_values():
    assert "_CONVTOOL_COMPLETE" in convtool("completion", "fish").stdout
    line = {"COMP_WORDS": "convtool build --onnx --precision fp", "COMP_CWORD": "4"}
    environment = os.environ | line | {"_CONVTOOL_COMPLETE": "bash_complete"}
    command = [sys.executable, "-m", "convtool"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["plain,fp32", "plain,fp16", "plain,fp8"]
