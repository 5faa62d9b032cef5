"""Builds an engine, checks it on the GPU, and builds a safer one for as long as that fails."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from convtool.compiling import check_engine, compile_engine
from convtool.engine.worker import Worker, WorkerDied
from convtool.errors import MachineError
from convtool.passes import speed
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Reduced
from convtool.progress import Progress
from convtool.record import Check, Record
from convtool.source import Source
from convtool.transform import EIGHT_BITS, Optimized, finish, rewrite, set_precision

# For each rebuild of an engine that failed on the GPU, the share of its error that may remain.
MOST_REMAINING = (0.6, 0.6, 0.4, 0.1)
GROSS_ERROR = 0.2  # more likely a fault in the runtime than rounding
Attempt = tuple[Optimized, Check | None]  # with its check on the GPU, if it got that far


@dataclass
class Builds:
    """Each attempt writes its engine to `plan`, unless a check on the CPU has failed."""

    source: Source
    record: Record
    worker: Worker
    progress: Progress
    plan: Path

    def until_accurate(self, exact: Rewritten, reduced: Reduced) -> Optimized:
        tf32 = exact.schedule.target.options.tf32
        result, on_gpu = self._attempt(exact, reduced, tf32)
        if on_gpu and _is_gross(on_gpu):
            result, on_gpu = self._without_speed_rewrites(result, on_gpu) or (result, on_gpu)
        for most in MOST_REMAINING:
            is_fp32 = result.reduced.check is None
            if not on_gpu or on_gpu.passed or (is_fp32 and not tf32):
                break
            remedy = "without TF32" if is_fp32 else "with more layers in higher precision"
            self.record.notes.append(_rebuilt(on_gpu, remedy))
            tf32 = tf32 and not is_fp32 and most != MOST_REMAINING[-1]
            missed_by = min(on_gpu.error / on_gpu.tolerance, 10)
            reduced = self._precision(result.exact, result.reduced, min(0.9 / missed_by, most))
            result, on_gpu = self._attempt(result.exact, reduced, tf32)
        is_unchecked = self.source.gpu_decides and result.record.engine and not on_gpu
        return self._by_estimate(result, tf32) if is_unchecked else result

    def _without_speed_rewrites(self, result: Optimized, failed: Check) -> Attempt | None:
        """None if they are not to blame."""
        schedule = result.exact.schedule
        if speed.NAMES.isdisjoint(result.exact.counts) or schedule.target.precision in EIGHT_BITS:
            return None
        plain = rewrite(self.source, schedule.without(*speed.NAMES), self.progress)
        second, on_gpu = self._attempt(plain, self._precision(plain), schedule.target.options.tf32)
        if not on_gpu or _is_gross(on_gpu):
            return None
        for record in (self.record, second.record):
            record.notes.append(_rebuilt(failed, "without the rewrites for speed"))
        return second, on_gpu

    def _by_estimate(self, result: Optimized, tf32: bool) -> Optimized:
        """This GPU cannot run the engine, so the CPU's estimate decides after all."""
        before = result.reduced
        if before.precision != "fp16":
            return result
        self.source.gpu_decides = False
        self.record.notes.append(result.record.notes[-1])
        cautious = self._precision(result.exact, before)
        is_same = (cautious.kept, cautious.bears_tf32 and tf32) == (before.kept, before.bears_tf32)
        return result if is_same else self._attempt(result.exact, cautious, tf32)[0]

    def _precision(
        self, exact: Rewritten, earlier: Reduced | None = None, remaining: float = 1
    ) -> Reduced:
        with self.progress.stage("setting precision"):
            return set_precision(self.source, exact, earlier, remaining)

    def _attempt(self, exact: Rewritten, reduced: Reduced, tf32: bool) -> Attempt:
        reduced = replace(reduced, bears_tf32=tf32 and reduced.bears_tf32)
        source, result = self.source, finish(self.source, exact, reduced, self.record)
        if not all(check.passed for check in result.record.checks):
            return result, None
        options = replace(exact.schedule.target.options, tf32=reduced.bears_tf32)
        with self.progress.stage("building") as on_progress:
            within = () if options.inputs is None else source.samples.within(source.profile)
            samples = list(islice(within, 64))
            result.record.origins = result.exported.origins
            result.record.engine = compile_engine(
                self.worker,
                result.exported,
                source.profile,
                samples,
                options,
                self.plan,
                on_progress,
            )
        return result, self._check_on_gpu(result) if source.gpu_decides else None

    def _check_on_gpu(self, result: Optimized) -> Check | None:
        options, record = result.exact.schedule.target.options, result.record
        tolerance = self.source.tolerance_for(options, record.precision)
        try:
            with self.progress.stage("checking on the GPU"):
                check = check_engine(self.worker, self.plan, self.source.reference, tolerance)
        except (MachineError, WorkerDied) as error:
            cause = str(error).replace(str(self.plan), "it")
            record.notes.append(f"The engine was not checked on this GPU: {cause}")
            return None
        record.checks.append(check)
        return check


def _is_gross(check: Check) -> bool:
    return not check.passed and check.error > GROSS_ERROR


def _rebuilt(failed: Check, remedy: str) -> str:
    return f"The GPU's error was {failed.error:.2g}, so it was rebuilt {remedy}."
