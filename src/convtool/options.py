"""Everything that a user can choose about a build."""

import difflib
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from convtool.errors import InputError

PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8", "fp8")
RUNTIMES = ("tensorrt", "rtx")
PLUGINS = ("gelu", "prelu")
CALIBRATION_METHODS = ("auto", "max", "percentile", "entropy", "mse")
EXACT_TOLERANCE = 1e-4

Dims = tuple[int, ...]


class ShapeRange(NamedTuple):
    min: Dims
    opt: Dims
    max: Dims

    @classmethod
    def parse(cls, text: str) -> "ShapeRange":
        """Reads `1x3x224x224` or `MIN:OPT:MAX`."""
        if text == "scalar":
            return cls((), (), ())
        corners = [re.split(r"\s*[xX\u00d7,]\s*", part.strip(" ()[]")) for part in text.split(":")]
        if len(corners) not in (1, 3) or not all(s.isdecimal() for c in corners for s in c):
            raise InputError(f"'{text}' is no shape: write 1x3x224x224, or MIN:OPT:MAX")
        shapes = [tuple(map(int, corner)) for corner in corners]
        return cls.of(shapes * 3 if len(shapes) == 1 else shapes)

    @classmethod
    def of(cls, shape: Any) -> "ShapeRange":
        """Takes the text of `parse`, one shape, or the three shapes min, opt and max."""
        if isinstance(shape, str):
            return cls.parse(shape)
        corners = shape if len(shape) and hasattr(shape[0], "__len__") else [shape] * 3
        if len(corners) != 3:
            raise InputError(f"{shape} is neither a shape nor the three shapes min, opt and max")
        result = cls(*(tuple(map(operator.index, corner)) for corner in corners))
        if len({len(corner) for corner in result}) != 1:
            raise InputError(f"the min, opt and max shapes in {result} differ in rank")
        if not all(0 <= low <= mid <= high < 2**31 for low, mid, high in zip(*result, strict=True)):
            raise InputError(f"the sizes in {result} must satisfy 0 <= min <= opt <= max < 2^31")
        return result

    def __str__(self) -> str:
        corners = [self.min] if self.min == self.max == self.opt else self
        return ":".join(map(format_shape, corners))


Profile = dict[str, ShapeRange]


def format_shape(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "?"
    sizes = list(map(str, shape))
    has_words = any(len(size) > 1 and not size.lstrip("-").isdecimal() for size in sizes)
    return (" x " if has_words else "x").join(sizes) or "scalar"


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:.1f} {' KMG'[power]}iB" if power else f"{size:.0f} B"


def parse_size(size: str | int) -> int:
    """Bytes. K, M, G and KiB, MiB, GiB are powers of 1024; kB, MB, GB are powers of 1000."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:b|([kmgt])(ib|i|b|))?", str(size).strip().lower())
    if not match:
        raise InputError(f"'{size}' is no size: write 500MB, 2GiB or a number of bytes")
    number, prefix, unit = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * (1000 if unit == "b" else 1024) ** power)


def refuse_unknown(names: Iterable[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, 1)
            hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(known)}"
            raise InputError(f"unknown {kind} '{name}': {hint}")


@dataclass(frozen=True)
class Options:
    """The fields carry the names of the command line's flags, and take their text as well."""

    # The model
    shape: Mapping[str, Any] = field(default_factory=dict)
    inputs: Any = None  # a path; in Python also a dict of arrays, or a list of such dicts
    outputs: Sequence[str] = ()
    pin: Mapping[str, Any] = field(default_factory=dict)  # numbers, arrays or a .npy file's Path
    pad_nms: int | None = None
    allow_io_cast: bool = False
    # Precision and its check
    precision: str = "auto"
    tolerance: float | None = None
    verify: bool = True
    calibration_method: str = "auto"
    calibration: Path | None = None
    plugins: Sequence[str] = ()
    plugins_fp32: bool = False
    # Tuning
    tune: bool = False
    tune_time: float = 300
    tuning: Path | None = None
    # The builder
    runtime: str | None = None
    target: Sequence[str] = ()
    workspace: int | None = None
    opt_level: int | None = None
    tf32: bool = True
    timing_cache: Path | None = None
    cache: bool = True
    # Other results, and gates
    save_onnx: Path | None = None
    report: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    max_engine_size: int | None = None
    max_latency: float | None = None
    baseline: Path | None = None
    max_regression: float = 5  # percent

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """As the constructor, but None stands for the default and a wrong name is an InputError."""
        refuse_unknown(given, [option.name for option in fields(cls)], "option")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        for name, convert in _CONVERTERS.items():
            if (value := getattr(self, name)) is not None:
                flag = name.replace("_", "-")
                try:
                    object.__setattr__(self, name, convert(value))
                except InputError as error:
                    raise InputError(f"--{flag}: {error}") from None
                except (TypeError, ValueError, LookupError, OverflowError):
                    raise InputError(f"--{flag}: {value!r} is no valid value") from None

    def tolerance_for(self, precision: str) -> float:
        """The error allowed in reduced precision, and on the GPU."""
        return self.tolerance or (5e-2 if precision in ("int8", "fp8") else 1e-2)


