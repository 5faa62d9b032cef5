"""Quantized models keep their scales, in the Q/DQ form that TensorRT runs in 8 bits."""

import numpy as np
import pytest

import convtool
from convtool.graph.execute import Executable
from tests.converters.paddle import recorded
from tests.converters.paddle.programs import op, result, save
from tests.helpers import weights

X = weights(2, 4, 3, 3, scale=2)
LEVELS = np.random.default_rng(0).integers(-127, 128, (3, 4, 1, 1)).astype(np.int8)
STEPS = [0.01, 0.02, 0.005]
LITE = {"Input0_scale": [0.02], "Filter0_scale": STEPS, "Output0_scale": [0.05]}
OLD_LITE = {"input_scale": 0.02, "weight_scale": STEPS, "output_scale": 0.05}


def steps_into(graph, kind):
    """The steps of the two DequantizeLinear nodes that feed the first such node."""
    node = next(node for node in graph.nodes if node.op == kind)
    steps = []
    for tensor in node.inputs[:2]:
        while tensor.producer.op == "Reshape":
            tensor = tensor.producer.inputs[0]
        _, step, zero = tensor.producer.inputs
        assert (tensor.producer.op, zero.dtype) == ("DequantizeLinear", np.int8)
        assert not zero.known.any()
        steps.append(step.known.ravel().tolist())
    return steps


@pytest.mark.parametrize("kind", ["legacy", "translated"])
@pytest.mark.parametrize(
    ("case", "product", "of_input", "of_weight"),
    [
        ("quantize_linear", "Conv", [2.3], [0.5, 1.25, 2.0]),
        ("quantize_linear", "MatMul", [2.9], [0.7, 0.9]),
        ("frozen_quantized_model", "Conv", [2.3], [0.5, 1.25, 2.0]),
        ("frozen_quantized_model", "MatMul", [2.3], [0.8]),
    ],
)
def test_paddleslim_scales_reach_both_factors(kind, case, product, of_input, of_weight, tmp_path):
    graph = convtool.load(recorded.unpack(f"{kind}/{case}-free", tmp_path)).graph
    for steps, largest in zip(steps_into(graph, product), [of_input, of_weight], strict=True):
        assert steps == pytest.approx(np.divide(largest, 127))


def rounded(x, step):
    return np.clip(np.rint(x / np.float32(step)), -127, 127) * np.float32(step)


@pytest.mark.parametrize("scales", [LITE, OLD_LITE], ids=["2.7", "older"])
@pytest.mark.parametrize("kernel", ["int8_out", "fp32_out"])
def test_lite_int8_convolution(scales, kernel, tmp_path):
    attrs = {"enable_int8": True, "__@kernel_type_attr@__": f"conv2d/{kernel}/4/2/1", **scales}
    ops = [
        op("calib", "Input=x", "q", scale=0.02),
        op("conv2d", "Input=q Filter=w Bias=b", with_act=True, act_type="relu", **attrs),
    ]
    actual = result(tmp_path, ops, {"x": X}, w=LEVELS, b=weights(3))
    filters = LEVELS[:, :, 0, 0] * np.array(STEPS)[:, None]
    y = np.einsum("nchw,oc->nohw", rounded(X, 0.02), filters) + weights(3)[:, None, None]
    y = np.maximum(y, 0)
    np.testing.assert_allclose(actual, rounded(y, 0.05) if kernel == "int8_out" else y, atol=1e-5)
    of_input, of_weight = steps_into(convtool.load(tmp_path).graph, "Conv")
    assert (of_input, of_weight) == (pytest.approx([0.02]), pytest.approx(STEPS))


def test_lite_weights_stored_as_integers(tmp_path):
    matrix = LEVELS[:, :, 0, 0].T.copy()
    dense = op("fc", "Input=x W=w", quantization_type="post_weight_abs_max", w_quant_scale=STEPS)
    actual = result(tmp_path, [dense], {"x": X[:, :, 0, 0]}, w=matrix)
    np.testing.assert_allclose(actual, X[:, :, 0, 0] @ (matrix * STEPS), rtol=1e-5)


@pytest.mark.parametrize(
    ("attrs", "zero", "cause"), [({"bit_length": 16}, 0, "16 bits"), ({}, 3, "zero point")]
)
def test_what_an_engine_cannot_hold_is_refused(attrs, zero, cause, tmp_path):
    quantize = op("quantize_linear", "X=x Scale=s ZeroPoint=z", **attrs)
    save(tmp_path, [quantize], {"x": (4,)}, s=np.float32([1]), z=np.float32([zero]))
    with pytest.raises(convtool.UnbuildableError, match=cause):
        convtool.load(tmp_path)


@pytest.mark.parametrize("case", ["quantize_linear", "frozen_quantized_model"])
def test_a_quantized_model_builds_with_its_scales(case, tmp_path):
    folder = recorded.unpack(f"legacy/{case}-fixed", tmp_path / "model")
    convtool.build(folder, tmp_path / "m.engine", save_onnx=tmp_path / "m.onnx")
    graph = convtool.load(tmp_path / "m.onnx").graph
    assert steps_into(graph, "Conv")[1] == pytest.approx(np.divide([0.5, 1.25, 2.0], 127))
    inputs, expected = recorded.values(folder)
    recorded.assert_match(Executable(graph)(inputs), expected)


def test_what_lite_made_of_a_frozen_model_has_the_same_scales(tmp_path):
    ours, lite = (
        convtool.load(recorded.unpack(f"{kind}/frozen_convolutions-fixed", tmp_path / kind)).graph
        for kind in ("legacy", "lite")
    )
    for steps, expected in zip(steps_into(lite, "Conv"), steps_into(ours, "Conv"), strict=True):
        assert steps == pytest.approx(expected)
