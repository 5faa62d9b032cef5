import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes import cleanup
from convtool.passes.fuse import FOLD, RECOGNISE, linear
from tests.helpers import make_graph, rewritten, weights

IMAGE = ("n", 4, 7, 7)
SAME = [1, 1, 1, 1]


def folded(function, *specs, **options):
    graph = make_graph(function, *specs or [IMAGE])
    return rewritten(graph, cleanup.RULES, RECOGNISE, [*cleanup.RULES, *FOLD], **options)


def conv(g, x, seed=0, **attrs):
    return g.Conv(x, weights(6, 4, 3, 3, seed=seed), weights(6), **attrs)


def batch_norm(g, x):
    count = x.shape[1]
    gamma, beta, mean, spread = (weights(count, seed=seed) for seed in range(4))
    return g.BatchNormalization(x, gamma, beta, mean, spread**2 + 0.1, epsilon=0.01)


def affine(g, x, axis):
    shape = (x.shape[axis],) + (1,) * (-1 - axis)
    return g.Sub(g.Div(x, 2 + weights(*shape) ** 2), weights(*shape, seed=1))


# The layer, its input's shape, the axes of its input's and output's channels, and what remains.
LAYERS = {
    "conv": (conv, IMAGE, -3, -3, ["Conv"]),
    "conv 1d": (lambda g, x: g.Conv(x, weights(6, 4, 3)), (2, 4, 9), -2, -2, ["Conv"]),
    "grouped": (
        lambda g, x: g.Conv(x, weights(6, 2, 3, 3), group=2, dilations=[2, 2]),
        *(IMAGE, -3, -3, ["Conv"]),
    ),
    "transposed": (
        lambda g, x: g.ConvTranspose(x, weights(4, 3, 3, 3), weights(6), group=2, strides=[2, 2]),
        *(IMAGE, -3, -3, ["ConvTranspose"]),
    ),
    "gemm": (
        lambda g, x: g.Gemm(x, weights(5, 4), weights(3, 1), transB=1, alpha=0.5, beta=2.0),
        *((3, 4), -1, -1, ["Gemm"]),
    ),
    "gemm transA": (lambda g, x: g.Gemm(x, weights(4, 5), transA=1), (4, 3), -2, -1, ["Gemm"]),
    "matmul 2d": (lambda g, x: g.MatMul(x, weights(4, 5)), ("n", 4), -1, -1, ["Gemm"]),
    "matmul": (lambda g, x: g.MatMul(x, weights(4, 5)), ("n", 3, 4), -1, -1, ["MatMul", "Add"]),
    "on the left": (lambda g, x: g.MatMul(weights(5, 4), x), (2, 4, 3), -2, -2, ["MatMul", "Add"]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_output_side(name):
    layer, shape, _, axis, ops = LAYERS[name]
    assert folded(lambda g, x: g.Mul(3.0, affine(g, layer(g, x), axis)), shape).ops == ops


@pytest.mark.parametrize("name", LAYERS)
def test_input_side(name):
    layer, shape, axis, _, ops = LAYERS[name]
    result = folded(lambda g, x: layer(g, affine(g, x, axis)), shape)
    assert result.ops == (["Add", *ops] if name == "transposed" else ops)


@pytest.mark.parametrize("name", ["conv", "grouped", "transposed", "gemm", "matmul 2d"])
def test_batch_norm(name):
    layer, shape, *_, ops = LAYERS[name]
    result = folded(lambda g, x: batch_norm(g, layer(g, x)), shape)
    assert (result.ops, result.counts["fold_batch_norm"]) == (ops, 1)


def test_the_layer_keeps_its_name_and_lists_what_it_absorbed():
    (node,) = folded(lambda g, x: batch_norm(g, conv(g, x))).graph.nodes
    assert (node.name, node.origin) == ("Conv_0", ("Conv_0", "BatchNormalization_1"))


def test_batch_norm_over_another_axis_than_the_columns_becomes_mul_and_add():
    result = folded(lambda g, x: batch_norm(g, g.MatMul(x, weights(4, 4))), (2, 4, 4))
    assert result.ops == ["MatMul", "Mul", "Add"]


def test_a_constant_along_the_width_stays_even_if_the_sizes_agree():
    result = folded(lambda g, x: g.Mul(conv(g, x), weights(6)), (1, 4, 8, 8))
    assert result.ops == ["Conv", "Mul"]
    assert "another axis" in result.reasons


@pytest.mark.parametrize(
    "step",
    [
        lambda g, y: g.Div(2.0, y),
        lambda g, y: g.Mul(y, weights(1, 1, 1, 1, 1)),
        lambda g, y: g.Add(y, -np.inf),
    ],
)
def test_what_is_no_scale_or_shift_stays(step):
    assert len(folded(lambda g, x: step(g, conv(g, x))).ops) == 2


def test_a_constant_that_adds_channels_stays():
    result = folded(lambda g, x: g.Mul(g.Conv(x, weights(1, 4, 1, 1)), weights(3, 1, 1)))
    assert result.ops == ["Conv", "Mul"]


def test_a_result_that_is_needed_elsewhere_stays():
    def model(g, x):
        y = conv(g, x)
        return g.Mul(y, 2.0), g.Relu(y)

    assert "also needed elsewhere" in folded(model).reasons


@pytest.mark.parametrize("padding", [{"pads": SAME}, {"auto_pad": "SAME_UPPER"}])
def test_padding_takes_a_scale_but_no_shift(padding):
    result = folded(lambda g, x: conv(g, affine(g, x, -3), **padding))
    assert result.ops == ["Add", "Conv"]
    assert "pads with zeros" in result.reasons


def test_a_shift_cannot_be_divided_by_a_zero_scale():
    scale = np.float32([1, 0, 2, 3]).reshape(4, 1, 1)
    result = folded(lambda g, x: conv(g, g.Add(g.Mul(x, scale), 1.0), pads=SAME))
    assert result.ops == ["Mul", "Add", "Conv"]


@pytest.mark.parametrize(
    ("second", "ops"),
    [
        (lambda g, x: conv(g, x, 1), ["Conv", "Conv"]),
        (lambda g, x: conv(g, x, 1, pads=SAME), ["Add", "Conv", "Conv"]),
        (lambda g, x: g.Relu(x), ["Div", "Sub", "Conv", "Relu"]),
    ],
)
def test_several_readers(second, ops):
    def model(g, x):
        y = affine(g, x, -3)
        return conv(g, y), second(g, y)

    assert folded(model).ops == ops


def twins(g, a, b):
    shared = g.tensor(weights(6, 4, 3, 3))
    return g.Mul(g.Conv(a, shared), 2.0), g.Conv(b, shared)


def test_shared_weights_stay_as_they_are_for_the_other_layer():
    assert folded(twins, IMAGE, IMAGE).ops == ["Conv", "Conv"]


def test_large_shared_weights_are_not_copied(monkeypatch):
    monkeypatch.setattr(linear, "MOST_COPIED", 100)
    assert "large and shared" in folded(twins, IMAGE, IMAGE).reasons


def test_a_bias_alone_does_not_copy_the_weights():
    kernel = weights(6, 4, 3, 3)
    (node,) = folded(lambda g, x: g.Add(g.Conv(x, kernel), weights(6, 1, 1))).graph.nodes
    assert node.known(1) is kernel


def test_quantized_weights_are_left_alone():
    def model(g, x):
        kernel = g.DequantizeLinear(weights(6, 4, 3, 3, scale=20).astype(np.int8), np.float32(0.1))
        return batch_norm(g, g.Conv(g.Mul(x, 2.0), kernel))

    result = folded(model)
    assert result.ops == ["DequantizeLinear", "Mul", "Conv", "BatchNormalization"]
    assert "quantized" in result.reasons


@pytest.mark.parametrize(("scale", "reason"), [(3.0, ""), (6e4, "not finite"), (1e-5, "too small")])
def test_half_precision_weights(scale, reason):
    result = folded(lambda g, x: conv(g, g.Mul(x, scale)), (np.float16, IMAGE), tolerance=2e-3)
    assert result.ops == (["Mul", "Conv"] if reason else ["Conv"])
    assert reason in result.reasons
    assert result.graph.nodes[-1].inputs[1].dtype == np.float16


def test_a_scale_passes_a_transpose():
    def model(g, x):
        y = g.Transpose(g.Add(g.MatMul(x, weights(7, 4)), weights(4)), perm=[0, 3, 1, 2])
        return g.Mul(y, weights(4, 1, 1))

    assert folded(model).ops == ["MatMul", "Add", "Transpose"]


def test_a_scale_that_the_transpose_takes_off_the_channels_stays():
    def model(g, x):
        return g.Mul(g.Transpose(g.MatMul(x, weights(7, 7)), perm=[0, 1, 3, 2]), weights(7))

    assert "another axis" in folded(model).reasons


@pytest.mark.parametrize(
    ("activation", "scale", "count"),
    [
        ("Relu", 2.0, 2),
        ("Relu", -2.0, 3),
        ("LeakyRelu", 0.5, 2),
        ("HardSwish", -0.4, 2),
        ("Swish", 3.0, 2),
        ("Swish", 1000.0, 3),
        ("Tanh", 2.0, 3),
    ],
)
def test_a_scale_after_an_activation(activation, scale, count):
    assert len(folded(lambda g, x: g.Mul(g.op(activation, conv(g, x)), scale)).ops) == count


def test_a_block_of_pp_ocr():
    def block(g, x, kernel, **attrs):
        y = g.Add(g.Mul([0.9], g.Conv(x, kernel, weights(4), **attrs)), [0.5])
        y = g.Div(g.Mul(y, g.Clip(g.Add(y, 3.0), 0.0, 6.0)), 6.0)
        return g.Add(g.Mul([0.4], y), [-0.2])

    def model(g, x):
        x = block(g, x, weights(4, 1, 3, 3), group=4, pads=SAME)
        x = block(g, x, weights(4, 4, 1, 1))
        return g.Conv(x, weights(4, 1, 3, 3), group=4, pads=SAME)

    assert folded(model).ops == ["Conv", "HardSwish", "Conv", "HardSwish", "Add", "Conv"]


STEPS = st.tuples(
    st.sampled_from(["Add", "Sub", "Mul", "Div"]),
    st.sampled_from([(), (1,), (4, 1, 1), (1, 4, 1, 1)]),
)


@given(st.lists(STEPS, min_size=1, max_size=10))
def test_any_chain_ends_as_two_nodes_at_most(steps):
    def model(g, x):
        for seed, (op, shape) in enumerate(steps):
            x = g.op(op, x, np.float32(1.1 + 0.2 * np.abs(weights(*shape, seed=seed))))
        return x

    assert len(folded(model).ops) <= 2


@pytest.mark.parametrize(
    "model",
    [
        lambda g, x: g.Floor(g.Mul(g.Div(x, 49.0), 49.0)),
        lambda g, x: g.Sub(g.Add(x, 12582912.0), 12582912.0),  # rounds to whole numbers
        lambda g, x: g.Mul(g.Sub(1.0, x), -1e30),  # an attention mask
        lambda g, x: g.Mul(g.Mul(g.Mul(x, x), 1e-30), 1e-30),
    ],
)
def test_chains_whose_rounding_matters_stay(model):
    assert not folded(model).counts


def padded(g, x, pads=(0, 0, 1, 2, 0, 0, 0, 1), value=None, **attrs):
    return g.Pad(x, list(pads), value, **attrs)


@pytest.mark.parametrize(
    "model",
    [
        lambda g, x: conv(g, padded(g, x), pads=SAME, strides=[2, 2]),
        lambda g, x: conv(g, padded(g, x, value=0.0), auto_pad="VALID"),
        lambda g, x: conv(g, g.Pad(x, [1, 2], None, [-1])),
        lambda g, x: g.ConvTranspose(
            padded(g, x), weights(4, 2, 5, 5), pads=[4] * 4, strides=[2, 2]
        ),
        lambda g, x: g.MatMul(padded(g, x, (0, 0, 0, 1, 0, 0, 0, 2)), weights(10, 3)),
    ],
)
def test_zero_padding_folds(model):
    assert len(folded(model).ops) == 1


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda g, x: conv(g, padded(g, x, value=1.0)), "not made of zeros"),
        (lambda g, x: conv(g, padded(g, x, mode="reflect")), "not made of zeros"),
        (lambda g, x: conv(g, padded(g, x, (0, 0, -1, 0, 0, 0, 1, 0))), "crops"),
        (lambda g, x: conv(g, padded(g, x, (1, 0, 0, 0, 0, 0, 0, 0))), "batch"),
        (lambda g, x: conv(g, padded(g, x), auto_pad="SAME_UPPER"), "its own padding"),
        (lambda g, x: g.ConvTranspose(padded(g, x), weights(4, 2, 3, 3)), "crops less"),
        (lambda g, x: g.MatMul(padded(g, x), weights(10, 3)), "another axis"),
    ],
)
def test_other_padding_stays(model, reason):
    result = folded(model)
    assert result.ops[0] == "Pad"
    assert reason in result.reasons