def by_name(given: Mapping[str, Any] | Iterable[str] | str) -> dict[str, Any]:
    """Takes a mapping or NAME=VALUE texts. A name may hold any character, `=` too."""
    if isinstance(given, Mapping):
        return dict(given)
    values: dict[str, Any] = {}
    for text in [given] if isinstance(given, str) else given:
        name, _, value = str(text).rpartition("=")
        if not name:
            raise InputError(f"'{text}' names no input: write NAME=VALUE")
        if values.setdefault(name, value) != value:
            raise InputError(f"'{name}' is given two values, {values[name]} and {value}")
    return values


def parse_shapes(given: Any) -> Profile:
    return {name: ShapeRange.of(shape) for name, shape in by_name(given).items()}


def _pinned(value: Any) -> Any:
    if isinstance(value, PathLike) or (isinstance(value, str) and value.lower().endswith(".npy")):
        return as_path(value)
    if not isinstance(value, str):
        return value
    try:
        values = json.loads(f"[{re.sub('True|False', lambda word: word[0].lower(), value)}]")
        return values if len(values) > 1 else values[0]
    except (ValueError, IndexError):
        raise InputError(f"'{value}' is no number, list of numbers or .npy file") from None


def as_path(value: Any) -> Path:
    if not isinstance(value, str | PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"{value!r} is no path")
    path = Path(value)
    return path.expanduser() if path.parts[:1] == ("~",) else path


def _samples(value: Any) -> Any:
    if isinstance(value, str | PathLike):
        return as_path(value)
    iter(value)
    return list(value) if isinstance(value, Iterator) else value  # they are read more than once


def _names(value: Any) -> tuple[str, ...]:
    """One text is split at commas; the items of a list stay whole."""
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError
    return tuple(dict.fromkeys(filter(None, names)))


def _choice(allowed: Sequence[str]) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if str(value).lower() not in allowed:
            raise InputError(f"it must be one of {', '.join(allowed)}, not '{value}'")
        return value.lower()

    return convert


def _number(kind: type, what: str, is_valid: Callable[[Any], bool], unit: str = "") -> Callable:
    def convert(value: Any) -> Any:
        try:
            number = kind(str(value).strip().removesuffix(unit))
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and is_valid(number)):
            raise InputError(f"it must be {what}, not '{value}'")
        return number

    return convert


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"it must be true or false, not {value!r}")
    return bool(value)


PATHS = (
    "calibration",
    "tuning",
    "timing_cache",
    "save_onnx",
    "report",
    "junit",
    "markdown",
    "baseline",
)
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(PATHS, as_path),
    **dict.fromkeys(["allow_io_cast", "verify", "plugins_fp32", "tune", "tf32", "cache"], _switch),
    **dict.fromkeys(["workspace", "max_engine_size"], parse_size),
    **dict.fromkeys(["outputs", "target"], _names),
    "shape": parse_shapes,
    "inputs": _samples,
    "pin": lambda given: {name: _pinned(value) for name, value in by_name(given).items()},
    "pad_nms": _number(int, "a positive whole number", lambda n: n > 0),
    "precision": _choice(PRECISIONS),
    "tolerance": _number(float, "a positive number", lambda n: n > 0),
    "calibration_method": _choice(CALIBRATION_METHODS),
    "plugins": lambda given: tuple(map(_choice(PLUGINS), _names(given))),
    "tune_time": _number(float, "a positive number of seconds", lambda n: n > 0, "s"),
    "runtime": _choice(RUNTIMES),
    "opt_level": _number(int, "a whole number from 0 to 5", lambda n: 0 <= n <= 5),
    "max_latency": _number(float, "a positive number of milliseconds", lambda n: n > 0, "ms"),
    "max_regression": _number(float, "a percentage", lambda n: n >= 0, "%"),
}
