import re

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convtool
from convtool.accuracy.error import relative_error
from convtool.passes.quantize.formats import FORMATS
from tests.helpers import save_model, weights
from tests.passes.quantize.models import (
    MODELS,
    conv,
    ignoring_outliers,
    linear,
    quantized,
    samples,
    with_outliers,
)

LAYERS = {"residual_net": 3, "mobile_net": 2, "encoder": 6, "perceptron": 2, "upsampler": 2}


@pytest.mark.parametrize("precision", FORMATS)
@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_with_its_defaults_computes_what_the_check_saw(tmp_path, name, precision):
    function, shape = MODELS[name]
    result = quantized(tmp_path, function, shape, precision, tolerance=0.06)
    assert result.record.precision == precision
    assert result.layers == LAYERS[name] - ((name, precision) == ("upsampler", "fp8"))
    assert {node.output.dtype for node in result.nodes("QuantizeLinear")} == {
        FORMATS[precision].dtype
    }
    onnx.checker.check_model(result.path, full_check=True)
    feed = samples(shape, 1, seed=9)[0]
    actual, expected = (
        onnxruntime.InferenceSession(path).run(None, feed)[0]
        for path in (result.path, tmp_path / "model.onnx")
    )
    assert actual.dtype == np.float32
    assert 0.003 < relative_error(actual, expected) < 1.5 * result.error


@pytest.mark.parametrize("name, precision", [("encoder", "int8"), ("residual_net", "fp8")])
def test_tensorrt_builds_the_engine(tmp_path, name, precision):
    function, shape = MODELS[name]
    model, engine = save_model(tmp_path / "m.onnx", function, shape), tmp_path / "m.engine"
    record = convtool.build(model, engine, precision=precision, inputs=samples(shape))
    assert record.precision == precision
    assert engine.read_bytes()[1:4] == b"trt"


@pytest.mark.parametrize("name", ["residual_net", "mobile_net"])
def test_a_residual_sum_has_only_its_skip_quantized(tmp_path, name):
    result = quantized(tmp_path, *MODELS[name], runtime="tensorrt")
    (total,) = [n for n in result.nodes("Add") if all(t.producer for t in n.inputs)]
    sides = {tensor.producer.op: tensor.producer for tensor in total.inputs}
    assert sides.keys() == {"Add", "DequantizeLinear"}
    assert sides["Add"].inputs[0].producer.op == "Conv"  # through the bias, with nothing between


def test_convolutions_hand_over_in_eight_bits_and_share_their_quantizers(tmp_path):
    result = quantized(tmp_path, *MODELS["residual_net"], runtime="tensorrt")
    assert [node.inputs[0].producer.op for node in result.nodes("QuantizeLinear")] == ["Relu"] * 3
    assert len(result.nodes("Cast")) == 2
    assert {node.output.dtype for node in result.nodes("Conv")} == {np.dtype(np.float16)}


def test_on_rtx_smoothing_between_convolutions_lowers_the_error_and_adds_no_kernel(tmp_path):
    def model(g, x):
        wide = np.geomspace(1, 30, 32, dtype=np.float32).reshape(32, 1, 1, 1)
        hidden = g.Relu(g.Conv(x, weights(32, 32, 1, 1) * wide))
        return g.Conv(hidden, weights(32, 32, 1, 1, seed=1) / wide.swapaxes(0, 1))

    plain = quantized(tmp_path, model, (2, 32, 8, 8), runtime="tensorrt", tolerance=0.5)
    options = {"precision": "int8", "inputs": samples((2, 32, 8, 8)), "runtime": "rtx"}
    smoothed = convtool.build(tmp_path / "model.onnx", tmp_path / "m.engine", **options)
    assert smoothed.checks[1].error < plain.error / 2
    kernels = re.findall(rb"\n *(function|corrltn)=\{ name", (tmp_path / "m.engine").read_bytes())
    assert kernels == [b"function", b"corrltn"] * 2 + [b"function"]


