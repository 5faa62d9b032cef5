"""Cases written layer by layer: what MNN makes of TensorFlow and Caffe models, and rarer forms."""

import json

import numpy as np

from tests.converters.mnn.from_onnx import INTEGERS, ROW, samples, w

CASES = {}


class Net:
    """Calling it adds a layer and returns the index of its output. Arrays become constants."""

    flags = ()

    def __init__(self, specs, layout):
        self.layers, self.names, self.ranges, self.layout = [], [], [], layout
        self.specs = {f"x{index}": spec for index, spec in enumerate(specs)}
        for name, values in next(samples(self.specs)).items():
            dtype = "DT_FLOAT" if values.dtype == np.float32 else "DT_INT32"
            self("Input", Input={"dims": values.shape, "dtype": dtype, "dformat": layout})
            self.names[-1] = name

    def __call__(self, kind, *inputs, count=1, **table):
        indices = [x if isinstance(x, int) else self.constant(np.asarray(x)) for x in inputs]
        outputs = list(range(len(self.names), len(self.names) + count))
        self.names += [f"t{index}" for index in outputs]
        layer = {"type": kind, "name": self.names[-1], "inputIndexes": indices}
        for name, fields in table.items():
            layer |= {"main_type": name, "main": fields}
        self.layers.append(layer | {"outputIndexes": outputs})
        return outputs if count > 1 else outputs[0]

    def constant(self, values, kind="Const"):
        field, dtype = ("float32s", "FLOAT") if values.dtype.kind == "f" else ("int32s", "INT32")
        layout = "NHWC" if self.layout == "NHWC" else "NCHW"
        blob = {"dims": values.shape, "dataType": f"DT_{dtype}", "dataFormat": layout}
        return self(kind, Blob=blob | {field: values.ravel().tolist()})

    def write(self, folder):
        source = {"NHWC": "TENSORFLOW", "NC4HW4": "CAFFE", "NCHW": "ONNX"}[self.layout]
        net = {"oplists": self.layers, "tensorName": self.names, "sourceType": source}
        (folder / "source.json").write_text(
            json.dumps(net | {"extraTensorDescribe": self.ranges, "bizCode": "test"})
        )
        return folder / "source.json"

    def samples(self):
        return samples(self.specs)


def case(name, function, *specs, layout="NHWC"):
    net = CASES[name] = Net(specs, layout)
    result = function(net, *range(len(specs)))
    net.outputs = [net.names[index] for index in np.atleast_1d(result)]


def one(name, kind, spec, *operands, layout="NHWC", **table):
    case(name, lambda n, x: n(kind, x, *operands, **table), spec, layout=layout)


def binary(n, operation, a, b):
    return n("BinaryOp", a, b, BinaryOp={"opType": operation})


def unary(n, operation, x):
    return n("UnaryOp", x, UnaryOp={"opType": operation})


def packed(n, kind, x, *operands, **table):
    """A layer between the layout conversions that MNN's converter puts around it."""
    image = n("ConvertTensor", x, TensorConvertInfo={"source": "NHWC", "dest": "NC4HW4"})
    result = n(kind, image, *operands, **table)
    return n("ConvertTensor", result, TensorConvertInfo={"source": "NC4HW4", "dest": "NHWC"})


def filters(count, channels, height, width, encoding=None, **window):
    sizes = {"outputCount": count, "inputCount": channels, "kernelY": height, "kernelX": width}
    weights = {"weight": w(count * channels * height * width).tolist()}
    stored = {"quanParameter": encoding} if encoding else weights
    return {"common": sizes | window, "bias": w(count).tolist(), **stored}


def number(value):
    return np.array(value)


ARITHMETIC = "ADD SUB MUL REALDIV MINIMUM MAXIMUM FLOORDIV FLOORMOD MOD SquaredDifference"
COMPARISONS = "GREATER GREATER_EQUAL LESS LESS_EQUAL EQUAL NOTEQUAL"
DIVISORS = np.array([[3], [-2]])
for name in f"{ARITHMETIC} {COMPARISONS}".split():
    for label, spec, other in (("float", ROW, DIVISORS / 2), ("int", INTEGERS, DIVISORS)):
        if (name, label) == ("LESS", "float"):  # on x86, MNN misorders two negative floats
            other = np.abs(other)
        one(f"{name}_{label}", "BinaryOp", spec, other, BinaryOp={"opType": name})
