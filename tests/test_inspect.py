"""`inspect` on models, on manifests and on what it saved."""

import csv
import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import convtool as api
from convtool.engine import cuda
from convtool.graph.export import export
from convtool.report.columns import aligned, count
from tests.helpers import convtool, make_graph, save_model, weights

DATA = Path(__file__).parent / "data/inspect"


def block(g, x, seed=0, pads=(1, 1, 1, 1)):
    stem = g.Relu(g.Conv(g.Identity(x), weights(8, 3, 3, 3, seed=seed), pads=list(pads)))
    shared = g.Conv(stem, weights(4, 8, 1, 1))
    return g.Relu(shared), g.Neg(shared)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(
        tmp_path_factory.mktemp("model") / "m.onnx", lambda g, x: block(g, x), ("n", 3, 8, 8)
    )


def printed(*arguments):
    result = convtool("inspect", *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def listed(*arguments):
    return json.loads(printed(*arguments, "--json"))


def column(key, *arguments):
    return [layer[key] for layer in listed(*arguments)["layers"]]


def refused(*arguments, code=2):
    result = convtool("inspect", *arguments)
    assert result.exit_code == code, result.output
    return result.stderr


def from_text(path, text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def test_the_graph_as_read_needs_no_shape(model):
    assert column("op", model) == ["Identity", "Conv", "Relu", "Conv", "Relu", "Neg"]
    conv = listed(model)["layers"][1]
    assert conv["outputs"][0]["shape"] == "nx8x8x8" and conv["parameters"] == 216
    assert conv["attributes"] == {"pads": "[1, 1, 1, 1]"}
    assert "at least" in printed(model) and "at least" not in printed(model, "--shape", "x=1x3x8x8")
    assert api.inspect(model).total("parameters") == 216 + 32


def test_flops_are_those_at_the_shape_that_is_given(model):
    assert column("flops", model, "--shape", "x=1x3x8x8:5x3x8x8:9x3x8x8")[1] == 2 * 5 * 64 * 216
    assert "does not fit" in refused(model, "--shape", "x=1x4x8x8")
    assert "inputs are: x" in refused(model, "--shape", "z=1")


def test_an_old_opset_is_shown_as_it_is_with_its_shapes(tmp_path):
    text = """m (float[2,3,4] x) => (float[?,?,?,?] y) {
        s = Softmax<axis=1>(x)  y = Unsqueeze<axes=[0]>(s) }"""
    layers = listed(from_text(tmp_path / "m.onnx", text, opset=11))["layers"]
    assert [(layer["op"], layer["outputs"][0]["shape"]) for layer in layers] == [
        ("Softmax", "2x3x4"),
        ("Unsqueeze", "1x2x3x4"),
    ]


def test_layers_in_subgraphs_are_listed(tmp_path):
    text = """m (bool c, float[2] x) => (float[2] y) { [choice] y = If(c) <
        then_branch = t () => (float[2] a) { a = Relu(x) },
        else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
    assert column("within", from_text(tmp_path / "m.onnx", text)) == [None, "choice", "choice"]


def test_each_layer_is_native_lowered_or_unsupported(tmp_path):
    text = """m (int32[4] x) => (int32[4] y) {
        a = Neg(x)  b = BitwiseNot(a)  [odd] y = my.Mystery(b) }"""
    path = from_text(tmp_path / "m.onnx", text)
    assert column("support", path) == ["native", "lowered", "unsupported"]
    assert "odd (my.Mystery) is unsupported" in printed(path) and "way out" in printed(path)
    assert column("support", path, "--no-support") == [None] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("last", ["Neg", "Det"])
def test_external_weights_are_not_read(tmp_path, last):
    def network(g, x):
        return getattr(g, last)(g.MatMul(x, g.Transpose(weights(2, 2**21))))

    export(make_graph(network, (2, 2**21))).save_split(tmp_path / "m.onnx")
    loaded = api.load(tmp_path / "m.onnx")
    assert api.inspect(loaded).layers[-1].support == {"Neg": "native", "Det": "lowered"}[last]
    mapping = Path("/proc/self/smaps").read_text().split(str(tmp_path / "m.onnx.data"))[1]
    assert re.search(r"Rss: +(\d+)", mapping)[1] == "0"


def test_the_optimized_graph_shows_fused_groups_and_their_sources(model):
    content = listed(model, "--optimized")
    fused = content["layers"][0]
    assert fused["op"] == "Conv+Relu" and {"Conv_1", "Relu_2"} <= set(fused["source"])
    assert content["checks"] and content["removed"] == ["Identity_0"]
    assert "Conv+Relu (1)" in printed(model, "--optimized")


@pytest.mark.parametrize(
    "layer, answer",
    [
        ("Relu_2", "fused as Conv+Relu"),
        ("Identity_0", "was removed"),
        ("Conv_3", "needed elsewhere"),
        ("Relu_4", "needed elsewhere"),
        ("y1", "Neg_5: Neg, fp32"),
    ],
)
def test_why_says_what_became_of_a_layer(model, layer, answer):
    assert answer in " ".join(printed(model, "--why", layer).split())


def test_why_gives_the_reason_for_fp32(tmp_path):
    def overflowing(g, x):
        large = g.Mul(x, 1000.0)
        return g.Sqrt(g.Mul(large, large))

    path = save_model(tmp_path / "m.onnx", overflowing, (4, 16))
    assert "fp32:" in printed(path, "--precision", "fp16", "--why", "Mul_1")


def test_why_says_when_no_rule_was_tried(tmp_path):
    path = save_model(tmp_path / "m.onnx", lambda g, x: g.Sin(g.Cos(x)), (4,))
    assert "no rule fuses it" in printed(path, "--why", "Cos_0")


def test_why_suggests_a_name(model):
    assert "did you mean 'Conv_3'" in refused(model, "--why", "Conv_33")


@pytest.mark.parametrize(
    "flags, names",
    [
        ("--filter conv", ["Conv_1", "Conv_3"]),
        ("--filter op=relu --filter name!=*2", ["Relu_4"]),
        ("--filter tensor=y1", ["Neg_5"]),
        ("--filter op=con", []),
        ("--sort flops --top 2", ["Conv_1", "Conv_3"]),
        ("--sort name --top 3", ["Conv_1", "Conv_3", "Identity_0"]),
    ],
)
def test_filters_and_orders(model, flags, names):
    assert column("name", model, *flags.split()) == names


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--filter colour=red", "must be one of"),
        ("--sort time", "no times"),
        ("--json --csv", "together"),
    ],
)
def test_bad_usage(model, flags, message):
    assert message in refused(model, *flags.split())


def test_the_page_never_replaces_an_input(model):
    before = model.read_bytes()
    assert "overwrite" in refused(model, "--html", model)
    assert model.read_bytes() == before


def test_names_stay_text_in_the_table_and_in_csv(tmp_path):
    graph = make_graph(lambda g, x: g.Neg(g.Relu(x)), (2,))
    graph.nodes[0].name, graph.nodes[1].name = '=1+1,"a"', "\x1b[31m卷积\nx"
    export(graph).save(tmp_path / "m.onnx")
    assert "\\x1b[31m卷积\\nx" in printed(tmp_path / "m.onnx")
    rows = list(csv.DictReader(io.StringIO(printed(tmp_path / "m.onnx", "--csv"))))
    assert [row["name"] for row in rows] == ['\'=1+1,"a"', "\\x1b[31m卷积\\nx"]
    assert rows[0]["inputs"] == "x float32 2"


def changes(before, after, *flags):
    content = listed(before, "--diff", after, *flags)
    return [(c["change"], c["name"], sorted(c["details"])) for c in content["layers"]]


def test_a_diff_sees_weights_attributes_and_layers(model, tmp_path):
    def variant(function):
        return save_model(tmp_path / "other.onnx", function, ("n", 3, 8, 8))

    assert changes(model, model) == []
    retrained = variant(lambda g, x: block(g, x, seed=1))
    assert changes(model, retrained) == [("changed", "Conv_1", ["weights"])]
    assert "other weights" in printed(model, "--diff", retrained)
    shifted = variant(lambda g, x: block(g, x, pads=(0, 0, 2, 2)))
    assert changes(model, shifted) == [("changed", "Conv_1", ["pads"])]
    longer = variant(lambda g, x: block(g, g.Tanh(x)))  # which renumbers every node
    assert [c for c in changes(model, longer) if c[0] != "renamed"] == [("added", "Tanh_0", [])]


@pytest.fixture(scope="module")
def engines(model):
    for precision in ("fp32", "fp16"):
        api.build(model, model.with_name(f"{precision}.engine"), precision=precision, verify=False)
    return model.parent


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)


def test_without_a_gpu_an_engine_shows_its_manifest(engines, no_gpu):
    content = listed(engines / "fp16.engine")
    assert content["view"] == "as built" and "from the manifest" in content["notes"][-1]
    assert ("Conv+Relu", "fp16") in [(row["op"], row["precision"]) for row in content["layers"]]
    assert listed(engines / "fp16.engine.json")["layers"] == content["layers"]


def test_the_manifest_of_another_engine_is_not_shown(engines, tmp_path, no_gpu):
    engine = shutil.copy(engines / "fp32.engine", tmp_path / "e.engine")
    assert "is missing" in refused(engine, code=5)
    shutil.copy(engines / "fp16.engine.json", tmp_path / "e.engine.json")
    assert "another engine" in refused(engine, code=5)


def test_a_diff_of_two_builds(engines, no_gpu):
    found = changes(engines / "fp32.engine", engines / "fp16.engine")
    assert ("changed", "Conv_1", ["type"]) in found
    assert {change for change, name, _ in found if "Cast" in name} == {"added"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_listing_of_version_1_opens(tmp_path, encoding):
    path = tmp_path / "saved.json"
    path.write_text((DATA / "listing-v1.json").read_text(), encoding)
    assert column("op", path, "--sort", "time", "--top", 1) == ["Conv+Relu"]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"format_version": 1', '"format_version": 2', "upgrade convtool"),
        ('"flops": 0', '"flops": "many"', "damaged"),
        ('"layers": [', '"layers": [[', "damaged"),
        ('"layers"', '"other"', "lists no layers"),
    ],
)
def test_a_saved_listing_that_cannot_be_read(tmp_path, old, new, message):
    path = tmp_path / "saved.json"
    path.write_text((DATA / "listing-v1.json").read_text().replace(old, new))
    assert message in refused(path)


@pytest.mark.parametrize("name", ["a.onnx", "a.ENGINE", "a.json"])
def test_files_of_another_kind_are_named(tmp_path, name):
    assert name in refused(tmp_path / name)
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(300))
    assert name in refused(tmp_path / name)


@given(st.lists(st.tuples(st.text(max_size=90), st.text(max_size=90)), min_size=1))
def test_a_table_fits_the_terminal(rows):
    lines = aligned(rows, width=60)
    assert len(lines) == len(rows)
    assert all(line.isprintable() and cell_len(line) <= 60 for line in lines)


def test_counts_round_into_the_next_unit():
    assert list(map(count, [7, 999, 999_600, 25_557_032])) == ["7", "999", "1M", "25.6M"]
