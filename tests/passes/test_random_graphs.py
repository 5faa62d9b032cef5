from random import Random

import onnx
import pytest

from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.graph.export import export
from convtool.options import EXACT_TOLERANCE
from convtool.passes import driver
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import ALL_RULES, Schedule
from tests.helpers import noise_for
from tests.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(150))
def test_all_passes_keep_the_result(monkeypatch, seed):
    monkeypatch.setattr(driver, "IS_STRICT", True)
    graph = random_graph(seed)
    target = Target(precision=["fp32", "fp16"][seed % 2])
    tuned = {name: Random(seed).choice(rule.settings or [1]) for name, rule in ALL_RULES.items()}
    choices = tuned if seed % 4 > 1 else {}
    result = rewrite_exactly(graph, Schedule(target, choices)).graph
    onnx.checker.check_model(export(result).whole(), full_check=True)
    before, after = emulated(graph), emulated(result)
    for feed in (noise_for(graph, 0), noise_for(graph, 1)):
        for expected, actual in zip(before(feed), after(feed), strict=True):
            # An output such as x - mean(x) over one element is zero but for rounding.
            assert relative_error(actual, expected, least_scale=0.1) <= EXACT_TOLERANCE
