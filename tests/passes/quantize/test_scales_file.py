import json
from pathlib import Path

import pytest

from convtool.errors import GateError, InputError
from tests.passes.quantize.models import MODELS, linear, quantized, samples
from tests.passes.quantize.test_sensitivity import one_fragile_layer

VERSION_1 = Path(__file__).with_name("calibration-v1.json")


def one_layer(g, x):
    return linear(g, x, 16)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("name", ["encoder", "residual_net"])
def test_saved_scales_give_the_same_model_with_no_samples(tmp_path, name, precision):
    path = tmp_path / "scales.json"
    first = quantized(tmp_path, *MODELS[name], precision, calibration=path).path.read_bytes()
    saved = path.read_bytes()
    again = quantized(tmp_path, *MODELS[name], precision, calibration=path, inputs=None)
    assert (again.path.read_bytes(), path.read_bytes()) == (first, saved)
    assert again.record.quantization["scales"] == "file"


def test_sensitive_layers_are_remembered_and_chosen_anew_for_another_tolerance(tmp_path):
    def layers(**options):
        path = tmp_path / "scales.json"
        return quantized(tmp_path, one_fragile_layer, (32, 32), calibration=path, **options).layers

    assert layers() == layers(verify=False) == 2
    assert layers(tolerance=2) == 3


def test_version_1_opens_at_another_batch_size(tmp_path):
    result = quantized(tmp_path, one_layer, (5, 16), calibration=VERSION_1)
    assert (result.layers, result.record.quantization["calibration_samples"]) == (1, 12)


def test_scales_that_generated_inputs_overrun_are_not_passed_as_checked(tmp_path):
    path, faint = tmp_path / "s.json", [{"x": s["x"] / 20} for s in samples((64, 16))]
    quantized(tmp_path, one_layer, (64, 16), calibration=path, inputs=faint)
    with pytest.raises(GateError, match="generated inputs only"):
        quantized(tmp_path, one_layer, (64, 16), calibration=path, inputs=None)


def test_another_model_or_precision_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"calibration-v1\.json belongs to another model"):
        quantized(tmp_path, lambda g, x: linear(g, x, 16, seed=1), (5, 16), calibration=VERSION_1)
    with pytest.raises(InputError, match="for int8, not fp8"):
        quantized(tmp_path, one_layer, (5, 16), "fp8", calibration=VERSION_1)


def changed(layer=None, **fields):
    content = json.loads(VERSION_1.read_bytes())
    content["layers"]["MatMul_0"].update(layer or {})
    return json.dumps(content | fields)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: "", "no calibration file"),
        (lambda: "[]", "no calibration file"),
        (lambda: "TRT-8601-EntropyCalibration2\nx: 3c010a14\n", "no calibration file"),
        (lambda: changed(format_version=2), "version 2.*upgrade"),
        (lambda: changed(layers={"other": {}}), "damaged"),
        (lambda: changed(layers=None), "damaged"),
        (lambda: changed({"limit": -1}), "damaged"),
        (lambda: changed({"limit": float("nan")}), "damaged"),
        (lambda: changed({"limit": 1e30}), "damaged"),
        (lambda: changed({"mean": [1]}), "must be 16 numbers"),
        (lambda: changed({"gain": [0] * 16}), "damaged"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, make, message):
    path = tmp_path / "scales.json"
    path.write_text(make())
    with pytest.raises(InputError, match=rf"scales\.json.*{message}"):
        quantized(tmp_path, one_layer, (5, 16), calibration=path)
    assert path.read_text() == make()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_still_opens(tmp_path, encoding):
    path = tmp_path / "échelles 1.JSON"
    path.write_text(json.dumps(json.loads(changed()), indent=2), encoding, newline="\r\n")
    assert quantized(tmp_path, one_layer, (5, 16), calibration=path).layers == 1