@pytest.mark.parametrize("precision", FORMATS)
@pytest.mark.parametrize("name, outputs", [("perceptron", [48, 32]), ("residual_net", [32] * 3)])
def test_each_output_channel_of_a_weight_uses_the_whole_range(tmp_path, name, outputs, precision):
    result = quantized(tmp_path, *MODELS[name], precision, runtime="tensorrt")
    stored = [node for node in result.nodes("DequantizeLinear") if node.known(0) is not None]
    assert [node.known(1).size for node in stored] == outputs
    for node in stored:
        codes = np.moveaxis(node.known(0).astype(np.float32), node.attrs["axis"], 0)
        assert (np.abs(codes).reshape(len(codes), -1).max(1) == FORMATS[precision].largest).all()
        assert not node.known(2).astype(np.float32).any()


@pytest.mark.parametrize(
    "layer, shape, precision, reason",
    [
        (lambda g, x: conv(g, x, 32, group=32), (1, 32, 6, 6), "int8", "depthwise"),
        (lambda g, x: conv(g, x, 15), (1, 32, 6, 6), "int8", "narrow"),
        (lambda g, x: conv(g, x, 32), (1, 15, 6, 6), "int8", "narrow"),
        (lambda g, x: conv(g, x, 32, size=1), (4, 32, 1, 1), "int8", "single row"),
        (lambda g, x: linear(g, x, 32), (1, 32), "int8", "single row"),
        (lambda g, x: conv(g, x, 32, size=7), (1, 32, 8, 8), "fp8", "32 taps"),
        (lambda g, x: conv(g, x, 64, group=2), (1, 64, 6, 6), "fp8", "grouped"),
        (lambda g, x: g.MatMul(x, g.Tanh(x)), (32, 32), "int8", "two activations"),
        (lambda g, x: g.Tanh(x), (4, 4), "fp8", "no layer with weights"),
    ],
)
def test_layers_that_would_lose_speed_stay_in_fp16(tmp_path, layer, shape, precision, reason):
    result = quantized(tmp_path, layer, shape, precision)
    assert (result.record.precision, result.record.checks[-1].tolerance) == ("fp16", 1e-2)
    assert reason in result.notes
    assert not result.nodes("QuantizeLinear")


def test_the_share_of_flops_and_the_reasons_are_reported(tmp_path):
    def model(g, x):
        return g.MatMul(g.Relu(g.MatMul(x, weights(24, 64))), weights(64, 8))

    record = quantized(tmp_path, model, (16, 24)).record
    assert record.quantization["flops_share"] == pytest.approx(
        (2 * 24 + 1) / (2 * 32 + 1), abs=0.02
    )
    assert list(record.kept) == ["MatMul_2"]
    (narrow,) = [layer for layer in record.layers if layer.name == "MatMul_2"]
    assert narrow.precision == "fp16"
    assert record.kept["MatMul_2"] in " ".join(narrow.notes)


def test_outlier_channels_do_not_cost_the_others_their_digits(tmp_path):
    inputs = with_outliers()
    result = quantized(tmp_path, ignoring_outliers, (64, 32), inputs=inputs, tolerance=0.2)
    assert result.layers == 1
    x, w = inputs[0]["x"], weights(32, 32, scale=0.2)
    w[:3] /= 60
    step = np.abs(x).max() / 127
    assert result.error < relative_error(np.rint(x / step) * step @ w, x @ w) / 4


@pytest.mark.parametrize("size, shifts", [(1, True), (3, False)])
def test_no_shift_is_made_where_padding_would_break_it(tmp_path, size, shifts):
    inputs = [{"x": sample["x"] + 3} for sample in samples((2, 32, 6, 6))]
    result = quantized(tmp_path, lambda g, x: conv(g, x, 32, size), (2, 32, 6, 6), inputs=inputs)
    assert (result.layers, bool(result.nodes("Sub"))) == (1, shifts)


