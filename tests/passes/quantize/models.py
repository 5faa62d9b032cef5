"""Small models with every kind of layer that quantization treats differently."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import convtool
from convtool.passes.upgrade import upgrade
from convtool.record import Record
from tests.helpers import save_model, weights


def conv(g, x, outputs, size=3, seed=0, group=1, **attrs):
    inputs = x.shape[1] // group
    w = weights(outputs, inputs, size, size, seed=seed, scale=(inputs * size * size) ** -0.5)
    bias = weights(outputs, seed=seed, scale=0.3)
    return g.Conv(x, w, bias, pads=[size // 2] * 4, group=group, **attrs)


def linear(g, x, outputs, seed=0):
    w = weights(x.shape[-1], outputs, seed=seed, scale=x.shape[-1] ** -0.5)
    return g.Add(g.MatMul(x, w), weights(outputs, seed=seed, scale=0.3))


def residual_net(g, x):
    x = g.Relu(conv(g, x, 32))
    y = g.Relu(conv(g, x, 32, seed=1))
    x = g.Relu(g.Add(conv(g, y, 32, seed=2), x))
    return conv(g, x, 32, size=1, seed=3)


def mobile_net(g, x):
    x = g.HardSwish(conv(g, x, 32, size=1))
    y = g.HardSwish(conv(g, x, 32, seed=1, group=32))
    return g.Add(conv(g, y, 32, size=1, seed=2), x)


def encoder(g, x):
    def heads(seed, perm):
        return g.Transpose(g.Reshape(linear(g, x, 64, seed), [0, 0, 2, 32]), perm=perm)

    scores = g.Mul(g.MatMul(heads(1, [0, 2, 1, 3]), heads(2, [0, 2, 3, 1])), 32**-0.5)
    mixed = g.MatMul(g.Softmax(scores), heads(3, [0, 2, 1, 3]))
    mixed = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 64])
    x = g.Add(x, linear(g, mixed, 64, 4))
    x = g.LayerNormalization(x, 1 + weights(64, scale=0.1), weights(64, seed=1))
    return g.Add(x, linear(g, g.Gelu(linear(g, x, 128, 5)), 64, 6))


def perceptron(g, x):
    hidden = g.Relu(g.Gemm(x, weights(48, 32, scale=0.2), weights(48), transB=1))
    return g.Gemm(hidden, weights(48, 32, seed=1, scale=0.2), weights(32))


def upsampler(g, x):
    larger = g.ConvTranspose(x, weights(32, 48, 3, 3, scale=0.1), weights(48), strides=[2, 2])
    return conv(g, g.Relu(larger), 32, size=1)


MODELS = {
    "residual_net": (residual_net, (2, 3, 12, 12)),
    "mobile_net": (mobile_net, (2, 32, 8, 8)),
    "encoder": (encoder, (2, 16, 64)),
    "perceptron": (perceptron, (16, 32)),
    "upsampler": (upsampler, (2, 32, 6, 6)),
}


def samples(shape, count=24, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def with_outliers(count=24, seed=0):
    """Rows of 32 values, in which two channels are far wider than the rest and one is offset."""
    result = samples((64, 32), count, seed)
    for sample in result:
        sample["x"][:, :2] *= 60
        sample["x"][:, 2] += 100
    return result


def ignoring_outliers(g, x):
    w = weights(32, 32, scale=0.2)
    w[:3] /= 60
    return g.Add(g.MatMul(x, w), weights(32, scale=0.3))


@dataclass
class Quantized:
    record: Record
    path: Path

    @cached_property
    def graph(self):
        graph = convtool.load(self.path).graph
        upgrade(graph)
        return graph

    def nodes(self, *ops):
        return [node for node in self.graph.nodes if node.op in ops]

    @property
    def error(self):
        return self.record.checks[-1].error

    @property
    def layers(self):
        return self.record.quantization["quantized_layers"]

    @property
    def notes(self):
        return " ".join(self.record.notes)


def quantized(folder, function, spec, precision="int8", **options):
    """Runs `optimize` on noise, unless the options hold other inputs."""
    model, path = save_model(folder / "model.onnx", function, spec), folder / "out.onnx"
    if "inputs" not in options:
        options["inputs"] = samples(spec)
    return Quantized(convtool.optimize(model, path, precision=precision, **options), path)
