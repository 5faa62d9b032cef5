"""Cases that MNN's converter makes from ONNX, as it does for real models.

A size written (2, 5) is free: 2 in the first run and 5 in the second. A size written [2, 5] is
stored as 2, and the second run resizes it to 5.
"""
# ruff: noqa: B023 - each function is called before its loop goes on

import numpy as np
import onnx

from convtool.graph.export import export
from tests.helpers import make_graph

CASES = {}
INT, FLOAT, BOOL = onnx.TensorProto.INT32, onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL


def w(*shape, seed=0, step=1 / 8):
    """Multiples of `step` between -2 and 2, which compress well and include ties and zeros."""
    values = np.random.default_rng([seed, *shape]).integers(-2 / step, 2 / step + 1, shape)
    return (values * step).astype(np.float32)


def samples(specs):
    """A spec is a shape, or a dtype and a shape."""
    shapes = {name: s[1] if s and isinstance(s[0], type) else s for name, s in specs.items()}
    varies = any(not isinstance(size, int) for shape in shapes.values() for size in shape)
    for run in range(1 + varies):
        sample = {}
        for seed, (name, shape) in enumerate(shapes.items(), 1):
            values = w(*(n if isinstance(n, int) else n[run] for n in shape), seed=seed)
            is_integer = shape is not specs[name]
            sample[name] = np.asarray(values * 4).astype(specs[name][0]) if is_integer else values
        yield {name: np.asarray(values) for name, values in sample.items()}


class Case:
    def __init__(self, function, specs, flags, opset):
        def declared(spec):
            if spec and isinstance(spec[0], type):
                return spec[0], declared(spec[1])
            return tuple(
                n if isinstance(n, int) else n[0] if isinstance(n, list) else f"n{n[0]}_{n[1]}"
                for n in spec
            )

        self.graph = make_graph(function, *map(declared, specs))
        self.specs = {t.name: spec for t, spec in zip(self.graph.inputs, specs, strict=True)}
        self.outputs = [tensor.name for tensor in self.graph.outputs]
        self.flags, self.opset = flags.split(), opset

    def write(self, folder):
        model = export(self.graph).whole()
        model.opset_import[0].version = self.opset
        onnx.save(model, folder / "source.onnx")
        return folder / "source.onnx"

    def samples(self):
        return samples(self.specs)


def case(name, function, *specs, flags="", opset=20):
    CASES[name] = Case(function, specs, flags, opset)


def one(name, op, spec, *operands, flags="", **attrs):
    case(name, lambda g, x: g.op(op, x, *operands, **attrs), spec, flags=flags)


IMAGE, SMALL = ([1, 2], 2, (5, 4), (6, 7)), ([1, 2], 2, (3, 2), (2, 5))
ROW, TOKENS = (2, 17), ([1, 2], (3, 5), 8)
INTEGERS = (np.int32, ROW)

# Convolutions
one("conv", "Conv", IMAGE, w(3, 2, 3, 2), w(3), pads=[1, 0, 2, 1], strides=[2, 3])
one("conv_dilated", "Conv", IMAGE, w(1, 2, 2, 3), dilations=[3, 2], pads=[0, 1, 0, 1])
one("conv_same", "Conv", IMAGE, w(2, 2, 3, 4), auto_pad="SAME_UPPER", strides=[2, 2])
one("conv_same_unstrided", "Conv", SMALL, w(1, 2, 2, 3), auto_pad="SAME_UPPER")
one("conv_valid", "Conv", IMAGE, w(2, 2, 3, 3), auto_pad="VALID", strides=[2, 2])
one("conv_depthwise", "Conv", IMAGE, w(2, 1, 3, 2), w(2), group=2, strides=[1, 2])
one("conv_multiplier", "Conv", SMALL, w(4, 1, 2, 2), w(4), group=2)
one("conv_1d", "Conv", (2, 2, (7, 4)), w(3, 2, 3), w(3), pads=[1, 2], strides=[2])
one("conv_on_a_pixel", "Conv", (2, 4, 1, 1), w(3, 4, 1, 1), w(3))
case("conv_relu", lambda g, x: g.Relu(g.Conv(x, w(2, 2, 1, 1), w(2))), SMALL)
case("conv_relu6", lambda g, x: g.Clip(g.Conv(x, w(2, 2, 2, 2) * 3, w(2)), 0, 6), SMALL)
case("conv_given_filters", lambda g, x, k, b: g.Conv(x, k, b), SMALL, (3, 2, 2, 2), (3,))


