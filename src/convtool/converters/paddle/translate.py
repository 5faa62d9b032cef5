"""Runs a program's operators through their converters."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import numpy as np

from convtool.converters.paddle.arguments import bind
from convtool.converters.paddle.layer import OPERATORS, WAY_OUT, Layer, UnsupportedError
from convtool.converters.paddle.program import MALFORMED, Block, Op, Program
from convtool.errors import InputError, Obstacle, UnbuildableError
from convtool.graph import sizes
from convtool.graph.emit import Emitter
from convtool.graph.ir import Constant, Graph, Node, Tensor, Variable
from convtool.graph.order import tidy
from convtool.graph.schemas import schema_of

Scope = ChainMap[str, Any]  # by variable: a tensor or a list of them
MOST_VISITS = 8  # per operator, on average: loop bodies are converted until their shapes settle


class Translator:
    def __init__(self, path: Path, program: Program) -> None:
        self.path, self.program = path, program
        self.notes: dict[str, None] = {}
        self.obstacles: dict[Obstacle, None] = {}
        self.omitted: dict[str, str] = {}  # by result: the operator, should its converter skip it
        self.visits_left = 10_000 + MOST_VISITS * sum(1 for _ in program.main.walk())

    def translate(self, weights: dict[str, np.ndarray]) -> Graph:
        scope: Scope = ChainMap()
        for name, variable in self.program.parameters:
            scope[variable] = Constant(name, weights[name])
        inputs = [self.placeholder(variable, name) for name, variable in self.program.inputs]
        scope.update(zip((variable for _, variable in self.program.inputs), inputs, strict=True))
        for tensor in inputs:
            if tensor.dtype is None or not tensor.name:
                raise InputError(f"{self.path}: the input '{tensor.name}' is no tensor of numbers")
        nodes = self.run(self.program.main, scope)
        if self.obstacles:
            raise UnbuildableError("these Paddle layers cannot be converted:", list(self.obstacles))
        graph = Graph(nodes, inputs)
        for name, variable in self.program.outputs:
            self.add_output(graph, name, scope.get(variable))
        tidy(graph)
        _drop_unread_loop_values(graph)
        for node in graph.nodes:  # a branch that cannot run may never be taken
            if node.problem:
                raise self.damaged(node.name, node.problem)
        return graph

    def placeholder(self, variable: str, name: str) -> Variable:
        """A tensor of the type that the file declares."""
        if variable not in self.program.types:
            return Variable(name)
        dtype, dims = self.program.types[variable]
        return Variable(name, dtype, tuple(dim if dim >= 0 else sizes.unknown() for dim in dims))

    def add_output(self, graph: Graph, name: str, tensor: Any) -> None:
        if not isinstance(tensor, Tensor) or not name:
            raise InputError(f"{self.path}: no layer gives a tensor for the output '{name}'")
        if tensor.producer is None or tensor.is_output:
            g = Emitter(name)
            tensor = g.Identity(tensor)
            graph.nodes += g.nodes
        tensor.name, tensor.is_output = name, True
        graph.outputs.append(tensor)

    def run(self, block: Block, scope: Scope) -> list[Node]:
        nodes = []
        for op in block.ops:
            self.visits_left -= 1
            if self.visits_left < 0:
                raise InputError(f"{self.path} nests too many loops whose tensors change shape")
            g = Layer(op, self, scope)
            try:
                with np.errstate(all="ignore"):
                    self.convert(g, op, scope)
            except UnsupportedError as error:
                self.obstacles[Obstacle(op.name, op.type, str(error), WAY_OUT)] = None
                self.stand_in(op, scope)
            except MALFORMED as error:
                if not self.obstacles:  # after one, the stand-ins may be to blame
                    raise self.damaged(f"{op.name} ({op.type})", str(error)) from error
                self.stand_in(op, scope)
            nodes += g.nodes
        return nodes

    def damaged(self, layer: str, cause: str) -> InputError:
        return InputError(f"{self.path} is no valid Paddle model: at the layer {layer}: {cause}")

    def stand_in(self, op: Op, scope: Scope) -> None:
        """Lets the translation go on, so that every obstacle is found."""
        scope.update((name, self.placeholder(name, name)) for slot in op.outputs for name in slot)

    def convert(self, g: Layer, op: Op, scope: Scope) -> None:
        inputs = {}
        for slot, names in op.inputs.items():
            values = [self.look_up(scope, name) for name in names]
            inputs[slot] = values if values[1:] else values[0]
        converter = OPERATORS.converters[op.type]
        positional, keywords = bind(converter, inputs, op.attrs)
        results = converter(g, *positional, **keywords)
        if not op.blocks:
            _check_nodes(g.nodes)
        self.omitted.update((name, op.type) for names in op.outputs for name in names)
        slots = results if isinstance(results, tuple) else [results]
        for names, result in zip(op.outputs, slots, strict=False):
            is_spread = isinstance(result, list) and not self.program.pir_version
            is_spread = is_spread and names[0] in self.program.types  # and no tensor array
            for name, value in zip(names, result if is_spread else [result], strict=True):
                if value is not None:
                    scope[name] = self.settle(g, name, value)

    def look_up(self, scope: Scope, variable: str) -> Any:
        if variable in scope:
            return scope[variable]
        if variable in self.omitted:
            raise UnsupportedError(f"it reads a side result of {self.omitted[variable]}")
        raise ValueError(f"nothing provides its input '{variable}'")

    def settle(self, g: Layer, variable: str, value: Any) -> Any:
        """Names a new tensor, and takes from the file what inference cannot tell."""
        declared = self.program.types.get(variable)
        if not isinstance(value, Tensor) or declared is None:
            return value
        if value.shape is None:
            value.shape = self.placeholder(variable, variable).shape
        elif value.shape == () and declared.dims == (1,):  # Paddle had no scalars before 2.5
            value = g.Reshape(value, [1])
        if value.name.startswith(f"{g.name}/"):
            is_main = [variable] == g.source.outputs[0]
            value.name = g.name if is_main else f"{g.name}:{variable}"
        return value


def _check_nodes(nodes: list[Node]) -> None:
    """Later steps trust the graph, so what a damaged file causes has to show here."""
    for node in nodes:
        schema = schema_of(node.op)
        needed = node.inputs[: schema.min_input]
        if len(needed) < schema.min_input or not all(tensor.name for tensor in needed):
            raise ValueError("it lacks an input")
        for tensor in node.inputs:
            if tensor.name and (tensor.dtype is None or tensor.dtype.kind in "OUS"):
                raise ValueError("an input is no tensor of numbers")


def _drop_unread_loop_values(graph: Graph) -> None:
    """The exporter carries a loop's temporaries too, and TensorRT refuses their changing shapes."""
    loops = [node for node in graph.walk() if node.op == "Loop"]
    for loop in loops:
        (body,) = loop.bodies
        for index in reversed(range(len(loop.outputs))):
            if not (loop.outputs[index].is_used or body.inputs[2 + index].is_used):
                del loop.inputs[2 + index], loop.outputs[index]
                del body.inputs[2 + index], body.outputs[1 + index]
    if loops:
        tidy(graph)
