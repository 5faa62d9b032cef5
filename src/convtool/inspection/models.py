"""The listing of a model: as it was read, or as `build` would build it."""

import gc
import hashlib
from typing import Any

import numpy as np

from convtool import pipeline
from convtool.accuracy.samples import Samples
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.errors import InputError
from convtool.graph.composite import steps_of
from convtool.graph.ir import Constant, Graph, Node, Variable
from convtool.graph.layers import list_layers, port
from convtool.graph.model import Model
from convtool.graph.profile import choose_profile, corner
from convtool.graph.sizes import is_static, named
from convtool.inspection.stored import listing_of
from convtool.inspection.support import ask_support, mark_support
from convtool.options import Dims, Options, format_shape
from convtool.passes import lower
from convtool.passes.upgrade import upgrade
from convtool.progress import Progress
from convtool.report.listing import AS_READ, OPTIMIZED, Listing, Row

MOST_SHOWN_VALUES = 16
LONGEST_SIZE_NAME = 16
MANY_NODES = 10_000  # with fewer, a collection is not worth its time


def as_read(model: Model, options: Options, support: bool, digests: bool) -> Listing:
    graph = model.graph.clone()
    is_adapted = options.outputs or options.pin or options.pad_nms
    notes = [*model.notes, *(lower.adapt(graph, options) if is_adapted else ())]
    notes += _set_sizes(graph, _chosen_shapes(graph, options))
    standings, unasked = ask_support(graph, model, options) if support else (None, [])
    _free_copies(graph)
    _learn_shapes(graph)
    _free_copies(graph)
    if is_free := not all(is_static(tensor.shape) for tensor in graph.inputs):
        notes.append("FLOPs count each free size as 1; --shape sets the sizes.")
    flat = Graph(list(graph.walk()), graph.inputs, graph.outputs)
    rows = list(map(Row.of, list_layers(flat, {})))
    owners = {n: node.name for node in flat.nodes for body in node.bodies for n in body.nodes}
    for row, node in zip(rows, flat.nodes, strict=True):
        _add_details(row, node, digests)
        row.within = owners.get(node)
        if standings is not None:
            mark_support(row, standings)
    notes += unasked
    inputs, outputs = [port(t) for t in graph.inputs], [port(t) for t in graph.outputs]
    return Listing(
        str(model.path), AS_READ, inputs, outputs, rows, notes=notes, has_free_sizes=is_free
    )


def _free_copies(graph: Graph) -> None:
    """A graph is all cycles, so each copy keeps its 1 kB a node until a collection."""
    if len(graph.nodes) > MANY_NODES:
        gc.collect()


def _chosen_shapes(graph: Graph, options: Options) -> dict[str, Dims]:
    """The opt shapes of the inputs that --shape or --inputs speak of. Others stay free."""
    seen = Samples(options.inputs, graph.inputs, allow_nan=True).shapes()
    for name in options.shape.keys() - seen.keys():
        raise InputError(f"--shape names '{name}', but the model's inputs are: {', '.join(seen)}")
    spoken_of = [t for t in graph.inputs if t.name in options.shape or seen[t.name]]
    return corner(choose_profile(Graph(inputs=spoken_of), options.shape, seen, {})[0], "opt")


def _set_sizes(graph: Graph, shapes: dict[str, Dims]) -> list[str]:
    """Also shortens long names of sizes, which would fill the table, and returns notes on those."""
    sizes: dict[Any, Any] = {}
    for tensor in graph.inputs:
        sizes.update(zip(tensor.shape or (), shapes.get(tensor.name, ()), strict=False))
    free = dict.fromkeys(dim for t in graph.inputs for dim in t.shape or () if dim not in sizes)
    wordy = [dim for dim in free if len(str(dim)) > LONGEST_SIZE_NAME]
    sizes |= {dim: named(f"#{number}") for number, dim in enumerate(wordy)}
    for tensor in graph.inputs:
        known = tensor.shape and tuple(sizes.get(dim, dim) for dim in tensor.shape)
        tensor.shape = shapes.get(tensor.name, known)
    return [f"The size {sizes[dim]} is the model's {dim}." for dim in wordy]


def _learn_shapes(graph: Graph) -> None:
    """Inference needs the newest opset, so it runs on a copy."""
    twins: dict[Any, Any] = {}
    upgrade(graph.clone(twins))
    for tensor, twin in twins.items():
        if isinstance(tensor, Variable):
            tensor.dtype, tensor.shape = twin.dtype, twin.shape


def optimized(model: Model, options: Options, digests: bool) -> Listing:
    with Worker(choose_runtime(options.runtime)) as worker:
        result = pipeline.optimize(model, options, worker, Progress())
    listing = listing_of(result.record, str(model.path), OPTIMIZED)
    for row, node in zip(listing.layers, result.graph.nodes, strict=True):
        _add_details(row, node, digests)
    kept = {name for node in result.graph.walk() for name in node.origin}
    read = dict.fromkeys(name for node in model.graph.walk() for name in node.origin)
    listing.removed = [name for name in read if name not in kept]
    return listing


def _add_details(row: Row, node: Node, digests: bool) -> None:
    steps = steps_of(node)
    for step in steps:
        prefix = f"{step.kind.rpartition('.')[2]}." if len(steps) > 1 else ""
        row.attributes |= {prefix + key: _shown(value) for key, value in step.attrs.items()}
    if digests:
        arrays = [tensor.values for tensor in node.inputs if isinstance(tensor, Constant)]
        arrays += [
            np.asarray(value)
            for step in steps
            for value in step.attrs.values()
            if isinstance(value, np.ndarray)
            or (isinstance(value, list) and value[MOST_SHOWN_VALUES:])
        ]
        row.weights = _digest(arrays)


def _shown(value: Any) -> str:
    if isinstance(value, Graph):
        return f"a subgraph of {len(value.nodes)} layers"
    if isinstance(value, np.ndarray):
        is_short = value.size <= MOST_SHOWN_VALUES
        return str(value.tolist()) if is_short else f"{value.dtype} {format_shape(value.shape)}"
    if isinstance(value, list | tuple):
        more = ["…"] if value[MOST_SHOWN_VALUES:] else []
        return f"[{', '.join([*map(_shown, value[:MOST_SHOWN_VALUES]), *more])}]"
    return f"{value:.7g}" if isinstance(value, float) else " ".join(str(value).split())


def _digest(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        plain = values.astype(str) if values.dtype == object else values
        digest.update(f"{values.dtype}{values.shape}".encode())
        digest.update(np.ascontiguousarray(plain).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
