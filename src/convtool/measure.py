"""The jobs that need a GPU: loading, running, verifying and timing an engine."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from convtool.accuracy.samples import Sample, Samples, generated, resized
from convtool.compiling import check_engine
from convtool.converters import read_model
from convtool.engine.runner import Engine
from convtool.engine.runtime import Runtime, choose_runtime
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import GateError, InputError, MachineError
from convtool.files import staged
from convtool.graph import sizes
from convtool.graph.ir import Variable
from convtool.graph.model import Model
from convtool.graph.profile import corner
from convtool.options import Dims, Options, Profile
from convtool.passes.rule import Target
from convtool.record import Check, Latency
from convtool.report.manifest import read_manifest
from convtool.source import Source, prepare

MOST_RUNS = 1_000_000


def runtime_of(engine: Path, runtime: str | None = None) -> Runtime:
    """An engine loads only in the runtime that built it, which its manifest names."""
    manifest = None if runtime else read_manifest(engine)
    name = manifest["engine"]["runtime"] if manifest else runtime
    return choose_runtime(Options(runtime=name).runtime)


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
    worker: Worker, engine: Path, inputs: Any = None, shape: Any = None
) -> Iterator[Sample]:
    """The user's samples, or one of noise at the opt shape. `shape` overrides their shapes."""
    _, types, profile = worker.call("tasks.interface", engine)
    return feed(types, profile, inputs, shape)


def feed(
    types: Mapping[str, np.dtype], profile: Profile, inputs: Any, shape: Any
) -> Iterator[Sample]:
    asked = corner(_narrowed(profile, shape), "opt")
    tensors = _tensors(types, profile)
    if inputs is None:
        yield generated(tensors, corner(profile, "opt") | asked)
    for sample in Samples(inputs, tensors, allow_nan=True).within(profile):
        yield resized(sample, {name: values.shape for name, values in sample.items()} | asked)


def _tensors(types: Mapping[str, np.dtype], profile: Profile) -> list[Variable]:
    return [
        Variable(name, types[name], tuple(map(sizes.named, "?" * len(low), low, high)))
        for name, (low, _, high) in profile.items()
    ]


def _narrowed(profile: Profile, shape: Any) -> Profile:
    """The shapes that were asked for, provided that the engine takes them."""
    asked = dict(Options.of({"shape": shape}).shape)
    for name, wanted in asked.items():
        if name not in profile:
            raise InputError(
                f"--shape names '{name}', but the engine's inputs are: {', '.join(profile)}"
            )
        low, _, high = profile[name]
        bounds = zip(low, wanted.min, wanted.max, high, strict=False)
        if len(low) != len(wanted.min) or not all(a <= b <= c <= d for a, b, c, d in bounds):
            raise InputError(f"--shape {name}={wanted} is outside the engine's {profile[name]}")
    return asked


def run(
    engine: str | Path,
    inputs: Any = None,
    shape: Any = None,
    runtime: str | None = None,
) -> list[Sample]:
    """The engine's outputs for each sample. A batch that is too large runs in parts."""
    plan = Path(engine)
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs  # it is read twice
    with worker_for(plan, runtime) as worker:
        _, types, profile = worker.call("tasks.interface", plan)
        results = [
            worker.call("tasks.run", plan, [sample])[0]
            for sample in feed(types, profile, inputs, shape)
        ]
    if inputs is None or shape or not profile:
        return results
    given = Samples(inputs, _tensors(types, profile), allow_nan=True).shapes()
    return list(rejoined(results, given, profile))


