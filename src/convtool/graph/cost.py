"""How much work each node is, at one shape of the inputs."""

import math
from collections.abc import Mapping
from typing import Any

from convtool.graph.composite import FUSED, PREVIOUS, spell, steps_of
from convtool.graph.emit import Emitter
from convtool.graph.evaluate import evaluate
from convtool.graph.infer import SMALL, forget, infer_node
from convtool.graph.ir import DOMAIN, Graph, Node, Tensor, Variable
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import is_static
from convtool.options import Dims

MOVES_DATA = RESHAPES | frozenset(
    "Identity Transpose Concat Split Slice Gather Expand Tile Pad Cast Shape DepthToSpace"
    " SpaceToDepth".split()
)


def at_shapes(graph: Graph, shapes: Mapping[str, Dims]) -> dict[Node, Node]:
    """Each node's twin in a copy of the graph that is inferred for these input shapes."""
    if all(tensor.shape == shapes.get(tensor.name, tensor.shape) for tensor in graph.inputs):
        return {node: node for node in graph.nodes}
    twins: dict[Any, Any] = {}
    copy = graph.clone(twins)
    forget(copy)
    for tensor in copy.inputs:
        tensor.shape = shapes.get(tensor.name, tensor.shape)
    for node in copy.nodes:
        infer_node(node)
        if node.kind == FUSED:
            stand_ins = [_stand_in(tensor) for tensor in node.inputs]
            node.output.shape = spell(Emitter(DOMAIN), FUSED, stand_ins, node.attrs).shape
        elif node.output.contents is None and all(map(_is_small, node.outputs)):
            for tensor, values in zip(node.outputs, evaluate(node) or (), strict=False):
                tensor.contents = values
    return {node: twins[node] for node in graph.nodes}


def _stand_in(tensor: Tensor) -> Variable:
    return Variable(tensor.name, tensor.dtype, tensor.shape)


def _is_small(tensor: Tensor) -> bool:
    return is_static(tensor.shape) and elements(tensor) <= SMALL


def elements(tensor: Tensor) -> int:
    """Sizes that are still unknown count as 1."""
    return math.prod(dim for dim in tensor.shape or () if isinstance(dim, int))


def flops(node: Node) -> int:
    """A multiply-add counts as two operations, and moving data as none."""
    total = 0
    for step in steps_of(node):
        operands = [node.output if i == PREVIOUS else node.inputs[i] for i in step.operands]
        total += _flops(step.kind, step.attrs, operands, node.output)
    return total


def _flops(kind: str, attrs: dict[str, Any], operands: list[Tensor], output: Tensor) -> int:
    def size(tensor: Tensor, axis: int) -> int:
        dim = tensor.shape[axis] if tensor.shape else 1
        return max(dim, 1) if isinstance(dim, int) else 1

    if kind in ("Conv", "ConvTranspose"):
        dense = output if kind == "Conv" else operands[0]
        return 2 * elements(dense) * elements(operands[1]) // size(operands[1], 0)
    if kind in ("MatMul", "Gemm"):
        return 2 * elements(output) * size(operands[0], 0 if attrs.get("transA") else -1)
    if kind == "Attention":
        return 4 * elements(operands[0]) * size(operands[1], -2)
    if kind in ("LSTM", "GRU", "RNN"):
        steps = size(operands[0], 0) * size(operands[0], 1)
        return 2 * steps * (elements(operands[1]) + elements(operands[2]))
    return 0 if kind in MOVES_DATA else max(map(elements, (output, *operands[:1])))
