import numpy as np
import pytest

import convtool
from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.passes.precision.full_digits import with_full_digits
from convtool.passes.precision.gpu_rounding import as_on_gpu
from tests.helpers import make_graph, noise_for, save_model, weights

IMAGE = (2, 32, 24, 24)
PRODUCTS = {
    "Conv": (lambda g, x: g.Conv(x, weights(32, 16, 3, 3), weights(32), group=2), IMAGE),
    "ConvTranspose": (
        lambda g, x: g.ConvTranspose(x, weights(32, 8, 3, 3), weights(16), group=2),
        IMAGE,
    ),
    "Gemm": (
        lambda g, x: g.Gemm(x, weights(96, 128), weights(96), transB=1, alpha=0.5, beta=2.0),
        ("n", 128),
    ),
    "Gemm, transposed input": (lambda g, x: g.Gemm(x, weights(128, 96), transA=1), (128, 64)),
    "MatMul": (lambda g, x: g.MatMul(weights(96, 128), x), (2, 128, 128)),
    "MatMul, vector": (lambda g, x: g.MatMul(x, weights(128)), (96, 128)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_rounding_to_tf32_no_longer_matters(name):
    graph = make_graph(*PRODUCTS[name])
    feed = noise_for(graph)

    def error(candidate):
        rounded = as_on_gpu(candidate, tf32=True)
        return relative_error(emulated(rounded)(feed), emulated(graph)(feed))

    assert error(graph) > 1e-4
    assert error(with_full_digits(graph)) < 1e-5


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: g.Conv(x, weights(32, 1, 3, 3), group=32),
        lambda g, x: g.MatMul(g.cast(x, np.float16), weights(24, 8).astype(np.float16)),
        lambda g, x: g.MatMul(x, g.DequantizeLinear(np.ones((24, 8), np.int8), np.float32(0.1))),
        lambda g, x: g.MatMul(x, g.Tanh(x)),
    ],
    ids=["depthwise", "half", "quantized", "no weights"],
)
def test_near_misses(function):
    graph = make_graph(function, IMAGE)
    assert len(with_full_digits(graph).nodes) == len(graph.nodes)


@pytest.mark.parametrize(
    ("runtime", "tf32", "terms"), [("rtx", False, 3), ("rtx", True, 1), ("tensorrt", False, 1)]
)
def test_only_rtx_without_tf32_gets_them(tmp_path, runtime, tf32, terms):
    model = save_model(tmp_path / "m.onnx", *PRODUCTS["Conv"])
    convtool.optimize(model, tmp_path / "out.onnx", runtime=runtime, tf32=tf32)
    (conv,) = [n for n in convtool.load(tmp_path / "out.onnx").graph.nodes if n.op == "Conv"]
    assert conv.inputs[1].shape == (32, 16 * terms, 3, 3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PRODUCTS)
def test_an_engine_without_tf32_has_the_digits_of_fp32(tmp_path, name):
    model = save_model(tmp_path / "m.onnx", *PRODUCTS[name])
    check = convtool.build(model, tmp_path / "m.engine", tf32=False).checks[-1]
    assert check.subject == "engine"
    assert check.error < 2e-5
