"""Exports whole models with real Paddle, for test_whole_models.py.

    python export_models.py FOLDER [NAME...]

Each model of paddle.vision.models, and each small one here, gets a subfolder
in the format of the installed Paddle.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import paddle
import recording
from paddle import nn
from paddle.vision import models

SIDES = {"recognizer": 12, "decoder": 4, "alexnet": 224, "googlenet": 224, "inception_v3": 139}


class TextEncoder(nn.Layer):
    """Built as ERNIE is."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8, padding_idx=0), nn.Embedding(16, 8)
        self.norm = nn.LayerNorm(8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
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
        self.stem = nn.Sequential(nn.Conv2D(3, 4, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2D([1, 4]))
        self.lstm, self.head = nn.LSTM(4, 3, 2, "bidirect"), nn.Linear(6, 5)

    def forward(self, image):
        return self.head(self.lstm(self.stem(image).squeeze(2).transpose([0, 2, 1]))[0])


class Decoder(nn.Layer):
    """Python control flow as SLANet has it, which the exporter turns into operators."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(4, 4), nn.Linear(4, 4)

    def forward(self, image):
        batch, state = paddle.shape(image)[0], image[:, 0, 0]
        results = paddle.zeros([batch, 5, 4])
        for step in range(paddle.to_tensor(5)):
            state, _ = self.cell(image[:, 1, 1], state)
            if state.sum() > 0:
                state = state - 1
            results[:, step, :] = self.head(state)
            if step > batch:
                break
        return results


SMALL = {"text_encoder": TextEncoder, "recognizer": Recognizer, "decoder": Decoder}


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
        model = (SMALL.get(name) or getattr(models, name))()
        shape = [None, 1, 28, 28] if name == "LeNet" else [None, 3, *[SIDES.get(name, 64)] * 2]
        sample = random.normal(size=[2, *shape[1:]]).astype(np.float32)
    enliven(model, paddle.to_tensor(sample))
    spec = [paddle.static.InputSpec(shape, sample.dtype.name, "x")]
    model = paddle.jit.to_static(model, spec, full_graph=True)
    paddle.jit.save(model, str(folder / "model"))
    graph = folder / ("model.json" if recording.IS_PIR else "model.pdmodel")
    if not recording.IS_PIR:
        recording.strip_call_stacks(graph)
        (folder / "model.pdiparams.info").unlink()
    feed = {"x": sample}
    recording.save_values(folder / "values.npys", feed, recording.run(graph, feed))


if __name__ == "__main__":
    target, *names = sys.argv[1:]
    vision = [name for name in models.__all__ if inspect.isfunction(getattr(models, name))]
    for name in names or [*SMALL, "LeNet", *vision]:
        export(name, Path(target, f"{name}-{paddle.__version__}"))
