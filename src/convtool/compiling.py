"""Hands a finished graph to the TensorRT worker, and checks the engine that comes back."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Sample
from convtool.engine.builder import BuildRequest
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import MachineError, UnbuildableError
from convtool.graph.export import Exported
from convtool.narrowing import explained
from convtool.options import Options, Profile, ShapeRange
from convtool.record import Check, EngineInfo

MOST_SHAPE_VALUES = 8
OUT_OF_MEMORY = re.compile("out.?of.?memory", re.IGNORECASE)  # as CUDA and TensorRT spell it


def ask_runtime(worker: Worker, models: list[bytes]) -> list[str | None]:
    """For each small model, why the runtime refuses it, or None. An abort is a refusal too."""
    try:
        return worker.call("support.refusals", models)
    except WorkerDied:
        return ["it aborts"] * len(models)


def compile_engine(
    worker: Worker,
    exported: Exported,
    profile: Profile,
    samples: Sequence[Sample],
    options: Options,
    plan: Path,
    on_progress: Callable[[float], None] | None = None,
) -> EngineInfo:
    operators = {node.op_type for node in exported.model.graph.node}
    with tempfile.TemporaryDirectory(prefix="convtool-") as folder:
        request = BuildRequest(
            Path(folder, "model.onnx"),
            plan,
            profile,
            _value_ranges(samples),
            options.target,
            options.workspace,
            options.opt_level,
            options.tf32,
            options.timing_cache,
            [name for name in options.plugins if f"Convtool{name.title()}" in operators],
        )
        exported.save_split(request.onnx)
        try:
            return worker.call("builder.build", request, on_progress=on_progress)
        except (UnbuildableError, WorkerDied) as failure:
            raise explained(failure, worker, request, exported.origins) from None


def _value_ranges(samples: Sequence[Sample]) -> Profile:
    ranges = {}
    for name, first in samples[0].items() if samples else ():
        seen = [sample[name].reshape(-1) for sample in samples]
        is_small = first.dtype.kind in "iub" and first.ndim < 2 and first.size <= MOST_SHAPE_VALUES
        if is_small and all(values.size == first.size for values in seen):
            corners = np.min(seen, axis=0), seen[0], np.max(seen, axis=0)
            ranges[name] = ShapeRange(*(tuple(map(int, corner)) for corner in corners))
    return ranges


def check_engine(worker: Worker, plan: Path, reference: Reference, tolerance: float) -> Check:
    """Raises MachineError if this machine cannot load the engine, or has no room to run it."""
    gpu = worker.call("tasks.interface", plan)[0]
    try:
        results = worker.call("tasks.run", plan, [case.inputs for case in reference.cases])
    except (MachineError, WorkerDied) as error:
        worker.close()  # after a fault in a kernel, every CUDA call of that process fails
        if OUT_OF_MEMORY.search(str(error)):
            raise
        return reference.failed_run(error, "engine", gpu, tolerance)
    ordered = ([result[name] for name in reference.outputs] for result in results)
    return reference.compare(ordered, "engine", gpu, tolerance)
