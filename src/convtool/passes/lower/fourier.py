"""Fourier transforms as matrix products."""

import math

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Tensor
from convtool.graph.sizes import bounds
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    fixed_size,
    move_axis,
    part,
    positions,
    rank,
    reshape,
    size,
    stack,
    values_of,
)
from convtool.passes.rule import Replacement, Site, require

LONGEST = 8192  # the matrix grows with the square


@lowering("DFT")
def multiply_by_waves(
    g: Site,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Replacement:
    """DFT -> MatMul with a matrix of cosines and sines"""
    along = int(values_of(axis, -2)) % rank(x)
    parts, given = fixed_size(x, -1), size(g, x, along)
    to_real = inverse and onesided
    n = g.sizes([length]) if length else g.Mul(g.Sub(given, 1), 2) if to_real else given
    fewest = 0 if n.contents is None else bounds(n.contents[0])[0]
    require(fewest <= LONGEST, f"it is longer than {LONGEST}")
    half = g.Add(g.Div(n, 2), 1)
    taken = g.Min(given, half if to_real else n)  # zeros past the end add nothing
    count = half if onesided and not inverse else n
    matrix = _waves(g, taken, count, n, inverse)
    if to_real:  # a frequency with a mirror image counts twice
        doubled = g.Mul(positions(g, taken), 2)
        is_own_mirror = g.Or(g.Equal(doubled, 0), g.Equal(doubled, n))
        weights = g.Unsqueeze(g.Sub(2, g.cast(is_own_mirror, FLOAT32)), [1, 2, 3])
        matrix = g.Mul(part(g, matrix, 3, 0, 1), weights)
    signal = move_axis(g, part(g, g.cast(x, FLOAT32), along, 0, taken), along, -2)
    outer, width = g.Shape(signal, end=-2), g.Mul(taken, parts)
    product = g.MatMul(
        reshape(g, signal, -1, width), reshape(g, part(g, matrix, 1, 0, parts), width, -1)
    )
    result = reshape(g, product, outer, count, 1 if to_real else 2)
    return g.cast(move_axis(g, result, -2, along), x.dtype)


def _waves(g: Emitter, rows: Tensor, columns: Tensor, n: Tensor, inverse: int) -> Tensor:
    """[rows, 2, columns, 2]: from real and imaginary parts to real and imaginary parts."""
    # Reduced in integers, so that the angles keep their digits.
    turns = g.Mod(g.Mul(g.Unsqueeze(positions(g, rows), [1]), positions(g, columns)), n)
    length = g.cast(n, FLOAT32)
    angle = g.Mul(g.Div(g.cast(turns, FLOAT32), length), math.tau if inverse else -math.tau)
    cos, sin = g.Cos(angle), g.Sin(angle)
    matrix = stack(g, [stack(g, [cos, sin], 2), stack(g, [g.Neg(sin), cos], 2)], 1)
    return g.Div(matrix, length) if inverse else matrix


@lowering("STFT")
def transform_frames(
    g: Site,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Replacement:
    """STFT -> Gather of frames, Mul by the window, DFT"""
    signal = x if rank(x) == 3 else g.Unsqueeze(x, [2])
    width = size(g, window, 0) if window else g.sizes([length]) if length else size(g, x, 1)
    hop = g.sizes([step])
    starts = g.Mul(positions(g, g.Add(g.Div(g.Sub(size(g, x, 1), width), hop), 1)), hop)
    frames = g.Gather(signal, g.Add(g.Unsqueeze(starts, [1]), positions(g, width)), axis=1)
    if window is not None:
        frames = g.Mul(frames, g.Unsqueeze(window, [1]))
    return g.DFT(frames, None, np.int64(2), onesided=onesided)


@lowering("HammingWindow")
def compute_hamming_window(
    g: Site,
    length: Tensor,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    periodic: int = 1,
    output_datatype: int = 1,
) -> Replacement:
    """HammingWindow -> alpha - beta * Cos"""
    period = g.cast(g.Sub(length, 1 - periodic), FLOAT32)
    angle = g.Mul(g.Div(g.cast(positions(g, length), FLOAT32), period), math.tau)
    return g.Cast(g.Sub(alpha, g.Mul(g.Cos(angle), beta)), to=output_datatype)


RULES = [compute_hamming_window, transform_frames, multiply_by_waves]
