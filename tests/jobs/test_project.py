import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from convtool import build_project
from convtool.project.reading import read_project
from tests.jobs.support import FIXTURES, build, snapshot, strict_json

ONE = "[targets.a]\nmodel = 'convnet.onnx'\n"
THREE = """
junit = "out/junit.xml"
[defaults]
model = "convnet.onnx"
[targets.large]
max-engine-size = "1kB"
[targets.lost]
model = "lost.onnx"
[targets.good]
output = "out/good.plan"
runner = ["self-hosted", "sm89"]
"""


def project(text):
    Path("convtool.toml").write_text(text, "utf-8")


def test_one_failure_hides_no_other_target(empty_cache):
    project(THREE)
    result = build("-j", "3", "--report", "r.json", code=2)
    assert "1 passed, 1 failed a gate, 1 could not be built" in result.stdout
    assert "large: a gate failed" in result.stderr and "lost.onnx" in result.stderr
    codes = {target["name"]: target["exit_code"] for target in strict_json("r.json")["targets"]}
    assert list(codes.items()) == [("large", 4), ("lost", 2), ("good", 0)]
    assert len(ElementTree.parse("out/junit.xml").findall("testsuite")) == 3
    assert Path("out/good.plan.json").exists() and not Path("large.engine").exists()
    assert len(list(empty_cache.iterdir())) == 1  # two jobs stored the same entry

    assert "(cached)" in build("--only", "large", "--only", "good", code=4).stdout
    build("--only", "large", "--max-engine-size", "1GB")


def test_paths_are_relative_to_the_file_and_baselines_match_by_name(folder, monkeypatch):
    project(f"{ONE}[targets.b]\nmodel = 'convnet.onnx'")
    monkeypatch.chdir(folder.parent)
    (first,) = build_project("work/convtool.toml", only="a", report="base.json")
    assert first.passed and (folder / "a.engine").exists()
    outcomes = build_project(folder, baseline="base.json", max_regression=1000)
    assert [outcome.status for outcome in outcomes] == ["passed", "failed"]


def test_the_listing_is_a_ci_matrix():
    project(THREE)
    listed = json.loads(build("--list").stdout)
    assert [target["name"] for target in listed] == ["large", "lost", "good"]
    assert listed[2]["runner"] == ["self-hosted", "sm89"]
    assert "did you mean 'good'" in build("--only", "god", code=2).stderr


def test_the_version_1_file_opens():
    first, second = read_project(FIXTURES / "convtool-v1.toml", {}).jobs
    assert (first.model, first.output) == (FIXTURES / "models/a.onnx", FIXTURES / "a.engine")
    assert (first.options.verify, first.options.max_engine_size) == (False, 50_000_000)
    assert str(first.options.shape["input.1"]) == "1x3:2x3:4x3"
    assert first.options.pin == {"k": 3, "table": FIXTURES / "table.npy"}
    assert (second.options.precision, second.options.verify) == ("int8", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_editors_save_it(encoding):
    text = "# größe\r\n[targets.a]\r\nmodel = 'Modelle\\größe.onnx'\r\n"
    Path("CONVTOOL.TOML").write_bytes(text.encode(encoding))
    (target,) = json.loads(build("CONVTOOL.TOML", "--list").stdout)
    assert Path(target["model"]) == Path("Modelle", "größe.onnx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            ONE + "precison = 'fp16'",
            "[targets.a]: unknown key 'precison': did you mean 'precision'",
        ),
        (ONE + "max_latancy = 1", "did you mean 'max-latency'"),
        (ONE + "precision = 16", "[targets.a]: precision: it must be one of"),
        (ONE + "verify = 'no'", "true or false"),
        (ONE + "verify = true\nno-verify = true", "set twice"),
        (ONE + "shape.input.1 = '1x3'", "in quotes"),
        (ONE + "inputs = 3", "no path"),
        (ONE + "report = 'r.json'", "top of the file"),
        (ONE + 'inputs = "data\\new.npz"', "single quotes"),
        (ONE + 'inputs = "data\\set.npz"', "single quotes"),
        (ONE + 'inputs = "C:\\Users"', "single quotes"),
        (ONE + "inputs =\n", "line 3"),
        (ONE.replace("targets", "target"), "did you mean 'targets'"),
        (ONE.replace(".a", ".'../a'"), "a target's name"),
        ("precision = 'fp16'\n" + ONE, "under [defaults]"),
        ("version = 2\n" + ONE, "newer convtool"),
        ("[defaults]\ntolerance = -1\n" + ONE, "[defaults]: tolerance"),
        ("[targets.a]", "no `model`"),
        ("[[targets]]\nname = 'a'", "[targets.NAME]"),
        ("", "no targets"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(text, cause):
    project(text)
    message = build(code=2).stderr
    assert "convtool.toml" in message and cause in message


@pytest.mark.parametrize("output", ["a.engine", "a.engine.json", "convtool.toml", "convnet.onnx"])
def test_no_target_overwrites_the_files_of_another(output):
    shutil.copy("convnet.onnx", "b.onnx")
    project(f"{ONE}[targets.b]\nmodel = 'b.onnx'\noutput = '{output}'")
    before = snapshot()
    assert "would overwrite" in build(code=2).stderr
    assert snapshot() == before
