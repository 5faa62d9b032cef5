import numpy as np
import pytest

from convtool.passes.quantize.formats import FP8, INT8
from tests.helpers import weights
from tests.passes.quantize.models import linear, quantized, samples

SCALE, STEPS = np.float32(0.0312345), np.linspace(0.0011, 0.0023, 32, dtype=np.float32)
SHAPE = (2, 32, 6, 6)


def stored_weights(g, kind, *shape):
    codes = kind.encode(weights(*shape, scale=40))
    return g.DequantizeLinear(codes, STEPS, np.zeros(32, kind.dtype), axis=0)


def came_quantized(kind):
    def model(g, x):
        zero = np.zeros((), kind.dtype)
        x = g.DequantizeLinear(g.QuantizeLinear(x, SCALE, zero), SCALE, zero)
        x = g.Relu(g.Conv(x, stored_weights(g, kind, 32, 32, 3, 3), weights(32)))
        return g.Conv(x, weights(32, 32, 1, 1))

    return model


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize("precision", ["auto", "fp32", "fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize("kind", [INT8, FP8], ids=lambda kind: kind.name)
def test_a_quantized_model_keeps_its_scales(tmp_path, kind, precision, has_samples):
    inputs = samples(SHAPE, 2) if has_samples else None
    result = quantized(tmp_path, came_quantized(kind), SHAPE, precision, inputs=inputs)
    scales = [node.known(1).tolist() for node in result.nodes("DequantizeLinear")]
    assert scales == [float(SCALE), STEPS.tolist()]
    assert [t.producer.op for t in result.nodes("Conv")[0].inputs[:2]] == ["DequantizeLinear"] * 2
    assert (result.record.precision, result.layers) == (kind.name, 1)
    assert result.record.quantization["flops_share"] == pytest.approx(0.9, abs=0.02)


def test_stored_weights_keep_their_scales_while_the_rest_is_calibrated(tmp_path):
    def model(g, x):
        return linear(g, g.Tanh(g.Gemm(x, stored_weights(g, INT8, 32, 32), transB=1)), 32)

    result = quantized(tmp_path, model, (16, 32))
    assert result.layers == 1
    assert STEPS.tolist() in [node.known(1).tolist() for node in result.nodes("DequantizeLinear")]
    assert quantized(tmp_path, model, (16, 32), inputs=None).record.precision == "fp16"