def grouped(g, x):
    return g.Relu(g.Conv(x, w(24, 12, 2, 1), w(24), group=2))


def two_convolutions(g, x):
    left, right = g.multi("Split", 2, x, [2, 2], axis=1)
    return g.Concat(g.Conv(right, w(2, 2, 1, 1)), g.Conv(left, w(2, 2, 1, 1, seed=1)), axis=1)


case("conv_grouped", grouped, (1, 24, 2, 2))
case("conv_grouped_natively", grouped, (1, 24, 2, 2), flags="--groupConvNative")
case("conv_crossed_halves", two_convolutions, (1, 4, 2, 2))
deconv = "ConvTranspose"
one("deconv", deconv, SMALL, w(2, 1, 3, 2), w(1), strides=[2, 1], pads=[1, 0, 0, 1])
one("deconv_extended", deconv, (1, 2, 2, 2), w(2, 3, 2, 2), strides=[2, 2], output_padding=[1, 0])
one("deconv_same", deconv, SMALL, w(2, 1, 3, 4), strides=[2, 1], auto_pad="SAME_UPPER")
one("deconv_dilated", deconv, (1, 2, 2, 2), w(2, 1, 2, 2), dilations=[2, 3])
one("deconv_depthwise", deconv, (1, 2, 2, 3), w(2, 1, 2, 2), w(2), strides=[2, 2], group=2)
one("deconv_grouped", deconv, (1, 4, 2, 2), w(4, 3, 2, 1), w(6), group=2)
one("deconv_1d", deconv, (1, 2, 4), w(2, 3, 3), strides=[2])
case("deconv_given_filters", lambda g, x, k: g.ConvTranspose(x, k), (1, 2, 2, 2), (2, 3, 2, 2))


def weighty(g, x):
    """Has every kind of weights that can be stored in another way."""
    image = g.ConvTranspose(g.Conv(x, w(4, 32, 1, 2), w(4)), w(4, 2, 1, 2), w(2))
    image = g.BatchNormalization(
        g.Tanh(g.Mul(image, 1 / 32)), w(2), w(2, seed=1), w(2), w(2) ** 2 + 1
    )
    rows = g.LayerNormalization(g.Reshape(image, [1, 8]), w(8), w(8, seed=1))
    return g.MatMul(rows, w(8, 3)), g.Gather(np.tile(w(5, 4), (60, 1)), g.ArgMax(rows, axis=1))


for name, flags in {
    "plain": "",
    "fp16": "--fp16",
    "8_bits": "--weightQuantBits 8",
    "8_bits_symmetric": "--weightQuantBits 8 --weightQuantAsymmetric=0",
    "8_bits_half_scales": "--weightQuantBits 8 --weightQuantScaleBit 16",
    "4_bits_in_blocks": "--weightQuantBits 4 --weightQuantBlock 32",
    "3_bits": "--weightQuantBits 3",
    "external": "--saveExternalData",
    "external_fp16": "--saveExternalData --fp16",
    "external_8_bits": "--saveExternalData --weightQuantBits 8",
}.items():
    case(f"weights_{name}", weighty, (1, 32, 2, 2), flags=flags)
PRUNED = w(8, 32, 1, 1) * (np.abs(w(8, 32, 1, 1, seed=1)) > 1.8)
one("weights_sparse", "Conv", (1, 32, 1, 2), PRUNED, flags="--detectSparseSpeedUp")
one("weights_sparse_8_bits", "Conv", (1, 32, 1, 2), PRUNED, flags="--weightQuantBits 8")

# Pooling and resizing
for op in ("MaxPool", "AveragePool"):
    window = {"kernel_shape": [3, 2], "strides": [2, 2]}
    one(f"{op}_padded", op, IMAGE, pads=[1, 0, 1, 1], **window)
    one(f"{op}_ceil", op, IMAGE, ceil_mode=1, **window)
    one(f"{op}_same", op, IMAGE, auto_pad="SAME_UPPER", **window)
    one(f"{op}_1d", op, (1, 2, 7), kernel_shape=[3], strides=[2], pads=[1, 1])
    one(f"Global{op}", f"Global{op}", IMAGE)
    one(f"Global{op}_1d", f"Global{op}", (2, 3, 5))
