"""How large and how small the values inside a graph get on sample inputs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convtool.accuracy.emulate import emulated
from convtool.accuracy.samples import Sample
from convtool.graph.composite import spell
from convtool.graph.emit import Emitter
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import DOMAIN, FLOAT32, Graph, Node, Tensor, rewire
from convtool.graph.order import tidy
from convtool.graph.schemas import RESHAPES

_KEEPS_VALUES = RESHAPES | {"Transpose", "Identity"}
ROW_NORMS = ("LayerNormalization", "RMSNormalization")


@dataclass
class Ranges:
    largest: dict[Tensor, float] = field(default_factory=dict)  # magnitude, by tensor
    inside: dict[Node, float] = field(default_factory=dict)  # the same between a fused node's steps
    least_variance: dict[Node, float] = field(default_factory=dict)  # over a norm's rows


def measure_ranges(graph: Graph, samples: Iterable[Sample]) -> Ranges:
    """The reductions run inside the graph, so that no activation outlives its use."""
    ranges, twins = Ranges(), dict[Any, Any]()
    probed, g = graph.clone(twins), Emitter("probe")
    probes: list[tuple[dict, Any, Tensor]] = []

    def watch(table: dict, key: Any, tensor: Tensor) -> None:
        if tensor.name and tensor.dtype is not None and tensor.dtype == FLOAT32:
            probes.extend(
                (table, key, g.op(kind, tensor, keepdims=0)) for kind in ("ReduceMax", "ReduceMin")
            )

    for tensor in graph.inputs:
        watch(ranges.largest, tensor, twins[tensor])
    for node in graph.nodes:
        twin = twins[node]
        results = list(twin.outputs)
        if node.domain == DOMAIN:
            first = len(g.nodes)
            results = [spell(g, twin.kind, twin.inputs, twin.attrs)]
            rewire(twin.output, results[0])
            for step in g.nodes[first:-1]:
                watch(ranges.inside, node, step.output)
        else:
            g.nodes.append(twin)
        if node.op in ROW_NORMS and twin.inputs[0].rank:
            probes.append((ranges.least_variance, node, _least_variance(g, twin)))
        if node.op not in _KEEPS_VALUES:
            for tensor, result in zip(node.outputs, results, strict=True):
                watch(ranges.largest, tensor, result)
    for tensor in probed.outputs:
        tensor.is_output = False
    probed.nodes, probed.outputs = g.nodes, [tensor for _, _, tensor in probes]
    tidy(probed)
    run = emulated(probed)
    for sample in samples if probes else ():
        try:
            readings = run(sample)
        except CannotRunError:
            continue  # the check says so; structure alone decides then
        for (table, key, _), reading in zip(probes, readings, strict=True):
            if np.isfinite(reading):
                pick = min if table is ranges.least_variance else max
                table[key] = pick(abs(float(reading)), table.get(key, abs(float(reading))))
    for node in graph.nodes:
        if node.op in _KEEPS_VALUES and node.inputs[0] in ranges.largest:
            ranges.largest[node.output] = ranges.largest[node.inputs[0]]
    return ranges


def _least_variance(g: Emitter, norm: Node) -> Tensor:
    x = norm.inputs[0]
    axes = list(range(len(x.shape)))[norm.attrs.get("axis", -1) :]
    centred = g.Sub(x, g.ReduceMean(x, axes)) if norm.op == "LayerNormalization" else x
    return g.cast(g.ReduceMin(g.ReduceMean(g.Mul(centred, centred), axes), keepdims=0), FLOAT32)
