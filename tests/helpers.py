"""Small models for tests, and the numerical comparison that every rewrite goes through."""

import inspect
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from click.testing import CliRunner

from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.accuracy.samples import generated
from convtool.cli import main
from convtool.graph import sizes
from convtool.graph.composite import label
from convtool.graph.emit import Emitter
from convtool.graph.export import export
from convtool.graph.ir import Graph, Variable
from convtool.graph.order import tidy
from convtool.passes.driver import rewrite
from convtool.passes.rule import Target


def weights(*shape, seed=0, scale=1.0):
    """Seeded noise; the shape is part of the seed."""
    return np.random.default_rng([seed, *shape]).normal(0, scale, shape).astype(np.float32)


def make_graph(function, *specs):
    """`make_graph(lambda g, x: g.Relu(x), (2, "n"))`. The inputs are named as the parameters.

    A spec is a shape, or a dtype and a shape. A name in a shape is a size from 1 to 64. The outputs
    are named y, y1, y2 and so on.
    """
    inputs = []
    for name, spec in zip(list(inspect.signature(function).parameters)[1:], specs, strict=True):
        dtype, shape = spec if spec and isinstance(spec[-1], tuple) else (np.float32, spec)
        dims = tuple(sizes.named(dim, 1, 64) if isinstance(dim, str) else dim for dim in shape)
        inputs.append(Variable(name, dtype, dims))
    g = Emitter("node")
    result = function(g, *inputs)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    for index, tensor in enumerate(outputs):
        tensor.name = f"y{index or ''}"
    for index, node in enumerate(g.nodes):
        node.name = f"{node.op}_{index}"
        node.origin = (node.name,)
    graph = Graph(g.nodes, inputs, outputs)
    tidy(graph)
    return graph


def save_model(path, function, *specs):
    export(make_graph(function, *specs)).save(path)
    return path


def noise_for(graph, seed=0):
    """Free sizes are 3, 5, 7, ... in order of appearance, plus the seed."""
    free = {}
    shapes = {
        tensor.name: tuple(
            dim if isinstance(dim, int) else free.setdefault(dim, 3 + 2 * len(free) + seed)
            for dim in tensor.shape
        )
        for tensor in graph.inputs
    }
    return generated(graph.inputs, shapes, seed)


def assert_same_results(before, after, inputs=None, tolerance=1e-5):
    run_before, run_after = emulated(before), emulated(after)
    for feed in [inputs] if inputs else [noise_for(before, seed) for seed in (0, 1)]:
        for expected, actual in zip(run_before(feed), run_after(feed), strict=True):
            assert actual.dtype == expected.dtype
            assert relative_error(actual, expected) <= tolerance


@dataclass
class Rewritten:
    graph: Graph
    counts: Counter

    @property
    def ops(self):
        return [label(node) for node in self.graph.nodes]

    @property
    def reasons(self):
        return " ".join(reason for node in self.graph.nodes for reason in node.notes.values())


def rewritten(graph, *stages, target=None, inputs=None, tolerance=1e-5):
    """Applies each list of rules to a copy, and asserts that it is valid and computes the same."""
    result, counts = graph.clone(), Counter()
    for rules in stages:
        counts += rewrite(result, rules, target or Target())
    assert [t.name for t in result.outputs] == [t.name for t in graph.outputs]
    onnx.checker.check_model(export(result).whole())
    assert_same_results(graph, result, inputs, tolerance)
    return Rewritten(result, counts)


def convtool(*arguments):
    """Runs a command in this process. An exception that would show a traceback propagates."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
