import numpy as np
import pytest

from convtool.graph.pattern import Match, constant, op, optional, product, scalar, value
from tests.helpers import make_graph

x = value("x")


def captures(pattern, function, dtype=np.float32):
    graph = make_graph(function, (dtype, (2,)), (dtype, (2,)))
    return [match.captures for match in pattern.match(graph.outputs[0], Match())]


def test_only_commutative_operators_match_in_either_order():
    assert captures(x + scalar("c"), lambda g, a, b: g.Add(2.0, a))[0]["c"] == 2
    assert not captures(x - scalar("c"), lambda g, a, b: g.Sub(2.0, a))


def test_a_repeated_name_is_one_tensor():
    assert captures(x * op("Tanh", x), lambda g, a, b: g.Mul(g.Tanh(a), a))
    assert not captures(x * op("Tanh", x), lambda g, a, b: g.Mul(g.Tanh(a), b))


@pytest.mark.parametrize(
    ("wanted", "written", "dtype", "matches"),
    [
        (2**0.5, 1.4142, np.float32, True),
        (2**0.5, 1.414, np.float32, False),
        (2**0.5, 1.414, np.float16, True),
        (1, 1.00001, np.float32, False),
    ],
)
def test_literals(wanted, written, dtype, matches):
    assert bool(captures(x * wanted, lambda g, a, b: g.Mul(a, written), dtype)) == matches


def test_a_third_operand_is_not_overlooked():
    assert not captures(op("Max", x, value()), lambda g, a, b: g.Max(a, b, 1.0))


def test_optional_inputs():
    pattern = op("Clip", x, optional(scalar("low")), constant("high"))
    assert "low" not in captures(pattern, lambda g, a, b: g.Clip(a, None, 1.0))[0]
    assert not captures(pattern, lambda g, a, b: g.Clip(a, 0.0))


def test_any_bracketing_of_a_product():
    pattern = product(x, op("Tanh", x), 0.5)
    assert captures(pattern, lambda g, a, b: g.Mul(g.Tanh(a), g.Mul(0.5, a)))
    assert captures(pattern, lambda g, a, b: g.Mul(g.Mul(g.Tanh(a), 0.5), a))
