"""Builds a project's targets, several at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from convtool.engine import cuda
from convtool.errors import InputError
from convtool.files import check_outputs, refuse_clashes
from convtool.job import Job
from convtool.options import as_path
from convtool.project.child import Child
from convtool.project.reading import FILE_NAME, Project, read_project
from convtool.report.outcome import Outcome
from convtool.report.writing import REPORTS, report_paths, write_reports

TargetListener = Callable[[str, str, float | None], None]  # the target, its stage, the part done


def build_project(
    path: str | Path = FILE_NAME,
    only: str | Sequence[str] = (),
    jobs: int = 1,
    *,
    on_progress: TargetListener | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
    **options: Any,
) -> list[Outcome]:
    """Builds all targets, or `only` these. A target that fails says so in its outcome."""
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"jobs must be a positive whole number, not {jobs!r}")
    project = read_project(as_path(path), options)
    chosen = project.select([only] if isinstance(only, str) else only)
    _check_files(project, chosen)
    reports = {name: getattr(project.reports, name) for name in REPORTS}
    chosen = [replace(job, options=replace(job.options, **reports)) for job in chosen]

    # Timings mean nothing while other builds use the GPU.
    alone = [job for job in chosen if jobs == 1 or (_is_timed(job) and cuda.find_gpu())]
    together = [job for job in chosen if job.name not in {other.name for other in alone}]
    done: dict[str, Outcome] = {}
    for group, width in [(together, jobs), (alone, 1)]:
        pool = _Pool(on_progress, timed=width == 1 and bool(project.reports.report))
        done |= pool.run(group, width, on_outcome)
    outcomes = [done[job.name] for job in chosen]
    write_reports(outcomes, project.reports)
    return outcomes


def _is_timed(job: Job) -> bool:
    return bool(job.options.tune or job.options.max_latency or job.options.baseline)


def _check_files(project: Project, chosen: Sequence[Job]) -> None:
    """No target may write another's files, though they may share a calibration or timing cache."""
    shared = {p for job in chosen for p in (job.options.calibration, job.options.timing_cache) if p}
    inputs = [project.path, *(path for job in project.jobs for path in job.inputs())]
    outputs = [path for job in chosen for path in job.outputs() if path not in shared]
    reports = report_paths(project.reports)
    refuse_clashes([*outputs, *reports], [*inputs, *shared])
    refuse_clashes(shared, [project.path])
    check_outputs(reports)


class _Pool:
    def __init__(self, on_progress: TargetListener | None, timed: bool) -> None:
        self._on_progress, self._timed = on_progress or (lambda *stage: None), timed
        self._children: list[Child] = []
        self._lock, self._is_stopped = threading.Lock(), False

    def _build(self, job: Job) -> Outcome:
        with self._lock:
            if self._is_stopped:
                raise KeyboardInterrupt
            self._children.append(child := Child(job, self._timed))
        return child.outcome(partial(self._on_progress, job.name))

    def run(
        self, jobs: Sequence[Job], width: int, on_outcome: Callable[[Outcome], None] | None
    ) -> dict[str, Outcome]:
        outcomes = {}
        with ThreadPoolExecutor(width) as threads:
            try:
                for future in as_completed([threads.submit(self._build, job) for job in jobs]):
                    outcome = future.result()
                    outcomes[outcome.name] = outcome
                    if on_outcome:
                        on_outcome(outcome)
            finally:
                with self._lock:
                    self._is_stopped = True
                    for child in self._children:
                        child.stop()
        return outcomes
