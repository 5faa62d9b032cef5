import json

import pytest

import convtool as api
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.options import Options
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from convtool.source import prepare
from convtool.tuning.file import read_tuning
from convtool.tuning.trials import Trials
from tests.helpers import convtool


def test_each_graph_is_tried_once_and_none_after_the_deadline(model):
    options = Options(precision="fp16")
    default = Schedule(Target("rtx", "fp16", options))
    source = prepare(api.load(model), options, default.target)
    changes = [{}, {"pad_heads": 0}, {"pack_stem_columns": 4}]
    with Worker(choose_runtime(None)) as worker, Trials(source, worker) as trials:
        tried = trials.run(map(default.with_choices, changes))
        assert not trials.run([default.without("pack_stem_columns")], deadline=0)
    assert [trial.schedule.choices for trial in tried] == [changes[0], changes[2]]
    for trial in tried:
        assert {"pack_stem_columns", "pad_inner_channels"} <= trial.applied
        assert (trial.ms is None) == bool(trial.failure)  # which of them depends on the machine


@pytest.mark.gpu
def test_a_tuned_build_is_replayed_from_its_file(model, tmp_path):
    def built(name, *flags):
        result = convtool("build", model, "-o", tmp_path / name, "--precision", "fp16", *flags)
        assert result.exit_code == 0, result.output
        return json.loads((tmp_path / f"{name}.json").read_text())

    tuned = built("tuned.engine", "--tune", "--tune-time", 8)
    tuning = read_tuning(file := tmp_path / "tuned.engine.tuning.json")
    assert 0 < tuning.best_ms <= tuning.default_ms
    assert sum("ms" in trial for trial in tuning.trials) > 1

    replayed = built("replayed.engine", "--tuning", file)
    assert replayed["rewrites"] == tuned["rewrites"]
    assert replayed["layers"] == tuned["layers"]
    assert any(check["where"] != "CPU" for check in replayed["checks"])
