"""The error measure: relative L2, no new NaN or inf, and exact equality for integers."""

import math
from typing import Any

import numpy as np

from convtool.graph.ir import FLOAT_TYPES

NEAR_ZERO = 1e-6  # below this root mean square, a relative error measures only rounding noise


def relative_error(actual: Any, expected: Any, least_scale: float = 0.0) -> float:
    """Infinite for a wrong shape, a wrong integer, or a change in what is finite.

    The expected values count as having a root mean square of at least `least_scale`.
    """
    if isinstance(expected, list):
        same_length = isinstance(actual, list) and len(actual) == len(expected)
        errors = map(relative_error, actual, expected) if same_length else [math.inf]
        return max(errors, default=0.0)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype not in FLOAT_TYPES:
        return 0.0 if np.array_equal(actual, expected) else math.inf
    with np.errstate(all="ignore"):
        if math.isfinite(distance := _norm(_widened(actual) - _widened(expected))):
            return distance / _floored_norm(expected, least_scale)
        finite, infinite = np.isfinite(expected), np.isinf(expected)
        if not np.isfinite(actual[finite]).all() or (actual[infinite] != expected[infinite]).any():
            return math.inf
        difference = actual[finite].astype(np.float64) - expected[finite].astype(np.float64)
        return _norm(difference) / _floored_norm(expected[finite], least_scale)


def _widened(values: np.ndarray) -> np.ndarray:
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)


def _norm(values: np.ndarray) -> float:
    flat = _widened(values).reshape(-1)
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))


def _floored_norm(values: np.ndarray, least_scale: float) -> float:
    return max(_norm(values), max(NEAR_ZERO, least_scale) * math.sqrt(values.size or 1))


def scale_of(values: Any) -> float:
    """The root mean square of the finite values; 1 for what is compared exactly."""
    if not isinstance(values, np.ndarray) or values.dtype not in FLOAT_TYPES:
        return 1.0
    finite = values[np.isfinite(values)]
    return _norm(finite) / math.sqrt(finite.size or 1)
