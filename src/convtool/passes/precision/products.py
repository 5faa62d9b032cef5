"""Convolutions and matrix products of floats, and a way to spell them differently."""

from collections.abc import Callable

from convtool.graph.composite import spell_in_place
from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Graph, Node
from convtool.graph.order import tidy
from convtool.passes.lower.weight_scales import dequantizer_of

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def respelled(graph: Graph, respell: Callable[[Emitter, Node], None]) -> Graph:
    """A copy in which each node is replaced by what `respell` emits, if it emits anything."""
    copy = graph.clone()
    spell_in_place(copy)
    _respell(copy, respell)
    tidy(copy)
    return copy


def _respell(graph: Graph, respell: Callable[[Emitter, Node], None]) -> None:
    nodes = []
    for node in graph.nodes:
        for body in node.bodies:
            _respell(body, respell)
        g = Emitter(node.name, node.origin)
        respell(g, node)
        if g.nodes:
            output = node.output
            node.detach()
            g.nodes[-1].outputs = [output]
        nodes += g.nodes or [node]
    graph.nodes = nodes


def is_product(node: Node) -> bool:
    return (
        node.kind in _PRODUCTS
        and node.output.dtype is not None
        and all(tensor.shape and not dequantizer_of(tensor) for tensor in node.inputs[:2])
    )


def is_depthwise(node: Node) -> bool:
    return node.op == "Conv" and node.attrs.get("group", 1) > 1 and node.inputs[1].shape[1] == 1


def uses_tf32(node: Node) -> bool:
    """Depthwise kernels do not run on tensor cores."""
    return is_product(node) and node.output.dtype == FLOAT32 and not is_depthwise(node)
