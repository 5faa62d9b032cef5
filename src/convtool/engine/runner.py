"""A loaded engine that takes and returns NumPy arrays."""

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from convtool.engine import cuda
from convtool.engine.log import logger, take_errors
from convtool.engine.plugins import register_plugins_for
from convtool.engine.runtime import Runtime
from convtool.errors import ConvtoolError, InputError, MachineError
from convtool.files import cache_folder, write_whole
from convtool.options import Profile, ShapeRange, format_shape

MOST_KERNEL_CACHES = 64
_DTYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "FP8": ml_dtypes.float8_e4m3fn,
}


class Engine:
    """`inputs` and `outputs` map names to dtypes; `profile` holds the shapes that it accepts."""

    def __init__(
        self, runtime: Runtime, path: Path, allow_host_code: bool = False, specialize: bool = False
    ) -> None:
        """With `specialize`, RTX compiles the best kernels for each new shape before running it."""
        try:
            plan = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        if plan[1:4] != b"trt":  # the first letter differs between runtimes
            raise InputError(f"{path} is no TensorRT engine")
        self.gpu = cuda.require_gpu()
        self.runtime, self._trt = runtime, runtime.load()
        register_plugins_for(runtime, plan)
        if not runtime.is_rtx:
            self._trt.init_libnvinfer_plugins(logger(runtime), "")
        self._loader = self._trt.Runtime(logger(runtime))
        self._loader.engine_host_code_allowed = allow_host_code
        self.engine = self._loader.deserialize_cuda_engine(plan)
        self.context = self.engine and self._new_context(plan, specialize)
        if not self.context:
            raise MachineError(
                f"{runtime.title} {self._trt.__version__} cannot load {path} "
                f"on the {self.gpu.name}. "
                "An engine needs the runtime and version that built it; for data-centre GPUs, run "
                f"`pip install tensorrt` and build it again there.\n{take_errors(runtime)}"
            )
        self.inputs: dict[str, np.dtype] = {}
        self.outputs: dict[str, np.dtype] = {}
        for name in map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)):
            is_input = self.engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT
            kind = self.engine.get_tensor_dtype(name).name
            layout = self.engine.get_tensor_format(name).name
            if layout != "LINEAR" or kind in ("INT4", "FP4", "E8M0"):  # made by another tool
                raise InputError(
                    f"{path}: convtool cannot bind '{name}', {kind} in {layout} layout"
                )
            (self.inputs if is_input else self.outputs)[name] = np.dtype(
                _DTYPES.get(kind, kind.lower())
            )
        self.profile: Profile = {name: self._shape_range(name) for name in self.inputs}
        self.stream = cuda.Stream()
        self._memory: dict[str, Any] = {}
        self._allocators: dict[str, Any] = {}

    def _new_context(self, plan: bytes, specialize: bool) -> Any:
        if not self.runtime.is_rtx:
            return self.engine.create_execution_context()
        self._config = config = self.engine.create_runtime_config()
        if specialize:
            eager = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
        self._kernels = config.create_runtime_cache()
        path = cache_folder("kernels") / f"{hashlib.sha256(plan).hexdigest()[:32]}-{self.gpu.slug}"
        is_cached = False
        with suppress(OSError):
            is_cached = self._kernels.deserialize(path.read_bytes())
        config.set_runtime_cache(self._kernels)
        context = self.engine.create_execution_context(config)
        if context and not is_cached:
            with suppress(ConvtoolError, OSError):  # a cache that cannot be written only costs time
                write_whole(path, bytes(self._kernels.serialize()))
                by_age = sorted(path.parent.glob("[!.]*"), key=lambda file: file.stat().st_mtime)
                for old in by_age[:-MOST_KERNEL_CACHES]:
                    old.unlink()
        return context

    def _shape_range(self, name: str) -> ShapeRange:
        shape = tuple(self.engine.get_tensor_shape(name))
        corners = self.engine.get_tensor_profile_shape(name, 0) if -1 in shape else [shape] * 3
        return ShapeRange(*map(tuple, corners))

    def _is_on_host(self, name: str) -> bool:
        return self.engine.get_tensor_location(name) == self._trt.TensorLocation.HOST

    def _reserve(self, name: str, size: int) -> cuda.Buffer:
        if name not in self._memory or self._memory[name].size < size:
            self._memory[name] = cuda.Buffer(size)
        self.context.set_tensor_address(name, self._memory[name].pointer)
        return self._memory[name]

    def _place_on_host(self, name: str, values: np.ndarray) -> None:
        self._memory[name] = values
        self.context.set_tensor_address(name, values.ctypes.data)

    def bind(self, inputs: Mapping[str, Any]) -> None:
        """Copies the inputs to the GPU, and makes room for the outputs."""
        cuda.require_gpu()
        if inputs.keys() != self.inputs.keys():
            raise InputError(f"the engine takes {', '.join(self.inputs)}, not {', '.join(inputs)}")
        for name, dtype in self.inputs.items():
            given = np.asarray(inputs[name])
            if given.dtype.kind == "f" and dtype.kind in "iub":
                raise InputError(f"'{name}' holds {given.dtype}, but the engine takes {dtype}")
            values = np.asarray(given, dtype, order="C")
            if not self.context.set_input_shape(name, values.shape):
                raise InputError(
                    f"'{name}' has the shape {format_shape(values.shape)}, but the engine takes "
                    f"{self.profile[name]}"
                )
            if self._is_on_host(name):
                self._place_on_host(name, values.copy())
            else:
                self._reserve(name, values.nbytes).upload(values, self.stream)
        take_errors(self.runtime)
        try:
            self.context.infer_shapes()
            errors = take_errors(self.runtime)
        except RuntimeError as error:  # how the bindings report sizes that contradict each other
            errors = take_errors(self.runtime) or str(error)
        if errors:
            raise InputError(f"the engine cannot run on inputs of these shapes:\n{errors}")
        for name, dtype in self.outputs.items():
            shape = tuple(self.context.get_tensor_shape(name))
            if -1 in shape or name in self._allocators:
                # The context keeps every allocator that it was ever given, and so its memory.
                if name not in self._allocators:
                    self._allocators[name] = _allocator(self._trt)
                    self.context.set_output_allocator(name, self._allocators[name])
            elif self._is_on_host(name):
                self._place_on_host(name, np.empty(shape, dtype))
            else:
                self._reserve(name, math.prod(shape) * dtype.itemsize)

    def enqueue(self) -> None:
        """Starts one run on `stream`, on the inputs that were bound last."""
        if not self.context.execute_async_v3(int(self.stream.handle)):
            raise MachineError(f"the engine failed on the GPU:\n{take_errors(self.runtime)}")

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        self.bind(inputs)
        self.enqueue()
        self.stream.wait()
        return {name: self._fetch(name, dtype) for name, dtype in self.outputs.items()}

    def _fetch(self, name: str, dtype: np.dtype) -> np.ndarray:
        if allocator := self._allocators.get(name):
            return allocator.buffer.download(allocator.shape, dtype)
        if self._is_on_host(name):
            return self._memory[name]
        return self._memory[name].download(tuple(self.context.get_tensor_shape(name)), dtype)

    def layers(self) -> list[dict[str, Any]]:
        """TensorRT's own description of each layer."""
        inspector = self.engine.create_engine_inspector()
        inspector.execution_context = self.context
        described = inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)
        layers = json.loads(described)["Layers"]
        return [layer if isinstance(layer, dict) else {"Name": layer} for layer in layers]


def _allocator(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.buffer, self.shape = cuda.Buffer(0), (0,)

        def reallocate_output_async(self, name: str, memory: int, size: int, *_: int) -> int:
            if size > self.buffer.size:
                self.buffer = cuda.Buffer(size)
            return self.buffer.pointer

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator()
