"""The jobs behind `build` and `optimize`: run the pipeline, apply the gates, publish the files."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convtool import gates
from convtool.cache import BuildCache
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import ConvtoolError, InputError, MachineError
from convtool.files import NO_ROOM, check_outputs, refuse_clashes, writing
from convtool.job import Job
from convtool.model_paths import locate
from convtool.options import Options, as_path
from convtool.progress import Listener, Progress
from convtool.publication import Publication
from convtool.record import Record
from convtool.report.manifest import read_report, to_json
from convtool.report.outcome import Outcome
from convtool.report.text import has_run
from convtool.report.writing import report_paths, write_reports

if TYPE_CHECKING:
    from convtool.graph.model import Model


def load(path: str | Path) -> "Model":
    """Reads a model, for use in several builds."""
    from convtool.converters import read_model

    return read_model(as_path(path))


def optimize(
    model: "Model | str | Path",
    output: str | Path,
    *,
    on_progress: Listener | None = None,
    **options: Any,
) -> Record:
    """Writes the graph that `build` would build, as standard ONNX."""
    return _record(run(_job(model, as_path(output), options, makes_engine=False), on_progress))


def build(
    model: "Model | str | Path",
    output: str | Path | None = None,
    *,
    on_progress: Listener | None = None,
    **options: Any,
) -> Record:
    """Writes an engine, and its manifest beside it. The options are the command line's flags."""
    engine = None if output is None else as_path(output)
    return _record(run(_job(model, engine, options, makes_engine=True), on_progress))


def _job(model: Any, output: Path | None, options: dict[str, Any], makes_engine: bool) -> Job:
    source = model if hasattr(model, "files") else as_path(model)
    return Job.single(source, output, Options.of(options), makes_engine)


def _record(outcome: Outcome) -> Record:
    if outcome.error:
        raise outcome.error
    assert outcome.record
    return outcome.record


def run(job: Job, on_progress: Listener | None = None) -> Outcome:
    """Does a job on its own and writes its reports, whatever the outcome."""
    reports = report_paths(job.options)
    refuse_clashes([*job.outputs(), *reports], job.inputs())
    check_outputs(reports)
    outcome = attempt(job, on_progress, timed=bool(job.options.report))
    try:
        write_reports([outcome], job.options)
    except ConvtoolError as error:
        if outcome.error is None:
            outcome.error = error
        elif str(outcome.error) != str(error):
            outcome.error.add_note(str(error))
    return outcome


def attempt(job: Job, on_progress: Listener | None = None, timed: bool = False) -> Outcome:
    """An error becomes part of the outcome. `timed` asks for a latency that no gate needs."""
    outcome, start = Outcome(job.name, job.output), time.perf_counter()
    try:
        with (
            Publication(job.output, job.manifest) as publication,
            Worker(choose_runtime(job.options.runtime)) as worker,
        ):
            _Attempt(job, outcome, publication, worker, Progress(on_progress)).complete(timed)
    except WorkerDied as death:
        outcome.error = MachineError(f"the build stopped: {death}")
    except Exception as error:
        is_full = isinstance(error, OSError) and error.errno in NO_ROOM
        outcome.error = MachineError(f"the disk is full: {error}") if is_full else error
    outcome.seconds = time.perf_counter() - start
    return outcome


def _find_gpu() -> object:
    from convtool.engine import cuda  # slow enough to be worth importing while files are hashed

    return cuda.find_gpu()


