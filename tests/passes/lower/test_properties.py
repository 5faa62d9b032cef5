"""Lowerings over random shapes and attributes, against ONNX Runtime or NumPy."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from convtool.accuracy.emulate import emulated
from convtool.graph.schemas import schema_of
from convtool.passes.driver import rewrite
from tests.helpers import make_graph
from tests.passes.lower.contrib_examples import ms
from tests.passes.lower.examples import integers
from tests.passes.lower.lowered import STAGES, fully_lowered, unusual

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def run_lowered(graph, **feed):
    """For what ONNX Runtime cannot compute before it is lowered."""
    for rules in STAGES:
        rewrite(graph, rules)
    assert not unusual(graph)
    return emulated(graph)(feed)


@given(st.data(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.integers(1, 3))
def test_pooling(data, op, count):
    def each(low, high, times=1):
        return data.draw(st.tuples(*[st.integers(low, high)] * count * times))

    attrs = {"kernel_shape": each(2, 3), "strides": each(1, 3), "pads": each(0, 1, times=2)}
    attrs["dilations"] = (2, *each(1, 2)[1:])
    if op == "AveragePool":
        attrs |= data.draw(st.sampled_from([{}, {"count_include_pad": 1}, {"ceil_mode": 1}]))
    else:
        attrs |= {"p": 3} if op == "LpPool" else {"ceil_mode": data.draw(st.integers(0, 1))}
    outputs = 2 if op == "MaxPool" else 1
    fully_lowered(make_graph(lambda g, x: g.multi(op, outputs, x, **attrs), (2, 2, *each(5, 8))))


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.tuples(st.sampled_from([0.43, 0.77, 1.43, 2.57]), st.sampled_from([0.61, 1, 1.87])),
    st.booleans(),
    st.sampled_from([(1, 2, 7, 9), (1, 2, "h", "w")]),
)
def test_resizing(mode, coordinates, rounding, scales, exclude_outside, shape):
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    attrs["exclude_outside"] = int(exclude_outside and mode == "cubic")
    # The middle pixel lies exactly on a tie there, which rounding errors decide.
    assume(mode != "nearest" or coordinates != "half_pixel_symmetric")
    factors = np.array([1, 1, *scales], np.float32)
    fully_lowered(make_graph(lambda g, x: g.Resize(x, None, factors, **attrs), shape))


@given(
    st.sampled_from(INTEGERS),
    st.lists(
        st.sampled_from(["Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
        min_size=1,
        max_size=3,
    ),
    st.integers(0, 99),
)
def test_integer_arithmetic_wraps_as_numpy_does(dtype, ops, seed):
    a, b = integers(np.int64, 2, 12, seed=seed)
    by_name = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "BitwiseAnd": np.bitwise_and}
    by_name |= {"BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}

    def model(g, a, b):
        a, b = g.cast(a, dtype), g.cast(b, dtype)
        for op in ops:
            a = g.op(op, a, b)
        return g.cast(a, np.int64)

    expected = a.astype(dtype)
    for op in ops:
        expected = by_name[op](expected, b.astype(dtype))
    (actual,) = run_lowered(make_graph(model, *[(np.int64, (12,))] * 2), a=a, b=b)
    np.testing.assert_array_equal(actual, expected.astype(np.int64))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_every_amount(dtype):
    amounts = np.arange(np.iinfo(dtype).bits + 2)
    x = integers(np.int64, len(amounts))

    def model(g, x, n):
        operands = g.cast(x, dtype), g.cast(n, dtype)
        return [g.cast(g.BitShift(*operands, direction=d), np.int64) for d in ("LEFT", "RIGHT")]

    left, right = run_lowered(make_graph(model, *[(np.int64, x.shape)] * 2), x=x, n=amounts)
    np.testing.assert_array_equal(left, (x.astype(dtype) << amounts.astype(dtype)).astype(np.int64))
    np.testing.assert_array_equal(
        right, (x.astype(dtype) >> amounts.astype(dtype)).astype(np.int64)
    )


@given(st.lists(st.text("aBcD", min_size=1, max_size=3), min_size=1, max_size=3), st.data())
def test_einsum(terms, data):
    labels = sorted(set("".join(terms)))
    result = "".join(data.draw(st.lists(st.sampled_from(labels), unique=True)))
    equation = ",".join(terms) + data.draw(st.sampled_from(["", f"->{result}"]))
    shapes = [tuple(2 + "aBcD".index(label) for label in term) for term in [*terms, "a", "a"][:3]]
    feed = {
        name: integers(np.int8, *s).astype(np.float32) / 64
        for name, s in zip("abc", shapes, strict=True)
    }
    graph = make_graph(
        lambda g, a, b, c: g.Einsum(*[a, b, c][: len(terms)], equation=equation), *shapes
    )
    expected = np.einsum(equation, *list(feed.values())[: len(terms)])
    np.testing.assert_allclose(run_lowered(graph, **feed)[0], expected, rtol=1e-4, atol=1e-3)


@given(st.integers(9, 11).flatmap(lambda count: st.permutations(range(count))))
def test_transposes_of_many_axes(perm):
    sizes = [2, 3, *[2] * (len(perm) - 2)]

    def model(g, x):
        return g.Reshape(g.Transpose(g.Reshape(x, sizes), perm=perm), [-1])

    fully_lowered(make_graph(model, (math.prod(sizes),)), tolerance=0)


@given(st.integers(2, 9), st.integers(2, 12), st.booleans(), st.booleans())
def test_fourier_transforms(given_length, length, inverse, onesided):
    parts = 1 if onesided and not inverse else 2
    x = integers(np.int8, 2, given_length, 3, parts).astype(np.float32)
    attrs = {"inverse": int(inverse), "onesided": int(onesided)}
    graph = make_graph(lambda g, x: g.DFT(x, np.int64(length), np.int64(1), **attrs), x.shape)
    transform = getattr(np.fft, f"{'i' * inverse}{'r' * onesided}fft")
    expected = transform(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], length, axis=1)
    expected = np.stack([expected.real, expected.imag][: 1 if inverse and onesided else 2], -1)
    np.testing.assert_allclose(run_lowered(graph, x=x)[0], expected, atol=2e-3)


@pytest.mark.parametrize("op", ["Log1p", "Expm1"])
def test_small_arguments_keep_their_digits(op):
    if not schema_of(op):
        pytest.skip(f"this version of ONNX has no {op}")
    x = np.float32([1e-30, -1e-8, 3e-4, 0.099, -0.099, 0.101, -0.9, 20])
    (actual,) = run_lowered(make_graph(lambda g, x: g.op(op, x), x.shape), x=x)
    np.testing.assert_allclose(actual, getattr(np, op.lower())(x), rtol=2e-6)


def test_a_quantized_lstm_is_as_close_as_eight_bits_allow():
    def model(g, x):
        w, r = integers(np.uint8, 1, 6, 16), integers(np.uint8, 1, 4, 16)
        scales = np.float32([0.004]), np.uint8([128]), np.full((1, 16), 0.003, np.float32)
        operands = x, w, r, *[None] * 5, *scales, np.full((1, 16), 120, np.uint8)
        return ms(g, "DynamicQuantizeLSTM", *operands, hidden_size=4, outputs=3)

    assert fully_lowered(make_graph(model, (5, 2, 6)), tolerance=3e-2).ops == ["LSTM"]


def test_float_remainders_take_the_sign_of_the_divisor():
    a, b = np.float32([5.5, -5.5, 5.5, -5.5, 6, -1]), np.float32([2, 2, -2, -2, -3, np.inf])
    (actual,) = run_lowered(make_graph(lambda g, a, b: g.Mod(a, b), (6,), (6,)), a=a, b=b)
    np.testing.assert_array_equal(actual, [1.5, 0.5, -0.5, -1.5, 0, np.inf])


def test_a_large_top_k_never_repeats_an_index_among_infinities():
    x = np.where(np.arange(4100) % 2, -np.inf, np.arange(4100)).astype(np.float32)
    values, indices = run_lowered(
        make_graph(lambda g, x: g.multi("TopK", 2, x, [4100]), x.shape), x=x
    )
    np.testing.assert_array_equal(values, np.sort(x)[::-1])
    assert sorted(indices) == list(range(4100))


def test_in_half_precision_a_row_with_every_key_masked_stays_finite():
    def model(g, x, mask):
        attrs = {"num_heads": 2, "mask_filter_value": -3.4e38}
        (y,) = ms(g, "MultiHeadAttention", x, x, x, None, mask, **attrs)
        y.dtype = x.dtype
        return y

    graph = make_graph(model, (np.float16, (1, 3, 8)), (np.int32, (1, 3)))
    feed = {"x": np.ones((1, 3, 8), np.float16), "mask": np.zeros((1, 3), np.int32)}
    np.testing.assert_allclose(run_lowered(graph, **feed)[0], 1, rtol=2e-3)


def test_a_log_sum_takes_infinities():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 900], [900, 900]])
    graph = make_graph(lambda g, x: g.ReduceLogSumExp(x, [1], keepdims=0), x.shape)
    np.testing.assert_allclose(run_lowered(graph, x=x)[0], np.logaddexp(*x.T), rtol=1e-6)
