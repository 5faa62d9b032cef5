"""Converts the layers of an MNN file one by one, for the sizes that it stores or for others."""

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from convtool.converters.mnn import tables
from convtool.converters.mnn.flat import Buffer
from convtool.converters.mnn.inputs import input_shapes, tie_sizes
from convtool.converters.mnn.step import MOST_AXES, OPERATORS, Step, UnsupportedError, require
from convtool.converters.mnn.weights import DTYPES, Weights
from convtool.converters.model_files import mapped, refuse_impostor
from convtool.errors import InputError, Obstacle, UnbuildableError
from convtool.graph.emit import Emitter
from convtool.graph.infer import as_constant
from convtool.graph.ir import Graph, Node, Tensor, Variable
from convtool.graph.model import Model
from convtool.graph.order import tidy
from convtool.graph.sizes import LARGEST, bounds
from convtool.options import Profile, ShapeRange, format_shape

# What the flatbuffers library, NumPy and the converters raise on nonsense.
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, ArithmeticError)
# These take their layout from the input with the most axes, and those from no input.
_BROADCASTING = ("BinaryOp", "Select")
_GENERATING = ("Shape", "Rank", "Size", "Range", "Fill")
_RESIZE = "pass --shape with sizes that the model takes"


def read_mnn(path: Path) -> Model:
    refuse_impostor(path)
    try:
        file = _File(path)
    except _DAMAGE as error:
        detail = f": {error}" if isinstance(error, _InconsistentError) else ""
        raise InputError(f"{path} is no MNN model, or it is cut off or damaged{detail}") from error
    graph = file.graph({})
    return Model(graph, path, "MNN", [path, *file.weights.files], resized=file.resized)


class _InconsistentError(ValueError):
    """Unlike the libraries' errors, this one has a message for the user."""


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.weights = path, Weights(path)
        net = tables.Net(Buffer(mapped(path)))
        self.names: list[str] = net.tensor_names
        self.layout = "NHWC" if net.source in ("tensorflow", "tflite") else "NCHW"
        self.int8 = {item.tensor for item in net.descriptions if item.int8_range.scale}
        for layer in net.layers:
            indices = [*layer.outputs, *(index for index in layer.inputs if index != -1)]
            if not all(0 <= index < len(self.names) for index in indices):
                raise _InconsistentError(f"the layer '{layer.name}' has an unknown tensor")
        if net.usage == "static" and net.layers:
            reason = (
                "it was saved with --saveStaticModel, which replaces the layers by memory copies"
            )
            obstacle = Obstacle(path.name, "model", reason, "convert it again without that flag")
            raise UnbuildableError(f"{path} cannot be converted:", [obstacle])
        self.outputs = self._find_outputs(net)
        self.inputs = {layer.outputs[0]: layer for layer in net.layers if layer.kind == "Input"}
        self.layers = self._needed([layer for layer in net.layers if layer.kind != "Input"])
        self.stored = {
            self.names[index]: layer.parameters(tables.Input).dims
            for index, layer in self.inputs.items()
        }
        if not self.outputs or not self.inputs:
            raise _InconsistentError("it has no inputs or no outputs")
        if len(self.stored) < len(self.inputs) or "" in self.stored:
            raise _InconsistentError("its inputs lack names of their own")
        if max(map(len, self.stored.values())) > MOST_AXES:
            raise _InconsistentError(f"an input has over {MOST_AXES} axes")

    def _find_outputs(self, net: tables.Net) -> list[int]:
        """Those that the file names, or else every tensor that no layer reads."""
        written = {self.names[index]: index for layer in net.layers for index in layer.outputs}
        if missing := [name for name in net.output_names if not name or name not in written]:
            raise _InconsistentError(f"no layer computes the output '{missing[0]}'")
        if net.output_names:
            return [written[name] for name in dict.fromkeys(net.output_names)]
        unread: dict[int, None] = {}
        for layer in net.layers:
            for index in layer.inputs:
                unread.pop(index, None)
            if layer.inputs:
                unread.update(dict.fromkeys(layer.outputs))
        return list(unread)

    def _needed(self, layers: list[tables.Layer]) -> list[tuple[str, tables.Layer]]:
        """The layers behind the outputs, in order, each with a name."""
        wanted, kept = set(self.outputs), []
        for layer in reversed(sorted(layers, key=lambda layer: bool(layer.inputs))):  # noqa: C413
            if wanted.intersection(layer.outputs):
                wanted.difference_update(layer.outputs)
                wanted.update(layer.inputs)
                kept.append((layer.name or self.names[layer.outputs[0]] or layer.kind, layer))
        if missing := wanted - self.inputs.keys() - {-1}:
            name = self.names[min(missing)]
            raise _InconsistentError(f"the tensor '{name}' is read before any layer writes it")
        return kept[::-1]

    def resized(self, shapes: Mapping[str, Any]) -> Graph:
        """Shapes that name no input or have another rank are left for the profile to refuse."""
        ranges = {name: ShapeRange.of(shapes[name]) for name in self.stored if name in shapes}
        return self.graph({n: r for n, r in ranges.items() if len(r.min) == len(self.stored[n])})

    def graph(self, asked: Profile) -> Graph:
        conversion = _Conversion(self, asked)
        with np.errstate(all="ignore"):
            graph = conversion.run()
        tie_sizes(graph, self.stored, asked)
        return graph


