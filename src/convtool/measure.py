"""The jobs that need a GPU: loading, running, verifying and timing an engine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from convtool.accuracy.samples import Sample, Samples, generated, resized
from convtool.compiling import check_engine
from convtool.converters import read_model
from convtool.engine.runner import Engine
from convtool.engine.runtime import Runtime, choose_runtime
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import InputError, MachineError
from convtool.graph import sizes
from convtool.graph.ir import Variable
from convtool.graph.profile import corner
from convtool.options import Options, ShapeRange
from convtool.passes.rule import Target
from convtool.record import Check, Latency
from convtool.report.manifest import read_manifest
from convtool.source import prepare


def runtime_of(engine: Path, runtime: str | None = None) -> Runtime:
    """An engine loads only in the runtime that built it, which its manifest names."""
    manifest = None if runtime else read_manifest(engine)
    return choose_runtime(manifest["engine"]["runtime"] if manifest else runtime)


def load_engine(
    path: str | Path, runtime: str | None = None, allow_host_code: bool = False
) -> Engine:
    """Loads an engine into this process. With `allow_host_code`, the file may run its own code."""
    return Engine(runtime_of(Path(path), runtime), Path(path), allow_host_code)


@contextmanager
def worker_for(engine: Path, runtime: str | None = None) -> Iterator[Worker]:
    with Worker(runtime_of(engine, runtime)) as worker:
        try:
            yield worker
        except WorkerDied as death:
            raise MachineError(f"running {engine} failed: {death}") from None


def engine_inputs(
    worker: Worker, engine: Path, inputs: Any = None, shape: Mapping[str, Any] | None = None
) -> Iterator[Sample]:
    """The user's samples, or one of noise at the opt shape. `shape` overrides their shapes."""
    _, types, profile = worker.call("tasks.interface", engine)
    for name in (shape or {}).keys() - types:
        raise InputError(f"--shape names '{name}', but the engine's inputs are: {', '.join(types)}")
    asked = {name: ShapeRange.of(value).opt for name, value in (shape or {}).items()}
    tensors = [
        Variable(
            name,
            types[name],
            tuple(sizes.named("?", *span) for span in zip(low, high, strict=True)),
        )
        for name, (low, _, high) in profile.items()
    ]
    if inputs is None:
        yield generated(tensors, corner(profile, "opt") | asked)
    for sample in Samples(inputs, tensors, allow_nan=True).within(profile):
        yield resized(sample, {name: values.shape for name, values in sample.items()} | asked)


def run(
    engine: str | Path,
    inputs: Any = None,
    shape: Mapping[str, Any] | None = None,
    runtime: str | None = None,
) -> list[dict[str, np.ndarray]]:
    """The engine's outputs for each sample."""
    plan = Path(engine)
    with worker_for(plan, runtime) as worker:
        return worker.call("tasks.run", plan, list(engine_inputs(worker, plan, inputs, shape)))


def bench(
    engine: str | Path,
    inputs: Any = None,
    shape: Mapping[str, Any] | None = None,
    runs: int = 200,
    runtime: str | None = None,
) -> Latency:
    """The GPU's time for one run, on the first sample."""
    plan = Path(engine)
    with worker_for(plan, runtime) as worker:
        return worker.call(
            "tasks.latency", plan, next(engine_inputs(worker, plan, inputs, shape)), runs
        )


def verify(engine: str | Path, model: str | Path, **options: Any) -> Check:
    """Compares the engine with the model, on the samples and at the profile's min, opt and max."""
    plan, manifest = Path(engine), read_manifest(Path(engine))
    with worker_for(plan, options.get("runtime")) as worker:
        _, types, profile = worker.call("tasks.interface", plan)
        read = read_model(Path(model))
        chosen = Options(
            **{
                **options,
                "shape": profile | dict(options.get("shape") or {}),
                "allow_io_cast": True,
            }
        )
        if not types.keys() <= {tensor.name for tensor in read.graph.inputs}:
            raise InputError(f"{engine} was not built from {model}: their inputs differ")
        source = prepare(read, chosen, Target(worker.runtime.name, options=chosen))
        source.thorough = True
        tolerance = chosen.tolerance_for(manifest["precision"] if manifest else "fp32")
        return check_engine(worker, plan, source.reference, tolerance)