counting = {"kernel_shape": [3, 3], "strides": [2, 2], "count_include_pad": 1}
one("AveragePool_counting", "AveragePool", IMAGE, pads=[1] * 4, ceil_mode=1, **counting)
one("AveragePool_counting_unevenly", "AveragePool", IMAGE, pads=[0, 2, 2, 1], **counting)
past = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
one("MaxPool_past_the_padding", "MaxPool", IMAGE, **past)
PLANE = (1, 1, (3, 2), (4, 3))
for mode in ("nearest", "linear", "cubic"):
    for how in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        attrs = {"mode": mode, "coordinate_transformation_mode": how}
        # MNN's cubic kernel is off by a pixel left of the first centre, so those cases shrink.
        spec = (1, 1, (7, 6), (4, 5)) if mode == "cubic" and "half" in how else PLANE
        one(f"resize_{mode}_{how}", "Resize", spec, None, None, [1, 1, 5, 3], **attrs)
floor = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
one("resize_doubled", "Resize", PLANE, None, np.float32([1, 1, 2, 2]), **floor)
one("resize_by_fractions", "Resize", PLANE, None, np.float32([1, 1, 1.5, 0.75]), mode="linear")
corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
one("resize_corners_by_fractions", "Resize", PLANE, None, np.float32([1, 1, 1.5, 1.5]), **corners)
one("resize_1d", "Resize", (1, 2, 3), None, None, [1, 2, 5], mode="linear")
case("resize_like", lambda g, x, z: g.Resize(x, None, None, g.Shape(z)), PLANE, (1, 1, (7, 3), 5))
for border in ("zeros", "border"):
    specs = (1, 2, 3, 4), (1, 4, 4, 2)
    case(f"grid_{border}", lambda g, x, at: g.GridSample(x, at, padding_mode=border), *specs)
for order in ("DCR", "CRD"):
    one(f"depth_to_space_{order}", "DepthToSpace", (1, 8, 1, 2), blocksize=2, mode=order)
one("space_to_depth", "SpaceToDepth", (1, 2, 2, 4), blocksize=2)
one("lrn", "LRN", (1, 5, 2, 2), size=3, alpha=0.5, beta=0.6, bias=2.0)

# Activations and arithmetic
for op in "Relu Sigmoid Tanh HardSwish HardSigmoid Selu Softplus Softsign Gelu Celu".split():
    one(op, op, ROW)
one("LeakyRelu", "LeakyRelu", ROW, alpha=0.3)
one("Elu", "Elu", ROW, alpha=0.7)
one("Clip", "Clip", ROW, -0.5, 1.25)
one("prelu", "PRelu", SMALL, w(2, 1, 1))
one("prelu_of_four_axes", "PRelu", SMALL, w(1, 2, 1, 1))
case("add_relu", lambda g, a, b: g.Relu(g.Add(a, b)), SMALL, (2, 1, 1))
case("integer_division", lambda g, x: [g.Div(x, 3), g.Mod(x, -3), g.Abs(x)], INTEGERS)
case("casts", lambda g, x: [g.Cast(g.Cast(x, to=t), to=FLOAT) for t in (INT, BOOL)], ROW)
case("cast_like", lambda g, x, like: g.CastLike(x, like), INTEGERS, (1,))
case("cast_pixels", lambda g, x: g.Div(g.Cast(x, to=FLOAT), 255), (np.uint8, ROW))


def logic(g, a, b):
    left, right = g.Greater(a, 0), g.Less(b, 1)
    masks = [g.And(left, g.Not(right)), g.And(left, right), g.Or(left, right), g.Xor(left, right)]
    return [*masks, g.Where(g.Unsqueeze(left, [0]), a, b)]


case("logic", logic, ROW, ROW)
one("trilu", "Trilu", (2, 3, 4), 1, upper=0)


# Products, normalization and attention
def dense(g, x, size, seed=0):
    return g.Add(g.MatMul(x, w(x.shape[-1], size, seed=seed) / 4), w(size, seed=seed))


def erf_gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1)), 0.5)


def spelled_layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2), axes=[-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centred, spread), w(8)), w(8, seed=1))


def attend(g, q, k, v, mask):
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    shares = g.Softmax(g.Add(g.Div(scores, 2), mask), axis=-1)
    mixed = g.MatMul(shares, g.Transpose(v, perm=[0, 2, 1, 3]))
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 8])


