import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.passes.speed.stems import (
    RULES,
    downsampling_as_matmul,
    pack_stem_columns,
    patches_as_matmul,
    stem_as_space_to_depth,
)
from tests.helpers import weights
from tests.passes.speed.support import applied, conv, kernel, left_alone, nodes, run

RESNET = {"size": 7, "strides": [2, 2], "pads": [3] * 4}
batches = st.sampled_from([1, 2, "n"])


def stem(**attrs):
    return lambda g, x: conv(g, x, 5, **attrs)


@st.composite
def windows(draw, stride, least=1):
    """A kernel size, and pads before and after that give `size / stride` outputs."""
    size = draw(st.integers(least, 9))
    total = draw(st.integers(max(size - stride, 0), size - 1))
    before = draw(st.integers(0, total))
    return size, before, total - before


@pytest.mark.parametrize("block", pack_stem_columns.settings)
@given(data=st.data(), batch=batches, channels=st.integers(1, 4), bias=st.booleans())
def test_columns_are_packed(block, data, batch, channels, bias):
    strides = [data.draw(st.integers(2, 3)), data.draw(st.sampled_from([2, 4]))]
    size, pads = data.draw(windows(strides[0])), data.draw(windows(strides[1], least=5))
    (tall, top, bottom), (wide, left, right) = size, pads
    height, width = data.draw(st.sampled_from([3, 8, "h"])), block * data.draw(st.integers(1, 3))
    model = stem(size=(tall, wide), strides=strides, pads=[top, left, bottom, right], bias=bias)
    result = applied(pack_stem_columns.set_to(block), model, (batch, channels, height, width))
    assert nodes(result, "Conv")[0].inputs[0].shape[1] == 4 * block


@given(data=st.data(), batch=batches, channels=st.integers(1, 4), stride=st.integers(2, 4))
def test_space_to_depth(data, batch, channels, stride):
    tall, top, bottom = data.draw(windows(stride, least=stride + 1))
    wide, left, right = data.draw(windows(stride))
    size = [stride * data.draw(st.integers(1, 4)) for _ in range(2)]
    model = stem(size=(tall, wide), strides=[stride] * 2, pads=[top, left, bottom, right])
    result = applied(stem_as_space_to_depth, model, (batch, channels, *size))
    assert result.ops[-2:] == ["SpaceToDepth", "Conv"]


@given(
    batch=batches,
    channels=st.integers(1, 6),
    patch=st.tuples(st.integers(1, 4), st.integers(1, 4)).filter(lambda patch: max(patch) > 1),
    rows=st.integers(1, 3),
    columns=st.integers(1, 3),
    bias=st.booleans(),
)
def test_patches(batch, channels, patch, rows, columns, bias):
    own, other = [patches_as_matmul, downsampling_as_matmul][:: 1 if channels <= 4 else -1]
    model = stem(size=patch, strides=list(patch), bias=bias)
    shape = (batch, channels, rows * patch[0], columns * patch[1])
    assert "Conv" not in applied(own, model, shape).ops
    left_alone(other, model, shape)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
@given(
    size=st.tuples(st.sampled_from([2, 3, 5, 7]), st.sampled_from([2, 3, 5, 7])),
    stride=st.sampled_from([2, 2, 3]),
    pads=st.just([0] * 4) | st.lists(st.integers(0, 4), min_size=4, max_size=4),
    shape=st.tuples(batches, st.sampled_from([3, 5]), *[st.sampled_from([7, 8, 12, 16])] * 2),
)
def test_any_strided_conv_is_rewritten_rightly_or_not_at_all(rule, size, stride, pads, shape):
    result = run(rule, stem(size=size, strides=[stride] * 2, pads=pads), shape)
    assert (result.ops != ["Conv"]) == bool(result.counts[rule.name])


@pytest.mark.parametrize("rule", [pack_stem_columns, stem_as_space_to_depth], ids=lambda r: r.name)
class TestBothForms:
    @pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
    def test_automatic_padding(self, rule, mode):
        applied(rule, stem(size=7, strides=[2, 2], auto_pad=mode), (2, 3, 8, 16))

    def test_channels_that_only_the_weights_tell(self, rule):
        def model(g, x):
            return g.Conv(x, kernel(5, 3, 7, 7), strides=[2, 2], pads=[3] * 4)

        applied(rule, model, (2, "c", 8, 16), inputs={"x": weights(2, 3, 8, 16)})

    @pytest.mark.parametrize("width", [15, "w"])
    def test_a_width_that_is_not_made_of_blocks(self, rule, width):
        assert "multiple of" in left_alone(rule, stem(**RESNET), (2, 3, 8, width)).reasons

    @pytest.mark.parametrize(
        ("channels", "change"),
        [(5, {}), (3, {"strides": [1, 1]}), (3, {"dilations": [2, 2]}), (5, {"group": 5})],
    )
    def test_other_convs(self, rule, channels, change):
        left_alone(rule, stem(**RESNET | change), (1, channels, 16, 16))


@pytest.mark.parametrize(
    ("shape", "change"),
    [
        ((1, 3, 9, 8), {}),
        ((1, 3, "h", 8), {"size": (1, 4), "strides": [1, 2]}),
        ((1, 3, 8, 8), {"pads": [2] * 4}),
        ((1, 3, 8, 8), {"dilations": [2, 2]}),
        ((1, 3, 6, 6), {"auto_pad": "SAME_UPPER"}),
        ((1, 3, 8), {"strides": [4]}),
    ],
)
def test_patches_that_do_not_tile_the_image(shape, change):
    left_alone(patches_as_matmul, stem(**{"size": 4, "strides": [4, 4]} | change), shape)
