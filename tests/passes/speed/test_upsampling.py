import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes import cleanup, speed
from convtool.passes.speed.upsampling import (
    convolve_before_spreading,
    merge_spreads,
    upsampling_as_pointwise_conv,
    upsampling_as_sub_pixel_conv,
)
from tests.helpers import make_graph, rewritten, weights
from tests.passes.speed.support import applied, conv, kernel, left_alone, run


def upsample(g, x, outputs, size, stride, bias=True, **attrs):
    filters = kernel(x.shape[1], outputs // attrs.get("group", 1), *size)
    shift = weights(outputs) if bias else None
    return g.ConvTranspose(x, filters, shift, **{"strides": [stride] * 2} | attrs)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("stride", [2, 3, 4])
def test_kernel_equal_to_stride(stride, bias):
    def model(g, x):
        return upsample(g, x, 5, (stride, stride), stride, bias)

    result = applied(upsampling_as_pointwise_conv, model, ("n", 3, "h", "w"))
    assert result.ops == ["Conv", "DepthToSpace"]
    left_alone(upsampling_as_sub_pixel_conv, model, (1, 3, 4, 4))


@pytest.mark.parametrize(
    ("size", "stride", "attrs"),
    [
        ((4, 4), 2, {"pads": [1] * 4}),
        ((3, 3), 2, {"pads": [1] * 4, "output_padding": [1, 1]}),
        ((3, 5), 2, {"pads": [0, 2, 1, 1]}),
        ((4, 4), 2, {"auto_pad": "VALID"}),
        ((1, 1), 2, {"output_padding": [1, 1]}),
        ((9, 9), 3, {"pads": [3] * 4}),
    ],
    ids=str,
)
def test_other_kernels(size, stride, attrs):
    def model(g, x):
        return upsample(g, x, 5, size, stride, **attrs)

    result = applied(upsampling_as_sub_pixel_conv, model, ("n", 3, "h", "w"))
    assert result.ops == ["Conv", "DepthToSpace"]
    left_alone(upsampling_as_pointwise_conv, model, (1, 3, 4, 4))


@given(data=st.data(), stride=st.integers(2, 4), fits=st.sampled_from([True, True, True, False]))
def test_any_padding_is_rewritten_rightly_or_declined(data, stride, fits):
    size, before, after = (
        data.draw(st.lists(st.integers(low, high), min_size=2, max_size=2))
        for low, high in [(1, 7), (0, 3), (0, 3)]
    )
    extra = [(a + b - k) % stride * fits for k, a, b in zip(size, before, after, strict=True)]
    is_square = size == [stride] * 2
    rule = upsampling_as_pointwise_conv if is_square else upsampling_as_sub_pixel_conv

    def model(g, x):
        return upsample(g, x, 3, size, stride, pads=before + after, output_padding=extra)

    result = run(rule, model, (2, 2, 4, 5))
    assert result.ops == ["Conv", "DepthToSpace"] or result.reasons


@pytest.mark.parametrize(
    "attrs",
    [
        {"group": 2},
        {"dilations": [2, 2]},
        {"strides": [2, 1]},
        {"strides": [1, 1]},
        {"auto_pad": "SAME_UPPER"},
        {"output_shape": [8, 8]},
        {"pads": [1, 1, 0, 0]},
    ],
    ids=str,
)
def test_upsampling_that_stays(attrs):
    def model(g, x):
        return upsample(g, x, 4, (4, 4), 2, **attrs)

    left_alone(upsampling_as_sub_pixel_conv, model, (1, 4, 4, 4))


@pytest.mark.parametrize("block", [2, 3])
def test_a_pointwise_conv_moves_before_the_spread(block):
    def model(g, x):
        return conv(g, g.DepthToSpace(x, blocksize=block), 2)

    result = applied(convolve_before_spreading, model, ("n", 3 * block**2, "h", 4))
    assert result.ops == ["Conv", "DepthToSpace"]


@pytest.mark.parametrize(
    ("mode", "attrs"),
    [
        ("CRD", {"outputs": 2}),
        ("DCR", {"outputs": 8}),
        ("DCR", {"outputs": 2, "size": 3}),
        ("DCR", {"outputs": 2, "group": 2}),
        ("DCR", {"outputs": 2, "strides": [2, 2]}),
    ],
    ids=str,
)
def test_convs_that_stay_after_the_spread(mode, attrs):
    def model(g, x):
        return conv(g, g.DepthToSpace(x, blocksize=2, mode=mode), **attrs)

    left_alone(convolve_before_spreading, model, (1, 16, 3, 3))


def two_spreads(blocks=(2, 2), modes=("DCR", "DCR"), act=lambda g, y: y, **attrs):
    def model(g, x):
        y = act(g, conv(g, x, 2 * (blocks[0] * blocks[1]) ** 2, 3, pads=[1, 0, 1, 2], **attrs))
        for block, mode in zip(blocks, modes, strict=True):
            y = g.DepthToSpace(y, blocksize=block, mode=mode)
        return y

    return model


@pytest.mark.parametrize("blocks", [(2, 2), (2, 3), (3, 2)])
@pytest.mark.parametrize("act", [lambda g, y: y, lambda g, y: g.Clip(y, None, 0.5)])
def test_two_spreads_become_one(blocks, act):
    result = applied(merge_spreads, two_spreads(blocks, act=act), ("n", 4, "h", 3))
    assert result.ops.count("DepthToSpace") == 1


@pytest.mark.parametrize(
    "change",
    [
        {"modes": ("CRD", "DCR")},
        {"modes": ("DCR", "CRD")},
        {"group": 2},
        {"act": lambda g, y: g.PRelu(y, weights(32, 1, 1))},
    ],
)
def test_spreads_that_stay_apart(change):
    left_alone(merge_spreads, two_spreads(**change), (1, 4, 3, 3))


def test_a_decoder_runs_at_the_low_resolution():
    def model(g, x):
        return g.Sigmoid(upsample(g, g.Relu(upsample(g, x, 6, (2, 2), 2)), 1, (2, 2), 2))

    result = rewritten(make_graph(model, ("n", 6, "h", "w")), [*cleanup.RULES, *speed.SHRINK])
    assert result.ops == ["Conv", "Relu", "Conv", "Sigmoid", "DepthToSpace"]
