"""Convolution, pooling, normalization, resampling, recurrent layers and detection."""

import paddle
import paddle.nn.functional as F
from paddle.vision import ops
from recording import IS_PIR, case, exactly, floats, raw, weight


def last(x):
    return x.transpose([0, 2, 3, 1])


@case(floats(-1, 4, -5, -6))
def convolution(x):
    w = weight(2, 4, 3, 2)
    yield from (
        F.conv2d(x, w, weight(2), 2, 1),
        F.conv2d(x, w, padding=[0, 1, 2, 0], stride=[2, 3]),
    )
    yield from (
        F.conv2d(x, w, stride=2, padding="SAME"),
        F.conv2d(x, w, padding="VALID", dilation=2),
    )
    yield F.conv2d(x, weight(1, 4, 2, 2), padding="SAME", dilation=2)
    yield from (
        F.conv2d(x, weight(4, 1, 3, 3), stride=2, groups=4),
        F.conv2d(x, weight(2, 2, 4, 4), groups=2),
    )
    yield F.conv2d(last(x), w, weight(2), 2, [1, 0], data_format="NHWC")
    yield F.conv1d(x[:, :, 0], weight(2, 4, 3), padding=1)
    yield F.conv3d(x.unsqueeze(1), weight(1, 1, 2, 3, 3), stride=2, padding=[1, 0, 1])
    yield F.unfold(x[:, :2], [2, 3], strides=[2, 3], paddings=[1, 0, 0, 1], dilations=[2, 1])


@case(floats(-1, 2, -2, -3))
def transposed_convolution(x):
    w = weight(2, 1, 3, 3)
    yield from (F.conv2d_transpose(x, w, weight(1), 2), F.conv2d_transpose(x, w, None, 2, 1, 1))
    yield F.conv2d_transpose(x, w, stride=2, padding=1, output_size=[4, 5])
    yield F.conv2d_transpose(x, w, padding=[0, 1, 1, 0], dilation=2, groups=2)
    yield F.conv2d_transpose(x, w, padding="SAME")
    yield F.conv2d_transpose(last(x), w, stride=2, data_format="NHWC")
    yield F.conv3d_transpose(x.unsqueeze(2), weight(2, 1, 2, 2, 2), stride=[1, 2, 1])


@case(floats(1, 2, 3, 4))
def transposed_convolution_same(x):
    yield F.conv2d_transpose(x, weight(2, 1, 3, 4), stride=2, padding="SAME")


@case(floats(1, 2, 4, 4), floats(1, 8, 3, 3, low=-1, high=1), floats(1, 4, 3, 3, low=0, high=1))
def deformable_convolution(x, offset, mask):
    yield ops.deform_conv2d(x, offset, weight(2, 2, 2, 2), mask=mask)
    yield ops.deform_conv2d(x, offset, weight(1, 2, 2, 2), stride=2, padding=1)


@case(floats(-1, 1, -5, -7))
def pooling(x):
    for pool in (F.max_pool2d, F.avg_pool2d):
        yield from (
            pool(x, 2),
            pool(x, 3, 2, 1),
            pool(x, 2, 2, ceil_mode=True),
            pool(x, 3, 2, "SAME"),
        )
        yield from (
            pool(x, 4, 3, [0, 1, 2, 0], ceil_mode=True),
            pool(last(x), 2, data_format="NHWC"),
        )
    yield from (F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.max_pool2d(x, 2, 2, 1, ceil_mode=True))
    yield F.avg_pool2d(x, 4, 3, 1, ceil_mode=True, exclusive=False)
    yield from (F.max_pool3d(x.unsqueeze(0), [1, 2, 3]), F.avg_pool3d(x.unsqueeze(0), [1, 3, 2]))
    yield from (F.max_pool1d(x[0], 3), F.max_pool2d(x, 2, return_mask=True)[0])


@case(floats(1, 2, 2, 5))
def pooling_with_an_oversized_window(x):
    yield from (F.avg_pool2d(x, [3, 2]), F.max_pool2d(x, [3, 2]))


@case(floats(-2, 1, -6, -7))
def adaptive_pooling(x):
    for size in (1, [3, 1], [4, 3], [1, 9]):
        yield from (F.adaptive_avg_pool2d(x, size), F.adaptive_max_pool2d(x, size))
    yield F.adaptive_avg_pool2d(last(x), 2, data_format="NHWC")
    yield from (F.adaptive_avg_pool3d(x.transpose([1, 0, 2, 3]).unsqueeze(0), [3, 2, 2]),)
    yield F.adaptive_avg_pool2d(x, [paddle.shape(x)[2] - 2, paddle.shape(x)[0]])


