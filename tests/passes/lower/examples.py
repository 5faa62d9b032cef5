"""Small models that the runtime refuses, by family.

Each is checked alone on the CPU, and each family is built side by side as one engine.
"""

import inspect
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from convtool.graph.ir import Graph
from tests.helpers import make_graph, noise_for

FAMILIES = defaultdict(dict)


@dataclass
class Example:
    function: object
    specs: tuple
    rule: str
    values: dict  # by input: from the default noise to the values to use

    def graph(self):
        def function(*arguments):
            return self.function(*arguments)

        # Keyword-only parameters hold a loop's variables, and are no inputs.
        parameters = list(inspect.signature(self.function).parameters.values())
        function.__signature__ = inspect.Signature(parameters[: 1 + len(self.specs)])
        return make_graph(function, *self.specs)

    def feed(self, seed):
        feed = noise_for(self.graph(), seed)
        for name, make in self.values.items():
            feed[name] = np.asarray(make(feed[name]), feed[name].dtype)
        return feed


def example(family, name, rule, function, *specs, **values):
    assert name not in FAMILIES[family]
    FAMILIES[family][name] = Example(function, specs, rule, values)


def between(low, high):
    """For an input: seeded numbers from `low` up to, and for integers not including, `high`."""

    def make(noise):
        random = np.random.default_rng([noise.size, int(abs(high)) % 1000])
        draw = random.integers if noise.dtype.kind in "iu" else random.uniform
        return draw(low, high, noise.shape)

    return make


def integers(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return random.integers(info.min, info.max, shape, dtype, endpoint=True)


def side_by_side(examples):
    """One graph, and two samples for it. Its inputs and outputs are named after the examples."""
    merged, feeds = Graph(), [{}, {}]
    for name, item in examples.items():
        graph = item.graph()
        for seed, feed in enumerate(feeds):
            feed |= {f"{name}.{key}": values for key, values in item.feed(seed).items()}
        for named in (*graph.inputs, *graph.outputs, *graph.nodes):
            named.name = f"{name}.{named.name}"
        merged.nodes += graph.nodes
        merged.inputs += graph.inputs
        merged.outputs += graph.outputs
    return merged, feeds
