"""Runs samples through a graph and shows the values inside it, in bounded memory."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from convtool.accuracy.emulate import emulated
from convtool.accuracy.samples import Sample
from convtool.graph.cost import at_shapes, elements
from convtool.graph.ir import Graph, Node, Tensor, Variable
from convtool.options import Dims

MOST_ELEMENTS = 2**25  # that one run hands back; a graph with more is run in several parts


class Observer:
    def __init__(
        self, graph: Graph, watched: Collection[Tensor], shapes: Mapping[str, Dims]
    ) -> None:
        """`shapes` are the largest that the inputs will have."""
        self._inputs, self._watched = graph.inputs, watched
        self._parts: list[tuple[Callable, list[Tensor], set[Tensor]]] = []
        needed = set(watched)
        later: set[Tensor] = set()
        for nodes in reversed(list(_cut(graph, watched, shapes))):
            results = [t for node in nodes for t in node.outputs if t in needed]
            run, sources = _compile(graph, nodes, results)
            self._parts.insert(0, (run, results, set(later)))
            needed.update(sources)
            later.update(sources)

    def __call__(self, sample: Sample) -> Iterator[tuple[Tensor, np.ndarray]]:
        live: dict[Tensor, np.ndarray] = {tensor: sample[tensor.name] for tensor in self._inputs}
        yield from ((t, values) for t, values in live.items() if t in self._watched)
        for run, results, needed_later in self._parts:
            live.update(zip(results, run(live), strict=True))
            yield from ((t, live[t]) for t in results if t in self._watched)
            live = {t: values for t, values in live.items() if t in needed_later}


def _cut(
    graph: Graph, watched: Collection[Tensor], shapes: Mapping[str, Dims]
) -> Iterator[list[Node]]:
    # Only arrays can pass from one part to the next.
    can_cut = all(t.dtype is not None for node in graph.nodes for t in node.outputs if t.name)
    nodes, size = [], 0
    for node, twin in at_shapes(graph, shapes).items():
        nodes.append(node)
        size += sum(elements(twin.outputs[i]) for i, t in enumerate(node.outputs) if t in watched)
        if size > MOST_ELEMENTS and can_cut:
            yield nodes
            nodes, size = [], 0
    yield nodes


def _compile(
    graph: Graph, nodes: list[Node], results: list[Any]
) -> tuple[Callable, list[Variable]]:
    if not results:
        return lambda live: [], []
    sources = Graph(nodes).captured()
    part = Graph(nodes, sources, results, opset=graph.opset).clone()
    part.header = graph.header
    for index, tensor in enumerate([*part.inputs, *part.outputs]):
        tensor.name = f"port{index}"  # names in a graph need not be unique
    run = emulated(part)
    return lambda live: run({f"port{i}": live[t] for i, t in enumerate(sources)}), sources
