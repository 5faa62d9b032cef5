"""Loops that are unrolled, since they are short or since the runtime cannot run them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.graph.infer import forget, infer_node
from convtool.graph.ir import Graph, Node, Tensor, Variable
from convtool.graph.pattern import op
from convtool.passes.lower.notation import fixed_size, stack
from convtool.passes.lower.support import is_refused
from convtool.passes.rule import Replacement, Site, require, rule

SHORT = 256  # nodes after unrolling: up to here it pays, since fusion and precision then apply
MOST_NODES = 20_000


def inlined(g: Site, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Emits a copy of the body that reads `arguments`, and returns its results."""
    twins: dict[Any, Any] = {t: t for t in body.outputs if t.producer not in body.nodes}
    twins.update(zip(body.inputs, arguments, strict=True))
    copy = body.clone_body(twins)
    forget(copy)  # the body's shapes held for all rounds, or for the first one only
    for node in copy.nodes:
        for tensor in node.outputs:
            tensor.is_output = False
        infer_node(node)
    g.nodes += copy.nodes
    return copy.outputs


def _most_rounds(g: Site, node: Node) -> int:
    budget = MOST_NODES if is_refused(node, g.target) else SHORT
    return budget // max(sum(1 for _ in node.bodies[0].walk()), 1)


@rule(op("Loop", name="node"), required=True)
def unroll_loop(g: Site, node: Node) -> Replacement:
    """Loop with a known number of rounds -> its body, that many times"""
    (body,), most = node.bodies, _most_rounds(g, node)
    limit, has_condition = node.known(0, np.array(np.iinfo(np.int64).max)), node.input(1)
    require(limit is not None, "its number of rounds is not a constant")
    condition = has_condition or g.tensor(np.array(True))
    rounds, carried = int(limit.item()), list(node.inputs[2:])
    too_long = f"it has over {most} rounds"
    require(rounds <= most or rounds >= np.iinfo(np.int32).max, too_long)
    scanned: list[Sequence[Tensor]] = []
    while len(scanned) < rounds:
        require(condition.known is not None, "when it ends depends on the data")
        if not np.all(condition.known):
            break
        require(len(scanned) < most, too_long)
        goes_on, *results = inlined(g, body, [g.tensor(len(scanned)), condition, *carried])
        condition = goes_on if has_condition else condition
        carried = results[: len(carried)]
        scanned.append(results[len(carried) :])
    require(scanned or len(carried) == len(node.outputs), "it has no rounds to take results from")
    return [*carried, *(stack(g, column, 0) for column in zip(*scanned, strict=True))]


@rule(op("Loop", name="node"), required=True)
def drop_unread_condition(g: Site, node: Node) -> Replacement:
    """Loop with no condition -> one whose body does not read it, for the parser leaves it out"""
    (body,) = node.bodies
    if node.input(1) or not body.inputs[1].is_used:
        return None
    copy = body.clone_body({body.inputs[1]: g.tensor(np.array(True))})
    copy.inputs[1] = Variable(body.inputs[1].name, bool, ())
    return g.multi("Loop", len(node.outputs), *node.inputs, body=copy)


@rule(op("Scan", name="node"), required=True)
def unroll_scan(g: Site, node: Node) -> Replacement:
    """Scan over a short, fixed length -> its body, that many times"""
    count, (body,) = node.attrs["num_scan_inputs"], node.bodies
    states, sources = list(node.inputs[:-count]), node.inputs[-count:]

    def setting(name: str, index: int) -> int:
        return node.attrs[name][index] if name in node.attrs else 0

    length = fixed_size(sources[0], setting("scan_input_axes", 0))
    require(0 < length <= _most_rounds(g, node), f"it has {length} rounds")
    scanned = []
    for step in range(length):
        items = [
            g.Gather(
                source,
                length - 1 - step if setting("scan_input_directions", index) else step,
                axis=setting("scan_input_axes", index),
            )
            for index, source in enumerate(sources)
        ]
        results = inlined(g, body, [*states, *items])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    stacked = [
        stack(
            g,
            column[:: -1 if setting("scan_output_directions", index) else 1],
            setting("scan_output_axes", index),
        )
        for index, column in enumerate(zip(*scanned, strict=True))
    ]
    return [*states, *stacked]


RULES = [unroll_loop, drop_unread_condition, unroll_scan]
