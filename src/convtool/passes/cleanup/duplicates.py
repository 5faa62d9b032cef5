"""Equal weights, and equal nodes on equal inputs."""

import numpy as np

from convtool.graph.ir import DOMAIN, Constant, Graph, Node, rewire
from convtool.graph.pattern import ANY, op
from convtool.graph.protos import freeze
from convtool.graph.schemas import RANDOM, schema_of
from convtool.passes.rule import Replacement, Site, rule

_GLIMPSE = 64  # elements that are hashed; the rest is compared only when these agree


def _first_equal(tensor: Constant, memory: dict) -> Constant:
    if tensor not in memory:
        values = tensor.values
        glimpse = values.flat[:: max(values.size // _GLIMPSE, 1)].tobytes()
        candidates = memory.setdefault((values.dtype, values.shape, glimpse), [])
        equal = (
            c for c in candidates[:8] if values.size <= _GLIMPSE or np.array_equal(c.values, values)
        )
        memory[tensor] = next(equal, tensor)
        if memory[tensor] is tensor:
            candidates.append(tensor)
    return memory[tensor]


@rule(op(ANY, name="node"))
def merge_duplicates(g: Site, node: Node) -> Replacement:
    """Op(x), Op(x) -> Op(x)"""
    is_pure = node.domain == DOMAIN or (schema_of(node.op, node.domain) and node.op not in RANDOM)
    if not is_pure or node.bodies or node.output.is_output:
        return None
    operands = [
        _first_equal(tensor, g.memory) if isinstance(tensor, Constant) else tensor.name and tensor
        for tensor in node.inputs
    ]
    present = tuple(bool(tensor.name) for tensor in node.outputs)
    key = (node.kind, freeze(node.attrs), present, *operands)
    first = g.memory.get(key)
    if first is None or not first.outputs:
        first = g.memory[key] = node
    return None if first is node else list(first.outputs)


def share_weights(graph: Graph) -> None:
    """Stores equal constants once. It comes last, since folding treats each use on its own."""
    memory: dict = {}
    constants = {t: None for node in graph.walk() for t in node.inputs if isinstance(t, Constant)}
    for tensor in constants:
        if (first := _first_equal(tensor, memory)) is not tensor:
            rewire(tensor, first)


RULES = [merge_duplicates]
