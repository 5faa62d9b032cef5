"""Whole architectures, from the folder that oracle/export_models.py has filled.

CONVTOOL_PADDLE_MODELS names that folder. The models are too large to commit.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import convtool
from convtool.graph.execute import Executable
from tests.converters.paddle import recorded

FOLDER = os.environ.get("CONVTOOL_PADDLE_MODELS")
MODELS = sorted(path.parent for path in Path(FOLDER).glob("*/values.npys")) if FOLDER else []


@pytest.mark.skipif(not FOLDER, reason="needs models exported by Paddle; see this file")
@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_it_matches_paddle_as_read_and_optimized(folder, tmp_path):
    inputs, expected = recorded.values(folder)
    first, second = expected[0]
    assert np.linalg.norm(first - second) > 0.01 * np.linalg.norm(first), (
        "the input does not matter"
    )
    model = convtool.load(folder)
    convtool.optimize(model, tmp_path / "m.onnx", inputs=inputs, precision="fp32", verify=False)
    for graph in (model.graph, convtool.load(tmp_path / "m.onnx").graph):
        recorded.assert_match(Executable(graph)(inputs), expected, 1e-4)
    (tmp_path / "m.onnx").unlink()
