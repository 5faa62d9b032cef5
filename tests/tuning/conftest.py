import pytest

from tests.helpers import save_model
from tests.passes.speed.support import conv


@pytest.fixture
def model(tmp_path):
    """A stem, which two rules compete for, and a layer with an awkward number of channels."""

    def network(g, x):
        y = g.Relu(conv(g, x, 16, 7, strides=[2, 2], pads=[3] * 4))
        return conv(g, g.Relu(conv(g, y, 6, 3)), 8)

    return save_model(tmp_path / "m.onnx", network, (2, 3, 32, 32))
