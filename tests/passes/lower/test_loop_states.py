import numpy as np
import pytest

import convtool
from convtool.graph.emit import Emitter
from convtool.graph.ir import Graph, Variable
from convtool.passes import cleanup
from convtool.passes.lower.loop_states import copy_shared_state
from tests.helpers import make_graph, rewritten, save_model, weights

UNITS, BATCH, STEPS = 16, 4, 300  # too many steps to unroll
STATE = (1, BATCH, UNITS)
SHAPES = (STEPS, BATCH, UNITS), (BATCH, UNITS)


def recurrence(op, gates, states=1):
    def last_state(g, x, first):
        w, r = (weights(1, gates * UNITS, UNITS, seed=seed, scale=0.1) for seed in (0, 1))
        return g.multi(op, 2, x, w, r, None, None, *[first] * states, hidden_size=UNITS)[1]

    return last_state


def scan(g, x, first):
    inner, state = Emitter("body"), Variable("state", np.float32, STATE)
    item = Variable("item", np.float32, STATE[1:])
    result = inner.Tanh(inner.Add(inner.Mul(state, 0.5), item))
    body = Graph(inner.nodes, [state, item], [result])
    return g.multi("Scan", 1, first, x, body=body, num_scan_inputs=1)[0]


def loop(g, x, first):
    inner, state = Emitter("body"), Variable("state", np.float32, STATE)
    step, goes_on = Variable("step", np.int64, ()), Variable("goes_on", bool, ())
    result = inner.Tanh(inner.Add(inner.Mul(state, 0.5), inner.Gather(x, step)))
    body = Graph(inner.nodes, [step, goes_on, state], [inner.Identity(goes_on), result])
    return g.multi("Loop", 1, np.array(STEPS), np.array(True), first, body=body)[0]


gru = recurrence("GRU", 3)
LOOPS = {"GRU": gru, "LSTM": recurrence("LSTM", 4, 2), "RNN": recurrence("RNN", 1)}
LOOPS |= {"Scan": scan, "Loop": loop}


def encoded(g, z):
    return g.MatMul(z, weights(UNITS, UNITS, scale=0.2))


def compared_with_its_start(run):
    def model(g, x, z):
        start = encoded(g, z)
        last = run(g, x, g.Unsqueeze(start, [0]))
        return g.Gemm(start, g.Squeeze(last, [0]), transB=1)

    return model


def copied(model):
    return rewritten(make_graph(model, *SHAPES), [*cleanup.RULES, copy_shared_state])


@pytest.mark.parametrize("op", LOOPS)
def test_a_state_that_is_read_again_is_copied_once(op):
    result = copied(compared_with_its_start(LOOPS[op]))
    assert result.counts["copy_shared_state"] == result.ops.count("Max") == 1


def two_loops(g, x, z):
    first = g.Unsqueeze(encoded(g, z), [0])
    return gru(g, x, first), loop(g, x, first), first


def test_loops_with_one_state_share_the_copy():
    def model(g, x, z):
        *results, first = two_loops(g, x, z)
        return *results, g.Neg(first)

    assert copied(model).ops.count("Max") == 1


@pytest.mark.parametrize(
    "model",
    [
        lambda g, x, z: gru(g, x, g.Unsqueeze(encoded(g, z), [0])),
        lambda g, x, z: (gru(g, x, g.Unsqueeze(z, [0])), g.Neg(z)),
        lambda g, x, z: (gru(g, x, first := weights(*STATE)), g.Add(z, first)),
        lambda g, x, z: two_loops(g, x, z)[:2],
    ],
    ids=["one reader", "an input", "a constant", "loops only"],
)
def test_near_misses(model):
    assert "Max" not in copied(model).ops


@pytest.mark.parametrize("op", LOOPS)
def test_the_copy_reaches_the_runtime(op, tmp_path):
    model = save_model(tmp_path / "m.onnx", compared_with_its_start(LOOPS[op]), *SHAPES)
    convtool.build(model, tmp_path / "m.engine", save_onnx=tmp_path / "saved.onnx")
    (node,) = (n for n in convtool.load(tmp_path / "saved.onnx").graph.nodes if n.op == op)
    assert "Max" in [tensor.producer.op for tensor in node.inputs if tensor.producer]


@pytest.mark.gpu
@pytest.mark.parametrize("op", LOOPS)
def test_the_engine_reads_the_first_state_after_the_loop(op, tmp_path):
    model = save_model(tmp_path / "m.onnx", compared_with_its_start(LOOPS[op]), *SHAPES)
    check = convtool.build(model, tmp_path / "m.engine").checks[-1]
    assert check.subject == "engine"
    assert check.error < 5e-3
