"""Each old spelling must compute, after the upgrade, what ONNX Runtime makes of the old file."""

import numpy as np
import pytest

from tests.helpers import weights
from tests.onnx_files import parsed, saved, through_all_passes

CONSTANTS = {
    "up": np.float32([1, 1, 1.5, 2.5]),
    "down": np.float32([1, 1, 0.6, 0.7]),
    "none": np.float32([]),
    "size": np.int64([2, 4, 7, 3]),
    "channels": weights(4) ** 2,
    "places": weights(4, 5, 6) ** 2,
    "indices": np.ones((2, 1, 5, 6), np.int64),
    "updates": weights(2, 1, 5, 6),
    "grid": weights(2, 3, 3, 2),
    "boxes": np.float32([[0.5, 1, 4, 3.5]]),
    "images": np.int64([1]),
}
OLD = [
    (7, "y = Clip<min = -0.5, max = 0.3>(x)"),
    (7, "y = Clip<max = 0.3>(x)"),
    (7, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 1.5>(x)"),
    (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], mode = "reflect">(x)'),
    (9, "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [1, 3]>(x)"),
    (9, "y = Slice<starts = [1], ends = [2]>(x)"),
    (7, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
    (13, "a, y = Split<axis = 3>(x)"),
    (11, "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)"),
    (9, "y, i = TopK<k = 2, axis = 2>(x)"),
    (7, "y = ReduceSum<axes = [1], keepdims = 0>(x)"),
    (17, "y = ReduceMax<axes = [-1, 1]>(x)"),
    (11, "y = ReduceMean(x)"),
    (7, "y = Softmax(x)"),
    (11, "y = Softmax<axis = 3>(x)"),
    (11, "y = LogSoftmax<axis = -2>(x)"),
    (11, "y = Hardmax<axis = 2>(x)"),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)"),
    (9, "y = Upsample(x, up)"),
    (9, 'y = Upsample<mode = "linear">(x, up)'),
    (10, "y = Resize(x, down)"),
    (10, 'y = Resize<mode = "linear">(x, down)'),
    (11, "y = Resize(x, none, none, size)"),
    (11, "y = Resize(x, none, up)"),
    (7, "y, mask = Dropout<ratio = 0.3>(x)"),
    (7, "y = BatchNormalization<spatial = 1>(x, channels, channels, channels, channels)"),
    (7, "y = BatchNormalization<spatial = 0>(x, places, places, places, places)"),
    (9, "y = Scatter<axis = 1>(x, indices, updates)"),
    (16, "y = GridSample(x, grid)"),
    (16, 'y = GridSample<mode = "bicubic">(x, grid)'),
    (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images)"),
    (17, "a = Slice(x, zero, one, last) y = DFT(a)"),
]


@pytest.mark.parametrize(("opset", "nodes"), OLD)
def test_old_spelling(tmp_path, opset, nodes):
    ends = {"zero": np.int64([0]), "one": np.int64([1]), "last": np.int64([-1])}
    rank = 3 if "keepdims = 0" in nodes else 5 if "Squeeze" in nodes else 4
    text = f"m (float[n, 4, 5, 6] x) => (float[{', '.join('?' * rank)}] y) {{ {nodes} }}"
    path = saved(parsed(text, opset, **CONSTANTS, **ends), tmp_path / "m.onnx")
    graph = through_all_passes(
        path, {"x": weights(2, 4, 5, 6)}, shape=["x=1x4x5x6:2x4x5x6:3x4x5x6"]
    )
    assert graph.opset == 21
