"""The results of a single node whose inputs are all known."""

import numpy as np

from convtool.graph import contents
from convtool.graph.execute import CannotRunError, Executable
from convtool.graph.ir import Constant, Graph, Node, Variable, absent
from convtool.graph.schemas import RANDOM


def evaluate(node: Node) -> list[np.ndarray] | None:
    """None if an input varies, a result is random or no tensor, or nothing can compute it."""
    operands = [tensor.known for tensor in node.inputs]
    if any(t.name and values is None for t, values in zip(node.inputs, operands, strict=True)):
        return None
    if node.op in RANDOM or node.bodies or any(t.name and t.dtype is None for t in node.outputs):
        return None
    quick = contents.compute(node.kind, operands, node.attrs, node.output.dtype)
    if quick is not None:
        return [quick]
    inputs = [absent() if values is None else Constant("in", values) for values in operands]
    outputs = [Variable(f"out{i}", tensor.dtype) for i, tensor in enumerate(node.outputs)]
    alone = Node(node.op, node.name, node.attrs, inputs, outputs, node.domain)
    try:
        return [np.asarray(result) for result in Executable(Graph([alone], [], outputs))({})]
    except CannotRunError:
        return None
