"""Seeded random graphs, dense in what the rewrites look for and in their near misses."""

import math
import random

import numpy as np
from onnx import TensorProto

from convtool.graph.sizes import at_least
from tests.helpers import make_graph

STEPS = []


def step(function):
    """A step makes a tensor from x, or returns None if x does not suit it."""
    STEPS.append(function)
    return function


class Maker(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.tensors = []

    def array(self, *shape):
        """Away from zero, and small enough that chains of them stay tame."""
        noise = np.random.default_rng(self.getrandbits(32))
        return np.asarray(noise.uniform(0.5, 1.5, shape) * noise.choice([-1, 1], shape), np.float32)

    def kernel(self, *shape):
        return self.array(*shape) / np.float32(math.sqrt(math.prod(shape[1:])))

    def operand(self, x):
        axis = self.randrange(x.rank)
        size = x.shape[axis] if isinstance(x.shape[axis], int) else 1
        return self.array(*self.choice([(), (1,), (size, *[1] * (x.rank - 1 - axis))]))


def is_image(x):
    return x.rank == 4 and isinstance(x.shape[1], int)


@step
@step  # twice as likely
def arithmetic(r, g, x):
    for op in r.choices(["Add", "Sub", "Mul", "Div"], k=r.randint(1, 3)):
        operands = [x, r.operand(x)]
        x = g.op(op, *(operands[::-1] if op != "Div" and r.random() < 0.3 else operands))
    return x


@step
def binary(r, g, x):
    other = r.choice([t for t in r.tensors if t.shape == x.shape])
    return g.op(r.choice(["Add", "Sub", "Mul", "Max", "Min"]), x, other)


@step
def activation(r, g, x):
    return r.choice(
        [
            lambda: g.op(r.choice(["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "HardSwish"]), x),
            lambda: g.Clip(x, r.choice([0.0, -1.0, None]), r.choice([6.0, 1.0, None])),
            lambda: g.Mul(x, g.Sigmoid(g.Mul(x, r.operand(x)))),
            lambda: g.Div(g.Mul(x, g.Clip(g.Add(x, r.operand(x)), 0.0, 6.0)), r.choice([6.0, 4.0])),
            lambda: g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, r.choice([2**0.5, 1.5]))), 1.0)),
            lambda: g.op(r.choice(["Max", "Min"]), x, g.Mul(x, r.operand(x))),
            lambda: g.Where(g.Greater(x, 0.0), x, g.Mul(x, r.operand(x))),
        ]
    )()


@step
@step
def convolution(r, g, x):
    if not is_image(x):
        return None
    channels, size, stride = x.shape[1], r.randint(1, 3), r.randint(1, 2)
    groups = r.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    each = r.randint(1, 2) if groups > 1 else r.randint(1, 4)
    bias = r.choice([None, r.array(each * groups)])
    attrs = {"group": groups, "strides": [stride] * 2}
    if r.random() < 0.2 and all(at_least(24, dim) for dim in x.shape[2:]):
        return g.ConvTranspose(x, r.kernel(channels, each, size, size), bias, **attrs)
    least = 0 if all(at_least(dim, size) for dim in x.shape[2:]) else size // 2
    pads = [max(r.choice([0, 0, 1]), least)] * 4
    return g.Conv(
        x, r.kernel(each * groups, channels // groups, size, size), bias, pads=pads, **attrs
    )


@step
def batch_norm(r, g, x):
    if x.rank < 2 or not isinstance(x.shape[1], int):
        return None
    gamma, beta, mean, spread = (r.array(x.shape[1]) for _ in range(4))
    return g.BatchNormalization(x, gamma, beta, mean, spread**2)


@step
def dense(r, g, x):
    if not isinstance(x.shape[-1], int) or x.shape[-1] > 64:
        return None
    kernel = r.kernel(r.randint(1, 4), x.shape[-1])
    if x.rank == 2 and r.random() < 0.5:
        return g.Gemm(x, kernel, r.array(len(kernel)), transB=1, alpha=0.5, beta=2.0)
    return g.MatMul(x, kernel.T.copy())


@step
def norm(r, g, x):
    axes = [r.choice([-1, r.randrange(x.rank)])]
    x = g.Sub(x, g.ReduceMean(x, axes)) if r.random() < 0.7 else x
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes), 0.1)))


