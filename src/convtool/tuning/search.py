"""Tries each rule's other choices one at a time, then the gains together."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from convtool.engine import cuda
from convtool.errors import MachineError
from convtool.passes.schedule import ALL_RULES, Schedule
from convtool.transform import EIGHT_BITS
from convtool.tuning.file import Tuning
from convtool.tuning.trials import Trial, Trials

TUNABLE = [rule for rule in ALL_RULES.values() if rule.wins_on is not None]
NOISE = 0.005  # a smaller gain may be none
REBUILT = 1.05  # about how much slower an engine gets with more layers in fp32
FIRST_ROUND = 0.7  # of the time allowed


def search(default: Schedule, trials: Trials, on_progress: Callable[[float], None]) -> Tuning:
    start, seconds = time.monotonic(), default.target.options.tune_time
    first: list[Trial] = []
    pending = trials.start([default], on_start=first.append)
    changes = list(single_changes(default, first[0].applied))
    for done, change in enumerate(changes):
        pending += trials.start([default.with_choices(change)], start + FIRST_ROUND * seconds)
        on_progress(FIRST_ROUND * (done + 1) / len(changes))
    tried = [future.result() for future in pending]
    base = tried[0]
    if base.ms is None:
        raise MachineError(f"--tune needs an engine that runs on this GPU: {base.failure}")
    tried += trials.run(combinations(default, ranked(tried)), start + seconds)
    if default.target.options.precision == "auto" and default.target.precision == "fp16":
        # Candidates must not write the user's calibration file.
        options = replace(default.target.options, calibration=None)
        targets = [replace(default.target, precision=bits, options=options) for bits in EIGHT_BITS]
        tried += trials.run(map(Schedule, targets), start + seconds)
    best = ranked(tried)[0]
    return Tuning(
        cuda.require_gpu().name,
        trials.runtime.title,
        best.schedule.target.precision,
        {rule.name: best.schedule.choice(rule) for rule in TUNABLE},
        base.ms,
        best.ms or base.ms,
        [_described(trial) for trial in tried],
    )


def single_changes(default: Schedule, applied: frozenset[str]) -> Iterator[dict[str, int]]:
    """Switches first and other settings last, in case time runs out."""
    for rule in TUNABLE:
        if rule.name in applied or not default.is_on(rule):
            yield {rule.name: 0 if default.is_on(rule) else (rule.settings or [1])[0]}
    for rule in TUNABLE:
        yield from ({rule.name: setting} for setting in rule.settings[1:])


def ranked(tried: list[Trial]) -> list[Trial]:
    """Those that pass the gate and beat the first, fastest first; then the first itself."""
    base = tried[0]
    assert base.ms is not None

    def under(ms: float) -> list[Trial]:
        return sorted((t for t in tried if t.ms is not None and t.ms < ms), key=lambda t: t.ms or 0)

    faster = under(base.ms * (1 - NOISE))
    if base.is_accurate:
        return [*(trial for trial in faster if trial.is_accurate), base]
    # The first would be rebuilt with more precision, so a little slower is still a gain.
    sound = [trial for trial in under(base.ms * REBUILT) if trial.is_accurate]
    # If all fail, the build will give the winner more precision as well.
    as_good = [trial for trial in faster if (trial.error or 0) <= 1.2 * (base.error or 0)]
    return [*(sound or as_good), base]


def combinations(default: Schedule, gains: list[Trial]) -> list[Schedule]:
    """All gains together, then fewer, since a small one may be noise or clash with a larger."""
    choices: dict[str, int] = {}
    schedules = []
    for trial in gains:
        if trial.schedule.choices.keys() - choices:
            choices = {**trial.schedule.choices, **choices}
            schedules.append(default.with_choices(choices))
    return schedules[:0:-1]


def _described(trial: Trial) -> dict[str, Any]:
    error = trial.error if trial.error is None else min(trial.error, 1e9)  # JSON has no infinity
    figures = {"ms": trial.ms, "error": error, "failure": trial.failure}
    change = {"precision": trial.schedule.target.precision, "changes": dict(trial.schedule.choices)}
    return change | {name: value for name, value in figures.items() if value is not None}
