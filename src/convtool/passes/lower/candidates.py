"""What detectors do on the way to NonMaxSuppression, which --pad-nms has to pad as well."""

from collections.abc import Iterable, Iterator

from convtool.graph.ir import Graph, Node, Tensor
from convtool.graph.pattern import either, op, value
from convtool.graph.sizes import is_static
from convtool.passes.lower.control import inlined
from convtool.passes.lower.selection import constant_fill
from convtool.passes.rule import Replacement, Site, rule

NMS = "NonMaxSuppression"
_shape = op("Shape", value("boxes"), shared=True)
_amount = either(
    op("ReduceProd", _shape, shared=True),
    op("Gather", _shape, 0, shared=True),
    op("Size", value("boxes"), shared=True),
)
_is_empty = op("Equal", _amount, 0, shared=True)


@rule(op("If", either(_is_empty, op("Cast", _is_empty, shared=True)), name="node"), required=True)
def drop_empty_guard(g: Site, node: Node, boxes: Tensor) -> Replacement:
    """If(no boxes, nothing, NMS(boxes)) -> NMS(boxes), which finds nothing among padded rows"""
    nothing, general = node.attrs["then_branch"], node.attrs["else_branch"]
    if not all(0 in (tensor.shape or ()) for tensor in nothing.outputs):
        return None
    for result in general.outputs:
        behind = [t.producer for t in _sources_of_rows([result]) if t.producer in general.nodes]
        suppressions = [found for found in behind if found and found.kind == NMS]
        if not any(boxes in _sources_of_rows(nms.inputs[:1], True) for nms in suppressions):
            return None
    return inlined(g, general, [])


def filters(graph: Graph) -> set[Node]:
    """The NonZero and Compress nodes that decide how many boxes a NonMaxSuppression gets."""
    given = [tensor for node in graph.nodes if node.kind == NMS for tensor in node.inputs[:2]]
    return {
        node
        for tensor in _sources_of_rows(given)
        if (node := tensor.producer) and node.kind in ("NonZero", "Compress")
        if node.inputs[-1].known is None and constant_fill(node.inputs[-1]) is None
    }


def _sources_of_rows(tensors: Iterable[Tensor], also_fixed: bool = False) -> Iterator[Tensor]:
    pending, seen = list(tensors), set()
    while pending:
        tensor = pending.pop()
        if tensor in seen or (is_static(tensor.shape) and not also_fixed):
            continue
        seen.add(tensor)
        yield tensor
        if node := tensor.producer:  # a scatter's result has the size of its data
            pending += node.inputs[:1] if node.op.startswith("Scatter") else node.inputs
