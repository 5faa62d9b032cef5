import numpy as np
import pytest

from tests.helpers import weights
from tests.passes.quantize.models import linear, quantized, samples


def one_fragile_layer(g, x):
    """The layer named MatMul_8 takes the difference of two nearly equal halves."""
    x = g.Tanh(linear(g, x, 32))
    carrier = g.Sin(g.Mul(x, 5.0))
    halves = g.Concat(g.Add(carrier, g.Mul(x, 0.03)), carrier, axis=1)
    w = weights(32, 32, seed=1, scale=6)
    return linear(g, g.Tanh(g.MatMul(halves, np.concatenate([w, -w]))), 32, seed=2)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_only_the_fragile_layer_returns_to_fp16(tmp_path, precision):
    result = quantized(tmp_path, one_fragile_layer, (32, 32), precision, tolerance=0.08)
    assert result.layers == 2
    assert result.record.kept["MatMul_8"] == f"in {precision} it adds too much error"
    assert result.record.quantization["sensitive"]["MatMul_8"] > 0.08 > result.error


def test_without_the_check_nothing_is_searched_and_the_notes_say_so(tmp_path):
    result = quantized(tmp_path, one_fragile_layer, (32, 32), verify=False)
    assert (result.layers, result.record.quantization["calibration_samples"]) == (3, 24)
    assert "no layer was tested" in result.notes


def test_a_tighter_tolerance_keeps_fewer_layers_in_eight_bits(tmp_path):
    def chain(g, x):
        for seed in range(8):
            x = g.Tanh(linear(g, x, 32, seed))
        return x

    loose, tight = (quantized(tmp_path, chain, (32, 32), "fp8", tolerance=t) for t in (0.2, 0.03))
    assert loose.layers == 8 > tight.layers > 0
    assert tight.error <= 0.03
    errors = list(tight.record.quantization["sensitive"].values())
    assert errors == sorted(errors, reverse=True) and len(errors) == 8 - tight.layers


def test_integer_outputs_stay_exact(tmp_path):
    def model(g, x):
        return g.ArgMax(linear(g, x, 32), axis=1), linear(g, g.Tanh(x), 32, seed=1)

    result = quantized(tmp_path, model, (64, 32))
    assert (result.layers, result.record.checks[-1].errors["y"]) == (1, 0)


def test_a_dynamic_model_is_calibrated_and_checked_at_several_shapes(tmp_path):
    inputs = [samples((2, length, 32), 1, length)[0] for length in range(8, 32)]
    result = quantized(tmp_path, lambda g, x: linear(g, x, 32), ("n", "t", 32), inputs=inputs)
    assert result.layers == 1
    assert len(result.record.checks[-1].shapes) > 2
