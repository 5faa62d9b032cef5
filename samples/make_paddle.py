"""Writes paddle_classifier/, a small untrained model laid out as PaddleX ships them.

Needs paddlepaddle 3.
"""

from pathlib import Path

import paddle
from paddle import nn

CONFIG = """\
Global:
  model_name: paddle_classifier
Hpi:
  backend_configs:
    paddle_infer:
      trt_dynamic_shapes: &shapes
        image:
        - [1, 3, 32, 32]
        - [4, 3, 64, 64]
        - [8, 3, 128, 128]
    tensorrt:
      dynamic_shapes: *shapes
"""


def convolution(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 16, 3, 2), nn.Hardswish())
        self.block = nn.Sequential(
            convolution(16, 16, 3, groups=16), nn.ReLU6(), convolution(16, 16, 1)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, 10))

    def forward(self, image):
        features = self.stem(image)
        return self.head(nn.functional.relu(features + self.block(features)))


paddle.seed(0)
folder, model = Path(__file__).with_name("paddle_classifier"), Classifier()
model.eval()
image = paddle.static.InputSpec([None, 3, None, None], "float32", "image")
paddle.jit.save(paddle.jit.to_static(model, [image], full_graph=True), str(folder / "inference"))
(folder / "inference.yml").write_text(CONFIG)
