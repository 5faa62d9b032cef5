"""Builds candidate engines side by side, checks each on the GPU, and times one at a time."""

import math
import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from convtool.accuracy.samples import generated, resized
from convtool.compiling import check_engine, compile_engine
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import ConvtoolError
from convtool.graph.composite import label
from convtool.graph.export import Exported
from convtool.graph.profile import corner
from convtool.passes.exact import rewrite_exactly
from convtool.passes.precision.mixed import Reduced
from convtool.passes.reduce import approximate, to_half_like
from convtool.passes.schedule import Schedule
from convtool.source import Source
from convtool.transform import export_for, set_precision

MOST_WORKERS = 6
RUNS = 60


@dataclass
class Trial:
    schedule: Schedule
    applied: frozenset[str] = frozenset()  # the rules that matched
    ms: float | None = None
    error: float | None = None
    tolerance: float = math.inf
    failure: str | None = None
    tf32: bool = True

    @property
    def is_accurate(self) -> bool:
        return self.error is None or self.error <= self.tolerance


class Trials:
    def __init__(self, source: Source, like: Worker) -> None:
        self.source, self.runtime = source, like.runtime
        shapes, sample = (
            corner(source.profile, "opt"),
            next(source.samples.within(source.profile), None),
        )
        self.inputs = resized(sample, shapes) if sample else generated(source.graph.inputs, shapes)
        count = min(max((os.cpu_count() or 1) // 2, 1), MOST_WORKERS)
        self._workers = [Worker(like.runtime) for _ in range(count)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._pool = ThreadPoolExecutor(count)
        self._room = threading.Semaphore(count + 1)  # bounds the copies of the weights
        self._seen: set[Any] = set()
        self.first_half: Reduced | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._pool.shutdown()
        for worker in self._workers:
            worker.close()

    def run(self, schedules: Iterable[Schedule], deadline: float = math.inf) -> list[Trial]:
        return [future.result() for future in self.start(schedules, deadline)]

    def start(
        self,
        schedules: Iterable[Schedule],
        deadline: float = math.inf,
        on_start: Callable[[Trial], None] | None = None,
    ) -> list[Future[Trial]]:
        """Leaves out schedules that give a graph already tried, and all after the deadline."""
        started = []
        for schedule in schedules:
            if time.monotonic() > deadline:
                break
            trial = Trial(schedule)
            try:
                exported = self._graph_for(trial)
            except ConvtoolError as error:
                if not self._seen:
                    raise
                exported, trial.failure = None, str(error)
            if exported or trial.failure:
                self._room.acquire()
                started.append(self._pool.submit(self._measure, trial, exported))
                if on_start:
                    on_start(trial)
        return started

    def _graph_for(self, trial: Trial) -> Exported | None:
        schedule, source = trial.schedule, self.source
        precision, is_first = schedule.target.precision, not self._seen
        exact = rewrite_exactly(source.graph, schedule)
        graph, approximations = (
            approximate(exact, schedule) if precision != "fp32" else (exact.graph, {})
        )
        trial.applied = frozenset([*exact.counts, *approximations])
        outline = [
            (label(node), node.output.shape, repr(node.attrs.get("perm"))) for node in graph.walk()
        ]
        fingerprint = precision, frozenset(approximations), str(outline)
        if fingerprint in self._seen:
            return None
        self._seen.add(fingerprint)
        if self.first_half and self.first_half.precision == precision:
            reduced = to_half_like(graph, self.first_half)
        else:
            reduced = set_precision(source, exact)
        trial.tf32 = reduced.bears_tf32
        if is_first and precision in ("fp16", "bf16"):
            self.first_half = reduced
        return export_for(schedule.target, reduced.graph, reduced.bears_tf32)

    def _measure(self, trial: Trial, exported: Exported | None) -> Trial:
        worker, source, target = self._idle.get(), self.source, trial.schedule.target
        options = replace(target.options, tf32=trial.tf32)
        try:
            with tempfile.TemporaryDirectory(prefix="convtool-") as folder:
                plan = Path(folder, "candidate.engine")
                if exported:
                    compile_engine(worker, exported, source.profile, [self.inputs], options, plan)
                    if options.verify:
                        trial.tolerance = source.tolerance_for(options, target.precision)
                        trial.error = check_engine(
                            worker, plan, source.reference, trial.tolerance
                        ).error
                    trial.ms = worker.call("tasks.latency", plan, self.inputs, RUNS).median_ms
        except (ConvtoolError, WorkerDied) as error:
            trial.failure = str(error)
        finally:
            self._idle.put(worker)
            self._room.release()
        return trial