one("POW", "BinaryOp", ROW, [[3.0], [2.0]], BinaryOp={"opType": "POW"})
one("POW_int", "BinaryOp", INTEGERS, [[3], [2]], BinaryOp={"opType": "POW"})
case("MUL_SILU", lambda n, a, b: binary(n, "MUL_SILU", a, b), ROW, ROW)
for (
    name
) in """ABS NEG FLOOR CEIL SQUARE EXP SIN COS TAN ATAN BNLL SINH ASINH SIGN ROUND COSH ERF ERFC
        EXPM1 SIGMOID TANH HARDSWISH GELU GELU_STANDARD SILU""".split():
    case(name, lambda n, x, op=name: unary(n, op, binary(n, "MUL", x, number(2.0))), ROW)
for name in "SQRT RSQRT LOG LOG1P RECIPROCAL ACOSH".split():
    case(name, lambda n, x, op=name: unary(n, op, binary(n, "ADD", x, number(3.5))), ROW)
for name in "ASIN ACOS ATANH".split():
    case(name, lambda n, x, op=name: unary(n, op, binary(n, "MUL", x, number(0.4))), ROW)
for name in "ANY ALL".split():
    table = {"ReductionParam": {"operation": name, "dim": [0], "dType": "DT_INT32"}}
    case(name, lambda n, x, t=table: n("Reduction", binary(n, "LESS", x, number(0.0)), **t), ROW)
one("sigmoid_layer", "Sigmoid", ROW)
one("tanh_layer", "TanH", ROW)
one("identity", "Identity", ROW)
case("trainable", lambda n, x: binary(n, "ADD", x, n.constant(w(17), "TrainableParam")), ROW)
case("select", lambda n, c, a, b: n("Select", c, a, b), INTEGERS, ROW, ROW)

# TensorFlow's forms, with channels last
PHOTO, BLOCK = ([1, 2], [5, 4], [4, 7], 2), ([2, 3], 3, 4)
SAME = {"padMode": "SAME", "strideX": 2, "strideY": 2}


def image_case(name, kind, *operands, spec=PHOTO, **table):
    case(name, lambda n, x: packed(n, kind, x, *operands, **table), spec)


image_case("tf_conv", "Convolution", Convolution2D=filters(3, 2, 3, 2, **SAME))
image_case("tf_conv_dilated", "Convolution", Convolution2D=filters(1, 2, 2, 2, dilateX=2, **SAME))
one("tf_conv_unpacked", "Convolution", PHOTO, Convolution2D=filters(1, 2, 2, 2, padX=1))
shaped = filters(1, 2, 3, 3, hasOutputShape=True, **SAME)
image_case("tf_deconv", "Deconvolution", [1, 5, 4, 1], spec=(1, 3, 2, 2), Convolution2D=shaped)
WINDOW = {"kernelX": 3, "kernelY": 2, "strideX": 2, "strideY": 2}
for kind in ("MAXPOOL", "AVEPOOL"):
    for padding in ("SAME", "VALID"):
        image_case(
            f"tf_{kind}_{padding}", "Pooling", Pool=WINDOW | {"type": kind, "padType": padding}
        )
image_case("tf_global_pool", "Pooling", Pool={"type": "AVEPOOL", "isGlobal": True})
PATCH = (1, [2, 3], [3, 2], 1)
for name, interp in {
    "plain": {"resizeType": 2},
    "corners": {"resizeType": 2, "alignCorners": True},
    "half_pixels": {"resizeType": 2, "halfPixelCenters": True},
    "nearest": {"resizeType": 1, "halfPixelCenters": True},
    "centres": {"resizeType": 1, "ctm": "TensorflowHalfPixels"},
}.items():
    image_case(f"tf_resize_{name}", "Interp", [5, 4], spec=PATCH, Interp=interp)
for name, interp in {
    "size": {"outputHeight": 3, "outputWidth": 5},
    "scales": {"heightScale": 1.5, "widthScale": 2.5},
}.items():
    image_case(f"resize_stored_{name}", "Interp", spec=PATCH, Interp=interp | {"resizeType": 2})
image_case("tf_reshape_packed", "Reshape", [-1, 2, 1, 2], Reshape={"dimType": "NHWC"})
image_case("tf_prelu", "PReLU", spec=(1, 2, 2, 2), PRelu={"slopeCount": 2, "slope": [0.5, -2]})
one("tf_depth_to_space", "DepthToSpace", (1, 1, 2, 8), DepthSpaceParam={"blockSize": 2})


