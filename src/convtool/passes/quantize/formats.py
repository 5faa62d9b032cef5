"""The two 8-bit formats. Both are symmetric, which is all that TensorRT takes."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    name: str
    dtype: np.dtype
    largest: float

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind == "i"

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        clipped = np.clip(scaled, -self.largest, self.largest)
        return (np.rint(clipped, out=clipped) if self.is_integer else clipped).astype(self.dtype)

    def scale_for(self, limit: np.ndarray | float, dtype: np.dtype) -> np.ndarray:
        """The least positive scale that `dtype` holds exactly and that does not clip `limit`."""
        wanted = np.asarray(limit, np.float32) / np.float32(self.largest)
        scale = wanted.astype(dtype)
        too_small = (scale < wanted) | (scale == 0)
        return np.where(too_small, np.nextafter(scale, np.array(np.inf, dtype)), scale)


INT8 = Format("int8", np.dtype(np.int8), 127)
FP8 = Format("fp8", np.dtype(ml_dtypes.float8_e4m3fn), 448)
FORMATS = {kind.name: kind for kind in (INT8, FP8)}
