"""Treats a plugin as TensorRT does between loading an engine and running it."""

import math

import ml_dtypes
import numpy as np

from convtool.engine.plugin_classes import creators
from convtool.engine.runtime import choose_runtime
from convtool.plugins.spec import PRELU

DTYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
_TYPE_NAMES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BF16"}
MARGIN, UNTOUCHED = 64, 0xA5  # bytes around the output, and what they must keep


def create(name, fields, phase):
    runtime = choose_runtime()
    trt, arrays = runtime.load(), {key: np.array(v, np.int32) for key, v in fields.items()}
    listed = [trt.PluginField(key, v, trt.PluginFieldType.INT32) for key, v in arrays.items()]
    collection, phase = trt.PluginFieldCollection(listed), getattr(trt.TensorRTPhase, phase)
    return creators(runtime)[name].create_plugin("layer", collection, phase)


def serialized_fields(plugin):
    return {field.name: field.data.tolist() for field in plugin.get_fields_to_serialize()}


def recreated(spec):
    """Nothing but its name and serialized fields reaches the plugin that runs."""
    built = create(spec.name, spec.to_fields(), "BUILD").clone()
    return create(built.plugin_name, serialized_fields(built), "RUNTIME").attach_to_context(None)


def describe(shape, dtype):
    trt = choose_runtime().load()
    tensor = trt.PluginTensorDesc()
    tensor.dims, tensor.format = trt.Dims(list(shape)), trt.TensorFormat.LINEAR
    tensor.type = getattr(trt.DataType, _TYPE_NAMES[np.dtype(dtype).name])
    return tensor


def enqueue(plugin, shapes, dtype, sources, target, stream):
    inputs = [describe(shape, dtype) for shape in shapes]
    plugin.on_shape_change(inputs, inputs[:1])
    plugin.enqueue(inputs, inputs[:1], sources, [target], 0, stream)


def place(device, values, offset=0):
    """The memory ends with the values, so that a sanitizer sees any read beyond them."""
    address = device.allocate(offset + values.nbytes) + offset
    device.write(address, values)
    return address


def run(device, plugin, arrays, shifted=()):
    """The tensors at the positions in `shifted` lie one element off; the output is at -1."""
    x, step = arrays[0], arrays[0].itemsize
    sources = [place(device, values, step * (i in shifted)) for i, values in enumerate(arrays)]
    before = MARGIN + step * (-1 in shifted)
    size = before + x.nbytes + MARGIN
    start = place(device, np.full(size, UNTOUCHED, np.uint8))
    enqueue(plugin, [a.shape for a in arrays], x.dtype, sources, start + before, device.stream)
    written = device.read(start, size, np.uint8)
    assert {*written[:before], *written[-MARGIN:]} == {UNTOUCHED}
    return written[before:-MARGIN].copy().view(x.dtype).reshape(x.shape)


def inputs_for(spec, shape, dtype, seed=0):
    """The operands have the shapes that ONNX broadcasts."""
    shapes = [shape, *(shape[a:b] + (1,) * (len(shape) - b) for a, b in spec.operand_axes)]
    random = np.random.default_rng(seed)
    return [np.asarray(random.normal(0, 2, each)).astype(dtype) for each in shapes]


def in_float64(spec, arrays):
    x, *others = (values.astype(np.float64) for values in arrays)
    x = x + others[0] if spec.addend_axes else x
    if spec.name == PRELU:
        return np.where(x < 0, x * others[-1], x)
    if spec.tanh:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.vectorize(math.erfc, otypes=[np.float64])(-x / math.sqrt(2))


def assert_matches(actual, expected):
    """Allows a few fp32 roundings, and then one rounding to the output's type."""
    relative = 6e-7 + float(ml_dtypes.finfo(actual.dtype).eps) / 2
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=relative, atol=2e-7)
