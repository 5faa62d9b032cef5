"""Layers that an image visits channels-last, in the layout of the convolutions around them.

TensorRT chooses the layout in memory by itself. A Transpose only ends its fusions: it splits a
norm into two kernels, and keeps a residual Add out of the layer before it.
"""

import numpy as np

from convtool.graph.composite import CHANNEL_NORM
from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import op
from convtool.graph.schemas import POINTWISE
from convtool.passes.cleanup.chains import permutation
from convtool.passes.fuse.algebra import ENGINE_FLOATS, credit, made_by
from convtool.passes.rule import ON_RTX, Replacement, Site, rule
from convtool.passes.speed.convs import CHANNELS_FIRST

_LAYERS = ("MatMul", "LayerNormalization")


def _operands(node: Node) -> tuple[Tensor, list[np.ndarray]] | None:
    """The image and the constants of a node that works on each pixel's channels alone."""
    is_swapped = node.kind in ("Add", "Mul") and isinstance(node.inputs[0], Constant)
    x, *others = [t for t in node.inputs[:: -1 if is_swapped else 1] if t.name]
    constants = [t.values for t in others if isinstance(t, Constant)]
    if x.rank != 4 or len(constants) < len(others) or any(t.is_used for t in node.outputs[1:]):
        return None
    if node.kind == "MatMul":
        return (x, constants) if constants[0].ndim == 2 else None
    is_norm = node.kind == "LayerNormalization" and node.attrs.get("axis", -1) in (-1, 3)
    is_per_channel = all(values.size == (values.shape or (1,))[-1] for values in constants)
    is_known = is_norm or node.kind in POINTWISE or node.kind in ("Add", "Mul")
    return (x, constants) if is_known and is_per_channel else None


def _channels_first(g: Site, node: Node, x: Tensor, constants: list[np.ndarray]) -> Tensor:
    if node.kind == "MatMul":
        return g.Conv(x, np.ascontiguousarray(constants[0].T)[:, :, None, None])
    if node.kind in POINTWISE:
        return g.like(node, x, *node.inputs[1:])
    if node.kind == "Add" and (conv := made_by(x, "Conv")) and not conv.input(2):
        credit(g, conv, node)
        g.name = conv.name
        return g.Conv(*conv.inputs, np.resize(constants[0], conv.inputs[1].shape[0]))
    per_channel = [values.reshape(-1, 1, 1) for values in constants]
    if node.kind != "LayerNormalization":
        return g.like(node, x, *per_channel)
    y = g.Mul(g.op(CHANNEL_NORM, x, epsilon=node.attrs.get("epsilon", 1e-5)), per_channel[0])
    return g.Add(y, per_channel[1]) if per_channel[1:] else y


@rule(op("Transpose", name="node"), wins_on=ON_RTX)
def stay_channels_first(g: Site, node: Node) -> Replacement:
    """Transpose(MatMul(LayerNorm(Transpose(x)))) -> Conv(ChannelNorm(x)), for any such chain"""
    if permutation(node) != CHANNELS_FIRST or node.output.dtype not in ENGINE_FLOATS:
        return None
    x, chain = node.inputs[0], []
    while x.sole_consumer and (step := x.producer) and (found := step.inputs and _operands(step)):
        x, constants = found
        chain.append((step, constants))
    # There, the Transpose that is left over cancels or merges.
    starts_with_move = made_by(x, "Transpose", "Reshape")
    if not starts_with_move or not any(step.kind in _LAYERS for step, _ in chain):
        return None
    y: Tensor = g.like(node, x)
    for step, constants in reversed(chain):
        credit(g, step)
        g.name = step.name
        y = _channels_first(g, step, y, constants)
    return y


RULES = [stay_channels_first]
