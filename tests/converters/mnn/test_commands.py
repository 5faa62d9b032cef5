"""MNN files as users bring them: resized, renamed, unsupported and broken."""

import random
from collections import Counter

import numpy as np
import onnxruntime
import pytest
from flatbuffers import Builder
from hypothesis import given
from hypothesis import strategies as st

from convtool.converters import read_model
from convtool.converters.mnn.weights import _Stream
from convtool.errors import InputError
from tests.converters.mnn import fixtures
from tests.converters.mnn.damage import try_damaged
from tests.helpers import convtool

FIXTURES = fixtures.load()


def optimize(path, *options):
    return convtool("optimize", path, "-o", path.parent / "out.onnx", *options)


def assert_runs_like_mnn(path, runs):
    session = onnxruntime.InferenceSession(path)
    for inputs, outputs in runs:
        results = session.run(list(outputs), inputs)
        for actual, expected in zip(results, outputs.values(), strict=True):
            np.testing.assert_allclose(actual, expected, 2e-4, 2e-4, strict=True)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("classifier", ["x=1x2x4x4:2x2x4x4:3x2x5x6"]),
        ("encoder", ["ids=1x3:2x4:2x5", "mask=1x3:2x4:2x5"]),
    ],
)
def test_builds_for_other_sizes_than_the_file_stores(name, shapes, tmp_path):
    path, saved = FIXTURES[name].write(tmp_path), tmp_path / "built.onnx"
    flags = [f"--shape={shape}" for shape in shapes]
    result = convtool("build", path, "-o", tmp_path / "m.engine", "--save-onnx", saved, *flags)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "m.engine").stat().st_size
    assert_runs_like_mnn(saved, FIXTURES[name].runs)


@pytest.mark.parametrize("name", ["encoder", "encoder_of_fixed_length"])
@pytest.mark.parametrize("shape", ["2x5", "1x3:2x4:2x5"])
def test_a_mask_follows_the_shape_of_its_text(name, shape, tmp_path):
    result = optimize(FIXTURES[name].write(tmp_path), "--shape", f"ids={shape}")
    assert result.exit_code == 0, result.output
    assert_runs_like_mnn(tmp_path / "out.onnx", FIXTURES[name].runs[1:])


def test_an_unrelated_input_keeps_its_stored_size(tmp_path):
    model = FIXTURES["resize_like"].read(tmp_path)
    assert model.resized({"z": "2x1x4x5"}).inputs[0].shape[:2] == (1, 1)


@pytest.mark.parametrize(
    ("shape", "code", "message"),
    [
        ("x=1x3x4x4", 3, "takes 2 channels, not 3"),
        ("x=2x4x4", 2, "does not fit the model"),
        ("image=1x2x4x4", 2, "inputs are: x"),
    ],
)
def test_shapes_that_cannot_work(shape, code, message, tmp_path):
    result = optimize(FIXTURES["classifier"].write(tmp_path), "--shape", shape)
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr


@pytest.mark.parametrize(
    ("name", "code", "messages"),
    [
        ("refused_operators", 3, ["(Attention)", "symmetric", "(Det)", "UnaryOp.ERFINV", "(Svd)"]),
        ("refused_quantizers", 3, ["(FloatToInt8)", "(Int8ToFloat)"]),
        ("refused_quantized", 3, ["its activations are quantized"]),
        ("refused_unmasked", 3, ["ambiguous"]),
        ("refused_scaled", 3, ["a scale of its own"]),
        ("refused_static", 3, ["--saveStaticModel"]),
        ("refused_path", 2, ["outside its folder"]),
        ("refused_bomb", 2, ["unpacks to over"]),
        ("refused_cycle", 2, ["read before any layer writes it"]),
    ],
)
def test_refusals(name, code, messages, tmp_path):
    result = optimize(FIXTURES[name].write(tmp_path))
    assert result.exit_code == code
    assert [text for text in ["model.mnn", *messages] if text not in result.stderr] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        (bytes(100), "is cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_bad_weights_file(content, message, tmp_path):
    path, weights = FIXTURES["weights_external"].write(tmp_path), tmp_path / "model.mnn.weight"
    weights.unlink()
    if content:
        weights.write_bytes(content)
    with pytest.raises(InputError, match=rf"model\.mnn\.weight.* {message}"):
        read_model(path)


def test_other_scripts_capitals_and_links(tmp_path):
    """The links are laid out as in a Hugging Face cache."""
    fixture = FIXTURES["weights_external_8_bits"]
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "模型 v2").mkdir()
    for index, (suffix, data) in enumerate(fixture.files.items()):
        (blobs / str(index)).write_bytes(data)
        (snapshot / f"Netz ü.MNN{suffix.upper()}").symlink_to(blobs / str(index))
    assert optimize(snapshot / "Netz ü.MNN").exit_code == 0
    assert_runs_like_mnn(snapshot / "out.onnx", fixture.runs)


def test_files_that_are_cut_off_or_no_models(tmp_path):
    path, data = tmp_path / "model.mnn", FIXTURES["encoder"].files[""]
    cut = [data[:length] for length in range(0, len(data) - 64, 97)]
    for content in [*cut, bytes(4096), random.Random(0).randbytes(4096), b"<html>Not found"]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"model\.mnn"):
            read_model(path)


def test_a_small_file_cannot_repeat_one_name_without_end(tmp_path):
    builder = Builder()
    name, count = builder.CreateString("n" * 2**16), 2**14
    builder.StartVector(4, count, 4)
    for _ in range(count):
        builder.PrependUOffsetTRelative(name)
    names = builder.EndVector()
    builder.StartObject(8)
    builder.PrependUOffsetTRelativeSlot(7, names, 0)
    builder.Finish(builder.EndObject())
    (path := tmp_path / "model.mnn").write_bytes(builder.Output())
    with pytest.raises(InputError) as caught:
        read_model(path)
    assert "overlap" in str(caught.value.__cause__)


def test_damage_never_gives_a_traceback(tmp_path):
    codes = Counter(try_damaged(seed, tmp_path) for seed in range(1500))
    assert min(codes[0], codes[2], codes[3]) > 50


@given(st.integers(1, 8), st.lists(st.integers(0, 255), min_size=1))
def test_packed_numbers_of_any_width(width, numbers):
    numbers = [number % 2**width for number in numbers]
    digits = "".join(f"{number:0{width}b}" for number in numbers)
    packed = np.packbits([digit == "1" for digit in digits])
    assert _Stream(packed).bits(len(numbers), width).tolist() == numbers
