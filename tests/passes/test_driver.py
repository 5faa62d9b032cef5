import dataclasses

import numpy as np
import pytest

from convtool.graph.pattern import op, value
from convtool.passes import driver
from convtool.passes.driver import rewrite
from convtool.passes.rule import require, rule
from tests.helpers import make_graph, rewritten

x = value("x")


@rule(op("Neg", op("Neg", x)))
def cancel(g, x):
    return x


@rule(op("Abs", x))
def spell_abs(g, x):
    require(x.rank == 1, "it is no vector")
    return g.Max(x, g.Neg(g.Neg(g.Neg(x))))


def test_one_rewrite_feeds_the_next_and_each_is_counted():
    result = rewritten(make_graph(lambda g, x: g.Abs(x), (3,)), [cancel, spell_abs])
    assert result.ops == ["Neg", "Max"]
    assert result.counts == {"spell_abs": 1, "cancel": 1}
    assert result.graph.nodes[-1].origin == ("Abs_0",)


def test_a_refusal_is_noted_on_the_node():
    result = rewritten(make_graph(lambda g, x: g.Abs(x), (3, 2)), [spell_abs])
    assert result.graph.nodes[0].notes == {"spell_abs": "it is no vector"}


def test_an_outside_reader_stops_a_rule():
    def model(g, x):
        inner = g.Neg(x)
        return g.Neg(inner), g.Exp(inner)

    assert "also needed elsewhere" in rewritten(make_graph(model, (3,)), [cancel]).reasons


def test_an_output_that_becomes_an_input_keeps_its_name():
    assert rewritten(make_graph(lambda g, x: g.Neg(g.Neg(x)), (3,)), [cancel]).ops == ["Identity"]


@pytest.mark.parametrize(
    "replace", [lambda g, x: g.Unsqueeze(x, [0]), lambda g, x: g.cast(x, np.int32)]
)
def test_a_replacement_of_another_shape_or_type_leaves_no_trace(replace):
    result = rewritten(make_graph(lambda g, x: g.Abs(x), (3,)), [rule(op("Abs", x))(replace)])
    assert "another shape or type" in result.reasons
    assert result.graph.inputs[0].sole_consumer.op == "Abs"


def test_a_second_output_in_use_stops_a_rule_that_ignores_it():
    drop = rule(op("Dropout", x))(lambda g, x: x)
    result = rewritten(make_graph(lambda g, x: g.multi("Dropout", 2, x), (3,)), [drop])
    assert "is used too" in result.reasons


def test_optional_rules_in_a_circle_are_dropped_and_required_ones_go_on(monkeypatch):
    again = rule(op("Abs", x))(lambda g, x: g.Abs(x))
    rules = [again, dataclasses.replace(cancel, required=True)]
    graph = make_graph(lambda g, x: g.Exp(g.Neg(g.Neg(g.Abs(x)))), (3,))
    monkeypatch.setattr(driver, "IS_STRICT", False)
    assert rewritten(graph, rules).ops == ["Abs", "Exp"]
    monkeypatch.setattr(driver, "IS_STRICT", True)
    with pytest.raises(RuntimeError, match="do not settle"):
        rewrite(graph, rules)


def test_required_rules_in_a_circle_are_a_bug(monkeypatch):
    monkeypatch.setattr(driver, "MOST_REWRITES_PER_NODE", 2)
    again = rule(op("Abs", x), required=True)(lambda g, x: g.Abs(x))
    with pytest.raises(RuntimeError, match="do not settle"):
        rewrite(make_graph(lambda g, x: g.Abs(x), (3,)), [again])


def test_the_work_is_linear_in_the_nodes():
    def visits(length):
        def model(g, x):
            for _ in range(length):
                x = g.Exp(g.Neg(g.Neg(x)))
            return x

        seen = []
        rewrite(make_graph(model, (3,)), [cancel, rule(op("Exp", x))(lambda g, x: seen.append(x))])
        return len(seen)

    assert visits(500) == 10 * visits(50)
