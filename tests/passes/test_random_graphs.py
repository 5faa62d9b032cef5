from random import Random

import onnx
import pytest

from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.graph.export import export
from convtool.options import EXACT_TOLERANCE
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import ALL_RULES, Schedule
from tests.helpers import noise_for
from tests.passes.speed.random_networks import random_network
from tests.random_graphs import random_graph


def all_switched_on(seed):
    choose = Random(seed).choice
    return {name: choose(rule.settings or [1]) for name, rule in ALL_RULES.items()}


def assert_kept(graph, schedule):
    result = rewrite_exactly(graph, schedule).graph
    onnx.checker.check_model(export(result).whole(), full_check=True)
    before, after = emulated(graph), emulated(result)
    for feed in (noise_for(graph, 0), noise_for(graph, 1)):
        for expected, actual in zip(before(feed), after(feed), strict=True):
            # An output such as x - mean(x) over one element is zero but for rounding.
            assert relative_error(actual, expected, least_scale=0.1) <= EXACT_TOLERANCE


@pytest.mark.parametrize("seed", range(150))
def test_all_passes_keep_the_result(seed):
    target = Target(precision=["fp32", "fp16"][seed % 2])
    assert_kept(random_graph(seed), Schedule(target, all_switched_on(seed) if seed % 4 > 1 else {}))


@pytest.mark.parametrize("seed", range(100))
def test_all_speed_rules_together_keep_the_result(seed):
    assert_kept(random_network(seed), Schedule(Target(precision="fp16"), all_switched_on(seed)))
