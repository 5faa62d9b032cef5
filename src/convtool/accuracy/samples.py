"""Sample inputs, made to fit the model's inputs and the profile."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from convtool.accuracy.sample_files import Arrays, read_samples
from convtool.errors import InputError
from convtool.graph.ir import FLOAT_TYPES, Variable
from convtool.graph.profile import describe
from convtool.options import Dims, Profile, format_shape

MOST_GENERATED_ELEMENTS = 2**28
Sample = dict[str, np.ndarray]


class Samples:
    """The user's samples. They are read anew on each pass, so memory does not grow with them."""

    def __init__(self, source: Any, inputs: Sequence[Variable], allow_nan: bool = False) -> None:
        self._source = list(source) if isinstance(source, Iterator) else source
        self._inputs = [Variable(tensor.name, tensor.dtype, tensor.shape) for tensor in inputs]
        self._allow_nan = allow_nan

    def _read(self) -> Iterator[tuple[str, Sample]]:
        if self._source is None:
            return
        names = [tensor.name for tensor in self._inputs]
        for label, arrays in read_samples(self._source, names):
            named = _by_input(label, arrays, names)
            sample = {t.name: self._conform(label, named[t.name], t) for t in self._inputs}
            if sample and not any(values.size for values in sample.values()):
                raise InputError(f"{label} holds no rows: all of its arrays are empty")
            yield label, sample

    def _conform(self, label: str, given: Any, tensor: Variable) -> np.ndarray:
        subject = f"{label}: '{tensor.name}'"
        values = _as_type(subject, given, tensor.dtype)
        if values.dtype in FLOAT_TYPES and not self._allow_nan and np.isnan(values).any():
            raise InputError(f"{subject} holds NaN")
        if tensor.shape is None:
            return values
        shape = values.shape
        if values.ndim + 1 == tensor.rank:
            values = values[None]
        pairs = zip(tensor.shape[1:], values.shape[1:], strict=False)
        if values.ndim != tensor.rank or any(isinstance(d, int) and d != n for d, n in pairs):
            raise InputError(
                f"{subject} has the shape {format_shape(shape)}, but the model takes "
                f"{describe(tensor)}"
            )
        return values

    def shapes(self) -> dict[str, list[Dims]]:
        seen: dict[str, list[Dims]] = {tensor.name: [] for tensor in self._inputs}
        for label, sample in self._read():
            for name, values in sample.items():
                if seen[name] and len(seen[name][0]) != values.ndim:
                    raise InputError(f"{label}: '{name}' has another rank than in earlier samples")
                seen[name].append(values.shape)
        return seen

    def within(self, profile: Profile) -> Iterator[Sample]:
        """Batches that are too large are split, and those too small are repeated."""
        for label, sample in self._read():
            for batch in _batches(sample, profile):
                for name, values in batch.items():
                    low, _, high = profile[name]
                    bounds = zip(low, values.shape, high, strict=False)
                    if len(low) != values.ndim or not all(a <= n <= b for a, n, b in bounds):
                        raise InputError(
                            f"{label}: '{name}' has the shape {format_shape(sample[name].shape)}, "
                            f"but the engine takes {profile[name]}"
                        )
                yield batch


def _by_input(label: str, arrays: Arrays, names: Sequence[str]) -> Arrays:
    if list(arrays) == [f"arr_{index}" for index in range(len(names))]:  # saved without names
        return dict(zip(names, arrays.values(), strict=True))
    if missing := [name for name in names if name not in arrays]:
        raise InputError(
            f"{label} lacks the input {', '.join(map(repr, missing))}; it holds: "
            f"{', '.join(arrays) or 'nothing'}"
        )
    return arrays


def _as_type(subject: str, given: Any, dtype: np.dtype) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise InputError(f"{subject} is no array: {error}") from error
    if values.dtype == dtype:
        return values
    found = values.dtype.newbyteorder("=")
    # Whole numbers for a float input are most likely pixels that nobody normalized.
    typed_by_hand = not isinstance(given, np.ndarray) and found.kind in "iu"
    if dtype in FLOAT_TYPES and (found in FLOAT_TYPES or typed_by_hand):
        with np.errstate(over="ignore"):
            converted = values.astype(dtype)
        if (np.isinf(converted) == np.isinf(values)).all():
            return converted
    elif dtype.kind in "iub" and found.kind in "iub" and (values.astype(dtype) == values).all():
        return values.astype(dtype)
    raise InputError(
        f"{subject} holds {found.name} values that do not fit the model's {dtype.name}"
    )


def _batches(sample: Sample, profile: Profile) -> Iterator[Sample]:
    misfits = [
        name
        for name, values in sample.items()
        if values.ndim > 1 and len(profile[name].min) == values.ndim and len(values)
        if not profile[name].min[0] <= len(values) <= profile[name].max[0]
    ]
    if len({(len(sample[name]), profile[name].max[0]) for name in misfits}) != 1:
        yield sample
        return
    count, (low, _, high) = len(sample[misfits[0]]), profile[misfits[0]]
    for start in range(0, count, max(high[0], 1)):
        rows = np.arange(start, start + max(min(high[0], count - start), low[0])) % count
        yield sample | {name: sample[name][rows] for name in misfits}


def resized(sample: Sample, shapes: Mapping[str, Dims]) -> Sample:
    """Crops or repeats each array to its new shape."""
    result = {}
    for name, values in sample.items():
        for axis, size in enumerate(shapes[name]):
            if size != values.shape[axis]:
                values = values.take(np.arange(size), axis, mode="wrap")
        result[name] = values
    return result


def is_affordable(shapes: Mapping[str, Dims]) -> bool:
    """Whether inputs of these shapes may be made up for a run on the CPU."""
    return sum(map(math.prod, shapes.values())) <= MOST_GENERATED_ELEMENTS


def generated(inputs: Sequence[Variable], shapes: Mapping[str, Dims], seed: int = 0) -> Sample:
    """Noise. Integers are 0 or 1, which suits masks and is a valid index into almost any table."""
    random = np.random.default_rng(seed)

    def noise(dtype: np.dtype, shape: Dims) -> np.ndarray:
        if dtype in FLOAT_TYPES:
            return random.standard_normal(shape, np.float32)
        values = random.integers(0, 256 if dtype == np.uint8 else 2, shape)
        if shape:
            values[..., :1] = 1  # no row is masked out entirely
        return values

    return {t.name: np.asarray(noise(t.dtype, shapes[t.name])).astype(t.dtype) for t in inputs}
