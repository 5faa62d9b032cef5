"""Rewrites that were measured with fixed shapes only."""

from pathlib import Path

import pytest

import convtool
from convtool.passes.schedule import ALL_RULES
from convtool.tuning.file import Tuning, write_tuning

ENCODER = Path(__file__).parents[3] / "samples" / "encoder.onnx"
FIXED_ONLY = {name for name, rule in ALL_RULES.items() if rule.fixed_shapes_only}
RANGE = "1x1:2x16:8x64"


def encoder(job, folder, shape, forced=False):
    options = {"shape": {"tokens": shape, "mask": shape}, "precision": "fp16", "runtime": "rtx"}
    if forced:
        options["tuning"] = folder / "tuning.json"
        write_tuning(options["tuning"], Tuning("", "", "fp16", dict.fromkeys(FIXED_ONLY, 1)))
    return job(ENCODER, folder / "out.onnx", **options)


@pytest.mark.parametrize(
    ("shape", "forced", "is_on"),
    [("2x16", False, True), (RANGE, False, False), (RANGE, True, True)],
)
def test_a_range_of_shapes_gets_them_only_by_tuning(tmp_path, shape, forced, is_on):
    record = encoder(convtool.optimize, tmp_path, shape, forced)
    assert bool(FIXED_ONLY & record.rewrites.keys()) == is_on


@pytest.mark.gpu
@pytest.mark.parametrize("forced", [False, True])
def test_the_engine_of_an_encoder_is_right_over_a_range_of_shapes(tmp_path, forced):
    record = encoder(convtool.build, tmp_path, RANGE, forced)
    assert record.checks[-1].subject == "engine"
    assert not [note for note in record.notes if "rebuilt" in note]
