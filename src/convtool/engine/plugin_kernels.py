"""Loads and starts the plugins' kernels, in the CUDA context that TensorRT's caller has chosen."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from convtool.engine import cuda
from convtool.plugins.compiler import cubin
from convtool.plugins.launch import ALIGNED, UNALIGNED, Launch, Variant


def load(variant: Variant) -> dict[str, Any]:
    """The variant's kernels by name."""
    if not int(cuda.call("cuCtxGetCurrent")):
        cuda.require_gpu()  # a new thread: CUDA's runtime would take the first GPU too
    # Not the handle, which a later context may get again.
    return _load(variant, cuda.call("cuCtxGetId", cuda.call("cuCtxGetCurrent")))


@cache
def _load(variant: Variant, context: int) -> dict[str, Any]:
    device, attributes = cuda.call("cuCtxGetDevice"), cuda.driver().CUdevice_attribute
    major, minor = (
        cuda.call("cuDeviceGetAttribute", attribute, device)
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    module = cuda.call("cuModuleLoadData", cubin(variant, f"sm{major}{minor}"))
    return {
        name: cuda.call("cuModuleGetFunction", module, name.encode())
        for name in (ALIGNED, UNALIGNED)
    }


def start(launch: Launch, inputs: Sequence[int], output: int, stream: int) -> None:
    """Neither allocates nor waits, so a CUDA graph can capture it."""
    if launch.blocks:
        name, arguments = launch.call(inputs, output)
        parameters = np.array([arguments.ctypes.data], np.uint64)
        grid, block = (launch.blocks, 1, 1), (launch.variant.threads, 1, 1)
        kernel = load(launch.variant)[name]
        cuda.call("cuLaunchKernel", kernel, *grid, *block, 0, stream, parameters.ctypes.data, 0)
