"""Engines of MNN models, against the values that MNN computed."""

import pytest

import convtool
from convtool.accuracy.error import relative_error
from tests.converters.mnn.test_operators import FIXTURES


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["classifier", "encoder", "tf_conv"])
def test_the_engine_computes_what_mnn_did(name, tmp_path):
    inputs, expected = FIXTURES[name].runs[0]
    convtool.build(FIXTURES[name].write(tmp_path), tmp_path / "m.engine", inputs=inputs)
    (outputs,) = convtool.run(tmp_path / "m.engine", inputs)
    assert max(relative_error(outputs[key], values) for key, values in expected.items()) < 1e-2
