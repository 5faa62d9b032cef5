"""Sorting a graph and dropping its dead nodes, in linear time and without recursion."""

from convtool.errors import InputError
from convtool.graph.ir import Graph, Node


def tidy(graph: Graph) -> None:
    """Drops nodes that no output needs, and sorts the rest, keeping their order where it can."""
    for tensor in graph.outputs:
        tensor.is_output = True
    nodes = dict.fromkeys(node for node in graph.nodes if node.outputs)
    for node in nodes:
        if node.scope is not graph:
            node.scope = graph
        for body in node.bodies:
            tidy(body)
    needs = {
        node: [t.producer for t in node.reads if t.producer and t.producer in nodes]
        for node in nodes
    }
    live: set[Node] = set()
    pending = [t.producer for t in graph.outputs if t.producer and t.producer in nodes]
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending.extend(needs[node])
    for node in nodes:
        if node not in live:
            node.detach()
    graph.nodes = _sorted([node for node in nodes if node in live], needs)


def _sorted(nodes: list[Node], needs: dict[Node, list[Node]]) -> list[Node]:
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    for start in nodes:
        if all(map(done.__contains__, needs[start])):
            done[start] = None
            continue
        stack = [start]
        while stack:
            node = stack[-1]
            waiting = [] if node in done else [n for n in needs[node] if n not in done]
            if not waiting:
                done[stack.pop()] = None
                continue
            entered.add(node)
            if any(other in entered for other in waiting):
                raise InputError(f"the graph has a cycle through the node '{node.name}'")
            stack.extend(reversed(waiting))
    return list(done)
