"""Paddle-Lite's and cuDNN's fused operators, against the same work as separate operators."""

import numpy as np
import pytest

import convtool
from tests.converters.paddle.programs import op, result, save
from tests.helpers import weights

INPUTS = {"x": weights(2, 3, 4, 4, scale=2), "skip": weights(2, 3, 4, 4, seed=1)}
WEIGHTS = {
    "w": weights(3, 3, 3, 3, scale=0.4),
    "b": weights(3),
    "all": weights(1),
    "channel": weights(3, seed=1),
    "element": weights(1, 3, 4, 4),
    "matrix": weights(48, 3),
}
WINDOW = {"strides": [1, 1], "paddings": [1, 1]}
BIASED = [
    op("conv2d", "Input=x Filter=w", "c", **WINDOW),
    op("elementwise_add", "X=c Y=b", "t", axis=1),
]
# The attributes of a convolution that carries it, and the activation on its own.
ACTIVATIONS = [
    ({"act_type": "relu"}, op("relu", "X=t")),
    ({"fuse_relu": True}, op("relu", "X=t")),
    ({"act_type": "sigmoid"}, op("sigmoid", "X=t")),
    ({"act_type": "tanh"}, op("tanh", "X=t")),
    ({"act_type": "abs"}, op("abs", "X=t")),
    ({"act_type": "relu6", "fuse_brelu_threshold": 2.5}, op("clip", "X=t", min=0.0, max=2.5)),
    ({"act_type": "leaky_relu", "leaky_relu_alpha": 0.3}, op("leaky_relu", "X=t", alpha=0.3)),
    ({"act_type": "swish", "swish_scale": 1.0}, op("silu", "X=t")),
    (
        {"act_type": "hard_sigmoid", "slope": 0.3, "offset": 0.4},
        op("hard_sigmoid", "X=t", slope=0.3, offset=0.4),
    ),
    ({"act_type": "hard_swish"}, op("hard_swish", "X=t")),
    ({"scale_activation_type": "relu6"}, op("relu6", "X=t")),
    ({"act_type": "relu", "with_act": False}, op("assign", "X=t")),
]


@pytest.fixture
def run(tmp_path_factory):
    return lambda *ops: result(tmp_path_factory.mktemp("model"), ops, INPUTS, **WEIGHTS)


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def lite_conv(more="", kind="conv2d", **attrs):
    return op(kind, f"Input=x Filter=w Bias=b {more}", **{"with_act": True, **WINDOW, **attrs})


@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div", "max", "min", "pow"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("other", "axis"), [("b", 1), ("skip", -1)])
def test_elementwise_with_activation(run, kind, activation, other, axis):
    fused = op(
        f"fusion_elementwise_{kind}_activation", f"X=p Y={other}", axis=axis, act_type=activation
    )
    apart = op(f"elementwise_{kind}", f"X=p Y={other}", "t", axis=axis), op(activation, "X=t")
    first = op("abs" if kind == "pow" else "assign", "X=x", "p")
    same(run(first, fused), run(first, *apart))


@pytest.mark.parametrize(("attrs", "activation"), ACTIVATIONS, ids=str)
def test_convolution_with_activation_and_residual(run, attrs, activation):
    same(run(lite_conv(**attrs)), run(*BIASED, activation))
    added = op("elementwise_add", "X=t Y=skip", "t")
    same(run(lite_conv("ResidualData=skip", **attrs)), run(*BIASED, added, activation))


def test_convolution_with_unusual_swish_constants(run):
    t = run(*BIASED, op("assign", "X=t"))
    same(run(lite_conv(act_type="swish", swish_scale=1.7)), t / (1 + np.exp(-1.7 * t)))
    constants = {"hard_swish_offset": 2.0, "hard_swish_threshold": 5.0, "hard_swish_scale": 4.0}
    same(run(lite_conv(act_type="hard_swish", **constants)), t * np.clip(t + 2, 0, 5) / 4)


