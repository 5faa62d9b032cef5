"""Marks each layer native, lowered or unsupported, without reading the weights."""

import numpy as np

from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import InputError, MachineError, UnbuildableError
from convtool.graph.infer import SMALL
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph
from convtool.graph.model import Model
from convtool.options import Options
from convtool.passes import lower
from convtool.passes.lower.support import LONGEST_VECTOR
from convtool.passes.upgrade import upgrade
from convtool.pipeline import target_for
from convtool.report.listing import Row
from convtool.source import prepare

_WORST_FIRST = ("unsupported", "lowered", "native")


def ask_support(
    graph: Graph, model: Model, options: Options
) -> tuple[dict[str, lower.Standing] | None, list[str]]:
    """The standing of each layer of `model` that is not native, or else notes on why not."""
    with Worker(choose_runtime(options.runtime)) as worker:
        target = target_for(options, worker)
        try:  # some lowerings need the bounds that a build gives to free sizes
            upgraded = prepare(model, options, target).graph
        except (InputError, UnbuildableError):
            upgrade(upgraded := graph.clone())
        _blank_weights(upgraded)
        try:
            return lower.standings(upgraded, target), []
        except (MachineError, WorkerDied) as error:
            return None, [f"The runtime could not be asked which layers it takes: {error}"]


def mark_support(row: Row, found: dict[str, lower.Standing]) -> None:
    standings = [found.get(name, lower.Standing()) for name in row.source]
    worst = min(standings, key=lambda standing: _WORST_FIRST.index(standing.status))
    row.support = worst.status
    row.notes += [f"{worst.status}: {worst.detail}"] if worst.detail else []


def _blank_weights(graph: Graph) -> None:
    """Lowering folds constants, which would read them. A weight's values decide nothing."""
    for tensor in {tensor for node in graph.walk() for tensor in node.inputs}:
        most = SMALL if tensor.dtype in FLOAT_TYPES else LONGEST_VECTOR
        if isinstance(tensor, Constant) and tensor.values.size > most:
            tensor.values = np.broadcast_to(np.array(2).astype(tensor.dtype), tensor.shape)
