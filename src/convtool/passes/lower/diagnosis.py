"""What still stands in the way once every lowering has run."""

from collections.abc import Iterator

from convtool.errors import Obstacle
from convtool.graph.ir import FLOAT_TYPES, Graph, Node, Tensor
from convtool.passes.lower.faults import MOST_AXES
from convtool.passes.lower.padding import SIZE_OPERANDS
from convtool.passes.lower.support import refusal
from convtool.passes.lower.wording import CUT, way_out
from convtool.passes.rule import Rule, Target


def refused_nodes(
    graph: Graph, target: Target, rules: list[Rule]
) -> Iterator[tuple[Node, Obstacle]]:
    """Each reason includes why the lowerings among `rules` declined."""
    for node in graph.walk():
        if reason := refusal(node, target):
            declines = dict.fromkeys(node.notes[r.name] for r in rules if r.name in node.notes)
            why = f", and it cannot be rewritten: {'; '.join(declines)}" if declines else ""
            yield node, Obstacle(node.name, node.op, reason + why, way_out(node.op))


def unfit_ports(graph: Graph) -> Iterator[Obstacle]:
    for tensor in graph.inputs:
        if (tensor.rank or 0) > MOST_AXES:
            reason = f"it has {tensor.rank} axes, and the limit is {MOST_AXES}"
            yield Obstacle(tensor.name, "input", reason, "export the model with a flatter input")
    for tensor in graph.outputs:
        if tensor.dtype is not None and tensor.dtype.kind == "O":
            yield Obstacle(tensor.name, "output", "an engine cannot return text", CUT)
    deciding = _deciding_sizes(graph)
    for tensor in graph.inputs:
        if tensor in deciding and tensor.dtype in FLOAT_TYPES:
            node = deciding[tensor]
            reason = f"its float values decide the size of the result of '{node.name}' ({node.op})"
            advice = f"pass --pin {tensor.name}=VALUE, or export the model with sizes as integers"
            yield Obstacle(tensor.name, "input", reason, advice)


def _deciding_sizes(graph: Graph) -> dict[Tensor, Node]:
    """The tensors whose values reach a size, each with the node that takes that size."""
    deciding: dict[Tensor, Node] = {}
    for node in reversed(graph.nodes):
        for index in SIZE_OPERANDS.get(node.kind, ()):
            if (tensor := node.input(index)) and tensor.contents is None:
                deciding.setdefault(tensor, node)
        taker = next((deciding[tensor] for tensor in node.outputs if tensor in deciding), None)
        if taker and node.kind not in ("Shape", "Size"):
            deciding.update((tensor, taker) for tensor in node.inputs if tensor not in deciding)
    return deciding
