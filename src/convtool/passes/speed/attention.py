"""Attention in the form that TensorRT runs best: Q, K and V straight from their MatMuls.

With a bias on any of the three, TensorRT copies all of them before its fused kernel.
"""

from dataclasses import dataclass, replace

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import constant, op, value
from convtool.graph.schemas import RESHAPES
from convtool.graph.sizes import volume
from convtool.passes.fuse.algebra import credit, made_by
from convtool.passes.fuse.linear import layer_of
from convtool.passes.rule import ON_RTX, Replacement, Site, require, rule
from convtool.passes.speed.convs import aligned, padded
from convtool.passes.speed.heads import Attention, Heads, find_attention
from convtool.passes.speed.transposes import SWAP_FIRST_TWO
from convtool.passes.speed.views import Run, View, at_most, materialize, reshape

WEIGHING = op("MatMul", op("Softmax", name="softmax"), value("v"), name="node")
SMALLEST_NORM_SCALE = 1e-2  # relative to the median; weights grow with its reciprocal


@dataclass(frozen=True)
class _Merged:
    """The later tensor in which the heads lie side by side again, as [..., heads * size]."""

    tensor: Tensor
    view: View  # into the weighted values
    head_size: int

    def of(self, g: Site, weighted: Tensor) -> Tensor:
        """The same for other weighted values, of any head size."""
        before, after = self.head_size, weighted.shape[-1]
        *outer, inner = self.view.axes
        axes = [[(n, step // before * after) for n, step in axis] for axis in outer]
        heads = [(n, step // before * after) for n, step in inner if step != 1]
        count = self.tensor.shape[-1] // before
        last: list[Run] = [*heads, (after, 1)] if heads else [(count * after, 1)]
        return materialize(g, weighted, View([*axes, last]))


def _merged_heads(node: Node, values: Heads) -> _Merged | None:
    result: Tensor = node.output
    view: View | None = View.of(result.shape)
    count, size = values.bias.shape
    wanted: list[Run] = [(size, 1)]
    for axis, runs in enumerate(values.axes, -1 - len(values.axes)):
        if None in runs:
            inner = [run[0] for run in runs[runs.index(None) + 1 :] if run]
            wanted.insert(0, (count, volume((*inner, *result.shape[axis + 1 :]))))
    while view and (user := result.sole_consumer) and user.kind in {*RESHAPES, "Transpose"}:
        if user.inputs[0] is not result:
            return None
        view, result = view.through(user, user.output), user.output
    if not view or View(view.axes[-1:]).runs != View([wanted]).runs:
        return None
    return _Merged(result, view, size)


def _emit(g: Site, found: Attention) -> Tensor:
    operands = []
    own = g.name, g.origin
    for heads in (found.query, found.key, found.value):
        credit(g, *reversed(heads.nodes))
        g.name = heads.nodes[-1].name
        operands.append(heads.emit(g))
    g.name, g.origin = own
    return found.weigh(g, *operands)


@rule(WEIGHING)
def simplify_attention(g: Site, node: Node, softmax: Node, v: Tensor) -> Replacement:
    """Attention -> the scale in Q's weights, no bias on K, and V's bias after the heads merge"""
    found = find_attention(softmax, v)
    if not found or node.output.shape is None:
        return None
    key, values = found.key, found.value
    merged = _merged_heads(node, values) if values.bias.any() else None
    if not (found.is_rescaled or key.bias.any() or merged):
        return None
    # A bias on K shifts a whole row of scores, and each row of the Softmax sums to 1.
    key = replace(key, bias=np.zeros_like(key.bias))
    moved = (values.bias.reshape(-1) * values.scale).astype(values.weights.dtype)
    values = replace(values, bias=np.zeros_like(values.bias)) if merged else values
    y = _emit(g, replace(found, key=key, value=values))
    return {merged.tensor: g.Add(merged.of(g, y), moved)} if merged else y


@rule(WEIGHING, wins_on=ON_RTX)
def pad_heads(g: Site, node: Node, softmax: Node, v: Tensor) -> Replacement:
    """Attention with heads of 15 -> heads of 16, by zeros in the weights"""
    if not v.shape or not isinstance(v.shape[-1], int) or v.shape[-1] == aligned(v.shape[-1]):
        return None
    found = find_attention(softmax, v)
    if not found or node.output.shape is None or not (merged := _merged_heads(node, found.value)):
        return None
    output = layer_of(merged.tensor.sole_consumer)
    if not output or output.x is not merged.tensor or output.input_axis != -1:
        return None
    q, k, values = (
        h.with_head_size(aligned(h.bias.shape[1])) for h in (found.query, found.key, found.value)
    )
    y = merged.of(g, _emit(g, replace(found, query=q, key=k, value=values)))
    weights = output.weights.values if output.inputs_first else output.weights.values.T
    weights = padded(weights.reshape(*found.value.bias.shape, -1), 1, values.bias.shape[1])
    weights = weights.reshape(-1, weights.shape[-1])
    credit(g, output.node)
    weights = weights if output.inputs_first else weights.T
    return {output.node.output: g.like(output.node, y, weights, *output.node.inputs[2:])}


def _lift(scale: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float]:
    """What the norm adds to its result y, and what y @ (1 / scale) then is for every row.

    That sum must stand well clear of y's rounding errors. Other readers take the lift off again.
    """
    present, count = offsets.sum(), len(scale)
    total = np.copysign(max(2 * np.sqrt((1 + offsets**2).sum()), abs(present)), present)
    # A norm that was lifted once passes this test, or two attentions would lift it in turns.
    if abs(present) >= 1.99 * np.sqrt(count * (1 + offsets.var())):
        total = present
    return scale * (total - present) / count, total


@rule(WEIGHING, wins_on=ON_RTX)
def hide_query_bias(g: Site, node: Node, softmax: Node, v: Tensor) -> Replacement:
    """Norm(x) @ w + bias for Q -> Norm(x) @ w', since a normalized row has a known sum"""
    found = find_attention(softmax, v)
    if not found or not found.query.bias.any() or found.key.bias.any() or found.value.bias.any():
        return None
    query, y = found.query, found.query.x
    norm = made_by(y, "LayerNormalization")
    require(
        norm and y.shape and norm.attrs.get("axis", -1) % len(y.shape) == len(y.shape) - 1,
        "the queries come from no LayerNormalization",
    )
    assert norm
    scale, shift = norm.known(1), norm.known(2, np.zeros(()))
    require(
        scale is not None and shift is not None and scale.shape == y.shape[-1:] and shift.ndim < 2,
        "the norm's parameters vary",
    )
    require(
        np.abs(scale).min() > SMALLEST_NORM_SCALE * np.median(np.abs(scale)),
        "the norm all but drops a channel",
    )
    scale = scale.astype(np.float64)
    lift, total = _lift(scale, shift / scale)
    dtype = query.weights.dtype
    lifted = g.like(norm, *norm.inputs[:2], (shift + lift).astype(dtype))
    g.nodes[-1].name, g.nodes[-1].origin = norm.name, norm.origin

    def reading_lifted(heads: Heads, keeps_bias: bool) -> Heads:
        if heads.x is not y:
            return heads
        weights = heads.weights
        if keeps_bias:
            bias = heads.bias - np.tensordot(
                lift.astype(np.float32), weights.astype(np.float32, copy=False), 1
            )
            weights = (
                weights
                + np.multiply.outer((1 / scale / total).astype(np.float32), bias.astype(np.float32))
            ).astype(dtype, copy=False)
        return replace(heads, x=lifted, weights=weights, bias=np.zeros_like(heads.bias))

    result = _emit(
        g,
        replace(
            found,
            query=reading_lifted(query, True),
            key=reading_lifted(found.key, False),
            value=reading_lifted(found.value, True),
        ),
    )
    credit(g, norm)
    return {node.output: result, y: g.Add(lifted, (-lift).astype(dtype))}


@rule(value("a") + (value("b") + constant("lift")))
def gather_biases(g: Site, a: Tensor, b: Tensor, lift: Constant) -> Replacement:
    """(MatMul(x) + bias) + (y + c) -> (MatMul(x) + (bias + c)) + y"""
    biased = made_by(a, "Add")
    if lift.rank != 1 or not biased or not a.sole_consumer:
        return None
    product, bias = biased.inputs if isinstance(biased.inputs[1], Constant) else biased.inputs[::-1]
    if not isinstance(bias, Constant) or bias.shape != lift.shape or not layer_of(product.producer):
        return None
    return g.Add(g.Add(product, bias.values + lift.values), b)


@rule(WEIGHING, wins_on=ON_RTX)
def attend_sequence_first(g: Site, node: Node, softmax: Node, v: Tensor) -> Replacement:
    """Attention on [batch, tokens, width] -> on [tokens, batch, width], as its kernel reads it"""
    found = find_attention(softmax, v)
    if not found or node.output.rank != 4 or at_most(node.output.shape[0]) == 1:
        return None
    batch, _, tokens, _ = node.output.shape
    heads = (found.query, found.key, found.value)
    usual = [[(batch, tokens)], [None], [(tokens, 1)]]
    if not all(h.axes == usual and h.x.shape[:-1] == (batch, tokens) for h in heads):
        return None
    merged = _merged_heads(node, found.value)
    if not merged or merged.tensor.shape[:-1] != (batch, tokens):
        return None
    # The shape does not tell the order if both sizes are equal.
    if merged.view.runs != View.of(node.output.shape).transposed([0, 2, 1, 3]).runs:
        return None
    swapped: list[list[Run | None]] = [[(batch, 1)], [None], [(tokens, batch)]]
    q, k, values = (
        replace(h, x=g.Transpose(h.x, perm=SWAP_FIRST_TWO), axes=swapped) for h in heads
    )
    y = g.Transpose(_emit(g, replace(found, query=q, key=k, value=values)), perm=[2, 0, 1, 3])
    y = reshape(g, y, [tokens, batch, merged.tensor.shape[-1]])
    return {merged.tensor: g.Transpose(y, perm=SWAP_FIRST_TWO)}


RULES = [simplify_attention, pad_heads, hide_query_bias, gather_biases]
