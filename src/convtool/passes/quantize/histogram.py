"""The distribution of a tensor's magnitudes, and the ways to choose where to clip it."""

import numpy as np

from convtool.passes.quantize.formats import Format

PERCENTILE = 99.99
CLIPPING_WEIGHT = 30  # clipping errs always in one direction, so it does not average out
FP8_HEADROOM = 2  # a float format loses nothing by it, and new inputs go beyond the samples
_BINS = 0x7F80  # one for each finite magnitude of bfloat16
_EDGES = (np.arange(_BINS, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
_CHUNK = 2**18  # stays in the cache
_CANDIDATES = np.geomspace(1, 1 / 32, 81)  # limits, as parts of the largest magnitude
_LEVELS, _BINS_PER_LEVEL = 128, 16


class Histogram:
    """A value's bin is the upper half of its bits, so one pass is enough whatever the range."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        self.largest = 0.0

    def add(self, values: np.ndarray) -> None:
        flat = np.ascontiguousarray(values, "<f4").reshape(-1)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            signed = np.bincount(chunk.view("<u2")[1::2], minlength=2**16)
            self.counts += signed[:_BINS] + signed[2**15 :][:_BINS]
            self.largest = float(np.max([self.largest, chunk.max(), -chunk.min()]))

    def limit(self, method: str, kind: Format) -> float:
        """The magnitude that the format's largest value shall stand for."""
        used = np.flatnonzero(self.counts[1:-1]) + 1  # zero is exact at any scale
        if method == "max" or (method == "auto" and not kind.is_integer) or not used.size:
            return unclipped_limit(self.largest, method, kind)
        counts, low, high = self.counts[used], _EDGES[used], _EDGES[used + 1]
        if method == "percentile":
            place = np.searchsorted(counts.cumsum(), counts.sum() * PERCENTILE / 100)
            return min(float(high[place]), self.largest)
        limits = self.largest * _CANDIDATES
        if method == "entropy":
            losses = _divergences(counts, low, high, limits)
        else:
            steps = limits[:, None] / kind.largest
            middle = np.minimum((low + high) / 2, self.largest)
            squares = (kind.encode(middle / steps).astype(float) * steps - middle) ** 2
            if method == "auto":
                squares += CLIPPING_WEIGHT * np.maximum(middle - limits[:, None], 0) ** 2
            losses = squares @ counts
        return float(limits[np.argmin(losses)])


def unclipped_limit(largest: float, method: str, kind: Format) -> float:
    return largest * (FP8_HEADROOM if method == "auto" and not kind.is_integer else 1)


def _divergences(
    counts: np.ndarray, low: np.ndarray, high: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Kullback-Leibler, between the clipped distribution and its 128-level form, at each limit."""
    total = counts.cumsum()
    grid = limits[:, None] * np.linspace(0, 1, _LEVELS * _BINS_PER_LEVEL + 1)
    knots, heights = np.stack([low, high], 1).ravel(), np.stack([total - counts, total], 1).ravel()
    below = np.interp(grid, knots, heights / total[-1])
    inside = np.diff(below).reshape(len(limits), _LEVELS, _BINS_PER_LEVEL)
    exact = inside.copy()
    exact[:, -1, -1] += 1 - below[:, -1]
    filled = exact > 0
    coarse = inside.sum(2, keepdims=True) / np.maximum(filled.sum(2, keepdims=True), 1)
    ratio = np.where(filled, exact / np.maximum(coarse, 1e-12), 1)
    return (exact * np.log(ratio)).sum((1, 2))
