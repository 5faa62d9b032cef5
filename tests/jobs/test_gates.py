import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from convtool.engine import cuda
from convtool.engine.worker import Worker
from convtool.errors import InputError, UnbuildableError
from convtool.gates import judge
from convtool.options import Options, ShapeRange
from convtool.record import Check, EngineInfo, Latency, Record
from convtool.report.junit import junit_xml
from convtool.report.manifest import read_manifest, read_report, record_from, to_json
from convtool.report.markdown import markdown
from convtool.report.outcome import Outcome
from tests.helpers import convtool
from tests.jobs.support import FIXTURES, build, is_cached, strict_json

REPORTS = ["--report", "r.json", "--junit", "r.xml", "--markdown", "r.md"]


@pytest.mark.parametrize(
    ("flags", "gate"),
    [
        ("--max-engine-size 1kB", "engine size"),
        ("--max-latency 1e-6", "latency"),
        ("--precision fp16 --tolerance 1e-12", "accuracy of "),
    ],
)
def test_a_failed_gate_writes_the_reports_and_nothing_else(flags, gate):
    old = {Path(name): name for name in ["convnet.engine", "convnet.engine.json", "built.onnx"]}
    for path, text in old.items():
        path.write_text(text)
    result = build("convnet.onnx", *flags.split(), *REPORTS, "--save-onnx", "built.onnx", code=4)
    assert gate in result.stderr
    assert {path: path.read_text() for path in old} == old
    (target,) = strict_json("r.json")["targets"]
    assert (target["status"], target["exit_code"]) == ("failed", 4)
    assert gate in ElementTree.parse("r.xml").find(".//testcase[failure]").get("name")
    assert "1 failed a gate" in Path("r.md").read_text("utf-8")
    assert not list(Path().glob(".*"))