class _Conversion:
    def __init__(self, file: _File, asked: Profile) -> None:
        self.file, self.asked = file, asked
        self.tensors: dict[int, tuple[Tensor, str]] = {}  # with their layouts
        self.nodes: list[Node] = []
        self.obstacles: list[Obstacle] = []

    def run(self) -> Graph:
        file, shapes, inputs = self.file, input_shapes(self.file.stored, self.asked), []
        for index, layer in file.inputs.items():
            with self._converting(name := file.names[index], layer):
                p = layer.parameters(tables.Input)
                require(p.dtype in DTYPES, f"MNN's data type {p.dtype} is not supported")
                inputs.append(Variable(name, DTYPES[p.dtype], shapes[name]))
                _check_result(inputs[-1])
                self.tensors[index] = inputs[-1], p.layout
        for name, layer in file.layers:
            with self._converting(name, layer):
                self._convert(name, layer)
        if self.obstacles:
            raise UnbuildableError(f"unsupported MNN operators in {file.path}:", self.obstacles)
        outputs = [self._output(index, inputs) for index in file.outputs]
        graph = Graph(self.nodes, inputs, outputs, file.path.stem)
        tidy(graph)
        return graph

    @contextmanager
    def _converting(self, name: str, layer: tables.Layer) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.obstacles.append(Obstacle(name, layer.kind, str(error), OPERATORS.way_out))
            for index in layer.outputs:
                self.tensors.pop(index, None)
        except _DAMAGE as error:
            if not self.asked:
                raise InputError(
                    f"{self.file.path} is damaged: the layer '{name}' ({layer.kind}) cannot run: "
                    f"{error}"
                ) from error
            listed = " ".join(f"{n}={r}" for n, r in self.asked.items())
            obstacle = Obstacle(name, layer.kind, str(error), _RESIZE)
            raise UnbuildableError(f"the model cannot run at {listed}:", [obstacle]) from error

    def _convert(self, name: str, layer: tables.Layer) -> None:
        self._check_support(layer)
        indices = list(layer.inputs)
        while indices and indices[-1] == -1:
            indices.pop()
        require(-1 not in indices, "it leaves out an input before its last")
        if not all(index in self.tensors for index in indices):  # behind an unsupported layer
            for index in layer.outputs:
                self.tensors.pop(index, None)
            return
        operands = [self.tensors[index] for index in indices]
        g = Step(name, layer, self._layout(layer, operands), self.file.weights)
        result = OPERATORS.converters[layer.kind](g, *(tensor for tensor, _ in operands))
        self.nodes += g.nodes
        results = result if isinstance(result, list) else [result]
        layout = self.file.layout if layer.kind in _GENERATING else g.layout
        for index, tensor in zip(layer.outputs, results, strict=True):
            _check_result(tensor)
            if tensor.producer and tensor.producer.name == name:
                tensor.name = self.file.names[index] or tensor.name
            self.tensors[index] = as_constant(tensor) or tensor, layout

    def _check_support(self, layer: tables.Layer) -> None:
        """What can be told without the layer's inputs, so that one refusal lists it all."""
        require(layer.kind in OPERATORS.converters, "convtool has no converter for it")
        is_int8 = layer.has(tables.Convolution) and self.file.int8.intersection(layer.outputs)
        require(not is_int8, "its activations are quantized; only 8-bit weights are supported")
        has_cache = layer.kind == "Attention" and layer.parameters(tables.Attention).has_cache
        require(not has_cache, "it keeps keys and values between runs")

    def _layout(self, layer: tables.Layer, operands: list[tuple[Tensor, str]]) -> str:
        if layer.kind.startswith(_BROADCASTING):
            operands = sorted(operands, key=lambda operand: -len(operand[0].shape))
        return operands[0][1] if operands else self.file.layout

    def _output(self, index: int, inputs: list[Variable]) -> Tensor:
        tensor, name = self.tensors[index][0], self.file.names[index] or f"output_{index}"
        if tensor in inputs and tensor.name == name:
            return tensor
        g = Emitter(name)
        if tensor.dtype == np.int64:
            tensor = g.cast(tensor, np.int32)
        elif tensor.producer is None or tensor.is_output:
            tensor = g.Identity(tensor)
        self.nodes += g.nodes
        tensor.name, tensor.is_output = name, True
        return tensor


def _check_result(tensor: Tensor) -> None:
    if len(tensor.shape) > MOST_AXES or any(isinstance(n, int) and n < 0 for n in tensor.shape):
        raise ValueError(f"its result has the shape {format_shape(tensor.shape)}")
    if math.prod(max(bounds(n)[0], 1) for n in tensor.shape) > LARGEST:  # MNN's own limit
        raise ValueError(f"its result of {format_shape(tensor.shape)} has over {LARGEST:,} values")
