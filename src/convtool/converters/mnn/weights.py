"""A layer's weights as arrays: plain, half-precision, table-coded or sparse, in either file."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from convtool.converters.mnn import tables
from convtool.converters.model_files import companion, mapped, refuse_impostor
from convtool.errors import InputError
from convtool.model_paths import locate

FREE_ELEMENTS = 2**28  # weights that may be unpacked beyond one for each bit of the files
TABLE_CODED, SPARSE_CODED, HALF, INT8, PLAIN = 1, 2, 3, 4, 8
# MNN computes in 32 bits whatever the file declares, and its booleans are integers.
DTYPES: dict[int, Any] = {
    **dict.fromkeys([1, 2, 14, 19], np.float32),
    **dict.fromkeys([3, 9, 10], np.int32),
    4: np.uint8,
    6: np.int8,
}
BOOL = 10
_HALVES = {14: ml_dtypes.bfloat16, 19: np.float16}


class Weights:
    """Decodes each layer once, however often the model is resized."""

    def __init__(self, model: Path) -> None:
        self.model = model
        self.files: dict[Path, np.ndarray] = {}
        self._paths: dict[str, Path] = {}
        self._allowance = FREE_ELEMENTS + 8 * model.stat().st_size
        self._decoded: dict[tables.Layer, Any] = {}

    def external(self, layer: tables.Layer, place: Sequence[int], *dtypes: Any) -> list[np.ndarray]:
        """`place` is an offset and the byte count of each array; missing arrays are empty."""
        if layer.weights_file not in self._paths:
            usual = locate(self.model).weights or Path(f"{self.model.name}.weight")
            self._paths[layer.weights_file] = companion(
                self.model, layer.weights_file or usual.name
            )
        if (path := self._paths[layer.weights_file]) not in self.files:
            self.files[path] = mapped(path)
            self._allowance += 8 * len(self.files[path])
        data, start, arrays = self.files[path], place[0], []
        if min(place) < 0:
            raise ValueError("its weights have a negative offset or size")
        if sum(place) > len(data):
            refuse_impostor(path)
            raise InputError(f"{path} is cut off, or belongs to another model than {self.model}")
        for dtype, length in zip(dtypes, [*place[1:], *[0] * len(dtypes)], strict=False):
            arrays.append(data[start : start + length].view(dtype))
            start += length
        return arrays

    def scale_and_bias(self, layer: tables.Layer, table: Any) -> list[np.ndarray]:
        if table.external:
            return self.external(layer, table.external, np.float32, np.float32)
        return [table.scale, table.bias]

    def constant(self, layer: tables.Layer) -> np.ndarray:
        if layer not in self._decoded:
            blob = layer.parameters(tables.Blob)
            dtype = DTYPES[blob.dtype]
            if blob.external:
                (values,) = self.external(layer, blob.external, _HALVES.get(blob.dtype, dtype))
            elif blob.dtype in _HALVES:
                values = blob.raw_bytes.view(_HALVES[blob.dtype])
            else:
                stored = {np.float32: blob.floats, np.int32: blob.int32s, np.int8: blob.int8s}
                values = blob.int64s if len(blob.int64s) else stored.get(dtype, blob.raw_bytes)
            if min(blob.dims, default=0) < 0 or math.prod(blob.dims) != values.size:
                raise ValueError(f"it has {values.size} values for the shape {blob.dims}")
            self._decoded[layer] = self._converted(values, dtype).reshape(blob.dims)
        return self._decoded[layer]

    def convolution(self, layer: tables.Layer) -> tuple[np.ndarray, np.ndarray]:
        """The flat filters and the bias."""
        if layer not in self._decoded:
            with np.errstate(all="ignore"):
                self._decoded[layer] = self._convolution(layer)
        return self._decoded[layer]

    def _convolution(self, layer: tables.Layer) -> tuple[np.ndarray, np.ndarray]:
        table = layer.parameters(tables.Convolution)
        encoding, bias = table.encoding, table.bias
        if not encoding.is_present or encoding.method == PLAIN:
            if not table.external:
                return table.weights, bias
            weights, outside = self.external(layer, table.external, np.float32, np.float32)
            return weights, outside if len(outside) else bias
        codes, positions = encoding.codes, encoding.positions
        scales = encoding.half_scales if encoding.has_half_scales else encoding.scales
        if table.external and not len(codes):
            kinds = (np.uint8, scales.dtype, np.float32, np.uint32)
            codes, scales, outside, positions = self.external(layer, table.external, *kinds)
            bias = outside if len(outside) else bias
        scales = self._converted(scales, np.float32)
        if len(positions):
            weights = np.zeros(self._reserve(encoding.dense_size), np.float32)
            weights[positions] = scales
            return weights, bias
        if encoding.method == HALF:
            return self._converted(codes.view(np.float16), np.float32), bias
        return _dequantize(self._integers(encoding, codes, scales), scales, encoding), bias

    def _reserve(self, count: int) -> int:
        self._allowance -= count
        if count < 0 or self._allowance < 0:
            raise ValueError(f"it unpacks to over {FREE_ELEMENTS:,} weights more than it stores")
        return count

    def _converted(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        if values.dtype != dtype:
            self._reserve(values.size)
        return values.astype(dtype, copy=False)

    def _integers(self, encoding: Any, codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        if encoding.method == INT8:
            return codes[: self._reserve(len(codes))].view(np.int8)
        if encoding.method not in (TABLE_CODED, SPARSE_CODED):
            raise ValueError(f"its weights have the unknown encoding {encoding.method}")
        stream = _Stream(codes)
        shape = stream.take(stream.number(), "<u4" if encoding.has_wide_shape else "<u2").tolist()
        size = self._reserve(math.prod(shape))
        if encoding.method == TABLE_CODED:
            return stream.looked_up(size)[0]
        count = self._reserve(stream.number("<u4"))
        gaps = stream.bits(count, stream.number())
        values, width = stream.looked_up(count)
        integers = np.zeros(size, np.int8)
        if len(scales) == 2 * shape[0]:  # the gaps hold whichever code stands for zero
            minima, steps = scales[::2], scales[1::2]
            zeros = np.where(steps > 1e-6, np.round(-minima / steps), 0) - 2 ** (width - 1)
            integers.reshape(shape[0], -1)[:] = zeros.astype(np.int32)[:, None]
        integers[np.cumsum(gaps, dtype=np.int64)] = values
        return integers


class _Stream:
    def __init__(self, data: np.ndarray) -> None:
        self._file = io.BytesIO(data.data)

    def take(self, count: int, dtype: Any) -> np.ndarray:
        return np.frombuffer(self._file.read(count * np.dtype(dtype).itemsize), dtype, count)

    def number(self, dtype: Any = np.uint8) -> int:
        return int(self.take(1, dtype)[0])

    def bits(self, count: int, width: int) -> np.ndarray:
        """`count` numbers of `width` bits each, the highest bit first."""
        if not 1 <= width <= 8:
            raise ValueError(f"its weights have {width} bits")
        packed = self.take(-(-count * width // 8), np.uint8)
        if width == 8:
            return packed
        rows = np.unpackbits(packed, count=count * width).reshape(count, width)
        return rows @ (1 << np.arange(width, dtype=np.uint8)[::-1])

    def looked_up(self, count: int) -> tuple[np.ndarray, int]:
        """A table of values and `count` indices into it. Also returns the bits of an index."""
        values = np.sort(self.take(self.number() or 256, np.int8))
        width = max((len(values) - 1).bit_length(), 1)
        return values[self.bits(count, width)], width


def _dequantize(integers: np.ndarray, scales: np.ndarray, encoding: Any) -> np.ndarray:
    """Each run of weights has a step, or a minimum and a step."""
    is_old = encoding.method == INT8 and not encoding.lowest_code and abs(encoding.factor) < 1e-6
    if not (is_old or encoding.is_for_int8):
        scales = scales * np.float32(encoding.factor)
    if not (encoding.has_minima or is_old):
        return (integers.reshape(len(scales), -1) * scales[:, None]).reshape(-1)
    minima, steps = scales.reshape(-1, 2).T[..., None]
    weights = integers.reshape(len(steps), -1) * steps
    weights += minima - np.float32(min(encoding.lowest_code or -128, 0)) * steps
    return weights.reshape(-1)
