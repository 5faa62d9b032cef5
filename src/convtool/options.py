"""Everything that a user can choose about a build."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
        result = cls(*(tuple(map(int, corner)) for corner in corners))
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
    return "?" if shape is None else "x".join(map(str, shape)) or "scalar"


@dataclass(frozen=True)
class Options:
    """The fields carry the names of the command line's flags."""

    # The model
    shape: Mapping[str, Any] = field(default_factory=dict)
    inputs: Any = None  # a path; in Python also a dict of arrays, or a list of such dicts
    outputs: Sequence[str] = ()
    pin: Mapping[str, Any] = field(default_factory=dict)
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
    max_engine_size: int | None = None
    max_latency: float | None = None

    def __post_init__(self) -> None:
        for name, values, allowed in [
            ("precision", [self.precision], PRECISIONS),
            ("runtime", [self.runtime] if self.runtime else [], RUNTIMES),
            ("plugins", self.plugins, PLUGINS),
            ("calibration_method", [self.calibration_method], CALIBRATION_METHODS),
        ]:
            for value in values:
                if value not in allowed:
                    raise InputError(f"{name} must be one of {', '.join(allowed)}, not '{value}'")
        if self.tolerance is not None and not 0 < self.tolerance < float("inf"):
            raise InputError(f"tolerance must be a positive number, not {self.tolerance}")

    def tolerance_for(self, precision: str) -> float:
        """The error allowed in reduced precision, and on the GPU."""
        return self.tolerance or (5e-2 if precision in ("int8", "fp8") else 1e-2)
