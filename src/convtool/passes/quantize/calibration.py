"""From samples to each activation's scale."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convtool.accuracy.samples import Sample, Samples
from convtool.graph.ir import Graph, Tensor
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.quantize.formats import Format
from convtool.passes.quantize.histogram import Histogram, unclipped_limit
from convtool.passes.quantize.layers import Layer
from convtool.passes.quantize.observe import Observer
from convtool.passes.quantize.smoothing import Channels, Smoothing, choose_smoothing

LEAST_SAMPLES = 8  # calibration gets this many before any is held out


@dataclass(frozen=True, eq=False)
class Scales:
    """All that calibration knows of one layer."""

    limit: float  # where the source is clipped, after smoothing
    skip_limit: float | None
    mean: np.ndarray  # of each channel of the source, before smoothing
    smoothing: Smoothing


class CalibrationSamples:
    """The user's samples, less those on which the result is checked, where enough remain."""

    def __init__(self, samples: Samples, profile: Profile, checked: Sequence[Sample]) -> None:
        self._samples, self.profile = samples, profile
        # By content, so that a duplicate of a held-out sample is held out too.
        self._checked = {_digest(sample): sample for sample in checked}
        self.used = self.held_out = 0  # known after the first pass

    def __iter__(self) -> Iterator[Sample]:
        self.used = 0
        for sample in self._samples.within(self.profile):
            if _digest(sample) not in self._checked:
                self.used += 1
                yield sample
        spare = list(self._checked.values())
        lent = [*spare[::2], *spare[1::2]][: max(LEAST_SAMPLES - self.used, 0)]
        self.used, self.held_out = self.used + len(lent), len(spare) - len(lent)
        yield from lent


def _digest(sample: Sample) -> bytes:
    digest = hashlib.sha256()
    for values in sample.values():
        digest.update(values.tobytes())
    return digest.digest()


def calibrate(
    graph: Graph,
    layers: Sequence[Layer],
    samples: CalibrationSamples,
    kind: Format,
    method: str,
    runtime: str,
) -> dict[Layer, Scales]:
    """Layers whose inputs were not finite, or never held a value, are left out."""
    readers: dict[tuple[Tensor, int], list[Layer]] = {}
    for layer in layers:
        readers.setdefault((layer.source, layer.channel_axis), []).append(layer)
    channels = {
        (tensor, axis): Channels(axis, some[0].channels) for (tensor, axis), some in readers.items()
    }
    axes = {axis for _, axis in readers}
    plain = {t: Histogram() for layer in layers for t in (layer.source, layer.skip) if t}
    observe = Observer(graph, plain, corner(samples.profile, "max"))
    for sample in samples:
        for tensor, values in observe(sample):
            plain[tensor].add(values)
            for axis in axes:
                if (tensor, axis) in channels:
                    channels[tensor, axis].add(values)

    def is_usable(tensor: Tensor | None) -> bool:
        return tensor is None or 0 < plain[tensor].largest < np.inf

    by_node = {layer.node: layer for layer in layers}
    smoothing = {
        key: choose_smoothing(readers[key], channels[key], kind, by_node, runtime)
        for key in readers
        if is_usable(key[0])
    }
    # Smoothing has tamed the outliers, so `auto` spares the second pass that clipping would need.
    clips = method not in ("auto", "max")
    smoothed = {key: Histogram() for key, how in smoothing.items() if how and clips}
    for sample in samples if smoothed else ():
        for tensor, values in observe(sample):
            for axis in axes:
                if (tensor, axis) in smoothed:
                    smoothed[tensor, axis].add(smoothing[tensor, axis].apply(values, axis))

    scales = {}
    for key, how in smoothing.items():
        if how and not clips:
            source_limit = unclipped_limit(how.largest(channels[key]), method, kind)
        else:
            source_limit = smoothed.get(key, plain[key[0]]).limit(method, kind)
        for layer in readers[key]:
            if is_usable(layer.skip):
                skip_limit = plain[layer.skip].limit(method, kind) if layer.skip else None
                scales[layer] = Scales(source_limit, skip_limit, channels[key].mean, how)
    return {layer: scales[layer] for layer in layers if layer in scales}