def tf_dense(n, x):
    rows = n("Reshape", x, [-1, 1, 1, 4], Reshape={"dimType": "NHWC"})
    product = packed(n, "Convolution", rows, Convolution2D=filters(2, 4, 1, 1))
    return n("Reshape", product, [-1, 3, 2], Reshape={"dimType": "NHWC"})


def packed_shape(n, x):
    return n("Shape", n("ConvertTensor", x, TensorConvertInfo={"dest": "NC4HW4"}))


def sizes_of(n, x):
    last = n("StridedSlice", n("Shape", x), [-1], [0], [1], StridedSliceParam={"shrinkAxisMask": 1})
    half = binary(n, "FLOORDIV", n("Size", x), number(5))
    return n("Fill", n("Pack", last, n("Rank", x), half, PackParam={}), number(0.5))


case("tf_dense", tf_dense, BLOCK)
case("tf_shape_of_packed", packed_shape, PHOTO)
case("tf_sizes", sizes_of, BLOCK)
case("tf_pack", lambda n, a, b: n("Pack", a, b, PackParam={"axis": -2}), BLOCK, BLOCK)
one("tf_unpack", "Unpack", BLOCK, count=3, Axis={"axis": 1})
one("tf_transpose", "Transpose", BLOCK, [2, 0, 1], Transpose={})
one("tf_expand_dims", "ExpandDims", BLOCK, number(-2), ExpandDims={})
one("tf_gather", "Gather", BLOCK, [1, 0, 1])
one("tf_zeros_like", "ZerosLike", BLOCK)
one("tf_slice", "SliceTf", BLOCK, [1, -2, 1], [-1, 2, 2])
HALVES = {"axis": 2, "slicePoints": [2], "sourceType": "TENSORFLOW"}
case("tf_split", lambda n, x: n("Slice", x, count=2, Slice=HALVES), BLOCK)
one("tf_split_rest", "Slice", BLOCK, count=2, Slice=HALVES | {"slicePoints": [-1, 1]})
one("tf_mean", "Reduction", BLOCK, [0, -1], ReductionParam={"operation": "MEAN"})
one("tf_one_hot", "OneHot", (np.int32, (6,)), number(4), number(2.0), number(0.5), OneHotParam={})
case(
    "tf_slice_by_shape",
    lambda n, x, like: n("SliceTf", x, [0, 1, 1], n("Shape", like)),
    BLOCK,
    ([1, 3], 2, [3, 1]),
)
for name, (starts, ends, steps, masks) in {
    "open": ([1, 1, 0], [0, 2, 0], [1, 1, -2], {"beginMask": 6, "endMask": 5}),
    "dropped": ([0, -1], [2, 0], [1, 1], {"shrinkAxisMask": 2}),
    "ellipsis": ([0, 1], [0, 3], [1, 1], {"ellipsisMask": 1}),
    "new_axis": ([0, 0], [1, 0], [1, 1], {"newAxisMask": 2}),
}.items():
    one(f"tf_strided_{name}", "StridedSlice", BLOCK, starts, ends, steps, StridedSliceParam=masks)
batched = {"BatchMatMulParam": {"adjY": True}}
case("tf_batch_matmul", lambda n, a, b: n("BatchMatMul", a, b, **batched), BLOCK, BLOCK)

# Caffe's forms, packed throughout
MAPS = ([1, 2], 2, [4, 5], [5, 3])


def caffe(name, kind, *operands, spec=MAPS, **table):
    one(f"caffe_{name}", kind, spec, *operands, layout="NC4HW4", **table)


for kind in ("MAXPOOL", "AVEPOOL"):
    caffe(kind, "Pooling", Pool=WINDOW | {"type": kind, "padX": 1})
caffe("large_window", "Pooling", spec=(1, 2, 1, 2), Pool=WINDOW | {"type": "AVEPOOL"})
caffe("split", "Slice", count=3, Slice={"axis": 2, "slicePoints": [1, 3]})
caffe("reshape", "Reshape", Reshape={"dims": [0, -1, 2, 1]})
caffe("flatten", "Flatten", Flatten={"axis": 1, "endAxis": -1})
caffe("scale", "Scale", Scale={"channels": 2, "scaleData": [2, -1], "biasData": [0.5, 1]})
caffe("prelu", "PReLU", spec=(1, 2, 2, 2), PRelu={"slopeCount": 1, "slope": [0.25]})
for name in ("PROD", "SUM", "MAXIMUM", "SUB"):
    eltwise = lambda n, a, b, c, op=name: n("Eltwise", a, b, c, Eltwise={"type": op})  # noqa: E731
    case(f"caffe_{name}", eltwise, *[(1, 2, 2, 2)] * 3, layout="NC4HW4")

