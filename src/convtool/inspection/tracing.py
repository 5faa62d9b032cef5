"""Traces kernels through the graph that was built to the layers of the source model.

TensorRT names the exported nodes behind a kernel loosely: a kernel that only pads a convolution's
input names the convolution too, and some nodes are named by none. So each node gets one home
kernel, which takes its operator and its FLOPs.
"""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convtool.report.listing import Row, producers

_SERVING = ("kgen", "reformat", "noop", "shuffle")  # kinds that often just prepare for another


@dataclass
class _Exported:
    name: str
    op: str  # empty for a node in a subgraph
    home: int | None = None


def trace(kernels: list[Row], built: list[Row], origins: Mapping[str, Sequence[str]]) -> None:
    """Fills in the kernels' sources, operators and figures, and the built layers' times."""
    parts = _exported_nodes(built, origins)
    naming = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for name in kernel.source:
            naming[name].append(index)

    def likelihood(index: int) -> tuple[bool, float]:
        return str(kernels[index].kind).lower() not in _SERVING, kernels[index].ms or 0

    for nodes in parts:
        for node in nodes:
            node.home = max(naming[node.name], key=likelihood, default=None)
    _place_unnamed(kernels, built, parts)

    ops, hosted = defaultdict(list), defaultdict(list)
    for layer, nodes in zip(built, parts, strict=True):
        placed = [node for node in nodes if node.home is not None]
        is_whole = len({node.home for node in placed}) == 1
        for node in placed[:1] if is_whole else placed:
            ops[node.home].append(layer.op if is_whole else node.op)
        for node in placed:
            hosted[node.home].append((layer, node is placed[0]))
    order = {name: position for position, name in enumerate(origins)}
    for index, kernel in enumerate(kernels):
        named = sorted(kernel.source, key=lambda name: order.get(name, 0))
        own = [name for layer, _ in hosted[index] for name in layer.source]
        sources = [source for name in named for source in origins.get(name, [name])]
        kernel.source = list(dict.fromkeys([*own, *sources]))
        kernel.op = "+".join(filter(None, ops[index])) or kernel.op
        _share(kernel, hosted[index])


def _exported_nodes(
    built: list[Row], origins: Mapping[str, Sequence[str]]
) -> list[list[_Exported]]:
    """Export keeps the order, numbers repeated names, and calls a fused layer's rest NAME/Op."""
    waiting: dict[str, deque[int]] = defaultdict(deque)
    for index, layer in enumerate(built):
        waiting[layer.name or layer.op].append(index)
    parts: list[list[_Exported]] = [[] for _ in built]
    current = None
    for name, sources in origins.items():
        stem = name if waiting.get(name) else re.sub(r"_\d+$", "", name)
        if waiting.get(stem) and built[waiting[stem][0]].source == list(sources):
            current = waiting[stem].popleft()
            parts[current].append(_Exported(name, built[current].op.partition("+")[0]))
        elif current is not None:
            owner, _, op = stem.rpartition("/")
            parts[current].append(_Exported(name, op if owner == built[current].name else ""))
    return parts


def _place_unnamed(kernels: list[Row], built: list[Row], parts: list[list[_Exported]]) -> None:
    """A layer that no kernel names is in the kernel that runs both what precedes and follows it.

    A kernel that was fused at run time may name only its first node, and not the arithmetic after.
    """
    reads = producers(built)
    homes = [{node.home for node in nodes if node.home is not None} for nodes in parts]
    before: list[set[int]] = []
    for own, earlier in zip(homes, reads, strict=True):
        before.append(own or {home for index in earlier for home in before[index]})
    after: list[set[int]] = [set() for _ in built]
    for index in reversed(range(len(built))):
        for earlier_index in reads[index]:
            after[earlier_index] |= homes[index] or after[index]
        fusing = {home for home in before[index] if kernels[home].kind == "runtime_fusion"}
        around = before[index] & after[index] or (fusing if built[index].flops else set())
        if not homes[index] and len(around) == 1:
            for node in parts[index]:
                (node.home,) = around


def _share(kernel: Row, hosted: list[tuple[Row, bool]]) -> None:
    """The flag says whether the layer starts in this kernel, and so brings its figures along."""
    layers = {id(layer): layer for layer, _ in hosted}
    starting = {id(layer): layer for layer, starts in hosted if starts}
    kernel.parameters = sum(layer.parameters for layer in starting.values())
    kernel.flops = sum(layer.flops for layer in starting.values())
    kernel.notes = list(dict.fromkeys(note for layer in layers.values() for note in layer.notes))
    if kernel.ms is not None:
        work = sum(layer.flops + 1 for layer in layers.values())
        for layer in layers.values():
            layer.ms = (layer.ms or 0) + kernel.ms * (layer.flops + 1) / work
