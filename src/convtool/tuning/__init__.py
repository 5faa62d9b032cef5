"""Choosing among rewrites that win on some GPUs and lose on others: by timing, or from a file."""

from dataclasses import asdict, replace
from pathlib import Path

from convtool.engine import cuda
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import MachineError
from convtool.passes.precision.mixed import Reduced
from convtool.passes.schedule import ALL_RULES, Schedule
from convtool.progress import Progress
from convtool.record import Record
from convtool.source import Source
from convtool.transform import EIGHT_BITS, Optimized
from convtool.tuning.file import read_tuning, write_tuning
from convtool.tuning.search import search
from convtool.tuning.trials import Trials


def choose(
    source: Source, default: Schedule, worker: Worker, record: Record, progress: Progress
) -> tuple[Schedule, Reduced | None]:
    """The schedule that --tune finds or --tuning replays; without either, the default.

    With --tune, also the choice of precisions that the candidates were timed with.
    """
    options, timed = default.target.options, None
    if options.tune:
        cuda.require_gpu("--tune times engines on one; --tuning FILE replays its choices without")
        with progress.stage("tuning") as on_progress, Trials(source, worker) as trials:
            tuning, timed = search(default, trials, on_progress), trials.first_half
        if options.tuning:
            write_tuning(options.tuning, tuning)
        record.notes.append(
            f"Tuned on the {tuning.gpu} over {len(tuning.trials)} engines: {tuning.best_ms:.3f} ms "
            f"against {tuning.default_ms:.3f} ms untuned."
        )
    elif options.tuning:
        tuning = read_tuning(options.tuning)
        record.notes.append(
            f"The rewrites follow {options.tuning}, tuned on the {tuning.gpu} "
            f"with {tuning.runtime} in {tuning.precision}."
        )
        if gone := sorted(tuning.choices.keys() - ALL_RULES.keys()):
            record.notes.append(f"This convtool has no rewrite named {', '.join(gone)}.")
    else:
        return default, None
    record.tuning = asdict(tuning)
    target = default.target
    if (
        options.precision == "auto"
        and target.precision == "fp16"
        and tuning.precision in EIGHT_BITS
    ):
        target = replace(target, precision=tuning.precision)
    return Schedule(target, tuning.choices), timed


def compare_with_half(
    result: Optimized, worker: Worker, plan: Path, progress: Progress
) -> list[str]:
    """A note on whether the 8-bit engine at `plan` beats fp16, if it has run on this machine."""
    precision, target = result.record.precision, result.exact.schedule.target
    if precision not in EIGHT_BITS or all(check.where == "CPU" for check in result.record.checks):
        return []
    with progress.stage("timing beside fp16"), Trials(result.source, worker) as trials:
        try:
            ms = worker.call("tasks.latency", plan, trials.inputs).median_ms
        except (MachineError, WorkerDied):
            return []
        (half,) = trials.run([Schedule(replace(target, precision="fp16"))])
    if half.ms is None:
        return []
    verdict = "slower" if ms > half.ms else "faster"
    return [f"On this GPU, {precision} is {verdict} than fp16: {ms:.3f} ms against {half.ms:.3f}."]