def test_a_lone_swish_with_an_unusual_constant_is_applied_and_noted(run, tmp_path):
    swish, x = op("swish", "X=x", beta=1.7), INPUTS["x"]
    same(run(swish), x / (1 + np.exp(-1.7 * x)))
    (note,) = convtool.load(save(tmp_path, [swish], {"x": (2,)})).notes
    assert "swish unusual constants" in note


@pytest.mark.parametrize("mode", ["all", "channel", "element"])
def test_convolution_with_prelu(run, mode):
    fused = lite_conv(f"Prelu_alpha={mode}", act_type="prelu", prelu_mode=mode)
    same(run(fused), run(*BIASED, op("prelu", f"X=t Alpha={mode}", mode=mode)))


@pytest.mark.parametrize("tail", ["elementwise_add", "fusion_elementwise_add_activation"])
def test_a_second_input_is_added_after_the_activation(run, tail):
    fused = lite_conv("SecondInput=skip", act_type="tanh", fuse_elementwise_op_type=tail)
    total = run(*BIASED, op("tanh", "X=t")) + INPUTS["skip"]
    same(run(fused), total if tail == "elementwise_add" else np.maximum(total, 0))


@pytest.mark.parametrize("kind", ["conv2d_fusion", "fused_conv2d_add_act"])
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "identity", None])
def test_cudnn_fusion(run, kind, activation):
    attrs = {"activation": activation} if activation else {}
    fused = op(kind, "Input=x Filter=w Bias=b ResidualData=skip", **WINDOW, **attrs)
    last = {"identity": "assign", None: "relu"}.get(activation, activation)
    same(run(fused), run(*BIASED, op("elementwise_add", "X=t Y=skip", "t"), op(last, "X=t")))


def test_transposed_convolution_with_bias_size_and_activation(run):
    window = {"strides": [2, 2], "paddings": [1, 1], "output_size": [8, 7]}
    fused = run(lite_conv(kind="conv2d_transpose", act_type="relu", **window))
    plain = op("conv2d_transpose", "Input=x Filter=w", "c", **window)
    assert fused.shape == (2, 3, 8, 7)
    same(fused, run(plain, BIASED[1], op("relu", "X=t")))


def test_fc_with_its_lite_activations(run):
    t = INPUTS["x"].reshape(2, -1) @ WEIGHTS["matrix"] + WEIGHTS["b"]
    dense = "Input=x W=matrix Bias=b"
    same(run(op("fc", dense, activation_type="relu6", alpha=4.0)), np.clip(t, 0, 4))
    fused = op("fc", f"{dense} Alpha=channel", activation_type="prelu", prelu_mode="channel")
    same(run(fused), np.where(t > 0, t, t * WEIGHTS["channel"]))


def test_scales_and_norms_with_activations(run):
    x = INPUTS["x"]
    twice = {"scale": 2.0, "bias": 3.0, "scale1": 0.5, "bias1": -1.0, "alpha": 6.0}
    fused = op("scale", "X=x", activation_type="relu6", fuse_scaleact=True, **twice)
    same(run(fused), np.clip(2 * x + 3, 0, 6) / 2 - 1)
    fused = op("elementwise_mul", "X=x Y=skip", fuse_scale=True, scale=2.0, bias=1.0)
    same(run(fused), x * INPUTS["skip"] * 2 + 1)
    fused = op("instance_norm", "X=x", activation_type="relu")
    same(run(fused), np.maximum(run(op("instance_norm", "X=x")), 0))


def test_pad2d_of_paddle_1(run):
    padded = run(op("pad2d", "X=x", paddings=[1, 0, 0, 2], mode="edge"))
    same(padded, np.pad(INPUTS["x"], [(0, 0), (0, 0), (1, 0), (0, 2)], "edge"))


def test_only_the_packing_into_opencl_images_is_no_change_of_layout(run):
    def layout(alias):
        return op("layout", "Input=x", **{"__@kernel_type_attr@__": f"layout/{alias}/5/4/2"})

    same(run(layout("NCHW_to_ImageDefault")), INPUTS["x"])
    with pytest.raises(convtool.UnbuildableError, match="reorders the axes"):
        run(layout("nchw2nhwc"))
