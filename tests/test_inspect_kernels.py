"""Reading and tracing kernels, on recordings from a real GPU."""

import json
from pathlib import Path

import pytest

from convtool.graph.export import export
from convtool.graph.layers import list_layers
from convtool.inspection.engines import kernel_listing
from convtool.inspection.kernels import kernel_row
from convtool.inspection.stored import record_in
from convtool.passes import fuse
from convtool.record import Record
from convtool.report.difference import compare
from convtool.report.listing import producers, to_json
from tests.helpers import convtool, make_graph, rewritten, weights


def recorded(name, with_manifest=True, without=""):
    path = Path(__file__).parent / f"data/inspect/{name}.json"
    content = json.loads(path.read_text().replace(without, ""))
    record = record_in(content["manifest"], path) if with_manifest else None
    return kernel_listing(f"{name}.engine", content["layers"], content["layer_ms"], record)


def test_a_kernel_has_its_time_type_layout_and_source():
    kernel = recorded("resnet").layers[1]
    assert (kernel.op, kernel.kind, kernel.precision) == ("Conv+Relu", "correlation", "fp16")
    assert (kernel.layout, kernel.shape) == ("NHWC", "1x64x112x112")
    assert kernel.source == ["/conv1/Conv", "/act1/Relu"]
    assert kernel.ms == pytest.approx(0.05, abs=1e-3)


def test_a_kernel_that_only_pads_does_not_take_the_convolution_that_it_names():
    listing = recorded("resnet")
    assert (listing.layers[0].op, listing.layers[0].flops) == ("Cast", 0)
    assert listing.total("flops") == sum(layer.flops for layer in listing.built)
    assert sum(layer.ms for layer in listing.built) == pytest.approx(listing.total("ms"))


def test_text_after_the_last_name_is_passed_over():
    assert recorded("resnet").layers[-1].source[-1] == "/layer3/layer3.0/act1/Relu"


def test_nodes_that_tensorrt_does_not_name_are_placed():
    scaling = "[ONNX Layer: /model/encoder/layer.1/attention/self/Mul]"
    assert recorded("attention", without=scaling).layers[0].op == "MatMul+Mul+Add+Softmax+MatMul"
    assert recorded("epilogue").layers[0].op == "Conv+Mul+Add"


def test_kernels_that_stand_for_no_layer():
    rows = [(row.op, row.precision, row.source) for row in recorded("ocr").layers]
    assert rows == [("signal", "-", []), ("Slice", "fp32", [])]


def test_without_a_manifest_the_sources_are_the_exported_nodes():
    assert recorded("resnet", with_manifest=False).layers[0].source[0] == "/conv1/Conv/Cast"


def test_kernels_are_linked_by_their_tensors():
    assert producers(recorded("resnet").layers)[:7] == [[], [0], [1], [2], [3], [4], [2, 5]]


def test_a_profile_shows_in_the_terminal(tmp_path):
    (tmp_path / "p.json").write_text(to_json(recorded("resnet")))
    heading, first = convtool("inspect", tmp_path / "p.json", "--sort", "time").stdout.split("\n")[
        :2
    ]
    row = dict(zip(heading.split(), first.split(), strict=False))
    assert (row["kernel"], row["ms"], row["layout"]) == ("/conv1/Conv_myl0_1", "0.0500", "NHWC")
    assert (
        "Conv_myl0_1: 0.05"
        in convtool("inspect", tmp_path / "p.json", "--why", "/act1/Relu").stdout
    )


def test_a_diff_passes_over_noise_in_times():
    before, after = recorded("resnet"), recorded("resnet")
    after.layers[1].ms *= 1.05
    after.layers[2].ms *= 3
    assert [(c.op, list(c.details)) for c in compare(before, after).layers] == [("MaxPool", ["ms"])]


@pytest.mark.parametrize("groups, ops", [([[0, 1]], ["Conv+Relu"]), ([[0], [1]], ["Conv", "Relu"])])
def test_a_fused_layer_shows_as_tensorrt_really_ran_it(groups, ops):
    def twice(g, x):
        return g.Relu(g.Conv(g.Relu(g.Conv(x, weights(3, 3, 1, 1))), weights(3, 3, 1, 1, seed=1)))

    graph = rewritten(make_graph(twice, (1, 3, 4, 4)), fuse.GROUP).graph
    for node in graph.nodes:
        node.name = "same[0]"
    origins = export(graph).origins
    names = list(origins)[2:]
    layers = [
        {"Name": f"k{group}", "Metadata": "\x1e".join(f"[ONNX Layer: {names[i]}]" for i in group)}
        for group in groups
    ]
    record = Record("m", layers=list_layers(graph, {}), origins=origins)
    listing = kernel_listing("e", layers, {}, record)
    assert [row.op for row in listing.layers] == ops
    assert all(row.source == ["Conv_2", "Relu_3"] for row in listing.layers)
    assert listing.total("flops") == listing.built[1].flops


@pytest.mark.parametrize(
    "described, dtype, layout",
    [
        ("Row major linear FP32", "fp32", "linear"),
        (
            "Thirty-two wide channel vectorized row major Int8 format",
            "int8",
            "Thirty-two wide channel vectorized row major",
        ),
    ],
)
def test_tensorrt_10_gives_type_and_layout_in_one_text(described, dtype, layout):
    row = kernel_row(
        {"Name": "k", "Outputs": [{"Dimensions": [-1, 3], "Format/Datatype": described}]}, None
    )
    assert (row.precision, row.layout, row.shape) == (dtype, layout, "?x3")
