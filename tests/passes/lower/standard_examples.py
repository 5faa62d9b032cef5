"""Examples in ONNX's own operators."""

from functools import partial

import numpy as np
import onnx

from convtool.graph.emit import Emitter
from convtool.graph.ir import Graph, Variable, absent
from convtool.graph.sizes import named
from tests.helpers import weights
from tests.passes.lower.examples import between, example, integers

F, I32, I64, U8, I8 = np.float32, np.int32, np.int64, np.uint8, np.int8
IMAGE = ("n", 2, 7, 8)
FREE_IMAGE = (2, 2, "h", "w")
ANY_32, ANY_64 = between(-(2**31), 2**31), between(-(2**63), 2**63)
ANY_BYTE = between(-128, 128)
SEQUENCE = onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(1, None))


def floats(*values):
    return np.array(values, F)


# fmt: off
add = partial(example, "types")
add("uint8_arithmetic", "widen_types", lambda g, a, b: g.Mul(g.Sub(a, b), a),
    (U8, (3, 5)), (U8, (5,)))
add("uint8_division_after_wrap", "skip_narrow_type", lambda g, a, b: g.Div(g.Add(a, b), U8(7)),
    (U8, ("n", 5)), (U8, (5,)))
add("int8_arithmetic", "widen_types", lambda g, a: g.Max(g.Mul(a, I8(3)), g.Neg(a)),
    (I8, (4, 6)), a=ANY_BYTE)
add("uint8_image", "widen_types",
    lambda g, x: g.MaxPool(g.Transpose(x, perm=[0, 3, 1, 2]), kernel_shape=[2, 2]),
    (U8, ("n", 4, 4, 3)))
add("int16_wraps", "skip_narrow_type",
    lambda g, x: g.cast(g.Add(g.cast(x, np.int16), np.int16(30000)), F), (I32, (9,)), x=ANY_32)
add("uint32_compares", "widen_types",
    lambda g, x: g.Greater(g.cast(x, np.uint32), np.uint32(2**31 + 5)), (I32, (9,)), x=ANY_32)
add("uint64_to_float", "skip_narrow_type", lambda g, x: g.cast(g.cast(x, np.uint64), F),
    (I64, (9,)), x=ANY_64)
add("byte_output", "wrap_byte_output", lambda g, x: g.cast(x, U8), (I32, (9,)), x=ANY_32)
add("float64_inside", "widen_types",
    lambda g, x: g.cast(g.Sqrt(g.Abs(g.cast(x, np.float64))), F), (3, 4))
add("any_and_all", "reduce_booleans", lambda g, x: [g.ReduceMax(x, [0]), g.ReduceMin(x, [1])],
    (bool, (3, 4)))

add = partial(example, "bits")
for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
    add(op, "combine_bits", lambda g, a, b, *, op=op: g.op(op, a, b),
        (I32, ("n", 4)), (I32, (4,)), a=ANY_32, b=between(-(2**31), 2**31 - 1))
add("and_int64", "combine_bits", lambda g, a: g.BitwiseAnd(a, I64(0x5A00_0000_0F0F)),
    (I64, (8,)), a=ANY_64)
add("xor_int64", "combine_bits", lambda g, a, b: g.BitwiseXor(a, b), (I64, (2, 8)), (I64, (8,)),
    a=ANY_64, b=ANY_64)
add("low_mask", "combine_bits", lambda g, a: g.BitwiseAnd(I32(1023), a), (I32, (8,)), a=ANY_32)
add("xor_bytes", "combine_bits", lambda g, a, b: g.BitwiseXor(a, b), (U8, (2, 8)), (U8, (8,)))
add("settled", "settle_logic",
    lambda g, a: [g.Where(g.And(g.Less(a, 1), False), a, 7), g.Or([True], g.Less(a, 1))],
    (I32, ("n",)))