@case(floats(-2, 4, 2, 3))
def normalization(x):
    scale, bias, mean, variance = (
        weight(4),
        weight(4, high=3),
        weight(4, low=-3),
        weight(4, low=0.25),
    )
    yield F.batch_norm(x, mean, variance, scale, bias, epsilon=1e-3)
    yield F.batch_norm(last(x), mean, variance, scale, bias, data_format="NHWC")
    yield F.batch_norm(x[:, :, 0, 0], mean, variance, scale, bias)
    yield from (
        F.layer_norm(x, [3], weight(3), weight(3, high=2)),
        F.layer_norm(x, [3], epsilon=1e-3),
    )
    yield F.layer_norm(x.transpose([0, 2, 1, 3]), [4, 3], weight(12), weight(12, high=2))
    yield from (F.instance_norm(x, weight=scale, bias=bias), F.local_response_norm(x, 3, 0.5))
    for layout, image in [("NCHW", x), ("NHWC", last(x))]:
        attrs = {
            "weight_attr": paddle.nn.initializer.Uniform(),
            "bias_attr": paddle.nn.initializer.Uniform(),
        }
        yield paddle.nn.GroupNorm(2, 4, data_format=layout, **attrs)(image)


@case(floats(-2, 4), only="pir4")
def newer_layers(x):
    yield paddle._C_ops.matmul_with_flatten(x, weight(4, 3), 1, 1)
    yield paddle._C_ops.var(x, [1], False, True, 1.0)
    yield paddle._C_ops.linear_v2(x, weight(2, 4), weight(2), True)


@case(floats(-1, 1, -3, -4))
def interpolation(x):
    for mode in ("nearest", "bilinear", "bicubic"):
        yield from (F.interpolate(x, [5, 3], mode=mode), F.interpolate(x, None, [1.5, 2], mode))
    yield F.interpolate(x, [4, 7], mode="bilinear", align_corners=True)
    yield F.interpolate(x, None, 1.5, "bilinear", align_corners=True)
    yield F.interpolate(x, [4, 5], mode="bicubic", align_corners=True)
    yield F.interpolate(x, None, 2, "bilinear", align_mode=1)
    yield F.interpolate(x, [1, 3], mode="bilinear")
    yield F.interpolate(x, paddle.shape(x)[2:].astype("int32") + 1, mode="bilinear")
    yield F.interpolate(x, [paddle.shape(x)[3].astype("int32"), 2])
    yield F.interpolate(last(x), None, 2, data_format="NHWC")
    yield F.interpolate(x[0], [7], mode="linear", data_format="NCW")
    yield F.interpolate(x.unsqueeze(0), [2, 2, 5], mode="trilinear", data_format="NCDHW")


@case(floats(-1, 2, 3, 4), floats(-1, 2, 3, 2, low=-1.4, high=1.4), floats(-1, 2, 3))
def sampling(x, grid, theta):
    for padding in ("zeros", "border", "reflection"):
        yield from (
            F.grid_sample(x, grid, "bilinear", padding, aligned) for aligned in (True, False)
        )
    yield F.grid_sample(x, grid, "nearest", align_corners=False)
    yield from (F.affine_grid(theta, [1, 1, 2, 3], aligned) for aligned in (True, False))


@case(floats(-2, 8, 2, 2))
def shuffling(x):
    yield from (F.pixel_shuffle(x, 2), F.pixel_shuffle(last(x), 2, "NHWC"), F.pixel_unshuffle(x, 2))
    yield from (F.pixel_unshuffle(last(x), 2, "NHWC"), F.channel_shuffle(x, 2))
    yield from (F.channel_shuffle(last(x), 4, "NHWC"), F.temporal_shift(x, 2, 0.25))


def rnn(x, mode, layers=1, directions=1, lengths=None):
    rows = 2 * {"LSTM": 4, "GRU": 3}.get(mode, 1)
    widths = [w for i in range(layers) for w in [2 * directions if i else 3, 2] * directions]
    weights = [weight(rows, w, high=1 + i / 8) for i, w in enumerate(widths)]
    weights += [weight(rows, high=1 + i / 8) for i in range(len(widths))]
    first = x[:1, :, :2].tile([layers * directions, 1, 1]).cumsum(0)
    states = [first, first.cos()] if mode == "LSTM" else [first]
    settings = {"dropout_prob": 0.0, "is_bidirec": directions == 2, "input_size": 3}
    settings |= {"hidden_size": 2, "num_layers": layers, "mode": mode, "seed": 0, "is_test": True}
    if IS_PIR:
        seed = paddle.zeros([1], "uint8")
        y, _, finals = paddle._C_ops.rnn(x, states, weights, lengths, seed, *settings.values())
        return [y, *finals]
    block = paddle.static.default_main_program().current_block()
    y, seed, reserve, *finals = (block.create_var(dtype="float32") for _ in range(3 + len(states)))
    inputs = {"Input": x, "PreState": states, "WeightList": weights, "SequenceLength": lengths}
    outputs = {"Out": y, "DropoutState": seed, "Reserve": reserve, "State": finals}
    block.append_op(type="rnn", inputs=inputs, outputs=outputs, attrs=settings)
    return [y, *finals]