def encoder(g, ids, mask):
    batch, length = (g.Unsqueeze(g.Gather(g.Shape(ids), axis), [0]) for axis in (0, 1))
    x = g.Add(g.Gather(w(9, 8), ids), g.Slice(w(16, 8), [0], length, [0]))
    heads = g.Concat(batch, length, [2, 4], axis=0)
    q, k, v = (g.Reshape(dense(g, x, 8, seed), heads) for seed in range(3))
    hidden = g.Cast(g.Less(g.Unsqueeze(mask, [1, 2]), -3), to=FLOAT)
    x = g.Add(x, dense(g, attend(g, q, k, v, g.Mul(hidden, -1e4)), 8, 3))
    x = g.LayerNormalization(x, w(8), w(8, seed=1))
    return g.Add(x, dense(g, erf_gelu(g, dense(g, x, 12)), 8))


def classifier(g, x):
    pooled = g.Flatten(g.GlobalAveragePool(g.Relu(g.Conv(x, w(4, 2, 3, 3), w(4)))))
    return g.Gemm(g.Relu(g.Gemm(pooled, w(5, 4), w(5), transB=1)), w(3, 5), w(3), transB=1)


def gated(g, x):
    gate = dense(g, x, 4)
    return dense(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), dense(g, x, 4, 1)), 3)


IDS = (np.int32, ([1, 2], (3, 5)))
case("encoder", encoder, IDS, IDS)
case("encoder_of_fixed_length", encoder, *[(np.int32, ([1, 2], [3, 5]))] * 2)
case("classifier", classifier, ([1, 3], 2, [4, 5], [4, 6]))
case("classifier_packed", classifier, (1, 2, 4, 4), flags="--keepInputFormat=0")
case("dense", lambda g, x: g.Relu(dense(g, x, 3)), TOKENS)
case("dense_gated", gated, TOKENS)
case("dense_on_images", lambda g, x: dense(g, x, 3), (2, 1, 3, 4))
case("dense_on_a_vector", lambda g, x: dense(g, x, 3), (4,))
case("dense_kept", lambda g, x: dense(g, x, 3), TOKENS, flags="--convertMatmulToConv=0")
one("dense_transposed", "Gemm", (4, 2), w(4, 3), w(3), transA=1)
case("matmul", lambda g, a, b: g.MatMul(a, b), (2, 1, 3, 4), (3, 4, 2))
case("matmul_transposed", lambda g, a, b: g.Gemm(a, b, transA=1, transB=1), (4, 3), (2, 4))
case("einsum", lambda g, a, b: g.Einsum(a, b, equation="bid,bjd->bij"), (2, 3, 4), (2, 2, 4))
case("gelu_approximated", erf_gelu, ROW)
case("gelu_exact", erf_gelu, ROW, flags="--useGeluApproximation=0")
case("layer_norm_spelled_out", spelled_layer_norm, TOKENS, opset=13)
one("layer_norm", "LayerNormalization", TOKENS, w(8), w(8, seed=1), epsilon=0.1)
one("instance_norm", "InstanceNormalization", SMALL, w(2), w(2, seed=1))
one("batch_norm", "BatchNormalization", SMALL, w(2), w(2, seed=1), w(2, seed=2), w(2) ** 2 + 1)
one("batch_norm_of_rows", "BatchNormalization", (3, 2), w(2), w(2, seed=1), w(2), w(2) ** 2 + 1)
one("softmax_on_channels", "Softmax", SMALL, axis=1)
one("log_softmax", "LogSoftmax", TOKENS, axis=-1)
for axis in (1, 2):
    case(f"softmax_of_opset_11_{axis}", lambda g, x: g.Softmax(x, axis=axis), TOKENS, opset=11)
HEADS = (1, (3, 5), 2, 4)
case(
    "attention_fused",
    attend,
    HEADS,
    HEADS,
    HEADS,
    (1, 1, (3, 5), (3, 5)),
    flags="--transformerFuse",
)

# Reductions
for op in "Sum Mean Max Min Prod L2".split():
    one(f"Reduce{op}", f"Reduce{op}", SMALL, [1, -1], keepdims=int(len(op) == 3))