@step
def pad(r, g, x):
    pads = [r.randint(0, 1) * (axis % x.rank > 1) for axis in range(2 * x.rank)]
    return g.Pad(x, pads, r.choice([None, None, 0.5]))


@step
def pool(r, g, x):
    if not is_image(x):
        return None
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [r.randint(1, 2)] * 2}
    return g.op(r.choice(["MaxPool", "AveragePool"]), x, ceil_mode=r.randint(0, 1), **window)


@step
def transpose(r, g, x):
    return g.Transpose(x, perm=r.sample(range(x.rank), x.rank))


@step
def reshape(r, g, x):
    axis = r.randrange(x.rank)
    kept = [g.Gather(g.Shape(x), [index]) for index in range(axis)]
    return r.choice(
        [
            lambda: g.Flatten(x, axis=axis),
            lambda: g.Reshape(x, g.Concat(*kept, [-1], axis=0) if kept else [-1]),
            lambda: g.Reshape(g.Relu(g.Flatten(x, axis=axis)), g.Shape(x)),
            lambda: g.Unsqueeze(x, [axis]) if x.rank < 5 else None,
            lambda: g.Squeeze(x, [axis]) if x.shape[axis] == 1 and x.rank > 1 else None,
        ]
    )()


@step
def cut(r, g, x):
    axis = r.randrange(x.rank)
    half = g.Div(g.Add(g.Shape(x, start=axis, end=axis + 1), [1]), [2])
    start, end, stride = r.choice(
        [
            ([0], half, 1),
            ([0], [2**62], 2),
            ([-2], [2**31], 1),
            ([0], [3], 1),
            ([-1], [-(2**62)], -1),
        ]
    )
    return g.Slice(x, start, end, [axis], [stride])


@step
def grow(r, g, x):
    if not all(at_least(24, dim) for dim in x.shape):
        return None
    axis = r.randrange(x.rank)
    repeats = [1 + (index == axis) for index in range(x.rank)]
    return r.choice(
        [
            lambda: g.Concat(x, g.Neg(x), axis=axis),
            lambda: g.Tile(x, repeats),
            lambda: g.Expand(g.ReduceMax(x, [axis]), g.Shape(x)),
            lambda: g.Add(x, g.ConstantOfShape(g.Shape(x), value=np.float32([r.randint(0, 1)]))),
            lambda: g.Resize(x, None, np.float32([1, 1, 2, 1.5])) if x.rank == 4 else None,
        ]
    )()


@step
def needless(r, g, x):
    return r.choice(
        [
            lambda: g.Identity(x),
            lambda: g.Dropout(x),
            lambda: g.Mul(x, 1.0),
            lambda: g.Cast(g.Cast(x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT),
        ]
    )()


def random_graph(seed, length=12, steps=STEPS, shapes=((1, 2, "n"), (4,), (6,), (4, 6, "w"))):
    """Up to three outputs, and one input, each of whose sizes is one of those in `shapes`."""
    maker = Maker(seed)

    def model(g, x):
        tensors = maker.tensors = [x]
        while len(tensors) <= length:
            source = tensors[-1] if maker.random() < 0.85 else maker.choice(tensors)
            if (result := maker.choice(steps)(maker, g, source)) is not None:
                tensors.append(result)
        return list(dict.fromkeys([tensors[-1], *maker.sample(tensors[1:], maker.randint(0, 2))]))

    return make_graph(model, tuple(maker.choice(s) if len(s) > 1 else s[0] for s in shapes))
