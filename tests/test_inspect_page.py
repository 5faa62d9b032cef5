"""The HTML page, in a real browser."""

import random
import re

import pytest

from convtool.graph.export import export
from convtool.record import Check, Port
from convtool.report.html import to_html
from convtool.report.listing import AS_READ, Listing, Row
from tests import chromium
from tests.helpers import convtool, make_graph
from tests.test_inspect_kernels import recorded

in_browser = pytest.mark.skipif(chromium.BROWSER is None, reason="needs chromium on the PATH")


def tangle(size):
    """A chain with short skips, a mask that is read all along, and a few wires from anywhere."""
    draw = random.Random(0)
    tensors = [Port(f"t{index}", "float32", "1x8") for index in range(size + 1)]

    def row(index):
        reads = {index, *([index - 6] if index % 7 == 6 else []), *([0] if index % 40 == 9 else [])}
        reads |= {draw.randint(0, index)} if index % 50 == 0 else set()
        inputs = [tensors[read] for read in sorted(reads)]
        return Row(f"layer{index}.", "Add", inputs, [tensors[index + 1]], "fp32", 0, index, [])

    return Listing("tangle", AS_READ, tensors[:1], tensors[-1:], list(map(row, range(size))))


def test_the_page_refers_to_nothing_outside():
    page = to_html(recorded("resnet"))
    assert "default-src 'none'" in page
    assert not re.search(r"(?:src|href)=[\"']|url\(|@import|sourceMappingURL", page)


def test_a_failed_check_is_what_the_header_shows():
    listing = tangle(2)
    listing.checks = [
        Check("fp16", "CPU", 0.01, {"y": float("inf")}),
        Check("engine", "GPU", 1, {"y": 0}),
    ]
    assert '<div class="bad"><dt>error, over 0.01</dt><dd>inf</dd>' in to_html(listing)


@in_browser
def test_a_real_profile_can_be_explored(tmp_path):
    script = """
        const tones = () =>
          new Set(all(".node:not(.end)").map((node) => node.getAttribute("style"))).size;
        const seen = { boxes: texts(".node .op"), header: texts("header dd"), byTime: tones() };
        click("#colours button", "Precision");
        seen.byPrecision = tones();
        click("#headings button", "Time");
        press("ArrowDown");
        seen.slowest = texts("#details")[0];
        click("#details button", "/act1/Relu");
        seen.followed = [texts("#views [aria-pressed=true]"), texts(".node.chosen .op")];
        click("#views button", "Kernels");
        type("MAXPOOL fp16");
        seen.found = [texts(".row .name"), texts(".node:not(.end):not(.dim) .op")];
        return seen;"""
    seen = chromium.in_page(to_html(recorded("resnet")), script, tmp_path)
    assert seen["boxes"].count("Conv+Relu") == 4 and "0.0017" in seen["header"]
    assert seen["byTime"] > 4 and seen["byPrecision"] == 1
    assert all(part in seen["slowest"] for part in ("/conv1/Conv_myl0_1", "50.0 µs", "NHWC"))
    assert seen["followed"] == [["Graph as built"], ["Relu"]]
    assert seen["found"] == [["/maxpool/MaxPool_myl0_2"], ["MaxPool"]]


@in_browser
def test_5000_layers_are_all_placed_but_few_are_in_the_document(tmp_path):
    script = """
        type("layer4999.");
        press("ArrowDown");
        const { nodes, slices } = page.picture;
        const box = all(".node.chosen")[0].getBoundingClientRect();
        type("");
        const hides = (a) => (b) =>
          Math.abs(a.x - b.x) < BOX.width && Math.abs(a.y - b.y) < BOX.height;
        const wires = slices.flatMap((slice) => slice.wires);
        return {
          placed: nodes.filter((node) => node.row && Number.isFinite(node.x + node.y)).length,
          overlaps: nodes.filter((a, i) => nodes.slice(i + 1, i + 200).some(hides(a))).length,
          wires: wires.filter(({ from, to }) => from.y < to.y).length,
          isInSight: box.top > 0 && box.bottom < innerHeight && box.left > 0,
          elements: all("*").length,
        };"""
    listing = tangle(5000)
    seen = chromium.in_page(to_html(listing), script, tmp_path)
    assert seen.pop("elements") < 4000
    wires = sum(len(row.inputs) for row in listing.layers) + 1
    assert seen == {"placed": 5000, "overlaps": 0, "wires": wires, "isInSight": True}


@in_browser
def test_names_stay_text(tmp_path):
    name = "</script><i id=stray>{{ 7 * 7 }}</i><!-- 卷积"
    graph = make_graph(lambda g, x: g.Relu(x), (2,))
    graph.nodes[0].name, graph.inputs[0].name = name, f"{name} in"
    export(graph).save(tmp_path / "m.onnx")
    assert convtool("inspect", tmp_path / "m.onnx", "--html", tmp_path / "m.html").exit_code == 0
    script = (
        'press("ArrowDown"); return [all("#stray").length, texts(".row .name, #details h2 small")];'
    )
    page = (tmp_path / "m.html").read_text("utf-8")
    assert chromium.in_page(page, script, tmp_path) == [0, [name, name]]


@in_browser
def test_a_model_without_layers(tmp_path):
    page = to_html(Listing("empty", AS_READ, [], [], []))
    assert chromium.in_page(page, 'press("ArrowDown"); return texts("#matches");', tmp_path) == [
        "0 of 0"
    ]
