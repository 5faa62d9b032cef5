"""The little that convtool needs of the CUDA driver: a context, memory and a stream."""

import ctypes
import re
import sys
import weakref
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from convtool.errors import MachineError

if TYPE_CHECKING:  # a cache hit asks for the GPU, and should not wait for NumPy
    import numpy as np


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str  # such as "sm89"
    driver: str  # the newest CUDA version that it supports

    @property
    def slug(self) -> str:
        return re.sub(r"\W+", "-", self.name)


def driver() -> Any:
    from cuda.bindings import driver

    return driver


def call(function: str, *args: Any) -> Any:
    """Calls the driver, raises on failure, and returns the results without the status."""
    status, *results = getattr(driver(), function)(*args)
    if int(status):
        raise MachineError(f"CUDA failed in {function}: {status.name}")
    return results[0] if len(results) == 1 else results


@cache
def find_gpu() -> Gpu | None:
    """The first visible GPU; CUDA_VISIBLE_DEVICES chooses another."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")  # fails quickly
        call("cuInit", 0)
        device = call("cuDeviceGet", 0)
    except (ImportError, OSError, RuntimeError, MachineError):  # no bindings, driver or device
        return None
    attributes = driver().CUdevice_attribute
    major = call(
        "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
    )
    minor = call(
        "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
    )
    name, version = call("cuDeviceGetName", 128, device), call("cuDriverGetVersion")
    cuda_version = f"{version // 1000}.{version % 1000 // 10}"
    return Gpu(name.split(b"\0")[0].decode().strip(), f"sm{major}{minor}", cuda_version)


def require_gpu(why: str = "running an engine needs one") -> Gpu:
    """Also makes the GPU's primary context current in this thread, as PyTorch and CuPy do."""
    gpu = find_gpu()
    if gpu is None:
        raise MachineError(
            f"no NVIDIA GPU was found, and {why}. If the machine has one, install NVIDIA's driver; "
            "in a container, also pass `--gpus all`"
        )
    call("cuCtxSetCurrent", _primary_context())
    return gpu


@cache
def _primary_context() -> Any:
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))


class Buffer:
    """Device memory, freed with this object."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.pointer = int(call("cuMemAlloc", max(size, 1)))
        weakref.finalize(self, driver().cuMemFree, self.pointer)

    def upload(self, values: "np.ndarray", stream: "Stream") -> None:
        values = values if values.flags.c_contiguous else values.copy()
        if values.size:
            call(
                "cuMemcpyHtoDAsync", self.pointer, values.ctypes.data, values.nbytes, stream.handle
            )
            stream.wait()

    def download(self, shape: tuple[int, ...], dtype: "np.dtype") -> "np.ndarray":
        import numpy as np

        values = np.empty(shape, dtype)
        if values.size:
            call("cuMemcpyDtoH", values.ctypes.data, self.pointer, values.nbytes)
        return values


class Stream:
    def __init__(self) -> None:
        self.handle = call("cuStreamCreate", int(driver().CUstream_flags.CU_STREAM_NON_BLOCKING))
        weakref.finalize(self, driver().cuStreamDestroy, self.handle)

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)
