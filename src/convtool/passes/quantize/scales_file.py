"""A calibration as a JSON file, so that later builds need not repeat it."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from convtool.errors import InputError
from convtool.files import write_whole
from convtool.passes.quantize.calibration import Scales
from convtool.passes.quantize.formats import INT8
from convtool.passes.quantize.layers import Layer
from convtool.passes.quantize.smoothing import Smoothing

KIND = "convtool calibration"
FORMAT_VERSION = 1
_GLIMPSE = 256  # values of each layer's weights that go into the fingerprint
_WAY_OUT = "delete it or name another file to calibrate anew"


@dataclass
class Calibration:
    precision: str
    method: str
    samples: int
    scales: dict[Layer, Scales]
    tolerance: float | None = None  # for which `sensitive` was chosen; None if it never was
    sensitive: dict[Layer, float] = field(default_factory=dict)  # the error of each one alone
    held_out: int | None = None  # samples kept for the check; None if read from a file


def fingerprint(layers: Sequence[Layer]) -> str:
    """Of the weights, and so the same at every input shape."""
    digest = hashlib.sha256()
    for layer in sorted(layers, key=lambda layer: layer.key):
        glimpse = layer.weights.flat[:: layer.weights.size // _GLIMPSE | 1]
        with np.errstate(over="ignore"):
            digest.update(f"{layer.key!a} {layer.weights.shape}".encode())
            digest.update(glimpse.astype("<f2").tobytes())
    return digest.hexdigest()


def save(path: Path, calibration: Calibration, layers: Sequence[Layer]) -> None:
    def listed(vector: np.ndarray | None) -> list[float] | None:
        return None if vector is None else [float(text) for text in vector.astype(str)]

    content = {
        "kind": KIND,
        "format_version": FORMAT_VERSION,
        "model": fingerprint(layers),
        "precision": calibration.precision,
        "method": calibration.method,
        "samples": calibration.samples,
        "tolerance": calibration.tolerance,
        "sensitive": {layer.key: error for layer, error in calibration.sensitive.items()},
        "layers": {
            layer.key: {
                "limit": scales.limit,
                "skip_limit": scales.skip_limit,
                "mean": listed(scales.mean),
                "shift": listed(scales.smoothing.shift),
                "gain": listed(scales.smoothing.gain),
            }
            for layer, scales in calibration.scales.items()
        },
    }
    write_whole(path, json.dumps(content, allow_nan=False) + "\n")


def read(path: Path, precision: str) -> dict[str, Any]:
    """The file's content, checked as far as that can be done without the model."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no calibration file of convtool's: {error}") from error
    if not isinstance(content, dict) or content.get("kind") != KIND:
        raise InputError(f"{path} is no calibration file of convtool's")
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this convtool reads version "
            f"{FORMAT_VERSION}: upgrade convtool, or {_WAY_OUT}"
        )
    if (stored := content.get("precision")) != precision:
        raise InputError(f"{path} holds scales for {stored}, not {precision}: {_WAY_OUT}")
    return content


def restore(path: Path, content: Mapping[str, Any], layers: Sequence[Layer]) -> Calibration:
    if content.get("model") != fingerprint(layers):
        raise InputError(
            f"{path} belongs to another model, or to this one optimized differently: {_WAY_OUT}"
        )
    by_key = {layer.key: layer for layer in layers}
    smoothings: dict[str, Smoothing] = {}  # layers with equal ones share a quantizer
    try:
        scales = {
            by_key[key]: _scales(by_key[key], entry, smoothings)
            for key, entry in content["layers"].items()
        }
        return Calibration(
            content["precision"],
            str(content["method"]),
            int(content["samples"]),
            scales,
            None if content["tolerance"] is None else _positive(content["tolerance"]),
            {by_key[key]: float(error) for key, error in content["sensitive"].items()},
        )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}): {_WAY_OUT}") from error


def _positive(number: Any, most: float = math.inf) -> float:
    if not 0 < float(number) < most:
        raise ValueError(f"{number} is out of range")
    return float(number)


def _scales(layer: Layer, entry: Mapping[str, Any], smoothings: dict[str, Smoothing]) -> Scales:
    def vector(name: str) -> np.ndarray:
        values = np.array(entry[name], np.float32)
        if values.shape != (layer.channels,) or not np.isfinite(values).all():
            raise ValueError(f"the {name} of '{layer.key}' must be {layer.channels} numbers")
        return values

    shift, gain = (None if entry[name] is None else vector(name) for name in ("shift", "gain"))
    if (shift is not None and not layer.can_absorb_shift) or (gain is not None and gain.min() <= 0):
        raise ValueError(f"'{layer.key}' cannot be smoothed like that")
    smoothing = smoothings.setdefault(repr((entry["shift"], entry["gain"])), Smoothing(shift, gain))
    most = float(ml_dtypes.finfo(layer.weights.dtype).max) * INT8.largest  # or the scale overflows
    skip_limit = None if entry["skip_limit"] is None else _positive(entry["skip_limit"], most)
    return Scales(_positive(entry["limit"], most), skip_limit, vector("mean"), smoothing)
