import re

import numpy as np
import pytest

import convtool
from convtool.graph.composite import spell_in_place
from convtool.passes.lower.weight_scales import split_weight_scales
from convtool.passes.quantize.formats import FORMATS, INT8
from convtool.passes.rule import Target
from tests.helpers import make_graph, rewritten, save_model, weights
from tests.passes.quantize.models import MODELS, samples

SIZE = 32
STEPS = np.linspace(0.0011, 0.0053, SIZE)


def bias(dtype):
    return weights(SIZE).astype(dtype)


# The input's shape, the weights' shape, their output axis, and the product.
FORMS = {
    "MatMul": ((2, 5, SIZE), (SIZE, SIZE), 1, lambda g, x, w: g.MatMul(x, w)),
    "Transposed": ((5, SIZE), (SIZE, SIZE), 0, lambda g, x, w: g.MatMul(x, g.Transpose(w))),
    "Gemm": (
        (5, SIZE),
        (SIZE, SIZE),
        0,
        lambda g, x, w: g.Gemm(x, w, bias(x.dtype), transB=1, alpha=0.5, beta=2.0),
    ),
    "Conv": ((2, SIZE, 5, 5), (SIZE, SIZE, 3, 3), 0, lambda g, x, w: g.Conv(x, w, bias(x.dtype))),
}


def product(form, kind=INT8, dtype=np.float16, other_axis=False, zero=0, rounds=True):
    """A model as other quantizers write it, and its input's shape."""
    shape, stored, axis, multiply = FORMS[form]

    def model(g, x):
        x, step, none = g.cast(x, dtype), dtype(4 / kind.largest), np.zeros((), kind.dtype)
        x = g.DequantizeLinear(g.QuantizeLinear(x, step, none), step, none) if rounds else x
        codes = kind.encode(weights(*stored, scale=kind.largest / 2))
        zeros = np.full(SIZE, zero).astype(kind.dtype)
        w = g.DequantizeLinear(codes, STEPS.astype(dtype), zeros, axis=axis ^ other_axis)
        return g.cast(g.Tanh(g.Div(multiply(g, x, w), 16)), np.float32)

    return model, shape


@pytest.mark.parametrize("kind", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("form", [form for form in FORMS if form != "Conv"])
def test_the_result_stays_and_no_sum_can_overflow(form, kind):
    result = rewritten(make_graph(*product(form, kind)), [split_weight_scales], tolerance=2e-3)
    assert result.counts["split_weight_scales"] == 1
    spell_in_place(result.graph)
    steps = [n.known(1).item() for n in result.graph.nodes if n.op == "DequantizeLinear"]
    terms = np.prod(FORMS[form][1]) / SIZE
    assert 1000 < terms * kind.largest**2 * np.prod(steps) < np.finfo(np.float16).max


@pytest.mark.parametrize(
    "change", [{"dtype": np.float32}, {"other_axis": True}, {"zero": 3}, {"rounds": False}]
)
@pytest.mark.parametrize("form", FORMS)
def test_near_misses(form, change):
    assert not rewritten(make_graph(*product(form, **change)), [split_weight_scales]).counts


@pytest.mark.parametrize("kind", FORMATS.values(), ids=FORMATS)
def test_a_convolution_keeps_its_scales_per_channel(kind):
    assert not rewritten(make_graph(*product("Conv", kind)), [split_weight_scales]).counts


def test_tensorrt_keeps_its_scales_per_channel():
    graph = make_graph(*product("MatMul"))
    assert not rewritten(graph, [split_weight_scales], target=Target("tensorrt")).counts


def scales_after_the_product(engine):
    """The types of the constants with which a plan scales sums that it has stored already."""
    return set(re.findall(rb'_folded_matmul" [^\n]* type=(\w+)', engine.read_bytes()))


@pytest.mark.parametrize("dtype, found", [(np.float16, set()), (np.float32, {b"float"})])
def test_a_quantized_models_engine_stores_no_raw_sums_in_fp16(tmp_path, dtype, found):
    model = save_model(tmp_path / "m.onnx", *product("Transposed", dtype=dtype))
    convtool.build(model, tmp_path / "m.engine", runtime="rtx")
    assert scales_after_the_product(tmp_path / "m.engine") == found


@pytest.mark.parametrize("precision", FORMATS)
def test_a_calibrated_engine_stores_no_raw_sums(tmp_path, precision):
    function, shape = MODELS["encoder"]
    model, engine = save_model(tmp_path / "m.onnx", function, shape), tmp_path / "m.engine"
    record = convtool.build(
        model, engine, precision=precision, inputs=samples(shape), runtime="rtx"
    )
    assert record.quantization["quantized_layers"] == 6
    assert not scales_after_the_product(engine)
