"""Operators and attributes of older, optimized or quantized models, written one by one."""

import numpy as np
import paddle
import paddle.nn.functional as F
from layer_cases import DETECTIONS, candidates
from recording import case, floats, ints, raw, weight

# Paddle 3 also turns these into PIR. It mistranslates strided slices, for one.
TRANSLATED = """
    elementwise_axis old_layers fused_layers quantize_linear fake_quantizers frozen_quantized_model
    branches loops convolution interpolation recurrent suppression
""".split()


def legacy(*inputs):
    return case(*inputs, only="legacy")


@legacy(floats(-2, 3, 2, 2))
def elementwise_axis(x):
    for kind in ("add", "sub", "mul", "div", "max", "min"):
        yield raw(f"elementwise_{kind}", {"X": x, "Y": weight(3)}, axis=1)
    yield raw("elementwise_add", {"X": x, "Y": weight(2)}, axis=2)


@legacy(floats(-2, 4, 2, 3))
def old_layers(x):
    channels = {"X": x, "Scale": weight(4), "Bias": weight(4, high=3)}
    yield raw("affine_channel", channels, data_layout="NCHW")
    yield raw("shuffle_channel", {"X": x}, group=2)
    yield raw("lrn", {"X": x}, "Out MidOut", n=3, k=1.5, alpha=0.1, beta=0.6)
    yield raw("norm", {"X": x}, "Out Norm", axis=1, epsilon=0.1)
    yield raw("prelu", {"X": x, "Alpha": weight(1, 4, 2, 3)}, mode="element", data_format="NCHW")
    yield raw("mul", {"X": x, "Y": weight(6, 2)}, x_num_col_dims=2)
    yield raw("mul", {"X": x, "Y": weight(4, 6, 2)}, y_num_col_dims=2)
    yield raw(
        "fill_constant_batch_size_like",
        {"Input": x},
        shape=[2, 1],
        dtype=5,
        value=2.0,
        output_dim_idx=1,
    )
    yield raw("pool2d", {"X": x}, pooling_type="avg", ksize=[1, 1], global_pooling=True)
    yield raw("frobenius_norm", {"X": x}, dim=[2, 3], keep_dim=False, reduce_all=False)
    yield raw("mean", {"X": x})


