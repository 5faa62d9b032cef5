"""Running a graph on the CPU: in ONNX Runtime, or in ONNX's slow reference where that fails."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx

from convtool.graph.deviations import is_misread, with_unsigned_weights
from convtool.graph.export import export
from convtool.graph.ir import Graph
from convtool.graph.pieces import pieces
from convtool.graph.schemas import numpy_type, onnx_type

_FATAL = 4
_FEW_NODES = 3
_UNSUPPORTED = re.compile("not (yet )?(supported|implemented)|unsupported|must be", re.IGNORECASE)
MOST_NODES_AT_ONCE = 40_000  # a session takes 4 kB a node


@cache
def _onnxruntime() -> Any:
    """Imported on first use: without a check, most models never need it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # else the import stores a device id
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL)  # its errors reach us as exceptions too
    return onnxruntime


class CannotRunError(Exception):
    """The graph fails on these inputs."""


class NoKernelError(CannotRunError):
    """No CPU implementation exists for some node."""


class Executable:
    """Runs the graph exactly as written: ONNX Runtime's own optimizations are off."""

    def __init__(self, graph: Graph) -> None:
        self._exported = export(with_unsigned_weights(graph))
        self._is_misread = any(map(is_misread, graph.walk()))
        self._reference: Any = None
        self._refusal = ""

    @cached_property
    def _session(self) -> Any:
        # Weights are fed as inputs, because ONNX Runtime copies initializers.
        model = onnx.ModelProto()
        model.CopyFrom(self._exported.model)
        for name, values in self._exported.weights.items():
            info = onnx.helper.make_tensor_value_info(name, onnx_type(values.dtype), values.shape)
            model.graph.input.append(info)
        for output in model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        try:
            return _open_session(model)
        except Exception as error:  # ONNX Runtime's exceptions share no other base class
            self._refusal = str(error)
            return None

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> list[Any]:
        graph = self._exported.model.graph
        feed = {info.name: inputs[info.name] for info in graph.input}
        if self._is_misread:
            return self._run_reference(feed)
        if len(graph.node) > MOST_NODES_AT_ONCE:
            with suppress(Exception):  # such as a sequence between two pieces
                return self._run_in_pieces(feed)
        if self._session is None or any(map(_is_exotic, graph.output)):
            return self._run_reference(feed)
        try:
            return _run(self._session, feed | self._exported.weights)
        except Exception as error:
            failure = CannotRunError(str(error).rpartition(" : ")[2].strip())
            # Some kernels refuse a valid node only when they run. A bad input fails in both.
            if len(graph.node) <= _FEW_NODES or _UNSUPPORTED.search(str(error)):
                with suppress(NoKernelError):
                    return self._run_reference(feed)
            raise failure from error

    def _run_in_pieces(self, feed: dict[str, np.ndarray]) -> list[Any]:
        model, values = self._exported.model, feed | self._exported.weights
        for piece, given in pieces(model, max(MOST_NODES_AT_ONCE // 8, 1), values):
            names = [info.name for info in piece.graph.output]
            values.update(zip(names, _run(_open_session(piece), given), strict=True))
        return [values[info.name] for info in model.graph.output]

    def _run_reference(self, feed: dict[str, np.ndarray]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator

        try:
            self._reference = self._reference or ReferenceEvaluator(self._exported.whole())
            with np.errstate(all="ignore"):
                return self._reference.run(None, feed)
        except Exception as error:
            raise NoKernelError((self._refusal or str(error)).rpartition(" : ")[2]) from error


def _open_session(model: onnx.ModelProto) -> Any:
    onnxruntime = _onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # the graph's order
    options.log_severity_level = _FATAL
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _run(session: Any, feed: Mapping[str, Any]) -> list[Any]:
    return session.run(None, {name: _wrap(values) for name, values in feed.items()})


def _is_exotic(info: onnx.ValueInfoProto) -> bool:
    """Whether ONNX Runtime cannot return this output as an array."""
    code = info.type.tensor_type.elem_type
    return bool(code) and numpy_type(code).isbuiltin == 2


def _wrap(values: Any) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype.isbuiltin != 2:
        return values
    raw = np.asarray(values, order="C").view(f"u{values.itemsize}")
    return _onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type(raw, onnx_type(values.dtype))
