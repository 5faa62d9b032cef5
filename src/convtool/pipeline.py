"""read -> clean up -> fuse -> speed up -> lower -> set precision -> check -> build

passes/schedule.py lists the rules, and jobs.py applies the gates and publishes the files.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from convtool import tuning
from convtool.compiling import ask_runtime
from convtool.engine import cuda
from convtool.engine.worker import Worker
from convtool.graph.model import Model
from convtool.options import Options
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Reduced
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from convtool.progress import Progress
from convtool.rebuilding import Builds
from convtool.record import Record
from convtool.source import Source, prepare
from convtool.transform import EIGHT_BITS, Optimized, finish, rewrite, set_precision


def target_for(options: Options, worker: Worker) -> Target:
    provable = options.inputs is not None and options.verify
    precision = {"auto": "fp16" if provable else "fp32"}.get(options.precision, options.precision)
    refusals = partial(ask_runtime, worker) if worker.runtime.is_installed else None
    return Target(worker.runtime.name, precision, options, refusals)


def optimize(model: Model, options: Options, worker: Worker, progress: Progress) -> Optimized:
    return finish(*_reduced(model, options, worker, progress))


def _reduced(
    model: Model, options: Options, worker: Worker, progress: Progress, gpu_decides: bool = False
) -> tuple[Source, Rewritten, Reduced, Record]:
    target = target_for(options, worker)
    with progress.stage("reading"):
        source = replace(prepare(model, options, target), gpu_decides=gpu_decides)
    record = _new_record(model, options, source.notes, progress)
    with progress.stage("checking"):
        is_unproven = options.precision == "auto" and not (
            target.precision == "fp16" and source.reference.is_proof
        )
    if is_unproven:
        target = replace(target, precision="fp32")
        record.notes.append(
            "fp16 is faster: pass --inputs with real samples that prove it, or --precision fp16."
        )
    schedule, timed = tuning.choose(source, Schedule(target), worker, record, progress)
    exact = rewrite(source, schedule, progress)
    with progress.stage("setting precision"):
        return source, exact, set_precision(source, exact, timed), record


def build(
    model: Model, options: Options, worker: Worker, progress: Progress, plan: Path
) -> Optimized:
    """Writes the engine to `plan`, unless a check on the CPU has failed already."""
    has_gpu = options.verify and cuda.find_gpu() is not None
    source, exact, reduced, record = _reduced(model, options, worker, progress, has_gpu)
    result = Builds(source, record, worker, progress, plan).until_accurate(exact, reduced)
    if result.record.engine and options.precision in EIGHT_BITS and options.verify:
        result.record.notes += tuning.compare_with_half(result, worker, plan, progress)
    return result


def _new_record(model: Model, options: Options, notes: list[str], progress: Progress) -> Record:
    pin = {
        name: v if isinstance(v, str) else str(v) if isinstance(v, Path) else np.asarray(v).tolist()
        for name, v in options.pin.items()
    }
    adapted = {"outputs": list(options.outputs), "pin": pin, "pad_nms": options.pad_nms}
    return Record(
        model.path.name,
        adapted={name: value for name, value in adapted.items() if value},
        nodes_read=len(model.graph.nodes),
        notes=list(notes),
        seconds=progress.seconds,
    )