add("not_bytes", "invert_bits", lambda g, a: g.BitwiseNot(a), (U8, (8,)))
for side in ("LEFT", "RIGHT"):
    add(f"byte_{side}", "shift_bits", lambda g, a, n, *, s=side: g.BitShift(a, n, direction=s),
        (U8, (16,)), (U8, (16,)), n=between(0, 8))
    add(f"uint64_{side}", "shift_bits",
        lambda g, a, n, *, s=side: g.cast(
            g.BitShift(g.cast(a, np.uint64), g.cast(n, np.uint64), direction=s), I64),
        (I64, (32,)), (I64, (32,)), a=ANY_64, n=between(0, 64))


def fake_quantized(g, x, scale, zero_point, **attrs):
    q = g.QuantizeLinear(x, scale, zero_point, **attrs)
    return g.DequantizeLinear(q, scale, zero_point, **attrs)


add = partial(example, "quantized")
add("uint8_top_half", "quantize_in_float", lambda g, x: fake_quantized(g, x, F(0.01), U8(0)),
    ("n", 16))
add("per_channel", "dequantize_in_float",
    lambda g, x: fake_quantized(g, x, floats(0.02, 0.05), np.array([-20, 7], I8), axis=1), IMAGE)
add("blocked", "quantize_in_float",
    lambda g, x: fake_quantized(
        g, x, np.abs(weights(2, 3)) / 50, integers(U8, 2, 3), axis=1, block_size=4), (2, 10))
add("sixteen_bits", "quantize_in_float",
    lambda g, x: fake_quantized(g, x, F(1e-4), np.uint16(30000)), (4, 4))
add("offset_128", "sign_activations", lambda g, x: fake_quantized(g, x, F(0.02), U8(128)), (4, 8))
add("offset_128_weights", "sign_weights",
    lambda g, x: g.Add(x, g.DequantizeLinear(integers(U8, 4, 8), F(0.02), U8(128))), (4, 8))
add("int8_conv", "",
    lambda g, x: g.Conv(fake_quantized(g, x, F(0.02), I8(0)),
                        g.DequantizeLinear(integers(I8, 3, 2, 3, 3), F(0.01), I8(0))), IMAGE)
add("moved_between", "quantize_in_float",
    lambda g, x: g.DequantizeLinear(
        g.Transpose(g.QuantizeLinear(x, F(0.02), I8(0)), perm=[1, 0]), F(0.02), I8(0)), (4, 8))
add("byte_results", "quantize_dynamically", lambda g, x: g.multi("DynamicQuantizeLinear", 3, x),
    ("n", 6))
add("long_integer_sums", "multiply_integers",
    lambda g, a: g.MatMulInteger(a, integers(U8, 1500, 3), U8(3), U8(1)), (U8, (2, 1500)))
add("integer_conv", "convolve_integers",
    lambda g, x: g.ConvInteger(x, integers(U8, 4, 40, 3, 3), U8(9), pads=[1] * 4, group=2),
    (U8, (1, 80, 4, 4)))
add("qlinear_matmul", "multiply_quantized",
    lambda g, a: g.QLinearMatMul(
        a, F(0.02), U8(100), integers(U8, 8, 3), F(0.01), U8(120), F(0.1), U8(128)),
    (U8, ("n", 2, 8)))
add("qlinear_conv", "convolve_quantized",
    lambda g, x: g.QLinearConv(
        x, F(0.02), U8(100), integers(I8, 3, 2, 3, 3), floats(0.01, 0.02, 0.005),
        np.zeros(3, I8), F(0.1), U8(90), np.array([500, -300, 0], I32),
        pads=[1] * 4, strides=[2, 1]),
    (U8, IMAGE))

add = partial(example, "windows")
add("dilated_average", "average_windows",
    lambda g, x: g.AveragePool(x, kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 1, 0, 2]),
    FREE_IMAGE)
add("dilated_maximum", "maximize_windows",
    lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[1, 3], strides=[2, 2], ceil_mode=1),
    IMAGE)
