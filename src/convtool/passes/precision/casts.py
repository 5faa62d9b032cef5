"""Retyping chosen nodes to half precision, with Casts where the two precisions meet."""

from collections.abc import Collection
from typing import Any

import numpy as np

from convtool.graph.composite import steps_of
from convtool.graph.cost import MOVES_DATA
from convtool.graph.ir import (
    BFLOAT16,
    DOMAIN,
    FLOAT16,
    FLOAT32,
    Constant,
    Graph,
    Node,
    Tensor,
    Variable,
)
from convtool.graph.order import tidy
from convtool.graph.schemas import allows, formal, onnx_type, schema_of, type_variables

# ONNX allows these in half precision, but TensorRT does not build them.
_REFUSED = {FLOAT16: {"Celu"}, BFLOAT16: {"Celu", "Mish", "HardSwish", "ConvTranspose"}}
_TYPE_FROM_ATTRIBUTE = {"Cast", "ConstantOfShape", "EyeLike", "RandomNormal", "RandomUniform"}
_EVERY_OPERAND = {
    "QuantizeLinear",
    "DequantizeLinear",
    "BatchNormalization",
    "GridSample",
    "Pow",
    "RMSNormalization",
    "Attention",
}


def _is_fp32(tensor: Tensor) -> bool:
    return tensor.dtype is not None and tensor.dtype == FLOAT32


def _narrowed_slots(node: Node) -> tuple[list[int], list[int]]:
    """The fp32 inputs and outputs that change type along with the node."""
    sides = [[i for i, t in enumerate(side) if _is_fp32(t)] for side in (node.inputs, node.outputs)]
    if node.domain or node.op in _EVERY_OPERAND:
        return sides[0], sides[1]
    inputs, outputs = type_variables(node.op)
    main = formal(inputs, 1 if node.op == "Where" else 0)
    return (
        [index for index in sides[0] if formal(inputs, index) == main],
        [index for index in sides[1] if formal(outputs, index) == main],
    )


def float_operands(node: Node) -> list[Tensor]:
    """The fp32 inputs whose values matter to the node."""
    return [] if node.op in ("Shape", "Size") else list(filter(_is_fp32, node.inputs))


def can_narrow(node: Node, half: np.dtype) -> bool:
    def takes_half(kind: str) -> bool:
        if kind in _REFUSED.get(half, ()):
            return False
        if kind.startswith(DOMAIN) or kind in ("DequantizeLinear", "Where", *_TYPE_FROM_ATTRIBUTE):
            return True
        return bool(schema_of(kind)) and allows(kind, type_variables(kind)[0][0], half)

    is_typed = all(t.dtype is not None for t in (*node.inputs, *node.outputs) if t.name)
    return is_typed and not node.bodies and all(takes_half(step.kind) for step in steps_of(node))


def candidates(graph: Graph) -> list[Node]:
    """The nodes that compute in fp32. Those that only move data follow their neighbours."""
    return [
        node
        for node in graph.nodes
        if node.op not in MOVES_DATA
        and any(_narrowed_slots(node))
        and node.op not in _TYPE_FROM_ATTRIBUTE
        and node.op != "Size"
    ]


def _with_movers(graph: Graph, narrow: Collection[Node], kept: Collection[Node]) -> set[Node]:
    """Data moves in half precision, except on its way from one fp32 node to another."""
    movers = {n for n in graph.nodes if n.op in MOVES_DATA - {"Cast", "Shape"} and n not in kept}
    wanted: set[Tensor] = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node not in narrow and (node not in movers or not wanted.isdisjoint(node.outputs)):
            wanted.update(node.reads if node.bodies else float_operands(node))
    result = set(narrow)
    for node in graph.nodes:
        if node in movers and float_operands(node):
            from_half = all(tensor.producer in result for tensor in float_operands(node))
            if from_half or wanted.isdisjoint(node.outputs):
                result.add(node)
    return result


class Narrower:
    """Makes mixed-precision copies of one graph, and converts each weight only once."""

    def __init__(self, graph: Graph, half: np.dtype, kept: Collection[Node] = ()) -> None:
        self.graph, self.half, self.kept = graph, half, kept
        self._weights: dict[Constant, np.ndarray] = {}

    def __call__(self, narrow: Collection[Node], twins: dict[Any, Any] | None = None) -> Graph:
        """The inputs and outputs keep their types. `twins` is filled as by `Graph.clone`."""
        twins = {} if twins is None else twins
        copy, chosen = self.graph.clone(twins), _with_movers(self.graph, set(narrow), self.kept)
        nodes: list[Node] = []
        halves: dict[Tensor, Tensor] = {}

        def cast(source: Tensor, result: Variable, beside: Node) -> None:
            attrs = {"to": onnx_type(result.dtype)}
            nodes.append(
                Node("Cast", f"{beside.name}/Cast", attrs, [source], [result], "", beside.origin)
            )

        def half_of(tensor: Tensor) -> Variable:
            result = halves[tensor] = Variable(f"{tensor.name}/half", self.half, tensor.shape)
            return result

        for node in self.graph.nodes:
            twin = twins[node]
            if node.op in ("Shape", "Size") and node.inputs[0] in halves:
                twin.inputs[0] = halves[node.inputs[0]]
            inputs, outputs = _narrowed_slots(node) if node in chosen else ([], [])
            for index in inputs:
                tensor = node.inputs[index]
                if tensor not in halves and isinstance(tensor, Constant):
                    halves[tensor] = Constant(tensor.name, self._narrowed(tensor))
                elif tensor not in halves:
                    cast(twins[tensor], half_of(tensor), node)
                twin.inputs[index] = halves[tensor]
            nodes.append(twin)
            for index in outputs:  # `tidy` drops the Casts that no fp32 node reads
                twin.outputs[index] = half_of(node.outputs[index])
                cast(twin.outputs[index], twins[node.outputs[index]], node)
        copy.nodes = nodes
        tidy(copy)
        return copy

    def _narrowed(self, weight: Constant) -> np.ndarray:
        if weight not in self._weights:
            with np.errstate(over="ignore"):
                self._weights[weight] = weight.values.astype(self.half)
        return self._weights[weight]