# Encodings of weights that today's converter does not write
CODES = list(range(-6, 6))
for name, encoding in {
    "int8": {"type": 4, "buffer": CODES, "alpha": [0.5, 2], "quantScale": 0.5, "aMin": -128},
    "old_int8": {"type": 4, "buffer": CODES, "alpha": [-60, 0.5, -250, 2]},
    "table": {
        "type": 1,
        "buffer": [1, 12, 0, 3, 7, -5, 0, 24, 97, -122],
        "alpha": [1, 2],
        "quantScale": 1,
    },
    "gaps": {
        "type": 2,
        "buffer": [2, 2, 0, 6, 0, 3, 0, 0, 0, 4, 20, 80, 2, -3, 9, -96],
        "alpha": [1, 2],
        "quantScale": 1,
    },
    "gaps_with_minima": {
        "type": 2,
        "buffer": [2, 2, 0, 6, 0, 3, 0, 0, 0, 4, 20, 80, 2, -1, 0, -96],
        "alpha": [-1, 1, -0.25, 2],
        "quantScale": 1,
        "readType": 2,
        "aMin": -1,
    },
}.items():
    caffe(
        f"weights_{name}",
        "Convolution",
        spec=(1, 3, 2, 3),
        Convolution2D=filters(2, 3, 2, 1, encoding),
    )

# Normalization and attention
for name, (size, norm) in {
    "bare": (0, {"axis": [-1]}),
    "two_axes": (12, {"axis": [1, 2]}),
    "inner_axis": (3, {"axis": [1]}),
    "rms": (4, {"axis": [-1], "useRMSNorm": True}),
    "groups": (0, {"axis": [-1], "group": 3}),
}.items():
    affine = {"gamma": w(size).tolist(), "beta": w(size, seed=1).tolist()} if size else {}
    one(
        f"layer_norm_{name}",
        "LayerNorm",
        BLOCK,
        layout="NCHW",
        LayerNorm=norm | affine | {"epsilon": 0.01},
    )


def attention(n, *inputs, **fields):
    return n("Attention", *inputs, AttentionParam={"kv_cache": False} | fields)


QUERIES, KEYS, MASK = (1, [3, 5], 4, 4), (1, [3, 5], 2, 4), (1, 1, [3, 5], [3, 5])
case("attention_shared_heads", attention, QUERIES, KEYS, KEYS, MASK, layout="NCHW")
case("attention_causal", lambda n, *x: attention(n, *x, number(0.0)), *[KEYS] * 3, layout="NCHW")
case(
    "refused_scaled", lambda n, *x: attention(n, *x, attnScale=2), *[KEYS] * 3, MASK, layout="NCHW"
)
case("refused_unmasked", attention, KEYS, KEYS, KEYS, layout="NCHW")


def unsupported(n, x):
    cached = attention(n, x, x, x, x, kv_cache=True)
    mirrored = n("Padding", x, [0] * 8, PadParam={"mode": "SYMMETRIC"})
    return n("Svd", unary(n, "ERFINV", n("Concat", cached, mirrored, n("Det", x), Axis={})))


def elsewhere(n, x):
    y = n("Scale", x, Scale={"channels": 2, "external": [0, 8, 8]})
    n.layers[-1]["externalPath"] = "../secret"
    return y


def bomb(n, x):
    sparse = {"index": [0], "alpha": [1], "weightSize": 2**31 - 1}
    return n("Convolution", x, Convolution2D=filters(1, 2, 1, 1, sparse))


def quantized(n, x):
    y = n("Convolution", x, Convolution2D=filters(1, 2, 1, 1))
    n.ranges = [{"index": index, "quantInfo": {"scale": 0.1}} for index in (x, y)]
    return y


case("refused_quantized", quantized, (1, 2, 2, 2))
case("refused_operators", unsupported, (1, 2, 2, 2))
case("refused_path", elsewhere, (1, 2, 2, 2))
case("refused_bomb", bomb, (1, 2, 2, 2))
case("refused_cycle", lambda n, x: unary(n, "ABS", binary(n, "ADD", x, 2)), ROW)