@legacy(floats(-2, 2, 3, 4), ints(-2, 1))
def first_versions(x, ids):
    yield raw("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5)
    yield raw("elementwise_sub", {"X": weight(2, 3), "Y": x}, axis=1)
    yield raw("flatten2", {"X": x}, "Out XShape", axis=2)
    yield raw("expand", {"X": x[:, :1, :1]}, expand_times=[1, 2, 1, 2])
    yield raw("top_k", {"X": x}, "Out Indices", k=2)
    yield raw("lookup_table", {"W": weight(3, 2), "Ids": ids})
    yield raw("fill_zeros_like", {"X": x})
    yield raw("hard_sigmoid", {"X": x}, slope=0.2, offset=0.5)
    for mode in ("nearest", "bilinear"):
        resize = {"interp_method": mode, "align_mode": 0}
        yield raw(
            f"{mode}_interp", {"X": x[:1, :1]}, out_h=5, out_w=7, align_corners=True, **resize
        )
        yield raw(f"{mode}_interp", {"X": x[:1, :1]}, scale=1.5, align_corners=False, **resize)
    stale = {"X": x, "Shape": paddle.assign(np.array([-1, 6], np.int32))}
    yield raw("reshape2", stale, "Out XShape", shape=[-1, 4])


@legacy(floats(-2, 2, 3))
def other_names(x):
    yield raw("reverse", {"X": x}, axis=[1, 2])
    yield raw("share_data", {"X": x})
    yield raw("memcpy", {"X": x}, dst_place_type=0)
    volume, window = x.reshape([1, 1, -1, 2, 3]), {"ksize": [1, 2, 2], "strides": [1, 1, 1]}
    yield raw("max_pool3d_with_index", {"X": volume}, "Out Mask", paddings=[0, 0, 0], **window)
    functors = {"functor_list": ["elementwise_mul", "tanh"]}
    yield raw("fused_elemwise_activation", {"X": x, "Y": x}, "Out IntermediateOut", **functors)
    stored = {"X": levels(3, 2).astype("int8"), "Scale": weight(values=[0.8])}
    yield raw("dequantize_abs_max", stored, max_range=127.0)


@legacy(*DETECTIONS)
def older_suppression(corners, logits):
    inputs = dict(zip(("BBoxes", "Scores"), candidates(corners, logits), strict=True))
    limits = {"score_threshold": 0.3, "nms_top_k": 100, "keep_top_k": 5, "nms_threshold": 0.4}
    yield raw("multiclass_nms", inputs, background_label=-1, **limits)
    yield raw("multiclass_nms2", inputs, "Out Index", **limits)


@legacy(floats(-2, 2, 3))
def fused_layers(x):
    dense = {"Input": x, "W": weight(6, 2), "Bias": weight(2)}
    yield raw("fc", dense, in_num_col_dims=1, activation_type="relu")
    yield raw("fc", {"Input": x, "W": weight(3, 2)}, in_num_col_dims=2, activation_type="")
    for functors in (["relu", "elementwise_add"], ["elementwise_add", "scale"]):
        yield raw(
            "fused_elemwise_add_activation",
            {"X": x, "Y": weight(3)},
            "Out IntermediateOut",
            functor_list=functors,
            scale=0.5,
        )


def through_int8(x, largest, axis=-1, quantize=True, **attrs):
    zero = weight(values=np.zeros_like(largest))
    scales = {"Scale": weight(values=largest), "ZeroPoint": zero}
    attrs |= {"quant_axis": axis, "is_test": True}
    x = raw("quantize_linear", {"X": x, **scales}, "Y", **attrs) if quantize else x
    return raw("dequantize_linear", {"X": x, **scales}, "Y", **attrs)


def levels(*shape):
    return weight(values=np.random.default_rng(0).integers(-127, 128, shape))


@legacy(floats(-2, 2, 3, 3))
def quantize_linear(x):
    filters = through_int8(levels(3, 2, 2, 2), [0.5, 1.25, 2.0], 0, quantize=False)
    yield F.conv2d(through_int8(x, [2.3]), filters, weight(3))
    yield through_int8(x, [2.9]) @ through_int8(weight(3, 2), [0.7, 0.9], 1)
    yield from (through_int8(x, [1.7], bit_length=4), through_int8(x, [1.0], only_observer=True))
    yield through_int8(x, [1.3], round_type=1)


def fake(kind, x, largest=None, **attrs):
    inputs = {"X": x} | ({"InScale": weight(values=[largest])} if largest else {})
    return raw(f"fake_{kind}_abs_max", inputs, "Out OutScale", is_test=bool(largest), **attrs)


@legacy(floats(-2, 2, 3))
def fake_quantizers(x):
    yield from (
        fake(f"{kind}_moving_average", x, 2.3) for kind in ("quantize", "quantize_dequantize")
    )
    yield from (fake("quantize_range", x, 1.9), fake("quantize", x), fake("quantize_dequantize", x))
    for axis in (0, 1):
        yield x @ fake("channel_wise_quantize_dequantize", weight(3, 2), quant_axis=axis)
    yield x @ fake("quantize_dequantize", weight(3, 1))
    yield raw("moving_average_abs_max_scale", {"X": x}, "Out OutScale", is_test=True)


@legacy(floats(-2, 2, 3))
def fake_quantizer_with_stored_scales(x):
    # In inference, this one reads the scales that it wrote in training.
    filters, scales = weight(values=[[0.3, -2], [-0.7, 0.9], [0.1, 1.1]]), weight(values=[0.7, 2])
    kind, stored = "fake_channel_wise_quantize_abs_max", {"OutScale": scales}
    yield x @ raw(kind, {"X": filters}, "Out", stored, quant_axis=1) * scales


@legacy(floats(-2, 2, 3, 3))
def frozen_quantized_model(x):
    """PaddleSlim's older form multiplies levels, and dequantizes the product."""
    quantized, largest = fake("quantize_moving_average", x, 2.3), weight(values=[2.3])
    product = F.conv2d(quantized, levels(3, 2, 2, 2))
    scales = [weight(values=[0.5, 1.25, 2.0]), largest]
    yield raw(
        "fake_channel_wise_dequantize_max_abs", {"X": product, "Scales": scales}, quant_bits=[8, 8]
    )
    product = raw("mul", {"X": quantized, "Y": levels(18, 2)})
    yield raw(
        "fake_dequantize_max_abs", {"X": product, "Scale": largest}, max_range=127 * 127 / 0.8
    )
    weights = {"X": levels(3, 2), "Scales": [weight(values=[0.5, 2.0])]}
    yield x @ raw("fake_channel_wise_dequantize_max_abs", weights, quant_bits=[8], quant_axis=1)


@legacy(floats(1, 4, 4, 4))
def mobile_blocks(x):
    def conv(x, seed, kernel=3):
        y = F.conv2d(x, weight(4, 4, kernel, kernel, high=1 - seed / 16), padding=kernel // 2)
        return raw("elementwise_add", {"X": y, "Y": weight(4)}, axis=1)

    activations = [F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.sigmoid, F.tanh, F.swish]
    activations += [lambda t: F.leaky_relu(t, 0.3), lambda t: F.prelu(t, weight(4))]
    yield from (activation(conv(x, seed)) for seed, activation in enumerate(activations))
    yield from (F.relu(conv(x, 9, 1) + x), F.relu(x * conv(x, 10, 1)), F.relu6(x * 2 + 3) / 6)
    yield F.conv2d(conv(x, 11, 1), weight(2, 4, 1, 1))
    yield F.relu(F.conv2d_transpose(x, weight(4, 1, 2, 2), weight(1), 2))
    yield F.relu(raw("mul", {"X": x, "Y": weight(64, 3)}) + weight(3))


@legacy(floats(1, 4, 4, 4))
def frozen_convolutions(x):
    for largest, channels in [(2.3, 3), (4.1, 2)]:
        kind, out_scale = "fake_quantize_moving_average_abs_max", weight(values=[largest])
        inputs = {"X": x, "InScale": out_scale}
        quantized = raw(kind, inputs, "Out", {"OutScale": out_scale}, bit_length=8, is_test=True)
        product = F.conv2d(quantized, levels(channels, x.shape[1], 2, 2))
        scales = [weight(channels, low=0.25), out_scale]
        inputs = {"X": product, "Scales": scales}
        x = F.relu(raw("fake_channel_wise_dequantize_max_abs", inputs, quant_bits=[8, 8]))
    yield x
