"""read -> clean up -> fuse -> speed up -> lower -> set precision -> check -> build

passes/schedule.py lists the rules, and jobs.py applies the gates and publishes the files.
"""

from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from convtool import tuning
from convtool.compiling import ask_runtime, check_engine, compile_engine
from convtool.engine import cuda
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import MachineError
from convtool.graph.model import Model
from convtool.options import Options
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Reduced
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from convtool.progress import Progress
from convtool.record import Check, Record
from convtool.source import Source, prepare
from convtool.transform import EIGHT_BITS, Optimized, finish, rewrite, set_precision

# For each rebuild of an engine that failed on the GPU, the share of its error that may remain.
MOST_REMAINING = (0.6, 0.4, 0.1)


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

    def attempt(reduced: Reduced, tf32: bool) -> tuple[Optimized, Check | None]:
        tf32 = tf32 and reduced.bears_tf32
        result = finish(source, exact, replace(reduced, bears_tf32=tf32), record)
        if not all(check.passed for check in result.record.checks):
            return result, None
        return result, _compile(result, replace(options, tf32=tf32), worker, progress, plan)

    tf32 = options.tf32
    result, on_gpu = attempt(reduced, tf32)
    for most in MOST_REMAINING:
        is_fp32 = reduced.check is None
        if not on_gpu or on_gpu.passed or (is_fp32 and not tf32):
            break
        remedy = "without TF32" if is_fp32 else "with more layers in higher precision"
        record.notes.append(f"The GPU's error was {on_gpu.error:.2g}, so it was rebuilt {remedy}.")
        tf32 = tf32 and not is_fp32 and most != MOST_REMAINING[-1]
        missed_by = min(on_gpu.error / on_gpu.tolerance, 10)
        with progress.stage("setting precision"):
            reduced = set_precision(source, exact, reduced, min(0.9 / missed_by, most))
        result, on_gpu = attempt(reduced, tf32)
    if has_gpu and result.record.engine and not on_gpu and reduced.precision == "fp16":
        # This GPU cannot run the engine, so the CPU's estimate decides after all.
        source.gpu_decides, record.notes = False, [*record.notes, result.record.notes[-1]]
        with progress.stage("setting precision"):
            cautious = set_precision(source, exact, reduced)
        if (cautious.kept, cautious.bears_tf32) != (reduced.kept, reduced.bears_tf32):
            result = attempt(cautious, tf32)[0]
    if result.record.engine and options.precision in EIGHT_BITS and options.verify:
        result.record.notes += tuning.compare_with_half(result, worker, plan, progress)
    return result


def _compile(
    result: Optimized, options: Options, worker: Worker, progress: Progress, plan: Path
) -> Check | None:
    """Builds the engine, and checks it if this machine can run it."""
    source, record = result.source, result.record
    with progress.stage("building") as on_progress:
        samples = (
            []
            if options.inputs is None
            else list(islice(source.samples.within(source.profile), 64))
        )
        record.origins = result.exported.origins
        record.engine = compile_engine(
            worker, result.exported, source.profile, samples, options, plan, on_progress
        )
    if not source.gpu_decides:
        return None
    try:
        with progress.stage("checking on the GPU"):
            check = check_engine(
                worker, plan, source.reference, source.tolerance_for(options, record.precision)
            )
    except (MachineError, WorkerDied) as error:
        cause = str(error).replace(str(plan), "it")
        record.notes.append(f"The engine was not checked on this GPU: {cause}")
        return None
    record.checks.append(check)
    return check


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