add("indices_with_ties", "maximize_windows",
    lambda g, x: g.multi("MaxPool", 2, g.Round(x), kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    FREE_IMAGE)
add("column_major_indices", "maximize_windows",
    lambda g, x: g.multi("MaxPool", 2, x, kernel_shape=[2, 3], strides=[2, 2], storage_order=1),
    IMAGE)
add("unpool", "scatter_maxima",
    lambda g, x: g.MaxUnpool(
        *g.multi("MaxPool", 2, x, kernel_shape=[2, 2], strides=[2, 2]),
        kernel_shape=[2, 2], strides=[2, 2]), ("n", 2, 6, 4))
add("power_3", "sum_window_powers",
    lambda g, x: g.LpPool(x, kernel_shape=[3], strides=[2], pads=[1, 1], p=3), (2, 2, "t"))
add("wide_lrn", "normalize_by_neighbours", lambda g, x: g.LRN(x, size=17, alpha=0.5), (2, 20, 2, 2))
add("antialias", "resize_by_axis",
    lambda g, x: g.Resize(x, None, None, [3, 2], axes=[2, 3], mode="linear", antialias=1), IMAGE)
add("antialias_free", "resize_by_axis",
    lambda g, x: g.Resize(x, None, None, [2, 2], axes=[2, 3], mode="cubic", antialias=1,
                          exclude_outside=1), FREE_IMAGE)
add("fractional_scale", "resize_by_axis",
    lambda g, x: g.Resize(x, None, floats(1, 1, 1.5, 0.5), mode="linear"), FREE_IMAGE)
add("letterbox", "resize_by_axis",
    lambda g, x: g.Resize(x, None, None, [12, 12], axes=[2, 3], mode="linear",
                          keep_aspect_ratio_policy="not_larger"), IMAGE)
add("crop", "resize_by_axis",
    lambda g, x, roi: g.Resize(
        x, roi, None, [3, 4], axes=[2, 3], mode="linear", extrapolation_value=9.0,
        coordinate_transformation_mode="tf_crop_and_resize"),
    IMAGE, (4,), roi=lambda _: [0.1, -0.2, 0.9, 0.7])
add("columns", "sum_columns",
    lambda g, x: g.Col2Im(x, [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]),
    ("n", 12, 9))


def regions(g, x, rois, **attrs):
    images = np.arange(5) % 2
    return g.RoiAlign(x, rois, images, output_height=2, output_width=3, spatial_scale=0.5, **attrs)


def boxes(_):
    """Inside, past two edges, tiny, far too large, and wholly outside."""
    return [[1, 2, 9, 11], [-5, -4, 7, 30], [3, 3, 3.4, 3.2], [-50, -70, 90, 80], [40, 40, 50, 50]]


add = partial(example, "sampling")
for name, attrs in {
    "fixed": {"sampling_ratio": 2},
    "maximum": {"sampling_ratio": 1, "mode": "max"},
    "adaptive": {},
    "adaptive_legacy": {"coordinate_transformation_mode": "output_half_pixel"},
}.items():
    add(f"regions_{name}", "align_regions", lambda g, x, rois, *, a=attrs: regions(g, x, rois, **a),
        FREE_IMAGE, (5, 4), rois=boxes)
add("deformable", "sample_and_convolve",
    lambda g, x, offsets, mask: g.DeformConv(
        x, weights(6, 2, 2, 3), offsets, weights(6), mask, group=2, offset_group=2,
        strides=[2, 1], dilations=[1, 2], pads=[1, 2, 0, 1]),
    ("n", 4, 6, 6), ("n", 24, 3, 5), ("n", 12, 3, 5))
add("affine_grid", "transform_grid", lambda g, theta: g.AffineGrid(theta, [2, 1, 3, 4]), (2, 2, 3))
add("affine_volume", "transform_grid",
    lambda g, theta: g.AffineGrid(theta, [1, 1, 2, 3, 4], align_corners=1), (1, 3, 4))
add("strided_and_dilated", "dilate_weights",
    lambda g, x: g.ConvTranspose(x, weights(2, 3, 2, 3), weights(3), strides=[2, 3],
                                 dilations=[3, 2], pads=[1, 0, 0, 1]), IMAGE)
add("spare_updates", "reduce_scattered_elements",
    lambda g, x, i: g.ScatterElements(x, i, g.cast(i, F)), (3, 2), (I64, (5, 2)), i=between(0, 3))
add("center_crop", "expand_function", lambda g, x: g.CenterCropPad(x, [4, 11], axes=[2, 3]), IMAGE)
for reduction in ("add", "mul", "max", "min"):
    add(f"elements_{reduction}", "reduce_scattered_elements",
        lambda g, x, i, u, *, r=reduction: g.ScatterElements(x, i, u, axis=1, reduction=r),
        (3, 4), (I64, (2, "n")), (2, "n"), i=between(-4, 4))
    add(f"slices_{reduction}", "reduce_scattered_slices",
        lambda g, x, i, u, *, r=reduction: g.ScatterND(x, i, u, reduction=r),
        (2, 2, 3), (I64, ("n", 2, 2)), ("n", 2, 3), i=between(-2, 2))
add("constant_rows", "reduce_scattered_slices",
    lambda g, x, u: g.ScatterND(x, np.array([[3], [0], [3], [-1], [1]]), u, reduction="add"),
    (4, 3), (5, 3))
add("cache_update", "write_into_cache",
    lambda g, cache, new, at: g.TensorScatter(cache, new, at, mode="circular"),
    (2, 2, 5, 3), (2, 2, 2, 3), (I64, (2,)), at=lambda _: [4, 1])

add = partial(example, "algebra")
add("real_dft", "multiply_by_waves", lambda g, x: g.DFT(x, I64(12), I64(1), onesided=1),
    ("n", 9, 1))
add("inverse_dft", "multiply_by_waves", lambda g, x: g.DFT(x, None, I64(0), inverse=1), ("n", 2, 2))
add("run_time_window", "transform_frames", lambda g, x, window: g.STFT(x, I64(3), window),
    (2, 20, 1), (8,))
add("determinant", "eliminate_for_determinant", lambda g, x: g.Det(x), ("n", 5, 5))
add("singular", "eliminate_for_determinant", lambda g, x: g.Det(x), (2, 2, 2),
    x=lambda _: [[[0, 1], [0, 2]], [[0, 3], [2, 0]]])
add("integer_product", "multiply_plainly", lambda g, a, b: g.MatMul(a, b),
    (I32, (2, 3, 4)), (I32, (4, 2)), a=between(-20000, 20000), b=between(-9000, 9000))
add("vector_first", "multiply_plainly", lambda g, a, b: g.MatMul(a, b), (4,), ("n", 4, 3))
add("trace_and_product", "contract_pairwise",
    lambda g, a, b: g.Einsum(a, b, equation="...Aii,Aj->j..."), ("n", 2, 3, 3), (2, 4))
add("vectors", "make_a_row", lambda g, x: [g.Softmax(x), g.ArgMin(x, keepdims=0)], ("n",))
add("scalars", "make_a_vector", lambda g, x: [g.ReduceL1(x), g.Flatten(x, axis=0)], ())
add("eye", "compare_positions", lambda g, x: [g.EyeLike(x, k=-1), g.EyeLike(x, dtype=7)], ("n", 4))
add("running_product", "scan_products",
    lambda g, x: g.CumProd(x, I64(0), exclusive=1, reverse=1), ("n", 3))
add("statistics", "separate_statistics",
    lambda g, x: g.multi("LayerNormalization", 3, x, weights(3, 4), axis=1), ("n", 3, 4))
add("loss", "expand_function", lambda g, x, labels: g.SoftmaxCrossEntropyLoss(x, labels),
    ("n", 5), (I64, ("n",)), labels=between(0, 5))
add("grouped_attention_with_cache", "expand_function",
    lambda g, q, k, v, pk, pv: g.multi("Attention", 3, q, k, v, None, pk, pv, softcap=3.0),
    (1, 4, 2, 8), (1, 2, 2, 8), (1, 2, 2, 8), (1, 2, "t", 8), (1, 2, "t", 8))
add("masked_attention", "expand_function", lambda g, q, k, mask: g.Attention(q, k, k, mask),
    (2, 2, 3, 8), (2, 2, 5, 8), (bool, (3, 5)))
add("differing_directions", "split_directions",
    lambda g, x: g.multi("RNN", 2, x, weights(2, 3, 4), weights(2, 3, 3, scale=0.3), hidden_size=3,
                         direction="bidirectional", activations=["Tanh", "Relu"]), (5, 2, 4))
add("linear_classifier", "classify_linearly",
    lambda g, x: g.multi(
        "ai.onnx.ml.LinearClassifier", 2, g.op("ai.onnx.ml.Scaler", x, offset=[1.0], scale=[2.0]),
        coefficients=weights(12).tolist(), intercepts=[0.1, 0.2, 0.3], classlabels_ints=[7, 8, 9],
        post_transform="SOFTMAX"), ("n", 4))
add("normalizer", "normalize_rows",
    lambda g, x: [g.op("ai.onnx.ml.Normalizer", x, norm=n) for n in ("L1", "L2", "MAX")], (3, 4))


def loop(g, rounds, step, *state, condition=None):
    """`step` takes an emitter, the round and the state, and returns the body's outputs."""
    inner = Emitter("body")
    inputs = [Variable("round", I64, ()), Variable("goes_on", bool, ())]
    inputs += [Variable(f"state{i}", t.dtype, t.rank and (named(f"s{i}"), *t.shape[1:]))
               for i, t in enumerate(state)]
    for tensor in inputs[2:]:
        tensor.declared = None if tensor.dtype else SEQUENCE
    outputs = step(inner, inputs[0], *inputs[2:])
    goes_on = condition(inner, inputs[0]) if condition else inner.Identity(inputs[1])
    body = Graph(inner.nodes, inputs, [goes_on, *outputs])
    return g.multi("Loop", len(outputs), rounds, np.array(True), *state, body=body)


def growing(g, x):
    return loop(g, I64(3), lambda b, i, s: [b.Concat(s, b.Mul(s, b.cast(i, F)), axis=0)], x)


def counting(g, x):
    def step(b, i, s):
        return [b.Add(s, x), b.ReduceSum(s, [0], keepdims=0)]

    return loop(g, I64(2**63 - 1), step, x, condition=lambda b, i: b.Less(i, 2))


def appending(g, x, *, rounds=None, **attrs):
    def step(b, i, items):
        longer = b.SequenceInsert(items, b.Gather(x, i))
        longer.declared = SEQUENCE
        return [longer]

    (items,) = loop(g, rounds or I64(3), step, g.SequenceEmpty())
    return g.ConcatFromSequence(items, axis=-1, **attrs)


def endless(g, x):
    results = loop(g, I64(300), lambda b, i, s: [b.Tanh(s)], x)
    g.nodes[-1].inputs[1] = absent()
    return results


def scanning(g, x):
    inner, total, item = Emitter("body"), Variable("total", F, (4,)), Variable("item", F, (4,))
    outputs = [inner.Add(total, item), inner.Mul(total, item)]
    body = Graph(inner.nodes, [total, item], outputs)
    return g.multi("Scan", 2, np.ones(4, F), x, body=body, num_scan_inputs=1, scan_input_axes=[1],
                   scan_input_directions=[1], scan_output_axes=[1])


def edited(g, x):
    items = g.SequenceErase(g.SplitToSequence(x, I64(2), axis=1), I64(0))
    items = g.SequenceInsert(items, g.Neg(x), I64(-1))
    return g.Mul(g.ConcatFromSequence(items, axis=1), g.cast(g.SequenceLength(items), F))


def places(g, mask):
    return g.Transpose(g.NonZero(mask), perm=[1, 0])


def rescaled_rows(g, x, flags):
    where = places(g, flags)
    return g.ScatterND(x, where, g.Tanh(g.Mul(g.GatherND(x, where), weights(4))))


def handed_out(g, x, source):
    where = places(g, g.Greater(x, 0))
    return g.ScatterND(x, where, g.Slice(source, [0], g.Shape(where, end=1), [0]))


def whole_rows(g, x, flags, *, axes=(1, 2)):
    """As PyTorch exports x[flags] = tanh(x[flags])."""
    where = places(g, g.Expand(g.Unsqueeze(flags, axes), g.Shape(x)))
    flat = g.Reshape(g.Tanh(g.GatherND(x, places(g, flags))), [-1])
    return g.ScatterND(x, where, g.Slice(flat, [0], g.Shape(where, end=1), [0]))


def masked_mean(g, x):
    return g.ReduceMean(g.Exp(g.GatherND(x, places(g, g.Less(x, 0.5)))), keepdims=0)


def high(g, x):
    return g.Reshape(x, [0, 2, 2, 1, 2, 2, 2, 2, 2, 3])


def flat(g, x):
    return g.Reshape(x, [0, -1])


add = partial(example, "structure")
add("growing_loop", "unroll_loop", growing, (1, 3))
add("while_loop", "unroll_loop", counting, (2, 3))
add("appending_loop", "edit_sequence", appending, (4, "n"))
add("no_condition", "drop_unread_condition", endless, (2, 3))
for new_axis in (0, 1):
    add(f"loop_over_the_batch_{new_axis}", "collect_by_scanning",
        lambda g, x, *, n=new_axis: appending(g, x, rounds=g.Gather(g.Shape(x), 0), new_axis=n),
        ("n", 2, 3))
add("scan", "unroll_scan", scanning, (4, 3))
add("edited_sequence", "edit_sequence", edited, ("n", 7))
add("unbound_free_axis", "take_from_split",
    lambda g, x: g.SequenceAt(g.SplitToSequence(x, keepdims=0), I64(-1)), ("n", 3))
add("chosen_at_run_time", "read_sequence",
    lambda g, x, i: g.SequenceAt(g.SequenceConstruct(x, g.Neg(x)), i), (2, 3), (I64, ()))
add("optional", "unwrap_optional", lambda g, x: g.Abs(g.OptionalGetElement(g.Optional(x))), (2, 3))
add("constant_choice", "gather_constant_choice",
    lambda g, x: g.Compress(x, np.array([False, True, True]), axis=-1), ("n", 4))
add("counting_ones", "count_through_ones",
    lambda g, x: g.NonZero(g.ConstantOfShape(g.Shape(x), value=np.ones(1, I64))), ("n", 2))
add("rescaled_rows", "assign_under_mask", rescaled_rows, (2, "n", 4), (bool, (2, "n")))
add("handed_out", "assign_under_mask", handed_out, (3, 4), (12,))
add("whole_rows", "assign_under_mask", whole_rows, ("n", 2, 3), (bool, ("n",)),
    flags=lambda noise: np.arange(noise.size) != 1)
add("masked_mean", "summarize_under_mask", masked_mean, ("n", 4))
add("top_5000", "select_in_rounds", lambda g, x: g.multi("TopK", 2, x, [5000], axis=0, largest=0),
    (6000, 2), x=lambda noise: np.argsort(noise, axis=0))
add("scrambled_axes", "transpose_high_rank",
    lambda g, x: flat(g, g.Transpose(high(g, x), perm=[0, 9, 7, 5, 3, 1, 8, 6, 4, 2])), ("n", 384))
add("high_arithmetic", "broadcast_high_rank",
    lambda g, x: flat(g, g.Softmax(g.Mul(g.Tanh(high(g, x)), weights(2, 1, 1, 3)), axis=5)),
    ("n", 384))
add("high_reduction", "reduce_high_rank",
    lambda g, x: g.ReduceMax(high(g, x), [2, 6, -1], keepdims=0), ("n", 384))
add("high_pieces", "along_one_of_many_axes",
    lambda g, x: flat(g, g.Concat(
        g.Slice(high(g, x), [1, 0], [2, 2], [4, 9]),
        g.Gather(g.Gather(high(g, x), [1], axis=4), [2], axis=9), axis=-1)), ("n", 384))
add("high_repeat", "repeat_high_rank",
    lambda g, x: flat(g, g.Expand(g.Unsqueeze(high(g, x), [5]), [3, 1, 2, 1, 1, 1, 1, 1])),
    ("n", 384))

# The runtime builds these as they are, and on the GPU gives other values.
add = partial(example, "corrections")
add("upper_by_default", "state_upper", lambda g, x: [g.Trilu(x), g.Trilu(x, I64(-1))], ("n", 4, 5))
add("far_below_the_best", "subtract_log_sum",
    lambda g, x: [g.LogSoftmax(g.Mul(x, 200)), g.LogSoftmax(x, axis=0)], ("n", 5))
add("large_exponents", "sum_below_the_peak",
    lambda g, x: [g.ReduceLogSumExp(g.Mul(x, 200), [0, -1], keepdims=0), g.ReduceLogSumExp(x)],
    ("n", 2, 5))
add("crossed_bounds", "clamp_in_order", lambda g, x, high: [g.Clip(x, 2, 1), g.Clip(x, 0, high)],
    ("n", 5), (), high=lambda _: -0.5)
for mode in ("wrap", "reflect"):
    add(f"crop_and_{mode}", "crop_before_padding",
        lambda g, x, *, m=mode: g.Pad(x, [0, -1, 0, 2], mode=m), ("n", 4))
add("odd_power", "sum_window_powers", lambda g, x: g.GlobalLpPool(x, p=3), IMAGE)
for op, name in (("MaxPool", "maximize_windows"), ("AveragePool", "average_windows")):
    add(f"{op}_past_the_data", name,
        lambda g, x, *, op=op: g.op(op, x, kernel_shape=[2, 2], strides=[2, 3], pads=[1] * 4,
                                    ceil_mode=1), IMAGE)
add("twin_averages", "average_windows",
    lambda g, x: [g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=counts)
                  for counts in (0, 1)], IMAGE)
add("twin_elus", "expand_function", lambda g, x: [g.Elu(x, alpha=a) for a in (0.5, 0.7, 1.0)],
    ("n", 5))

# The runtime takes these, but bug reports doubt that it computes them right.
add = partial(example, "native")
add("volume_samples", "", lambda g, x, grid: g.GridSample(x, grid),
    (1, 2, 3, 4, 5), (1, 2, 3, 3, 3))
add("cubic", "",
    lambda g, x: g.Resize(x, None, floats(1, 1, 2, 3), mode="cubic", cubic_coeff_a=-0.5), IMAGE)
add("negative_pads", "", lambda g, x: g.Pad(x, [0, 0, -1, 2, 0, 0, 1, -2]), IMAGE)
add("remainders", "", lambda g, a, x: [g.Mod(a, -7), g.Mod(a, 7), g.Mod(x, 0.7, fmod=1)],
    (I64, (9,)), (9,), a=ANY_64)
add("large_argmax", "", lambda g, a: g.ArgMax(a, axis=1), (I64, (3, 9)), a=ANY_64)
add("causal_attention", "", lambda g, q, k: g.Attention(q, k, k, is_causal=1),
    (1, 2, 3, 16), (1, 2, 5, 16))
# fmt: on
