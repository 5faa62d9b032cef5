"""Runs a graph on the CPU with real half-precision rounding.

ONNX Runtime computes half-precision nodes in fp32 and drops the rounding between them. So every
half tensor is held as fp32 here, and rounded by a pair of Casts, which it does carry out. As on a
GPU's tensor cores, sums inside one operator keep fp32.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convtool.graph.composite import spell_in_place
from convtool.graph.cost import MOVES_DATA
from convtool.graph.execute import Executable
from convtool.graph.ir import FLOAT32, HALF_TYPES, Constant, Graph, Node, Variable
from convtool.graph.order import tidy
from convtool.graph.schemas import onnx_type

Runner = Callable[[Mapping[str, np.ndarray]], list[Any]]
_NEVER_ROUNDS = (MOVES_DATA | {"Relu", "MaxPool", "Where", "Neg", "Abs", "Max", "Min"}) - {"Cast"}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "output_datatype")
_HALF_CODES = tuple(map(onnx_type, HALF_TYPES))


def has_half(graph: Graph) -> bool:
    tensors = (tensor for node in graph.walk() for tensor in (*node.inputs, *node.outputs))
    return any(_is_half(tensor) for tensor in tensors)


def emulated(graph: Graph) -> Runner:
    """A function from inputs to outputs. Half-precision outputs come back as fp32."""
    if has_half(graph):
        graph = graph.clone()
        spell_in_place(graph)
        _widen(graph)
        tidy(graph)
    executable, types = Executable(graph), {tensor.name: tensor.dtype for tensor in graph.inputs}
    return lambda inputs: executable(
        {name: inputs[name].astype(dtype, copy=False) for name, dtype in types.items()}
    )


def _is_half(tensor: Any) -> bool:
    return tensor.dtype is not None and tensor.dtype in HALF_TYPES


def _cast(source: Any, result: Variable) -> Node:
    return Node("Cast", "round", {"to": onnx_type(result.dtype)}, [source], [result])


def _widen(graph: Graph) -> None:
    for tensor in filter(_is_half, graph.inputs):
        tensor.dtype = FLOAT32
    nodes = []
    for node in graph.nodes:
        for body in node.bodies:
            _widen(body)
        for index, operand in enumerate(node.inputs):
            if isinstance(operand, Constant) and _is_half(operand):
                wide = node.inputs[index] = Variable(operand.name, FLOAT32, operand.shape)
                nodes.append(_cast(operand, wide))
        for name, value in node.attrs.items():
            if name in _TYPE_ATTRIBUTES and value in _HALF_CODES:
                node.attrs[name] = onnx_type(FLOAT32)
            elif isinstance(value, np.ndarray) and _is_half(value):
                node.attrs[name] = value.astype(FLOAT32)
        nodes.append(node)
        for index, result in enumerate(node.outputs):
            if not _is_half(result):
                continue
            narrow, result.dtype = Variable("half", result.dtype, result.shape), FLOAT32
            if result.name and node.op not in _NEVER_ROUNDS:
                exact = node.outputs[index] = Variable("exact", FLOAT32, result.shape)
                nodes += [_cast(exact, narrow), _cast(narrow, result)]
    graph.nodes = nodes