@case(floats(-3, 2, 3, low=-1, high=1), exactly([3, 2], "int32"))
def recurrent(x, lengths):
    yield from (
        *rnn(x, "LSTM", 2, 2),
        *rnn(x, "GRU", 1, 2, lengths),
        *rnn(x, "LSTM", lengths=lengths),
    )
    yield from (*rnn(x, "RNN_RELU"), *rnn(x, "RNN_TANH", 2))


@case(floats(-2, 16, -2, -3), exactly([[60, 90], [100, 70]], "int32"))
def yolo(x, size):
    yield from ops.yolo_box(x[:, :14], size, [10, 13, 30, 16], 2, 0.3, 16)
    yield from ops.yolo_box(x, size, [10, 13, 30, 16], 2, 0.3, 16, False, None, 1.1, True, 0.4)


@case(floats(1, 1, -2, -1), floats(1, 1, 8, 12), floats(3, 3, 4, low=-1, high=1))
def anchors(x, image, deltas):
    yield from ops.prior_box(x, image, [2.0, 4.0], [5.0, 9.0], [1.0, 2.0], flip=True, clip=True)
    boxes, variances = ops.prior_box(
        x, image, [3.0], [6.0], [3.0], steps=[4.0, 5.0], min_max_aspect_ratios_order=True
    )
    priors, variances = boxes[0, 0], variances[0, 0]
    yield from (boxes, ops.box_coder(priors, variances, boxes[1, 0]))
    yield ops.box_coder(priors, variances, deltas, "decode_center_size")
    yield ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], deltas, "decode_center_size", False, 1)


@case(
    floats(2, 1, 6, 6),
    exactly([[0, 1, 7, 9], [2.5, 2, 10, 5], [4, 4, 6, 11]], "float32"),
    exactly([1, 2], "int32"),
)
def region_pooling(x, boxes, counts):
    yield ops.roi_align(x, boxes, counts, 2, 0.5)
    yield ops.roi_align(x, boxes, counts, (2, 3), 0.5, 2, aligned=False)


def multiclass_nms(boxes, scores, *settings):
    if IS_PIR:
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings)
    names = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    inputs = {"BBoxes": boxes, "Scores": scores}
    raw(
        "multiclass_nms3",
        inputs,
        "Out Index NmsRoisNum",
        **dict(zip(names.split(), settings, strict=True)),
    )
    block = paddle.static.default_main_program().current_block()
    return [block.var(block.ops[-1].output(slot)[0]) for slot in ("Out", "Index", "NmsRoisNum")]


def candidates(corners, logits):
    """Boxes that overlap, and scores with no ties."""
    boxes = paddle.concat([corners, corners * 1.25 + 4], -1)
    return boxes, F.sigmoid(logits / 40)


DETECTIONS = floats(-2, -8, 2, low=0, high=5), floats(-2, 3, -8, low=-99, high=99)


@case(*DETECTIONS)
def suppression(corners, logits):
    boxes, scores = candidates(corners, logits)
    yield from multiclass_nms(boxes, scores, 0.3, 100, 5, 0.4, True, 1.0, -1)


@case(*DETECTIONS)
def suppression_settings(corners, logits):
    boxes, scores = candidates(corners, logits)
    yield from multiclass_nms(boxes, scores, 0.1, 3, -1, 0.5, False, 1.0, 0)
    yield from multiclass_nms(boxes, scores, 0.85, -1, 20, 0.4, True, 1.0, 1)


@case(*DETECTIONS)
def matrix_suppression(corners, logits):
    boxes, scores = candidates(corners, logits)
    yield from ops.matrix_nms(boxes, scores, 0.2, 0.3, 5, 6, return_index=True)
    yield from ops.matrix_nms(boxes, scores, 0.2, 0.5, -1, 30, True, 1.5, -1, False)[:2]