@pytest.mark.parametrize("precision", FORMATS)
@pytest.mark.parametrize("kind, attrs", [("MatMul", {}), ("Gemm", {"alpha": 0.5})])
def test_a_layer_without_a_bias_gets_one_to_undo_the_shift(tmp_path, kind, attrs, precision):
    def model(g, x):
        return g.Tanh(g.op(kind, x, weights(32, 32, scale=0.05), **attrs))

    inputs = [{"x": sample["x"] + 3} for sample in samples((64, 32))]
    result = quantized(tmp_path, model, (64, 32), precision, inputs=inputs)
    assert (result.layers, len(result.nodes("Sub")), len(result.nodes("Add"))) == (1, 1, 1)


def test_the_bias_makes_up_for_the_rounding_of_the_weights(tmp_path):
    inputs = [{"x": sample["x"] / 100 + 3} for sample in samples((2, 32))]
    options = {"inputs": inputs, "calibration_method": "max", "runtime": "tensorrt"}
    result = quantized(tmp_path, lambda g, x: linear(g, x, 32), (2, 32), **options)
    w, (stored,) = weights(32, 32, scale=32**-0.5), result.nodes("DequantizeLinear")[1:]
    drift = 3 * (w - stored.known(0) * stored.known(1).astype(np.float32)).sum(0)
    change = result.nodes("Add")[0].known(1) - weights(32, scale=0.3)
    assert relative_error(change, drift) < 0.15


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_model_in_half_precision_is_quantized_in_its_own_type(tmp_path, dtype):
    def model(g, x):
        return g.cast(linear(g, g.cast(x, np.dtype(dtype)), 32), np.float32)

    result = quantized(tmp_path, model, (64, 32))
    assert result.layers == 1
    assert result.nodes("QuantizeLinear")[0].known(1).dtype == dtype


@pytest.mark.parametrize("precision", FORMATS)
@pytest.mark.parametrize("size", [1e-7, 1e7])
def test_values_beyond_fp16_are_quantized_from_fp32(tmp_path, precision, size):
    inputs = [{"x": (sample["x"] + 2) * size} for sample in samples((64, 32))]

    def model(g, x):
        return g.Add(g.MatMul(x, weights(32, 32) / np.float32(size**0.5)), weights(32) * 1e-4)

    assert quantized(tmp_path, model, (64, 32), precision, inputs=inputs).layers == 1


@settings(max_examples=15)
@given(
    rank=st.integers(1, 3),
    groups=st.integers(1, 2),
    taps=st.integers(1, 2),
    padding=st.sampled_from(["VALID", "SAME_UPPER"]),
    has_bias=st.booleans(),
    transposed=st.booleans(),
)
def test_any_convolution(tmp_path_factory, rank, groups, taps, padding, has_bias, transposed):
    groups, shape = 1 if transposed else groups, (4, 32, *[5] * rank)
    w = weights(*((32, 48) if transposed else (48, 32 // groups)), *[taps] * rank)

    def model(g, x):
        kind, bias = "ConvTranspose" if transposed else "Conv", weights(48) if has_bias else None
        return g.op(kind, x, w, bias, group=groups, auto_pad=padding)

    uneven = np.geomspace(0.3, 3, 32, dtype=np.float32).reshape(-1, *[1] * rank)
    inputs = [{"x": (sample["x"] + 1) * uneven} for sample in samples(shape, 10)]
    assert quantized(tmp_path_factory.mktemp("conv"), model, shape, inputs=inputs).layers == 1


@settings(max_examples=12)
@given(
    st.booleans(),
    st.booleans(),
    st.sampled_from([1.0, 0.5]),
    st.sampled_from([(), (48,), (24, 48)]),
)
def test_any_gemm(tmp_path_factory, flips_a, flips_b, alpha, bias_shape):
    shape, w = (32, 24) if flips_a else (24, 32), weights(48, 32) if flips_b else weights(32, 48)

    def model(g, x):
        return g.Gemm(
            x, w, weights(*bias_shape), transA=int(flips_a), transB=int(flips_b), alpha=alpha
        )

    inputs = [{"x": sample["x"] + 2} for sample in samples(shape, 12)]
    assert quantized(tmp_path_factory.mktemp("gemm"), model, shape, inputs=inputs).layers == 1