def test_an_unreadable_model_is_reported_too(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    Path("step.md").write_text("earlier\n")
    build("lost.onnx", *REPORTS, code=2)
    assert "lost.onnx" in strict_json("r.json")["targets"][0]["error"]
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"
    assert Path("step.md").read_text("utf-8").startswith("earlier\n## convtool")


def test_a_report_or_a_manifest_is_a_baseline():
    build("convnet.onnx", "--report", "base.json")
    baseline = strict_json("convnet.engine.json") | {"latency": None}
    baseline["engine"]["size"] = int(baseline["engine"]["size"] / 1.1)
    Path("smaller.json").write_text(json.dumps(baseline), "utf-16")
    build("convnet.onnx", "--baseline", "base.json", "--max-regression", "1000")
    assert "size regression" in build("convnet.onnx", "--baseline", "smaller.json", code=4).stderr
    build("convnet.onnx", "--baseline", "smaller.json", "--max-regression", "11%")
    for unusable in ["lost.json", "convnet.npz"]:
        assert unusable in build("convnet.onnx", "--baseline", unusable, code=2).stderr


def test_optimize_refuses_a_gate_on_the_engine():
    result = convtool("optimize", "convnet.onnx", "-o", "o.onnx", "--max-latency", "1")
    assert (result.exit_code, Path("o.onnx").exists()) == (2, False)


def test_a_latency_gate_times_the_opt_shape_anew_on_a_hit(monkeypatch):
    """With a stand-in for the GPU: this tests the wiring, and the next test the real thing."""
    real, timed = Worker.call, []

    def call(worker, function, *args, **kwargs):
        if function == "tasks.interface":
            shapes = ShapeRange.parse("1x3x32x32:2x3x32x32:8x3x32x32")
            return "a GPU", {"image": np.dtype(np.float32)}, {"image": shapes}
        if function == "tasks.latency":
            timed.append((args[0].read_bytes()[1:4], args[1]["image"].shape))
            return Latency("a GPU", "", len(timed), 9, 200, True)
        return real(worker, function, *args, **kwargs)

    monkeypatch.setattr(Worker, "call", call)
    monkeypatch.setattr(cuda, "find_gpu", lambda: cuda.Gpu("a GPU", "sm89", "13.0"))
    flags = ["convnet.onnx", "--no-verify", "--inputs", "convnet.npz", "--max-latency", "1.5"]
    flags += ["--shape", "image=1x3x32x32:2x3x32x32:8x3x32x32"]
    assert not is_cached(*flags)
    assert is_cached(*flags, code=4)
    assert timed == [(b"trt", (2, 3, 32, 32))] * 2


@pytest.mark.gpu
def test_latency_gates_on_a_gpu(empty_cache):
    flags = ["convnet.onnx", "--inputs", "convnet.npz"]
    assert not is_cached(*flags, "--max-latency", "1000", "--report", "base.json")
    assert 0 < strict_json("convnet.engine.json")["latency"]["median_ms"] < 1000
    gates = ["--max-latency", "1e-6", "--baseline", "base.json", "--max-regression", "1000"]
    assert is_cached(*flags, *gates, "--report", "r.json", code=4)
    statuses = {g["gate"]: g["status"] for g in strict_json("r.json")["targets"][0]["gates"]}
    assert (statuses["latency"], statuses["latency regression"]) == ("failed", "passed")
    assert statuses["accuracy of engine"] == "passed"
    assert all(finding["ok"] for finding in json.loads(convtool("doctor", "--json").stdout))


def record(size=1000, error=2e-3, ms=1.0, gpu="H100"):
    return Record(
        "m.onnx",
        "fp16",
        checks=[Check("fp16", "CPU", 1e-2, {} if error is None else {"y": error})],
        engine=EngineInfo("rtx", "1", "", size, ""),
        latency=ms and Latency(gpu, "x=1", ms, ms, 200, True),
    )


def failures(current, earlier=None, **options):
    verdicts = judge(current, Options(**options), earlier, "no GPU")
    return [verdict.gate for verdict in verdicts if verdict.status == "failed"]


@pytest.mark.parametrize(
    ("current", "failed"),
    [
        (record(size=1050, error=2.9e-3, ms=1.04), []),
        (record(size=1051), ["size regression"]),
        (record(error=3.1e-3), ["error regression"]),
        (record(error=None), ["error regression"]),
        (record(ms=1.06), ["latency regression"]),
        (record(ms=None), ["latency regression"]),
        (record(ms=0.5, gpu="H200"), ["latency regression"]),
    ],
)
def test_regressions(current, failed):
    assert failures(current, record(), baseline="base.json") == failed


def test_a_gate_that_cannot_be_evaluated_fails():
    assert failures(record(), None, baseline="base.json") == ["regression"]
    assert failures(record(ms=None), max_latency=1e9) == ["latency"]
    assert failures(record(error=None), tolerance=1) == ["accuracy of fp16"]
    assert [v.status for v in judge(record(error=None), Options(), None, "")] == ["skipped"] * 2


def test_a_tolerance_needs_only_the_figure_that_it_bounds():
    measured = record()
    measured.checks.insert(0, Check("rewrites", "CPU", 1e-4))
    assert failures(measured, tolerance=1e-2) == []


def test_json_is_strict_and_reads_back():
    original = record(error=math.inf)
    original.quantization = {"scale": np.float32("nan"), "ranges": np.array([1, 2])}
    Path("m.json").write_text(to_json(original))
    content = strict_json("m.json")
    assert content["quantization"] == {"scale": "nan", "ranges": [1, 2]}
    assert record_from(content).checks == original.checks


@pytest.mark.parametrize(("name", "target"), [("report", "convnet"), ("manifest", None)])
def test_version_1_files_open_and_newer_ones_are_refused(name, target):
    path = FIXTURES / f"{name}-v1.json"
    assert read_report(path)[target].inputs[0].name == "image"
    Path("m.engine.json").write_text(json.dumps(strict_json(path) | {"format_version": 2}))
    for read, path in [(read_report, "m.engine.json"), (read_manifest, "m.engine")]:
        with pytest.raises(InputError, match="upgrade convtool"):
            read(Path(path))


@given(st.text(st.sampled_from('a<>&|`\\\n\0\x1b"]!\ud800é '), min_size=1))
def test_names_stay_text_in_the_reports(name):
    outcome = Outcome(name, record=Record(name, notes=[name]), error=UnbuildableError(name))
    assert len(ElementTree.fromstring(junit_xml([outcome])).findall(".//error")) == 1
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown([outcome]).encode().decode())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert [token.type for token in tokens].count("fence") == 1
    assert "❌ error" in [child.content for child in inline]
