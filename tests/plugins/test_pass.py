"""Which layers become plugins, and the CPU check on their definitions."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool import GateError, optimize
from convtool.graph.composite import label
from convtool.graph.export import export
from convtool.graph.ir import BFLOAT16, FLOAT16, FLOAT32, Graph
from convtool.options import PLUGINS, Options
from convtool.passes import fuse
from convtool.passes.plugins import use_plugins
from convtool.passes.precision.casts import Narrower, candidates
from convtool.plugins.spec import Spec
from tests.helpers import assert_same_results, make_graph, rewritten, save_model, weights

IMAGE = ("n", 4, 4, 6)


def handed_over(graph, plugins=PLUGINS, half=None, **options):
    """The resulting nodes and notes, once the definitions have proved equal to the graph."""
    fused = rewritten(graph, fuse.GROUP).graph
    fused = Narrower(fused, half)(candidates(fused)) if half else fused
    before = export(fused).whole()
    result, defined, notes = use_plugins(fused, Options(plugins=plugins, **options))
    assert export(fused).whole() == before
    onnx.checker.check_model(export(result).whole())
    assert_same_results(graph, defined, tolerance=1e-2 if half else 1e-5)
    return result.nodes, " ".join(notes)


def ops(nodes):
    return [label(node).removeprefix("trt.plugins.") for node in nodes]


@pytest.mark.parametrize(("approximate", "field"), [("none", 0), ("tanh", 1)])
def test_gelu_takes_the_bias_of_a_fused_matmul(approximate, field):
    def model(g, x):
        return g.Gelu(g.Add(weights(8), g.MatMul(x, weights(6, 8))), approximate=approximate)

    nodes, notes = handed_over(make_graph(model, IMAGE))
    assert ops(nodes) == ["MatMul", "ConvtoolGelu"]
    assert nodes[1].attrs == {"approximate": [field], "addend_axes": [3, 4]}
    assert "--plugins prelu changed nothing" in notes


@pytest.mark.parametrize(
    ("slopes", "axes"),
    [((), [0, 0]), ((1,), [0, 0]), ((4, 1, 1), [1, 2]), ((4, 4, 6), [1, 4]), ((6,), [3, 4])],
)
def test_prelu_modes(slopes, axes):
    nodes, _ = handed_over(make_graph(lambda g, x: g.PRelu(x, weights(*slopes)), IMAGE))
    assert ops(nodes) == ["ConvtoolPrelu"]
    assert nodes[0].attrs == {"slope_axes": axes}


def test_a_residual_is_absorbed_and_the_rest_stays_fused():
    def model(g, x):
        layer = g.Add(g.MatMul(x, weights(6, 6)), weights(6))
        return g.PRelu(g.Add(layer, x), weights(4, 1, 1))

    nodes, _ = handed_over(make_graph(model, IMAGE))
    assert ops(nodes) == ["MatMul+Add", "ConvtoolPrelu"]
    assert nodes[1].attrs == {"slope_axes": [1, 2], "addend_axes": [0, 4]}


@pytest.mark.parametrize(
    "shapes",
    [
        [IMAGE, ("n", 1, 4, 6)],  # a gap between the axes
        [(4, 1), (1, 6)],  # both grow
        [("n", 6), (3, 6)],  # n may be 1
    ],
)
def test_an_add_that_the_kernel_cannot_index_stays_outside(shapes):
    graph = make_graph(lambda g, a, b: g.Gelu(g.Add(a, b)), *shapes)
    result, _, _ = use_plugins(graph, Options(plugins=["gelu"]))
    assert ops(result.nodes) == ["Add", "ConvtoolGelu"]


def test_a_sum_that_is_needed_elsewhere_stays_outside():
    def model(g, x):
        total = g.Add(x, weights(6))
        return g.Gelu(total), total

    assert ops(handed_over(make_graph(model, IMAGE))[0]) == ["Add", "ConvtoolGelu"]


def test_only_the_plugins_asked_for_are_used():
    graph = make_graph(lambda g, x: g.Gelu(g.PRelu(g.Mul(x, x), weights(6))), IMAGE)
    assert ops(handed_over(graph, ["gelu"])[0]) == ["Mul+PRelu", "ConvtoolGelu"]
    assert ops(handed_over(graph, ["prelu"])[0]) == ["Mul", "ConvtoolPrelu", "Gelu"]


def test_a_layer_that_stays_native_says_why():
    graph = make_graph(lambda g, x: g.PRelu(g.Mul(x, x), weights(4, 1, 6)), IMAGE)
    nodes, notes = handed_over(graph, ["prelu"])
    assert ops(nodes) == ["Mul+PRelu"]
    assert "stays a native layer: its slopes do not span" in notes


def test_integers_stay_native():
    graph = make_graph(lambda g, x: g.PRelu(x, np.int32([2])), (np.int32, (3,)))
    result, _, notes = use_plugins(graph, Options(plugins=["prelu"]))
    assert ops(result.nodes) == ["PRelu"]
    assert "take fp32, fp16 and bf16" in notes[0]


def test_subgraphs_stay_native():
    def model(g, x):
        results = g.Gelu(x), g.Neg(x)
        then, otherwise = (Graph([y.producer], [], [y]) for y in results)
        g.nodes.clear()
        return g.If(g.Greater(g.ReduceSum(x), 0.0), then_branch=then, else_branch=otherwise)

    nodes, notes = handed_over(make_graph(model, (3,)), ["gelu"])
    assert ops(nodes[-1].attrs["then_branch"].nodes) == ["Gelu"]
    assert "inside an If" in notes


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16])
def test_plugins_follow_the_precision_unless_kept_in_fp32(half):
    def model(g, x):
        return g.PRelu(g.Gelu(g.Add(g.MatMul(x, weights(6, 8)), weights(8))), weights(8))

    graph = make_graph(model, IMAGE)
    nodes, _ = handed_over(graph, half=half)
    assert ops(nodes) == ["Cast", "MatMul", "ConvtoolGelu", "ConvtoolPrelu", "Cast"]
    assert {t.dtype for node in nodes[1:4] for t in node.inputs} == {half}
    nodes, _ = handed_over(graph, half=half, plugins_fp32=True)
    assert ops(nodes) == ["Cast", "MatMul", "Cast", "ConvtoolGelu", "ConvtoolPrelu"]
    assert nodes[1].output.dtype == half
    assert {t.dtype for node in nodes[3:] for t in (*node.inputs, node.output)} == {FLOAT32}


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), min_size=1, max_size=4))
def test_any_broadcast_keeps_its_meaning(axes):
    shape = tuple(size for size, _, _ in axes)
    bias, slope = (weights(*(axis[0] if axis[i] else 1 for axis in axes), seed=i) for i in (1, 2))
    nodes, notes = handed_over(make_graph(lambda g, x: g.PRelu(g.Add(bias, x), slope), shape))
    assert ("ConvtoolPrelu" in ops(nodes)) != ("stays a native layer" in notes)


@pytest.mark.parametrize(
    "fault", [{"slope_axes": [2, 3]}, {"addend_axes": [1, 2]}, {"approximate": [1]}], ids=str
)
def test_the_check_fails_when_a_node_gets_a_wrong_field(tmp_path, monkeypatch, fault):
    def model(g, x):
        return g.PRelu(g.Sub(g.Gelu(g.Add(x, weights(4))), x), weights(4, 1, 1))

    path = save_model(tmp_path / "m.onnx", model, (2, 4, 4, 4))
    record = optimize(path, tmp_path / "right.onnx", plugins=PLUGINS)
    assert record.checks[-1].subject == "plugins"
    right = Spec.to_fields
    monkeypatch.setattr(
        Spec, "to_fields", lambda spec: {k: fault.get(k, v) for k, v in right(spec).items()}
    )
    with pytest.raises(GateError):
        optimize(path, tmp_path / "wrong.onnx", plugins=PLUGINS)
