"""What MNN's converter lowered comes back as the operators that passes and TensorRT know."""

from collections import Counter

import numpy as np
import pytest

from tests.converters.mnn import fixtures

FIXTURES = fixtures.load()


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("conv_relu", "Conv Relu"),
        ("dense", "MatMul Add Relu"),
        ("dense_gated", "MatMul Add Sigmoid Mul MatMul Add Mul MatMul Add"),
        ("tf_dense", "MatMul Add"),
        ("classifier", "Conv Relu GlobalAveragePool Flatten Gemm Relu Gemm"),
        ("conv_on_a_pixel", "Conv"),
        ("conv_grouped", "Conv Relu"),
        ("deconv_grouped", "ConvTranspose"),
        ("conv_crossed_halves", "Split Conv Conv Concat"),
        ("prelu", "PRelu"),
        ("softmax_of_opset_11_2", "Softmax"),
        ("gather_given", "Gather"),
        ("layer_norm_spelled_out", "LayerNormalization"),
        ("gelu_approximated", "Gelu"),
    ],
)
def test_lowered_operators_come_back(name, ops, tmp_path):
    graph = FIXTURES[name].read(tmp_path).graph
    assert sorted(node.op for node in graph.nodes) == sorted(ops.split())


def test_an_encoder_keeps_only_the_reshapes_of_its_heads(tmp_path):
    model = FIXTURES["encoder"].read(tmp_path)
    ranges = "1x2:2x8:4x16"
    for graph in (model.graph, model.resized({"ids": ranges, "mask": ranges})):
        ops = Counter(node.op for node in graph.nodes)
        assert (ops["MatMul"], ops["Conv"], ops["Reshape"], ops["Mod"]) == (8, 0, 4, 0)


def test_nodes_name_their_layers(tmp_path):
    (conv, _) = FIXTURES["conv_grouped"].read(tmp_path).graph.nodes
    assert conv.attrs["group"] == 2
    assert [name.rpartition("__")[2] for name in conv.origin[1:]] == ["0", "1"]


@pytest.mark.parametrize("name", ["weights_plain", "weights_external"])
def test_plain_weights_stay_on_disk(name, tmp_path):
    model = FIXTURES[name].read(tmp_path)
    assert len(model.files) == len(FIXTURES[name].files)
    for node in model.graph.nodes:
        if node.op in ("Conv", "ConvTranspose", "Gemm"):
            assert not node.known(1).flags.writeable  # a view of the mapped file


def test_tied_inputs_share_a_size_and_others_do_not(tmp_path):
    ids, mask = FIXTURES["encoder"].read(tmp_path).graph.inputs
    assert ids.shape == mask.shape
    assert ids.dtype == np.int32
    a, b = FIXTURES["two_lengths"].read(tmp_path).graph.inputs
    assert a.shape != b.shape