def rejoined(
    results: Sequence[Sample], given: Mapping[str, Sequence[Dims]], profile: Profile
) -> Iterator[Sample]:
    """Undoes the splitting and repeating of batches, where the outputs have a row per input row."""
    pending = iter(results)
    for shapes in zip(*given.values(), strict=True):
        misfits = [
            (shape[0], low[0], high[0])
            for shape, (low, _, high) in zip(shapes, map(profile.__getitem__, given), strict=True)
            if len(shape) > 1 and not low[0] <= shape[0] <= high[0]
        ]
        if not misfits:
            yield next(pending)
            continue
        count, least, most = misfits[0]
        parts = list(islice(pending, math.ceil(count / most)))
        rows = [max(min(most, count - start), least) for start in range(0, count, most)]
        if all(
            values.shape == (size, *parts[0][name].shape[1:])
            for part, size in zip(parts, rows, strict=True)
            for name, values in part.items()
        ):
            yield {name: np.concatenate([p[name] for p in parts])[:count] for name in parts[0]}
        else:
            yield from parts


def save_outputs(path: Path, outputs: Sample) -> None:
    """Writes a .npz. np.savez would take an output named `file` for its own argument."""
    with staged(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, values in outputs.items():
            # NumPy's format has no bf16 or fp8.
            plain = values if values.dtype.isbuiltin == 1 else values.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, plain)


def bench(
    engine: str | Path,
    inputs: Any = None,
    shape: Any = None,
    runs: int = 200,
    runtime: str | None = None,
) -> Latency:
    """The GPU's time for one run, on the first sample."""
    if not 1 <= runs <= MOST_RUNS:
        raise InputError(f"runs must be from 1 to {MOST_RUNS:,}, not {runs}")
    plan = Path(engine)
    with worker_for(plan, runtime) as worker:
        return worker.call(
            "tasks.latency", plan, first(engine_inputs(worker, plan, inputs, shape)), runs
        )


def first(samples: Iterator[Sample]) -> Sample:
    for sample in samples:
        return sample
    raise InputError("the inputs hold no sample")


def verify(engine: str | Path, model: Model | str | Path, **options: Any) -> Check:
    """Compares the engine with the model, on the samples and at the profile's min, opt and max.

    `outputs`, `pin` and `pad_nms` come from the manifest unless they are given. The check says
    whether it passed; GateError means that there was nothing to compare.
    """
    plan, manifest = Path(engine), read_manifest(Path(engine)) or {}
    recorded = manifest.get("adapted", {})
    chosen = Options.of(options | {name: options.get(name) or recorded[name] for name in recorded})
    with worker_for(plan, chosen.runtime) as worker:
        worker.start()  # TensorRT loads while the model is read
        read = model if isinstance(model, Model) else read_model(Path(model))
        _, _, profile = worker.call("tasks.interface", plan)
        outputs = worker.call("describe.outputs", plan)
        chosen = replace(
            chosen, shape=profile | _narrowed(profile, chosen.shape), allow_io_cast=True
        )
        source = source_behind(plan, outputs, read, chosen, worker.runtime.name)
        tolerance = source.tolerance_for(chosen, manifest.get("precision", "fp32"))
        return check_engine(worker, plan, source.reference, tolerance)


def source_behind(
    plan: Path, outputs: Sequence[str], model: Model, options: Options, runtime: str
) -> Source:
    """The model as the engine's build saw it. `options.shape` names each of the engine's inputs."""

    def require_same(kind: str, of_engine: Any, of_model: Any) -> None:
        if set(of_engine) != set(of_model):
            raise InputError(
                f"{plan} has the {kind} {', '.join(of_engine)}, but {model.path} has "
                f"{', '.join(of_model)}. If it was built from this model with --outputs, --pin or "
                "--pad-nms, pass them here too."
            )

    inputs = [tensor.name for tensor in model.graph.inputs if tensor.name not in options.pin]
    if not options.outputs or not options.shape.keys() <= set(inputs):  # a cut may drop inputs
        require_same("inputs", options.shape, inputs)
    source = prepare(model, options, Target(runtime, options=options))
    require_same("inputs", options.shape, [tensor.name for tensor in source.graph.inputs])
    require_same("outputs", outputs, [tensor.name for tensor in source.graph.outputs])
    source.thorough = True
    if not source.reference.says_something:
        raise GateError("\n  ".join([f"{plan} could not be verified:", *source.reference.caveats]))
    return source