class _Attempt:
    def __init__(
        self, job: Job, outcome: Outcome, drafts: Publication, worker: Worker, progress: Progress
    ) -> None:
        self.job, self.options, self.outcome = job, job.options, outcome
        self.drafts, self.worker, self.progress = drafts, worker, progress
        # What a cache entry may hold, by role. Taken now, before any of it has been written.
        self.by_products = job.by_products()
        self.products = {"engine": job.output} | self.by_products
        if job.options.save_onnx:
            self.products["onnx"] = job.options.save_onnx
        self.outputs = [*job.outputs(), *report_paths(job.options)]
        self.inputs = job.inputs()

    def complete(self, timed: bool) -> None:
        cache = self._prepare()
        baseline = self._baseline()
        record = self.outcome.record = self._from_cache(cache) or self._from_model(cache)
        is_gated = self.options.max_latency is not None or bool(baseline and baseline.latency)
        wants_latency = is_gated or (timed and has_run(record) and record.latency is None)
        no_latency = self._time(record) if wants_latency else ""
        self.outcome.verdicts = gates.judge(record, self.options, baseline, no_latency)
        if self.job.manifest:
            with writing(self.job.manifest):
                self.drafts.draft(self.job.manifest).write_text(to_json(record))
        # Even an engine that is too large or slow is kept, since the gates are no part of the key.
        if cache and not self.outcome.cached and all(check.passed for check in record.checks):
            cache.store(record, self._cacheable())
        gates.enforce(self.outcome.verdicts)
        refuse_clashes(self.drafts.written, [*self.inputs, *self.outcome.model_files])
        self.drafts.commit()

    def _prepare(self) -> BuildCache | None:
        """Refuses whatever can be refused before the long work."""
        job, options = self.job, self.options
        paths = locate(job.model) if isinstance(job.model, Path) else None
        check_outputs(self.outputs, self.inputs)
        if not job.makes_engine:
            for name in ("max_engine_size", "max_latency", "baseline"):
                if getattr(options, name) is not None:
                    flag = name.replace("_", "-")
                    raise InputError(f"--{flag} judges an engine, and `optimize` builds none")
            return None
        (runtime := self.worker.runtime).require()
        if paths is None or not options.cache:  # a loaded model may have been edited
            return None
        return BuildCache(paths, options, self.by_products, lambda: (runtime, _find_gpu()))

    def _baseline(self) -> Record | None:
        records = read_report(self.options.baseline) if self.options.baseline else {}
        if len(records) == 1 and not self.job.in_project:  # the model may have been renamed
            return next(iter(records.values()))
        return records.get(self.job.name) or records.get(None)

    def _note_model_files(self, files: list[Path]) -> None:
        self.outcome.model_files = files
        refuse_clashes(self.outputs, files)

    def _from_cache(self, cache: BuildCache | None) -> Record | None:
        entry = cache and cache.find(self.products.keys() - self.by_products)
        if not entry:
            return None
        self._note_model_files(entry.weight_files)
        if record := entry.restore(self.products, self.drafts.draft):
            assert isinstance(self.job.model, Path)
            self.outcome.cached, record.model = True, locate(self.job.model).graph.name
        return record

    def _start_worker(self) -> None:
        if self.options.plugins:
            from convtool.engine.plugins import worker_environment

            self.worker.environment = worker_environment(self.worker.runtime)
        self.worker.start()

    def _from_model(self, cache: BuildCache | None) -> Record:
        job, options = self.job, self.options
        with self.progress.stage("loading"):
            if job.makes_engine or options.plugins:
                self._start_worker()
            from convtool import pipeline  # while the worker loads TensorRT

            model = load(job.model) if isinstance(job.model, Path) else job.model
            self._note_model_files(model.files)
            if cache:
                cache.was_read(model.files)
        if job.makes_engine:
            plan = self.drafts.draft(job.output)
            result = pipeline.build(model, options, self.worker, self.progress, plan)
        else:
            result = pipeline.optimize(model, options, self.worker, self.progress)
        if all(check.passed for check in result.record.checks):
            for path in filter(None, [None if job.makes_engine else job.output, options.save_onnx]):
                with self.progress.stage("saving"), self.drafts.drafting(path) as draft:
                    result.exported.save(draft)
        return result.record

    def _cacheable(self) -> dict[str, Path]:
        drafts = self.drafts.written
        files = {role: drafts[path] for role, path in self.products.items() if path in drafts}
        if drafts.keys() - {*self.products.values(), self.job.manifest}:
            del files["onnx"]  # over 2 GB it has a weights file, and that one's name inside
        return files | {role: path for role, path in self.by_products.items() if path.is_file()}

    def _time(self, record: Record) -> str:
        """Measures the latency at the opt shape, or returns why that is impossible."""
        record.latency = None
        if record.engine is None:
            return "no engine was built"
        if _find_gpu() is None:
            return "this machine has no NVIDIA GPU"
        self._start_worker()
        from convtool.measure import engine_inputs

        plan, shapes = self.drafts.draft(self.job.output), {p.name: p.shape for p in record.inputs}
        try:
            with self.progress.stage("timing"):
                sample = next(engine_inputs(self.worker, plan, self.options.inputs, shapes))
                record.latency = self.worker.call("tasks.latency", plan, sample)
        except (MachineError, WorkerDied) as error:
            return str(error).replace(str(plan), "the engine")
        return ""
