"""Recreated plugins, driven through `enqueue`, against float64."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convtool.engine import cuda, plugin_kernels
from convtool.plugins.spec import GELU, PRELU, Spec
from tests.plugins.devices import Cpu, Gpu
from tests.plugins.driving import (
    DTYPES,
    assert_matches,
    describe,
    enqueue,
    in_float64,
    inputs_for,
    place,
    recreated,
    run,
)

ALL, CHANNEL, LAST, ELEMENT, FULL = (0, 0), (1, 2), (3, 4), (1, 4), (0, 4)
SPECS = {
    "gelu": Spec(GELU),
    "gelu-tanh": Spec(GELU, tanh=True),
    "bias-gelu": Spec(GELU, addend_axes=LAST),
    "channel-bias-gelu-tanh": Spec(GELU, tanh=True, addend_axes=CHANNEL),
    "add-gelu": Spec(GELU, addend_axes=FULL),
    "prelu-all": Spec(PRELU, slope_axes=ALL),
    "prelu-channel": Spec(PRELU, slope_axes=CHANNEL),
    "prelu-element": Spec(PRELU, slope_axes=ELEMENT),
    "bias-prelu-all": Spec(PRELU, addend_axes=LAST, slope_axes=ALL),
    "add-prelu-channel": Spec(PRELU, addend_axes=FULL, slope_axes=CHANNEL),
    "add-prelu-element": Spec(PRELU, addend_axes=FULL, slope_axes=ELEMENT),
}
# Whole blocks; odd sizes over several blocks; planes below a pack; less than a pack; nothing.
SHAPES = [(2, 16, 8, 32), (3, 7, 23, 19), (37, 5, 1, 3), (2, 3, 1, 1), (0, 3, 4, 4), (2, 3, 0, 4)]
every_type = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
every_spec = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)


def check(device, plugin, spec, shape, dtype, shifted=()):
    arrays = inputs_for(spec, shape, dtype)
    assert_matches(run(device, plugin, arrays, shifted), in_float64(spec, arrays))


@every_type
@every_spec
def test_one_plugin_is_right_as_its_shapes_change(device, spec, dtype):
    plugin = recreated(spec)
    for shape in SHAPES:
        check(device, plugin, spec, shape, dtype)


@every_type
@every_spec
def test_any_pointer_may_be_unaligned(device, spec, dtype):
    plugin = recreated(spec)
    for position in range(-1, 1 + len(spec.operand_axes)):
        for shape in SHAPES[:2]:
            check(device, plugin, spec, shape, dtype, shifted=[position])


def test_a_tensor_may_have_no_axes(device):
    check(device, recreated(SPECS["prelu-all"]), SPECS["prelu-all"], (), np.float32)


@settings(suppress_health_check=list(HealthCheck), max_examples=60)
@given(data=st.data(), shape=st.lists(st.integers(1, 17), min_size=1, max_size=4).map(tuple))
def test_operands_on_any_run_of_axes(device, data, shape):
    axes = st.lists(st.integers(0, len(shape)), min_size=2, max_size=2).map(sorted).map(tuple)
    spec = Spec(PRELU, addend_axes=data.draw(axes), slope_axes=data.draw(axes))
    shifted = data.draw(st.sets(st.integers(-1, 2), max_size=1))
    check(device, recreated(spec), spec, shape, np.float16, shifted)


@every_type
@pytest.mark.parametrize("name", ["gelu", "gelu-tanh"])
def test_gelu_over_the_whole_range_of_its_type(device, name, dtype):
    patterns = np.arange(2**16, dtype=np.uint16)
    if dtype is np.float32:
        dense = np.linspace(-8, 8, 100_001, dtype=dtype)
        x = np.concatenate([patterns.view(ml_dtypes.bfloat16).astype(dtype), dense])
    else:
        x = patterns.view(dtype)
    with np.errstate(invalid="ignore"):  # NaN stays NaN, and -inf gives NaN as in ONNX Runtime
        assert_matches(run(device, recreated(SPECS[name]), [x]), in_float64(SPECS[name], [x]))


@every_type
def test_prelu_passes_nan_and_infinity_on(device, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 0, -2, 3] * 3, dtype)
    result = run(device, recreated(SPECS["prelu-all"]), [x, np.array([-0.5], dtype)])
    assert_matches(result, [np.nan, np.inf, np.inf, 0, 1, 3] * 3)


@pytest.mark.parametrize("offset", [0, 2], ids=["aligned", "unaligned"])
def test_huge_tensor(device, offset):
    """Looks at both ends, and where a signed index of 32 bits would wrap."""
    shape, dtype, window = (3, 1009, 709_447), np.float16, 4000
    spec, count = Spec(PRELU, addend_axes=(2, 3), slope_axes=(1, 2)), math.prod(shape)
    starts = [0, 2**30 - window // 2, 2**31 - window // 2, count - window]
    assert starts[2] + window < starts[3]
    random = np.random.default_rng(0)
    x, bias, slope = (random.normal(0, 2, n).astype(dtype) for n in (window, shape[2], shape[1]))
    source, target = (device.allocate(offset + 2 * count) + offset for _ in range(2))
    for start in starts:
        device.write(source + 2 * start, x)
        device.write(target + 2 * start, np.full(window, np.nan, dtype))
    if isinstance(device, Cpu):
        device.only_near = starts
    sources = [source, place(device, bias), place(device, slope)]
    shapes = [shape, bias.shape, (*slope.shape, 1)]
    enqueue(recreated(spec), shapes, dtype, sources, target, device.stream)
    for start in starts:
        _, channel, column = np.unravel_index(np.arange(start, start + window), shape)
        expected = in_float64(spec, [x, bias[column], slope[channel]])
        assert_matches(device.read(target + 2 * start, window, dtype), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("loaded", [True, False], ids=["loaded", "first-use"])
@pytest.mark.parametrize("name", ["bias-gelu", "add-prelu-channel"])
def test_a_cuda_graph_replays_it_on_new_data(name, loaded):
    device, spec, shape, dtype = Gpu(), SPECS[name], SHAPES[1], np.float16
    plugin, arrays = recreated(spec), inputs_for(spec, shape, dtype)
    sources, target = [place(device, values) for values in arrays], place(device, arrays[0])
    plugin_kernels._load.cache_clear()
    if loaded:
        described = [describe(values.shape, dtype) for values in arrays]
        plugin.on_shape_change(described, described[:1])
    gc.collect()  # freeing device memory would end the capture
    strictest = cuda.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    cuda.call("cuStreamBeginCapture", device.stream, strictest)
    try:
        enqueue(plugin, [a.shape for a in arrays], dtype, sources, target, device.stream)
    finally:
        graph = cuda.call("cuStreamEndCapture", device.stream)
    executable = cuda.call("cuGraphInstantiate", graph, 0)
    for seed in (1, 2):
        arrays = inputs_for(spec, shape, dtype, seed)
        for address, values in zip(sources, arrays, strict=True):
            device.write(address, values)
        cuda.call("cuGraphLaunch", executable, device.stream)
        result = device.read(target, math.prod(shape), dtype)
        assert_matches(result.reshape(shape), in_float64(spec, arrays))


@pytest.mark.gpu
def test_it_runs_in_a_thread_that_has_no_cuda_context():
    device, spec = Gpu(), SPECS["gelu"]
    (x,) = inputs_for(spec, (1000,), np.float32)
    source, target = place(device, x), place(device, x)
    with ThreadPoolExecutor() as pool:
        arguments = recreated(spec), [x.shape], x.dtype, [source], target, device.stream
        pool.submit(enqueue, *arguments).result()
    assert_matches(device.read(target, x.size, x.dtype), in_float64(spec, [x]))
