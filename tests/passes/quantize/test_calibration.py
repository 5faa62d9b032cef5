import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.accuracy.emulate import emulated
from convtool.accuracy.samples import Samples
from convtool.errors import InputError
from convtool.options import CALIBRATION_METHODS, ShapeRange
from convtool.passes.quantize import observe
from convtool.passes.quantize.calibration import CalibrationSamples, calibrate
from convtool.passes.quantize.formats import FP8, INT8
from convtool.passes.quantize.histogram import Histogram
from convtool.passes.quantize.layers import find_layers
from tests.helpers import convtool, make_graph, save_model, weights
from tests.passes.quantize.models import MODELS, conv, encoder, linear, quantized, samples


def histogram_of(*parts):
    histogram = Histogram()
    for part in parts:
        histogram.add(part)
    return histogram


def heavy_tailed(seed=0):
    return np.random.default_rng(seed).standard_t(5, 400_000).astype(np.float32)


def test_max_and_percentile_agree_with_numpy():
    values = heavy_tailed()
    histogram = histogram_of(values)
    assert histogram.limit("max", INT8) == np.abs(values).max()
    expected = np.percentile(np.abs(values), 99.99)
    assert histogram.limit("percentile", INT8) == pytest.approx(expected, rel=0.02)


def test_mse_finds_the_least_squared_error():
    values = heavy_tailed()

    def loss(limit):
        return np.mean((INT8.encode(values * (127 / limit)) * (limit / 127) - values) ** 2)

    best = min(map(loss, np.linspace(2, np.abs(values).max(), 60)))
    assert loss(histogram_of(values).limit("mse", INT8)) < 1.01 * best
    assert loss(np.abs(values).max()) > 1.1 * best


def test_entropy_clips_a_stray_value_but_not_a_flat_distribution():
    assert 3 < histogram_of(weights(400_000), np.array([60.0])).limit("entropy", INT8) < 8
    assert histogram_of(np.linspace(-5, 5, 100_000)).limit("entropy", INT8) > 4.7


@given(st.integers(-60, 60), st.integers(0, 2000), st.sampled_from(CALIBRATION_METHODS))
def test_a_limit_depends_on_neither_order_nor_unit(power, cut, method):
    values, unit = weights(2000), np.float32(2.0**power)
    pieces = histogram_of(values[cut:] * unit, -values[:cut] * unit)
    assert pieces.limit(method, INT8) == pytest.approx(
        histogram_of(values).limit(method, INT8) * unit
    )


@given(st.floats(0, 60000, width=32), st.sampled_from([INT8, FP8]))
def test_a_scale_is_positive_in_fp16_and_never_clips(limit, kind):
    scale = kind.scale_for(limit, np.dtype(np.float16))
    assert scale.dtype == np.float16 and scale > 0
    assert limit * (1 - 1e-6) <= float(scale) * kind.largest <= limit * 1.002 + 1e-4


@pytest.mark.parametrize("method", CALIBRATION_METHODS)
def test_every_method_gives_a_usable_model(tmp_path, method):
    result = quantized(tmp_path, *MODELS["residual_net"], calibration_method=method)
    assert (result.layers, result.record.quantization["method"]) == (3, method)


def stream(graph, given, checked=()):
    profile = {"x": ShapeRange.of(graph.inputs[0].shape)}
    return CalibrationSamples(Samples(given, graph.inputs), profile, checked)


def test_memory_does_not_grow_with_the_samples():
    graph = make_graph(lambda g, x: conv(g, g.Tanh(conv(g, x, 32)), 32), (1, 32, 32, 32))
    layers = find_layers(graph)[0]

    def peak(count):
        calibration_samples = stream(graph, samples((1, 32, 32, 32), count))
        tracemalloc.start()
        try:
            assert (
                len(calibrate(graph, layers, calibration_samples, INT8, "percentile", "rtx")) == 2
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports what it needs
    assert peak(64) < 1.1 * peak(4)


def test_a_graph_run_in_parts_shows_the_same_values(monkeypatch):
    graph, sample = make_graph(encoder, ("n", "t", 64)), samples((2, 5, 64), 1)[0]
    watched = {graph.inputs[0], *(node.output for node in graph.nodes)}
    whole = dict(observe.Observer(graph, watched, {"x": (2, 5, 64)})(sample))
    monkeypatch.setattr(observe, "MOST_ELEMENTS", 1000)
    parts = dict(observe.Observer(graph, watched, {"x": (2, 5, 64)})(sample))
    assert whole.keys() == parts.keys() == watched
    assert all(np.array_equal(whole[tensor], parts[tensor]) for tensor in watched)
    assert np.array_equal(parts[graph.outputs[0]], emulated(graph)(sample)[0])


def test_a_copy_of_a_held_out_sample_is_held_out_too():
    graph, given = make_graph(lambda g, x: g.Relu(x), (2,)), samples((2,), 12)
    seen = list(stream(graph, given + given[:3], checked=given[:3]))
    assert [s["x"].tolist() for s in seen] == [s["x"].tolist() for s in given[3:]]


@pytest.mark.parametrize("count, used, held_out", [(1, 1, 0), (8, 8, 0), (12, 8, 4), (32, 16, 16)])
def test_samples_are_held_out_where_there_are_enough(tmp_path, count, used, held_out):
    function, shape = MODELS["residual_net"]
    result = quantized(tmp_path, function, shape, inputs=samples(shape, count))
    details = result.record.quantization
    assert (details["calibration_samples"], details["held_out_samples"]) == (used, held_out)
    assert ("too few" in result.notes) == (not held_out)


def test_a_held_out_sample_does_not_shape_the_scales(tmp_path):
    inputs = samples((64, 32), 32)
    inputs[0]["x"] *= 10  # beyond any scale that the others give
    result = quantized(tmp_path, lambda g, x: linear(g, x, 32), (64, 32), inputs=inputs)
    assert result.record.precision == "fp16"
    assert "too much error" in result.notes


def test_a_layer_that_saw_only_zeros_stays_in_fp16(tmp_path):
    def model(g, x):
        return g.Add(linear(g, x, 32), linear(g, g.Relu(g.Sub(x, 50.0)), 32, seed=1))

    result = quantized(tmp_path, model, (16, 32))
    assert result.layers == 1
    assert "all zero" in " ".join(result.record.kept.values())


@pytest.mark.parametrize("flags", [[], ["--no-verify"]])
def test_without_samples_it_refuses(tmp_path, flags):
    model = save_model(tmp_path / "m.onnx", *MODELS["perceptron"])
    result = convtool("optimize", model, "-o", tmp_path / "o.onnx", "--precision", "int8", *flags)
    assert result.exit_code == 2
    assert "--inputs" in result.output
    assert not (tmp_path / "o.onnx").exists()


def test_fp8_is_refused_for_gpus_that_lack_it(tmp_path):
    with pytest.raises(InputError, match="sm86 has no FP8"):
        quantized(tmp_path, *MODELS["perceptron"], "fp8", target=["sm89", "sm86"])
    assert quantized(tmp_path, *MODELS["perceptron"], "fp8", target=["sm89", "sm120"]).layers == 2
