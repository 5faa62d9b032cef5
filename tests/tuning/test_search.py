"""The search alone, with a formula in place of building and timing."""

import json
import math
import time
from concurrent.futures import Future
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from convtool.engine import cuda
from convtool.errors import MachineError
from convtool.options import Options
from convtool.passes.rule import Target
from convtool.passes.schedule import ALL_RULES, Schedule
from convtool.tuning.search import TUNABLE, combinations, ranked, search, single_changes
from convtool.tuning.trials import Trial, Trials

TOLERANCE = 1e-2


def schedule(runtime="rtx", asked="fp16"):
    return Schedule(Target(runtime, "fp16", Options(precision=asked)))


class Formula:
    """`effects` gives, for a rule's choice or a precision, a factor on the time and an error."""

    runtime = SimpleNamespace(title="a runtime")
    run = Trials.run

    def __init__(self, effects, clash=(), on_trial=lambda: None):
        self.effects, self.clash, self.on_trial = effects, set(clash), on_trial

    def start(self, schedules, deadline=math.inf, on_start=lambda trial: None):
        futures = []
        for candidate in schedules:
            if time.monotonic() > deadline:
                break
            on_start(trial := self.trial(candidate))
            futures.append(Future())
            futures[-1].set_result(trial)
        return futures

    def trial(self, candidate):
        self.on_trial()
        facts = {candidate.target.precision, *((r.name, candidate.choice(r)) for r in TUNABLE)}
        found = [effect for fact, effect in self.effects.items() if fact in facts]
        applied = frozenset(fact[0] for fact in self.effects)
        if None in found:
            return Trial(candidate, applied, failure="it does not load")
        ms = math.prod(factor for factor, _ in found) * (2 if set() < self.clash <= facts else 1)
        return Trial(candidate, applied, ms, sum(error for _, error in found), TOLERANCE)


@pytest.fixture(autouse=True)
def some_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "require_gpu", lambda: cuda.Gpu("a GPU", "sm89", "13.0"))


def searched(effects, default=None, **options):
    """The result, and the choices in which it differs from the default."""
    default, progress = default or schedule(), []
    tuning = search(default, Formula(effects, **options), progress.append)
    assert progress == sorted(progress)
    assert 0 < progress[-1] <= 1
    assert list(tuning.choices) == [rule.name for rule in TUNABLE]
    json.dumps(asdict(tuning), allow_nan=False)
    return tuning, {n: c for n, c in tuning.choices.items() if c != default.choice(ALL_RULES[n])}


def test_gains_are_combined():
    effects = {
        ("pad_heads", 0): (0.9, 0),
        ("merge_siblings", 1): (0.8, 0),
        ("split_long_convs", 2): (0.7, 0),
        ("split_long_convs", 8): (0.5, 0),
        ("sink_transposes", 1): (1.1, 0),
    }
    tuning, changes = searched(effects)
    assert changes == {"pad_heads": 0, "merge_siblings": 1, "split_long_convs": 8}
    assert (tuning.default_ms, tuning.best_ms) == (1, pytest.approx(0.36))


def test_a_small_gain_that_clashes_with_a_larger_is_left_out():
    a, b, c = ("merge_siblings", 1), ("pad_heads", 0), ("sink_transposes", 1)
    assert searched({a: (0.7, 0), b: (0.8, 0), c: (0.9, 0)}, clash=[a, c])[1] == dict([a, b])


@pytest.mark.parametrize(
    "effect",
    [(0.999, 0), (0.5, 2 * TOLERANCE), (0.5, math.inf), None],
    ids=["noise", "inaccurate", "NaN", "fails"],
)
def test_the_default_stays_unless_a_sound_engine_clearly_beats_it(effect):
    tuning, changes = searched({("merge_siblings", 1): effect})
    assert (changes, tuning.best_ms) == ({}, tuning.default_ms)


def test_gains_that_are_too_inaccurate_together():
    effects = {("merge_siblings", 1): (0.7, 0.006), ("sink_transposes", 1): (0.8, 0.006)}
    assert searched(effects)[1] == {"merge_siblings": 1}


def test_a_default_that_does_not_run_is_the_machines_fault():
    with pytest.raises(MachineError, match="it does not load"):
        searched({"fp16": None})


@pytest.mark.parametrize(
    ("asked", "error", "chosen"), [("auto", 0, "int8"), ("auto", 1, "fp16"), ("fp16", 0, "fp16")]
)
def test_eight_bits_compete_only_if_the_precision_is_open(asked, error, chosen):
    tuning, _ = searched({"int8": (0.5, error), "fp8": None}, schedule(asked=asked))
    assert tuning.precision == chosen


@pytest.mark.parametrize(("seconds_each", "count"), [(1000, 1), (100, 3)])
def test_no_trial_starts_after_its_deadline(monkeypatch, seconds_each, count):
    done = []
    monkeypatch.setattr(time, "monotonic", lambda: seconds_each * len(done))
    assert len(searched({}, on_trial=lambda: done.append(1))[0].trials) == count


def test_every_choice_is_tried_on_a_runtime_without_measurements():
    changes = list(single_changes(schedule("tensorrt"), frozenset()))
    expected = [{rule.name: choice} for rule in TUNABLE for choice in rule.settings or [1]]
    assert sorted(changes, key=str) == sorted(expected, key=str)


def test_only_rules_that_applied_are_switched_off():
    changes = single_changes(schedule(), frozenset(["pad_heads", "simplify_attention"]))
    assert [change for change in changes if 0 in change.values()] == [{"pad_heads": 0}]


def trial(ms, error=None, **choices):
    return Trial(schedule().with_choices(choices), ms=ms, error=error, tolerance=TOLERANCE)


def test_beside_an_inaccurate_default_a_candidate_may_be_about_as_inaccurate():
    base, similar, worse = trial(1, 0.02), trial(0.9, 0.021), trial(0.5, 0.03)
    assert ranked([base, worse, similar]) == [similar, base]


def test_beside_an_inaccurate_default_an_accurate_candidate_may_be_a_little_slower():
    base, similar = trial(1, 0.02), trial(0.9, 0.021)
    sound, slow = trial(1.03, 0.009), trial(1.2, 0.001)
    assert ranked([base, similar, slow, sound]) == [sound, base]


def test_combinations_go_from_all_gains_to_two():
    gains = [trial(0.5, a=4), trial(0.6, a=2), trial(0.7, b=0), trial(0.8, c=1), trial(1)]
    choices = [candidate.choices for candidate in combinations(schedule(), gains)]
    assert choices == [{"a": 4, "b": 0, "c": 1}, {"a": 4, "b": 0}]
