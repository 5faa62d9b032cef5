"""An activation has one scale, so a few wide channels would leave the others no digits.

Each channel is centred and multiplied by a gain; the weights and the bias that follow undo both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convtool.graph.ir import Node
from convtool.passes.quantize.formats import Format
from convtool.passes.quantize.layers import Layer
from convtool.passes.rule import ON_RTX

MOST_GAIN = 64
LEAST_VALUES = 128  # per channel; fewer say too little about its range
# TensorRT moves a quantizer up through these, into the convolution before them.
_PASSES_QUANTIZER = ("MaxPool", "Concat", "Resize", "Split", "Slice")


class Channels:
    """Running figures for each channel of an activation."""

    def __init__(self, axis: int, size: int) -> None:
        self.axis, self.count = axis, 0
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)
        self.total, self.squares = np.zeros(size), np.zeros(size)

    def add(self, values: np.ndarray) -> None:
        if values.size:
            others = tuple(i for i in range(values.ndim) if i != self.axis % values.ndim)
            self.low = np.minimum(self.low, values.min(others))
            self.high = np.maximum(self.high, values.max(others))
            with np.errstate(all="ignore"):
                self.total += values.sum(others, np.float32)
                self.squares += np.square(values, dtype=np.float32).sum(others)
            self.count += values.size // len(self.total)

    @property
    def mean(self) -> np.ndarray:
        return (self.total / self.count).astype(np.float32)

    @property
    def offset(self) -> np.ndarray:
        """The mean where it outweighs the spread. Elsewhere it may be all due to rare outliers."""
        return np.where(2 * self.mean**2 > self.squares / self.count, self.mean, 0)


@dataclass(frozen=True, eq=False)
class Smoothing:
    """x -> (x - shift) * gain. Both hold values that are exact in the activation's type."""

    shift: np.ndarray | None = None
    gain: np.ndarray | None = None

    def __bool__(self) -> bool:
        return self.shift is not None or self.gain is not None

    def apply(self, values: np.ndarray, axis: int) -> np.ndarray:
        if self.shift is not None:
            values = values - along(self.shift, axis, values.ndim)
        return values if self.gain is None else values * along(self.gain, axis, values.ndim)

    def largest(self, channels: Channels) -> float:
        """The largest magnitude that it makes of the values seen."""
        return float(np.abs(self.apply(np.stack([channels.low, channels.high]), 1)).max())


def along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """Shaped to broadcast along that axis."""
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def choose_smoothing(
    readers: Sequence[Layer],
    channels: Channels,
    kind: Format,
    layers: Mapping[Node, Layer],
    runtime: str,
) -> Smoothing:
    """For one activation. It never splits a kernel, nor gives a tensor a second quantizer."""
    source, maker = readers[0].source, readers[0].source.producer
    follows = readers[0].is_conv and maker and (maker in layers or maker.op in _PASSES_QUANTIZER)
    # TensorRT-RTX quantizes in a kernel of its own, which takes in the smoothing too.
    in_kernel = follows and runtime not in ON_RTX
    is_residual = any(layers[node].skip is source for node in source.consumers if node in layers)
    varies = channels.count >= LEAST_VALUES and (channels.high > channels.low).any()
    if in_kernel or is_residual or not varies:
        return Smoothing()

    def exact(values: np.ndarray) -> np.ndarray:
        return values.astype(source.dtype).astype(np.float32)

    can_shift = all(layer.can_absorb_shift for layer in readers)
    if not kind.is_integer:  # its error follows each value's size, and not the range
        return Smoothing(exact(channels.offset) if can_shift and channels.offset.any() else None)
    shift = exact((channels.low + channels.high) / 2) if can_shift else None
    return Smoothing(shift, exact(_gain(readers, channels, 0 if shift is None else shift)))


def _gain(readers: Sequence[Layer], channels: Channels, shift: np.ndarray | int) -> np.ndarray:
    """Shares each channel's range evenly between the activation and the weights."""
    spans = _floored(np.maximum(channels.high - shift, shift - channels.low))
    gain = np.sqrt(_floored(np.max([_weight_sizes(layer) for layer in readers], axis=0)) / spans)
    gain = np.clip(gain / np.median(gain), 1 / MOST_GAIN, MOST_GAIN)
    return gain * min(1, spans.max() / (spans * gain).max())  # so that nothing overflows


def _floored(sizes: np.ndarray) -> np.ndarray:
    """A channel that was quiet in the samples may not be so later."""
    return np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)


def _weight_sizes(layer: Layer) -> np.ndarray:
    """Of each input channel's weights, relative to their outputs' scales."""
    blocks = np.abs(layer.blocks())
    blocks /= blocks.max((2, 3), keepdims=True) + np.float32(1e-30)
    return np.sqrt(np.einsum("goit,goit->gi", blocks, blocks)).reshape(-1)
