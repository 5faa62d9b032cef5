"""tuning-v1.json stands for users' files: never regenerate it. Its timings are made up."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import convtool as api
from convtool.engine import cuda
from convtool.errors import InputError
from convtool.tuning.file import FORMAT_VERSION, read_tuning, write_tuning
from tests.helpers import convtool, weights

VERSION_1 = Path(__file__).with_name("tuning-v1.json")


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # where `build` writes by default
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)


@pytest.fixture
def edited(tmp_path):
    """Writes the file with other fields; None leaves one out."""

    def write(**changes):
        content = json.loads(VERSION_1.read_text()) | changes
        path = tmp_path / "edited.json"
        path.write_text(json.dumps({k: v for k, v in content.items() if v is not None}))
        return path

    return write


def optimized(model, **options):
    """The record, and the input channels of each convolution."""
    output = model.with_name("out.onnx")
    record = api.optimize(model, output, **{"precision": "fp16", "runtime": "rtx"} | options)
    constants = onnx.load(output).graph.initializer
    return record, sorted(tensor.dims[1] for tensor in constants if len(tensor.dims) == 4)


def test_a_version_1_file_decides_the_rewrites(model):
    assert optimized(model)[1] == [8, 16, 32]
    record, channels = optimized(model, tuning=VERSION_1)
    assert channels == [6, 16, 16]  # 4 columns in the stem, and no padding of the 6 channels
    assert record.tuning["gpu"] == "Example GPU"
    assert all(check.passed for check in record.checks)


def test_an_engine_is_built_from_the_file_and_again_when_that_changes(model, edited, tmp_path):
    def rewrites(tuning):
        before = tuning.read_bytes()
        result = convtool("build", model, "--precision", "fp16", "--tuning", tuning)
        assert result.exit_code == 0, result.output
        assert "tuned on the Example GPU" in " ".join(result.stdout.split())
        assert (tmp_path / "m.engine").read_bytes()[1:4] == b"trt"
        assert tuning.read_bytes() == before
        return json.loads((tmp_path / "m.engine.json").read_text())["rewrites"]

    assert "pack_stem_columns" in rewrites(edited())
    other = edited(choices={"pack_stem_columns": 0, "stem_as_space_to_depth": 1})
    assert "stem_as_space_to_depth" in rewrites(other)


def test_rules_and_settings_of_another_convtool(model, edited):
    record, channels = optimized(model, tuning=edited(choices={"gone": 1, "pack_stem_columns": 5}))
    assert channels == [8, 16, 32]
    assert any("no rewrite named gone" in note for note in record.notes)


@pytest.mark.parametrize(
    ("asked", "has_samples", "built"),
    [("auto", True, "int8"), ("auto", False, "fp32"), ("fp16", True, "fp16")],
)
def test_eight_bits_are_replayed_only_where_samples_can_prove_them(
    model, edited, tmp_path, asked, has_samples, built
):
    samples = tmp_path / "x.npy"
    np.save(samples, weights(2, 3, 32, 32))
    inputs = {"inputs": samples} if has_samples else {}
    record, _ = optimized(model, tuning=edited(precision="int8"), precision=asked, **inputs)
    assert record.precision == built


def test_what_is_written_reads_back(tmp_path):
    write_tuning(tmp_path / "t.json", tuning := read_tuning(VERSION_1))
    assert read_tuning(tmp_path / "t.json") == tuning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_with_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "t.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert read_tuning(tmp_path / "t.json") == read_tuning(VERSION_1)


def test_only_the_choices_and_their_origin_are_needed(edited):
    tuning = read_tuning(edited(trials=None, default_ms=None, best_ms=None, comment="mine"))
    assert tuning.choices == read_tuning(VERSION_1).choices


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": FORMAT_VERSION + 1, "choices": None}, "newer convtool"),
        ({"format": "convtool-calibration"}, "another kind of file"),
        ({"format": None}, "lacks 'format'"),
        ({"format_version": "1"}, "no tuning file"),
        ({"choices": None}, "choices"),
        ({"choices": ["pad_heads"]}, "no tuning file"),
        ({"choices": {"pad_heads": "off"}}, "pad_heads must be a whole number"),
        ({"choices": {"pad_heads": -1}}, "pad_heads must be a whole number"),
        ({"precision": "fp12"}, "'fp12' is no precision"),
    ],
    ids=str,
)
def test_a_file_with_wrong_contents(edited, change, cause):
    with pytest.raises(InputError, match=f"edited.json .*{cause}"):
        read_tuning(edited(**change))


@pytest.mark.parametrize(
    "content", [None, b"", b"[]", b"null", b"\xff\x00\xfe", VERSION_1.read_bytes()[:50]], ids=repr
)
def test_a_missing_or_damaged_file_exits_2(model, tmp_path, content):
    if content is not None:
        (tmp_path / "t.json").write_bytes(content)
    result = convtool("optimize", model, "-o", tmp_path / "o.onnx", "--tuning", tmp_path / "t.json")
    assert result.exit_code == 2
    assert "t.json" in result.stderr
    assert not (tmp_path / "o.onnx").exists()


def test_tuning_without_a_gpu_exits_5_and_keeps_the_old_file(model, edited, tmp_path):
    before = (tuning := edited()).read_bytes()
    result = convtool("build", model, "--tune", "--tuning", tuning)
    assert result.exit_code == 5
    assert "--tuning FILE replays" in " ".join(result.stderr.split())
    assert tuning.read_bytes() == before
    assert not (tmp_path / "m.engine").exists()
