"""A rule that changes the result is found, withdrawn and reported."""

import dataclasses

import numpy as np
import pytest

import convtool
from convtool.graph.pattern import op, value
from convtool.passes import schedule
from convtool.passes.rule import rule
from tests.helpers import save_model, weights

x = value("x")


@rule(op("Sin", x))
def small_angle(g, x):
    return x


@rule(op("Cos", x))
def cannot_run(g, x):
    return g.Gather(x, [0, 99])


def model(g, x):
    y = g.Mul(g.MatMul(g.Identity(x), weights(4, 4)), 2.0)
    return g.Cos(g.Sin(g.Mul(y, g.Sigmoid(y))))


@pytest.fixture
def optimize_with(tmp_path, monkeypatch):
    def optimize(*rules):
        stages = [[*rules, *schedule.SIMPLIFY[0]], *schedule.SIMPLIFY[1:]]
        monkeypatch.setattr("convtool.passes.exact.SIMPLIFY", stages)
        for added in rules:
            monkeypatch.setitem(schedule.ALL_RULES, added.name, added)
        path = save_model(tmp_path / "m.onnx", model, (2, 4))
        return convtool.optimize(path, tmp_path / "out.onnx")

    return optimize


@pytest.mark.parametrize("faulty", [[], [small_angle], [cannot_run], [small_angle, cannot_run]])
def test_only_the_faulty_rules_are_withdrawn(optimize_with, faulty):
    record = optimize_with(*faulty)
    assert sorted(record.withdrawn) == sorted(rule.name for rule in faulty)
    assert {"recognise_swish", "fold_scale_and_shift"} <= record.rewrites.keys()
    assert record.checks[0].error < 1e-5


def test_a_faulty_rule_that_cannot_be_spared_fails_the_gate(optimize_with, tmp_path):
    with pytest.raises(convtool.GateError):
        optimize_with(dataclasses.replace(small_angle, required=True))
    assert not (tmp_path / "out.onnx").exists()


def test_an_output_that_is_only_rounding_noise_withdraws_nothing(tmp_path):
    def cancelling(g, x):
        kernel = weights(64, 64)
        return g.Sub(
            g.Mul(g.MatMul(x, kernel), 3.3), g.MatMul(g.Sin(g.Asin(x)), kernel * np.float32(3.3))
        )

    path = save_model(tmp_path / "m.onnx", cancelling, (2, 64))
    inputs = {"x": weights(2, 64, scale=0.2)}
    record = convtool.optimize(path, tmp_path / "out.onnx", inputs=inputs, precision="fp32")
    assert not record.withdrawn
    assert "rounding noise" in " ".join(record.checks[0].caveats)
