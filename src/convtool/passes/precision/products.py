"""Convolutions and matrix products of floats, and a way to spell them differently."""

from collections.abc import Callable

from convtool.graph.composite import replace_nodes, spell_in_place
from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, Graph, Node
from convtool.graph.order import tidy
from convtool.passes.fuse.linear import LINEAR
from convtool.passes.lower.weight_scales import dequantizer_of


def respelled(graph: Graph, respell: Callable[[Emitter, Node], None]) -> Graph:
    """A copy in which each node is replaced by what `respell` emits, if it emits anything."""

    def parts_of(node: Node) -> list[Node]:
        respell(g := Emitter(node.name, node.origin), node)
        return g.nodes

    copy = graph.clone()
    spell_in_place(copy)
    replace_nodes(copy, parts_of)
    tidy(copy)
    return copy


def is_product(node: Node) -> bool:
    return (
        node.kind in LINEAR
        and node.output.dtype is not None
        and all(tensor.shape and not dequantizer_of(tensor) for tensor in node.inputs[:2])
    )


def is_depthwise(node: Node) -> bool:
    return node.op == "Conv" and node.attrs.get("group", 1) > 1 and node.inputs[1].shape[1] == 1


def uses_tf32(node: Node) -> bool:
    """Depthwise kernels do not run on tensor cores."""
    return is_product(node) and node.output.dtype == FLOAT32 and not is_depthwise(node)
