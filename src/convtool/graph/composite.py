"""Nodes of convtool's own, and how each is spelled in standard operators.

convtool.Swish(x; alpha)            x * Sigmoid(alpha * x)
convtool.HardSwish(x; alpha, beta)  x * HardSigmoid(x; alpha, beta)
convtool.ChannelNorm(x; epsilon)    a LayerNorm over axis 1, without scale and bias
convtool.Fused(...; steps)          a chain of operators that runs as one kernel
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from convtool.graph.emit import Emitter
from convtool.graph.ir import DOMAIN, FLOAT32, Graph, Node, Tensor, Variable

FUSED, CHANNEL_NORM = f"{DOMAIN}.Fused", f"{DOMAIN}.ChannelNorm"
PREVIOUS = -1


@dataclass(frozen=True, eq=False)
class Step:
    kind: str
    attrs: dict[str, Any]
    operands: tuple[int, ...]  # indices into the fused node's inputs, or PREVIOUS


def steps_of(node: Node) -> list[Step]:
    """A plain node counts as a chain of one step."""
    if node.kind == FUSED:
        return node.attrs["steps"]
    return [Step(node.kind, node.attrs, tuple(range(len(node.inputs))))]


def label(node: Node) -> str:
    """`Conv+Add+Relu` for a fused node."""
    return "+".join(step.kind.removeprefix(f"{DOMAIN}.") for step in steps_of(node))


def fuse(g: Emitter, chain: Sequence[Node]) -> Variable:
    """One node for a chain in which each node reads the one before."""
    inputs: list[Tensor] = []
    steps = []
    for before, node in zip([None, *chain], chain, strict=False):
        places = []
        for tensor in node.inputs:
            if before is not None and tensor is before.output:
                places.append(PREVIOUS)
            else:
                places.append(len(inputs))
                inputs.append(tensor)
        for step in steps_of(node):
            operands = tuple(i if i == PREVIOUS else places[i] for i in step.operands)
            steps.append(Step(step.kind, step.attrs, operands))
    result = g.op(FUSED, *inputs, steps=steps)
    result.dtype, result.shape = chain[-1].output.dtype, chain[-1].output.shape
    g.nodes[-1].name = chain[0].name
    return result


def spell(g: Emitter, kind: str, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Variable:
    x = operands[0]
    if kind == FUSED:
        for step in attrs["steps"]:
            taken = [x if index == PREVIOUS else operands[index] for index in step.operands]
            x = result = spell(g, step.kind, taken, step.attrs)
        return result
    if kind == f"{DOMAIN}.Swish":
        return g.Mul(x, g.Sigmoid(x if attrs["alpha"] == 1 else g.Mul(x, attrs["alpha"])))
    if kind == f"{DOMAIN}.HardSwish":
        return g.Mul(x, g.HardSigmoid(x, **attrs))
    if kind == CHANNEL_NORM:
        return _channel_norm(g, x, attrs["epsilon"])
    return g.op(kind, *operands, **attrs)


def _channel_norm(g: Emitter, x: Tensor, epsilon: float) -> Variable:
    """In fp32, as TensorRT computes its own norms."""
    wide = g.cast(x, FLOAT32)
    centred = g.Sub(wide, g.ReduceMean(wide, [1]))
    variance = g.ReduceMean(g.Mul(centred, centred), [1])
    return g.cast(g.Div(centred, g.Sqrt(g.Add(variance, epsilon))), x.dtype)


def spelled(node: Node, operands: Sequence[Tensor]) -> list[Node]:
    """One of convtool's own nodes as new, standard ones, which read `operands`."""
    g = Emitter(node.name, node.origin)
    spell(g, node.kind, operands, node.attrs)
    for later in g.nodes[1:]:
        later.name = f"{node.name}/{later.op}"
    return g.nodes


def spell_in_place(graph: Graph) -> None:
    replace_nodes(graph, lambda node: spelled(node, node.inputs) if node.domain == DOMAIN else [])


def replace_nodes(graph: Graph, parts_of: Callable[[Node], list[Node]]) -> None:
    """In subgraphs too. The last part takes over the output; a node with no parts stays."""
    nodes = []
    for node in graph.nodes:
        for body in node.bodies:
            replace_nodes(body, parts_of)
        if parts := parts_of(node):
            output = node.output
            node.detach()
            parts[-1].outputs = [output]
        nodes += parts or [node]
    graph.nodes = nodes
