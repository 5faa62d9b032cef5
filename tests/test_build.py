import json

from tests.helpers import convtool, save_model, weights


def test_a_model_becomes_a_real_engine_with_its_manifest(tmp_path):
    model = save_model(
        tmp_path / "m.onnx", lambda g, x: g.Relu(g.Conv(x, weights(8, 3, 3, 3))), ("n", 3, 8, 8)
    )
    result = convtool("build", model, "-o", tmp_path / "m.engine")
    assert result.exit_code == 0, result.output
    assert (tmp_path / "m.engine").read_bytes()[1:4] == b"trt"
    manifest = json.loads((tmp_path / "m.engine.json").read_text())
    assert manifest["inputs"][0]["shape"] == "1x3x8x8:4x3x8x8:8x3x8x8"
