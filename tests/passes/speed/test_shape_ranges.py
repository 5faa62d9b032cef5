"""The rewrites around attention, in an engine that takes a range of shapes."""

from pathlib import Path

import pytest

import convtool

ENCODER = Path(__file__).parents[3] / "samples" / "encoder.onnx"
RANGE = "1x1:2x16:8x64"
OPTIONS = {"shape": {"tokens": RANGE, "mask": RANGE}, "precision": "fp16", "runtime": "rtx"}


def test_an_encoder_gets_them_by_default(tmp_path):
    record = convtool.optimize(ENCODER, tmp_path / "out.onnx", **OPTIONS)
    assert "attend_sequence_first" in record.rewrites


@pytest.mark.gpu
def test_its_engine_is_right_at_the_first_attempt(tmp_path):
    record = convtool.build(ENCODER, tmp_path / "out.engine", **OPTIONS)
    assert record.checks[-1].subject == "engine"
    assert not [note for note in record.notes if "rebuilt" in note]
