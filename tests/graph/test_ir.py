import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.errors import InputError
from convtool.graph import execute
from convtool.graph.composite import label
from convtool.graph.cost import flops
from convtool.graph.execute import CannotRunError, Executable, NoKernelError
from convtool.graph.export import export
from convtool.graph.ir import Node, Variable, rewire
from convtool.graph.order import tidy
from convtool.passes.fuse import GROUP
from tests.helpers import make_graph, noise_for, rewritten, weights
from tests.random_graphs import random_graph

EDITS = [
    lambda wires, t: wires.append(t),
    lambda wires, t: wires.extend([t] * 40),
    lambda wires, t: wires.insert(1, t),
    lambda wires, t: wires and wires.pop(),
    lambda wires, t: wires and wires.__setitem__(0, t),
    lambda wires, t: wires.__setitem__(slice(1, 3), [t]),
    lambda wires, t: wires.__delitem__(slice(2, None)),
    lambda wires, t: t in wires and wires.remove(t),
    lambda wires, t: wires.clear(),
]


@given(
    st.lists(st.tuples(st.sampled_from(EDITS), st.integers(0, 2), st.integers(0, 1)), min_size=20)
)
def test_tensors_know_their_readers_after_any_edit(edits):
    tensors, nodes = [Variable("a"), Variable("b")], [Node("Sum") for _ in range(3)]
    plain = [[], [], []]
    for edit, node, tensor in edits:
        edit(nodes[node].inputs, tensors[tensor])
        edit(plain[node], tensors[tensor])
    assert [list(node.inputs) for node in nodes] == plain
    for tensor in tensors:
        assert [list(tensor.outputs).count(n) for n in nodes] == [p.count(tensor) for p in plain]
        assert len(tensor.outputs) == sum(p.count(tensor) for p in plain)


def chain(g, x):
    for _ in range(3000):
        x = g.Neg(x)
    return x


def test_a_long_chain_listed_backwards_is_sorted():
    graph = make_graph(chain, (2,))
    forwards = list(graph.nodes)
    graph.nodes.reverse()
    tidy(graph)
    assert graph.nodes == forwards


def test_dead_nodes_go_and_stop_counting_as_readers():
    graph = make_graph(lambda g, x: (g.Neg(x), g.Abs(x))[1], (2,))
    assert graph.inputs[0].sole_consumer.op == "Abs"


def test_a_cycle_is_refused():
    graph = make_graph(lambda g, x: g.Abs(g.Neg(x)), (2,))
    rewire(graph.inputs[0], graph.outputs[0])
    with pytest.raises(InputError, match="cycle"):
        tidy(graph)


def test_a_clone_shares_arrays_and_nothing_else():
    graph = make_graph(lambda g, x: g.Add(x, weights(2)), (2,))
    (node,), (twin,) = graph.nodes, graph.clone().nodes
    assert twin.known(1) is node.known(1)
    twin.detach()
    assert node.output.producer is node
    assert graph.inputs[0].consumers == [node]


def test_export_spells_fused_nodes_and_leaves_the_graph_alone():
    def model(g, x):
        return g.op("convtool.Swish", g.Conv(x, weights(6, 4, 3, 3)), alpha=2.0)

    graph = rewritten(make_graph(model, (1, 4, 5, 5)), GROUP).graph
    exported = export(graph)
    assert [node.op_type for node in exported.model.graph.node] == ["Conv", "Mul", "Sigmoid", "Mul"]
    assert all(origin == ["Conv_0", "Swish_1"] for origin in exported.origins.values())
    (node,) = graph.inputs[0].consumers
    assert (label(node), flops(node)) == ("Conv+Swish", 2 * 54 * 36 + 54)


def test_export_picks_the_oldest_opset_that_will_do():
    def opset(function):
        return export(make_graph(function, (2, 4))).model.opset_import[0].version

    assert opset(lambda g, x: g.Relu(x)) == 21
    assert opset(lambda g, x: g.RMSNormalization(x, weights(4))) == 23


@pytest.mark.parametrize("seed", range(5))
def test_a_huge_graph_runs_in_pieces_with_the_same_result(monkeypatch, seed):
    graph = random_graph(seed, length=30)
    feed = noise_for(graph)
    expected = Executable(graph)(feed)
    monkeypatch.setattr(execute, "MOST_NODES_AT_ONCE", 8)
    monkeypatch.setattr(Executable, "_session", None)
    monkeypatch.delattr(Executable, "_run_reference")
    for actual, wanted in zip(Executable(graph)(feed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


def test_a_node_that_onnx_runtime_refuses_only_as_it_runs():
    def model(g, x):
        return g.ConvInteger(x, np.full((2, 1, 1, 1), 5, np.uint8), None, np.uint8([1, 2]))

    (y,) = Executable(make_graph(model, (np.uint8, (1, 1, 1, 1))))({"x": np.uint8([[[[2]]]])})
    assert y.ravel().tolist() == [8, 6]


def test_a_bad_input_and_a_missing_kernel_are_told_apart():
    lookup = make_graph(lambda g, i: g.Gather(weights(3), i), (np.int64, (1,)))
    with pytest.raises(CannotRunError) as caught:
        Executable(lookup)({"i": np.int64([7])})
    assert not isinstance(caught.value, NoKernelError)
    with pytest.raises(NoKernelError):
        Executable(make_graph(lambda g, x: g.op("acme.Magic", x), (1,)))({"x": weights(1)})
