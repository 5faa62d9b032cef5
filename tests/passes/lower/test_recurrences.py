import pytest
from hypothesis import given
from hypothesis import strategies as st

import convtool
from convtool.engine import cuda
from tests.helpers import make_graph, save_model, weights
from tests.passes.lower.lowered import fully_lowered, lowered

GATES = {"GRU": 3, "LSTM": 4}


def recurrence(op, units, direction="forward", is_full=False):
    def model(g, x):
        sides, rows = 1 + (direction == "bidirectional"), GATES[op] * units
        operands = [weights(sides, rows, 2), weights(sides, rows, units, seed=1)]
        if is_full:
            operands += [weights(sides, 2 * rows), None, weights(sides, 1, units)]
        if is_full and op == "LSTM":
            operands += [weights(sides, 1, units, seed=1), weights(sides, 3 * units)]
        return g.multi(op, GATES[op] - 1, x, *operands, hidden_size=units, direction=direction)

    return model


@given(
    st.sampled_from(list(GATES)),
    st.integers(1, 7),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.booleans(),
)
def test_idle_units_change_nothing(op, units, direction, is_full):
    result = fully_lowered(make_graph(recurrence(op, units, direction, is_full), ("t", 1, 2)))
    assert result.counts["add_idle_units"] == 1


@pytest.mark.parametrize(("units", "batch"), [(8, 1), (5, 2), (5, "n")])
def test_near_misses(units, batch):
    assert lowered(make_graph(recurrence("GRU", units), (5, batch, 2))).ops == ["GRU"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("op", GATES)
def test_the_engine_of_a_tiny_recurrence_is_small(op, device, tmp_path, monkeypatch):
    """Without idle units, it holds megabytes of source: 128 for the GRU."""
    if device == "cpu":
        monkeypatch.setattr(cuda, "find_gpu", lambda: None)
    model = save_model(tmp_path / "m.onnx", recurrence(op, 5), (4, 1, 2))
    record = convtool.build(model, tmp_path / "m.engine")
    assert record.engine.size < 3e6
    assert (record.checks[-1].subject == "engine") == (device == "gpu")