one("reduce_everything", "ReduceSum", SMALL, keepdims=0)
one("ArgMax", "ArgMax", TOKENS, axis=1)
one("ArgMin", "ArgMin", TOKENS, axis=-1, keepdims=0)
UNTIED = np.arange(17, dtype=np.float32) / 256
for n in (0, 1):
    case(f"top_k_{n}", lambda g, x: g.multi("TopK", 2, g.Add(x, UNTIED), [3], largest=n), ROW)
one("cumulative_sum", "CumSum", TOKENS, 1)
one("cumulative_sum_backwards", "CumSum", ROW, -1, exclusive=1, reverse=1)


# Shapes and indexing
def positions(g, x):
    length = g.Gather(g.Shape(x), -2)
    ones = g.ConstantOfShape(g.Shape(x, start=1), value=np.float32([1.5]))
    return g.Range(1, g.Mul(length, 2), 2), ones, g.Size(x), g.Shape(x)


def shuffle(g, x):
    batch, size = g.Shape(x, end=1), g.Shape(x, start=2)
    groups = g.Reshape(g.Conv(x, w(4, 2, 1, 1)), g.Concat(batch, [2, 2], size, axis=0))
    return g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.Concat(batch, [-1], size, axis=0))


case("positions", positions, TOKENS)
case("channel_shuffle", shuffle, SMALL)
one("reshape", "Reshape", SMALL, [0, -1, 2])
one("flatten", "Flatten", SMALL, axis=2)
one("squeeze", "Squeeze", (1, 3, 1, 2), [-2])
one("squeeze_all", "Squeeze", (1, 3, 1, 2))
one("unsqueeze", "Unsqueeze", ROW, [0, -1])
one("transpose", "Transpose", SMALL, perm=[3, 0, 2, 1])
one("transpose_reversed", "Transpose", (2, 3, 4))
one("tile", "Tile", (2, 3), [2, 3])
case("expand", lambda g, x, like: g.Expand(x, g.Shape(like)), (8,), TOKENS)
case("concat", lambda g, a, b: g.Concat(a, b, a, axis=-2), TOKENS, ([1, 2], 1, 8))
case("split", lambda g, x: g.multi("Split", 3, x, [1, 5, 2], axis=-1), TOKENS)
case("split_evenly", lambda g, x: g.multi("Split", 2, x, axis=1, num_outputs=2), (2, (4, 6)))
one("slice", "Slice", TOKENS, [1, -6], [2**62, -1], [1, 2], [1, 2])
one("slice_backwards", "Slice", TOKENS, [-1], [-(2**62)], [-1], [-3])
one("gather", "Gather", TOKENS, [[0, -1], [2, 1]], axis=1)
one("gather_one", "Gather", TOKENS, -1, axis=1)
case("gather_given", lambda g, at: g.Gather(w(9, 2), at), INTEGERS)
one("gather_elements", "GatherElements", (2, 3), [[2, 0], [1, 1]], axis=1)
one("gather_nd", "GatherND", (2, 3, 2), np.array([[1, 2], [0, 1]]))
one("scatter_nd", "ScatterND", (3, 2, 2), np.array([[1], [-1]]), w(2, 2, 2))
case("one_hot", lambda g, x: g.OneHot(g.Abs(x), 9, np.float32([-1, 2])), (np.int32, (2, 2)))
for mode in ("constant", "reflect", "edge"):
    one(f"pad_{mode}", "Pad", PLANE, [0, 0, 1, 2, 0, 0, 0, 1], mode=mode)
one("pad_with_a_value", "Pad", (2, 3), [1, 0, 0, 2], 1.5)
case("two_lengths", lambda g, a, b: g.Concat(a, b, axis=1), (1, (2, 3)), (1, (4, 1)))
case("outputs_repeated", lambda g, x: [y := g.Relu(x), g.Identity(y), g.Identity(x)], ROW)


# What convtool refuses; MNN does not run these.
def quantized(g, x):
    def rounded(y):
        return g.DequantizeLinear(g.QuantizeLinear(y, 0.1, np.int8(0)), np.float32(0.1), np.int8(0))

    filters = g.DequantizeLinear((w(2, 2, 1, 1) * 8).astype(np.int8), np.float32(0.1), np.int8(0))
    return rounded(g.Conv(rounded(x), filters))


case("refused_quantizers", quantized, (1, 2, 2, 2))
case("refused_static", classifier, (1, 2, 4, 4), flags="--saveStaticModel")
