"""Two places to run the plugins: the GPU, and the CPU with the same source compiled as C++."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from convtool.engine import cuda
from convtool.plugins.compiler import SOURCE

CXX = shlex.split(os.environ.get("CXX", "c++"))


class Gpu:
    def __init__(self):
        cuda.require_gpu()
        self._stream, self._buffers = cuda.Stream(), []
        self.stream = int(self._stream.handle)

    def allocate(self, size):
        self._buffers.append(cuda.Buffer(size))
        return self._buffers[-1].pointer

    def write(self, address, values):
        if values.size:
            cuda.call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, self.stream)
        self._stream.wait()

    def read(self, address, count, dtype):
        self._stream.wait()
        values = np.empty(count, dtype)
        if count:
            cuda.call("cuMemcpyDtoH", values.ctypes.data, address, values.nbytes)
        return values


class Cpu:
    stream = 0

    def __init__(self):
        self._buffers = []
        self.only_near = None  # elements; for huge tensors, of which most is never touched

    def allocate(self, size):
        self._buffers.append(np.empty(size, np.uint8))
        return self._buffers[-1].ctypes.data

    def write(self, address, values):
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def read(self, address, count, dtype):
        return np.frombuffer(ctypes.string_at(address, count * np.dtype(dtype).itemsize), dtype)

    def start(self, launch, inputs, output, stream):
        library, (name, arguments) = compiled_for_cpu(launch.variant), launch.call(inputs, output)
        spans = [(0, launch.blocks)]
        if self.only_near:
            middles = [element * launch.blocks // launch.count for element in self.only_near]
            spans = [(max(block - 4, 0), min(block + 5, launch.blocks)) for block in middles]
        for span in spans:
            library.run(library[name], ctypes.c_void_p(arguments.ctypes.data), *span)


@cache
def compiled_for_cpu(variant):
    with tempfile.TemporaryDirectory() as folder:
        library, shim = Path(folder, "kernel.so"), Path(__file__).with_name("on_cpu.cpp")
        flags = ["-std=c++17", "-shared", "-fPIC", f"-I{SOURCE.parent}", *variant.definitions]
        subprocess.run([*CXX, *flags, shim, "-o", library], check=True)
        return ctypes.CDLL(str(library))
