"""Inputs and outputs that an engine cannot have as they are."""

import numpy as np

from convtool.errors import Obstacle, UnbuildableError
from convtool.graph.emit import Emitter
from convtool.graph.ir import Constant, Graph, Node, Tensor, Variable
from convtool.graph.order import tidy
from convtool.graph.schemas import onnx_type
from convtool.passes.lower.faults import FOREIGN_TYPES
from convtool.passes.lower.types import carrier


def _note(role: str, name: str, dtype: np.dtype) -> str:
    return f"The {role} '{name}' is {carrier(dtype).name} in the engine, not {dtype.name}."


def cast_inputs(graph: Graph) -> list[str]:
    """On the graph as read, so that samples and the reference take the new types too."""
    notes = []
    for index, old in enumerate(graph.inputs):
        if old.dtype in FOREIGN_TYPES:
            new = graph.inputs[index] = Variable(old.name, carrier(old.dtype), old.shape)
            graph.nodes.insert(
                0, Node("Cast", old.name, {"to": onnx_type(old.dtype)}, [new], [old])
            )
            notes.append(_note("input", old.name, old.dtype))
    return notes


def fit_outputs(graph: Graph, allow_cast: bool) -> list[str]:
    """Gives each output a node and a name of its own, and a type that an engine has."""
    _refuse_foreign_types(graph, allow_cast)
    taken, notes = {tensor.name for tensor in graph.inputs}, []
    names = {tensor.name for tensor in graph.outputs}
    for index, old in enumerate(graph.outputs):
        name, is_foreign = old.name, old.dtype in FOREIGN_TYPES
        if name in taken:
            role = "also an input" if any(name == t.name for t in graph.inputs) else "listed twice"
            while name in taken or name in names:
                name += "_out"
            notes.append(f"'{old.name}' is {role}, so as an output it is called '{name}'.")
        taken.add(name)
        if is_foreign:
            notes.append(_note("output", name, old.dtype))
        if is_foreign or name != old.name or isinstance(old, Constant):
            g = Emitter(name, old.producer.origin if old.producer else ())
            new = graph.outputs[index] = (
                g.cast(old, carrier(old.dtype)) if is_foreign else g.Identity(old)
            )
            new.name, old.is_output = name, False
            graph.nodes += g.nodes
    tidy(graph)
    return notes


def _refuse_foreign_types(graph: Graph, allow_cast: bool) -> None:
    def obstacle(role: str, tensor: Tensor) -> Obstacle:
        way_out = f"pass --allow-io-cast to make it {carrier(tensor.dtype).name}"
        return Obstacle(tensor.name, role, f"the runtime has no {tensor.dtype.name}", way_out)

    ports = [("input", t) for t in graph.inputs] + [("output", t) for t in graph.outputs]
    found = [obstacle(role, t) for role, t in ports if t.dtype in FOREIGN_TYPES and not allow_cast]
    if found:
        raise UnbuildableError("these inputs and outputs cannot keep their types:", found)
