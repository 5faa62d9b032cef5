"""Exports whole models with real Paddle, for test_whole_models.py.

    python export_models.py FOLDER [NAME...]

Each model of paddle.vision.models, a transformer encoder, and a recurrent text recognizer get a
subfolder, in the format of the installed Paddle.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import paddle
import recording
from paddle import nn
from paddle.vision import models

SIDES = {"alexnet": 224, "googlenet": 224, "inception_v3": 139}


class TextEncoder(nn.Layer):
    """Built as ERNIE is."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(100, 32, padding_idx=0), nn.Embedding(64, 32)
        self.norm = nn.LayerNorm(32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, ids):
        places = paddle.cumsum(paddle.ones_like(ids), 1) - 1
        mask = ((ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
        states = self.encoder(self.norm(self.words(ids) + self.places(places)), mask)
        return states, states[:, 0].tanh()


class Recognizer(nn.Layer):
    """Built as CRNN is."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2D([1, 12]))
        self.lstm, self.head = nn.LSTM(8, 16, 2, "bidirect"), nn.Linear(32, 20)

    def forward(self, image):
        return self.head(self.lstm(self.stem(image).squeeze(2).transpose([0, 2, 1]))[0])


def enliven(model, *inputs):
    """Untrained networks let the signal die. This gives each layer's result a spread of 1."""

    def rescale(layer, _, result):
        spread = result.std() + 1e-12
        for parameter in layer.parameters():
            parameter.set_value(parameter / spread)
        return result / spread

    def centre(layer, given):
        axes = [axis for axis in range(given[0].ndim) if axis != 1]
        layer._mean.set_value(given[0].mean(axes) * 0.9)

    hooks = []
    for layer in model.sublayers():
        if isinstance(layer, nn.Conv2D | nn.Linear):
            layer.weight.set_value(paddle.randn(layer.weight.shape))
            hooks.append(layer.register_forward_post_hook(rescale))
        elif hasattr(layer, "_variance"):
            for values in (layer.weight, layer._variance):
                values.set_value(paddle.uniform(values.shape, min=0.7, max=1.3))
            layer.bias.set_value(paddle.uniform(layer.bias.shape, min=0, max=1))
            hooks.append(layer.register_forward_pre_hook(centre))
    model.eval()
    with paddle.no_grad():
        model(*inputs)
    for hook in hooks:
        hook.remove()


def export(name, folder):
    paddle.seed(0)
    random = np.random.default_rng(0)
    if name == "text_encoder":
        model, sample, shape = TextEncoder(), random.integers(0, 9, (2, 11)), [None, None]
    else:
        model = Recognizer() if name == "recognizer" else getattr(models, name)()
        shape = [None, 1, 28, 28] if name == "LeNet" else [None, 3, *[SIDES.get(name, 64)] * 2]
        sample = random.normal(size=[2, *shape[1:]]).astype(np.float32)
    enliven(model, paddle.to_tensor(sample))
    spec = [paddle.static.InputSpec(shape, sample.dtype.name, "x")]
    model = paddle.jit.to_static(model, spec, full_graph=True)
    paddle.jit.save(model, str(folder / "inference"))
    graph = folder / ("inference.json" if recording.IS_PIR else "inference.pdmodel")
    feed = {"x": sample}
    recording.save_values(folder / "values.npys", feed, recording.run(graph, feed))


if __name__ == "__main__":
    target, *names = sys.argv[1:]
    vision = [name for name in models.__all__ if inspect.isfunction(getattr(models, name))]
    for name in names or ["text_encoder", "recognizer", "LeNet", *vision]:
        export(name, Path(target, f"{name}-{paddle.__version__}"))
