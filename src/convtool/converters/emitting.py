"""Standard ONNX for what several frameworks have and ONNX spells differently.

Images are channels-first. Paddings are one (before, after) pair per axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Tensor

Pairs = Sequence[Sequence[int]]
Extent = int | Tensor

# Each takes the emitter, the tensor, and the parameters named here.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "identity": lambda g, x: x,
    "relu": lambda g, x: g.Relu(x),
    "relu6": lambda g, x, limit=6.0: g.Clip(x, 0.0, limit),
    "leaky_relu": lambda g, x, alpha: g.LeakyRelu(x, alpha=alpha),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "tanh": lambda g, x: g.Tanh(x),
    "gelu": lambda g, x, tanh=False: g.Gelu(x, approximate="tanh" if tanh else "none"),
    "swish": lambda g, x, beta=1.0: g.Mul(x, g.Sigmoid(x if beta == 1 else g.Mul(x, beta))),
    "hard_sigmoid": lambda g, x, slope, offset: g.HardSigmoid(x, alpha=slope, beta=offset),
    "hard_swish": lambda g, x, offset=3.0, limit=6.0, scale=6.0: (
        g.HardSwish(x)
        if (offset, limit, scale) == (3, 6, 6)
        else g.Mul(x, g.Div(g.Clip(g.Add(x, offset), 0.0, limit), scale))
    ),
}


def channels_first(g: Emitter, x: Tensor) -> Tensor:
    last = len(x.shape) - 1
    return x if last < 2 else g.Transpose(x, perm=[0, last, *range(1, last)])


def channels_last(g: Emitter, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x if rank < 3 else g.Transpose(x, perm=[0, *range(2, rank), 1])


def onnx_pads(pairs: Sequence[Sequence[Any]]) -> list[Any]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def pad(
    g: Emitter, x: Tensor, pairs: Sequence[Sequence[Extent]], value: Any = 0, mode: str = "constant"
) -> Tensor:
    """Pads the last axes."""
    amounts = onnx_pads([(0, 0)] * (len(x.shape) - len(pairs)) + list(pairs))
    if all(amount == 0 for amount in amounts):
        return x
    return g.Pad(x, g.sizes(amounts), None if value == 0 else value, mode=mode)


def same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    """What gives ceil(size / stride) results, with the odd cell at the end."""
    total = max((size - 1) // stride * stride + span - size, 0)
    return total // 2, total - total // 2


def pool(
    g: Emitter,
    x: Tensor,
    kind: str,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Pairs,
    ceil: bool = False,
    count_pads: bool = False,
) -> Tensor:
    """`kind` is "max" or "avg". A window may overhang the padding, which never counts."""
    overhangs = []
    for size, span, stride, pair in zip(x.shape[2:], kernel, strides, pads, strict=True):
        if isinstance(size, int):
            room = size + sum(pair) - span
            overhangs.append(-room if room < 0 else -room % stride if ceil else 0)
        else:  # rounding up is rounding down after this much more padding
            overhangs.append(stride - 1 if ceil else 0)
    if kind == "avg" and count_pads and any(overhangs):
        x, pads, count_pads = pad(g, x, pads), [(0, 0)] * len(pads), False
    pads = [(a, b + extra) for (a, b), extra in zip(pads, overhangs, strict=True)]
    window = {"kernel_shape": list(kernel), "strides": list(strides)}
    if all(max(pair) < span for pair, span in zip(pads, kernel, strict=True)):
        if kind == "max":
            return g.MaxPool(x, pads=onnx_pads(pads), **window)
        return g.AveragePool(x, pads=onnx_pads(pads), count_include_pad=int(count_pads), **window)
    # Runtimes refuse a window that may hold nothing but padding.
    if kind == "max":
        return g.MaxPool(pad(g, x, pads, float(np.finfo(x.dtype).min)), **window)
    mean = g.AveragePool(pad(g, x, pads), **window)
    if count_pads:
        return mean
    ones = g.Expand(np.ones((), x.dtype), g.sizes([1, 1, g.Shape(x, start=2)]))
    return g.Div(mean, g.AveragePool(pad(g, ones, pads), **window))


def global_pool(g: Emitter, x: Tensor, kind: str) -> Tensor:
    return g.GlobalMaxPool(x) if kind == "max" else g.GlobalAveragePool(x)


def adaptive_pool(g: Emitter, x: Tensor, kind: str, counts: Sequence[Extent]) -> Tensor:
    """Window i of an axis spans floor(i * size / count) to ceil((i + 1) * size / count)."""
    if all(count == 1 for count in counts):
        return global_pool(g, x, kind)
    kernel = [1] * len(counts)
    for axis, count in enumerate(counts, 2):
        size = x.shape[axis]
        if isinstance(size, int) and isinstance(count, int) and size % count == 0:
            kernel[axis - 2] = size // count
        elif count == 1:
            x = g.op("ReduceMax" if kind == "max" else "ReduceMean", x, [axis])
        else:
            x = _pool_unevenly(g, x, kind, axis, count)
    return x if max(kernel) == 1 else pool(g, x, kind, kernel, kernel, [(0, 0)] * len(kernel))


def _pool_unevenly(g: Emitter, x: Tensor, kind: str, axis: int, windows: Extent) -> Tensor:
    size, count = (g.Reshape(g.sizes([n]), []) for n in (g.size_of(x, axis), windows))
    offsets = g.Unsqueeze(g.Mul(g.Range(0, count, 1), size), [1])
    starts, lasts = g.Div(offsets, count), g.Div(g.Add(offsets, g.Sub(size, 1)), count)
    cells = g.Add(starts, g.Range(0, g.Add(g.Div(size, count), 2), 1))  # [window, cell]
    values = g.Gather(x, g.Min(cells, lasts), axis=axis)  # short windows repeat their last cell
    if kind == "max":
        return g.ReduceMax(values, [axis + 1], keepdims=0)
    lengths = g.cast(g.Add(g.Sub(lasts, starts), 1), x.dtype)
    shares = g.Div(g.cast(g.LessOrEqual(cells, lasts), x.dtype), lengths)
    if later := list(range(axis + 1 - len(x.shape), 0)):
        shares = g.Unsqueeze(shares, later)
    return g.ReduceSum(g.Mul(values, shares), [axis + 1], keepdims=0)


def resize(
    g: Emitter,
    x: Tensor,
    mode: str,
    coordinates: str,
    size: Sequence[Extent] | None = None,
    scales: Sequence[float] | Tensor | None = None,
    rounding: str = "floor",
) -> Tensor:
    """Takes `size` or `scales`, for the image's axes only. The strings are those of Resize."""
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attrs["nearest_mode"] = rounding
    if size is not None:
        target = g.sizes([g.size_of(x, 0), g.size_of(x, 1), *size])
        return g.Resize(x, None, None, target, **attrs)
    if isinstance(scales, Tensor):
        return g.Resize(x, None, g.Concat([1, 1], g.cast(scales, np.float32), axis=0), **attrs)
    return g.Resize(x, None, np.array([1, 1, *(scales or ())], np.float32), **attrs)
