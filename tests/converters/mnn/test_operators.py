"""Every converter against the values that MNN computed."""

import numpy as np
import onnx
import pytest

from convtool.converters.mnn import OPERATORS, tables
from convtool.converters.mnn.flat import Buffer
from convtool.graph.execute import Executable
from convtool.graph.export import export
from convtool.graph.infer import infer
from convtool.graph.profile import apply_profile
from convtool.options import ShapeRange
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from tests.converters.mnn import fixtures

FIXTURES = {name: fixture for name, fixture in fixtures.load().items() if fixture.runs}
RESIZED = [name for name, fixture in FIXTURES.items() if len(fixture.runs) > 1]


def assert_matches_mnn(graph, runs):
    onnx.checker.check_model(export(graph).whole(), full_check=True)
    run = Executable(graph)
    for inputs, outputs in runs:
        results = dict(zip((tensor.name for tensor in graph.outputs), run(inputs), strict=True))
        assert results.keys() == outputs.keys()
        for name, expected in outputs.items():
            # MNN approximates exponentials, and so everything that is made of them.
            np.testing.assert_allclose(results[name], expected, 2e-4, 2e-4, strict=True)


def spanning(runs):
    shapes = {name: [inputs[name].shape for inputs, _ in runs] for name in runs[0][0]}
    return {
        name: ShapeRange(*(tuple(map(pick, zip(*seen, strict=True))) for pick in (min, max, max)))
        for name, seen in shapes.items()
    }


@pytest.mark.parametrize("name", FIXTURES)
def test_as_stored(name, tmp_path):
    assert_matches_mnn(FIXTURES[name].read(tmp_path).graph, FIXTURES[name].runs[:1])


@pytest.mark.parametrize("name", RESIZED)
def test_resized(name, tmp_path):
    runs = FIXTURES[name].runs[1:]
    assert_matches_mnn(FIXTURES[name].read(tmp_path).resized(spanning(runs)), runs)


@pytest.mark.parametrize("name", RESIZED)
def test_resized_to_a_range_and_rewritten(name, tmp_path):
    runs = FIXTURES[name].runs
    graph = FIXTURES[name].read(tmp_path).resized(profile := spanning(runs))
    apply_profile(graph, profile)
    infer(graph)
    assert_matches_mnn(graph, runs)
    assert_matches_mnn(rewrite_exactly(graph, Schedule(Target())).graph, runs)


def test_every_operator_has_a_fixture():
    nets = [tables.Net(Buffer(np.frombuffer(f.files[""], np.uint8))) for f in FIXTURES.values()]
    assert {layer.kind for net in nets for layer in net.layers} == {"Input", *OPERATORS.converters}
