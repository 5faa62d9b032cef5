"""The runtime updates a loop's state in the memory of its first value. A product that reads that
value through a Reshape or a Slice, after the loop, gets the last state instead."""

from convtool.graph.ir import FLOAT_TYPES, Node, Tensor
from convtool.graph.pattern import op
from convtool.graph.schemas import RESHAPES
from convtool.passes.rule import Replacement, Site, rule

STATES = {"GRU": slice(5, 6), "RNN": slice(5, 6), "LSTM": slice(5, 7), "Loop": slice(2, None)}


def _states(node: Node) -> list[Tensor]:
    if node.kind == "Scan":
        return list(node.inputs[: -node.attrs["num_scan_inputs"]])
    return list(node.inputs[STATES.get(node.kind, slice(0))])


def _is_shared(tensor: Tensor, view: Node | None = None) -> bool:
    """Whether computed values have a reader besides `view`. The runtime keeps loops apart."""
    if (source := tensor.producer) is None:
        return False
    others = (node for node in tensor.outputs if node is not view and node.kind != "Shape")
    if any(tensor not in _states(node) for node in others):
        return True
    return source.kind in RESHAPES and _is_shared(source.inputs[0], source)


@rule(op([*STATES, "Scan"], name="node"), required=True)
def copy_shared_state(g: Site, node: Node) -> Replacement:
    """A loop whose first state has other readers -> one that starts from a copy"""
    shared = [t for t in dict.fromkeys(_states(node)) if t.dtype in FLOAT_TYPES and _is_shared(t)]
    if not shared:
        return None
    copies = {t: g.Max(t, t) for t in shared}  # the runtime drops an Identity, or a Mul by 1
    attrs = dict(node.attrs)
    if node.bodies:
        attrs["body"] = attrs["body"].clone_body()
    return g.multi(node.kind, len(node.outputs), *(copies.get(t, t) for t in node.inputs), **attrs)


RULES = [copy_shared_state]
