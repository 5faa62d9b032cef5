"""Forms of GRU, LSTM and RNN that the runtime does not take."""

from typing import Any

from convtool.graph.ir import Tensor, absent
from convtool.passes.lower.faults import FEWEST_UNITS, is_tiny_recurrence
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import fixed_size, move_axis, padded, part
from convtool.passes.rule import Replacement, Site, require


@lowering(["GRU", "LSTM", "RNN"])
def put_time_first(g: Site, *inputs: Tensor | None, layout: int = 0, **attrs: Any) -> Replacement:
    """A recurrence with the batch first -> one with the time first, between Transposes"""
    if not layout:
        return None
    batched = (0, 5, 6)
    operands = [move_axis(g, t, 0, 1) if t and i in batched else t for i, t in enumerate(inputs)]
    y, *states = g.multi(g.node.kind, len(g.node.outputs), *operands, **attrs)
    return [move_axis(g, y, 2, 0), *(move_axis(g, state, 0, 1) for state in states)]


@lowering(["GRU", "LSTM", "RNN"])
def split_directions(g: Site, x: Tensor, *inputs: Tensor | None, **attrs: Any) -> Replacement:
    """A bidirectional recurrence whose directions differ -> a forward and a reverse one"""
    activations = attrs.get("activations", [])
    half, has_numbers = len(activations) // 2, {"activation_alpha", "activation_beta"} & set(attrs)
    if attrs.get("direction") != "bidirectional" or activations[:half] == activations[half:]:
        return None
    require(not has_numbers, "its activations have parameters")
    results = []
    for side, direction in enumerate(("forward", "reverse")):
        lengths = 3
        own = [
            part(g, t, 0, side, side + 1) if t and i != lengths else t or absent()
            for i, t in enumerate(inputs)
        ]
        changed = {"direction": direction, "activations": activations[side * half :][:half]}
        results.append(g.multi(g.node.kind, len(g.node.outputs), x, *own, **attrs | changed))
    return [
        g.Concat(*pair, axis=0 if i else 1) for i, pair in enumerate(zip(*results, strict=True))
    ]


@lowering(["GRU", "LSTM"])
def add_idle_units(
    g: Site,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    state: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    **attrs: Any,
) -> Replacement:
    """A recurrence of under 8 units -> one of 8, whose new units have no weights"""
    if attrs.get("layout") or not is_tiny_recurrence(g.node):
        return None
    units = fixed_size(r, 2)

    def widened(t: Tensor, axis: int) -> Tensor:
        return padded(g, t, axis, 0, FEWEST_UNITS - units, 0)

    def by_gate(t: Tensor) -> Tensor:
        rest = [fixed_size(t, axis) for axis in range(2, len(t.shape))]
        return g.Reshape(widened(g.Reshape(t, [0, -1, units, *rest]), 2), [0, -1, *rest])

    weights = by_gate(w), by_gate(widened(r, 2)), bias and by_gate(bias)
    states = (t and widened(t, 2) for t in (state, cell))
    operands = x, *weights, lengths, *states, peepholes and by_gate(peepholes)
    attrs["hidden_size"] = FEWEST_UNITS
    results = g.multi(g.node.kind, len(g.node.outputs), *operands, **attrs)
    return [part(g, y, -1, 0, units) for y in results]


RULES = [put_time_first, split_directions, add_idle_units]
