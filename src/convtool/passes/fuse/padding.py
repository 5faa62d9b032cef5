"""Zero padding that the next layer can do itself."""

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import op, value
from convtool.passes.fuse.algebra import credit
from convtool.passes.fuse.linear import layer_of
from convtool.passes.rule import Replacement, Site, require, rule

_PAD = op("Pad", value("x"), name="pad", shared=True)


def _zeros_added(pad: Node, rank: int) -> np.ndarray:
    """How many come before (row 0) and after (row 1) each axis."""
    amounts, filler, axes = pad.known(1), pad.known(2, 0), pad.known(3, np.arange(rank))
    require(amounts is not None and axes is not None, "the padding is not constant")
    is_zero = pad.attrs.get("mode", "constant") == "constant" and np.all(filler == 0)
    require(is_zero, "the padding is not made of zeros")
    require(amounts.size == 2 * len(axes), "the padding does not fit the input")
    require((amounts >= 0).all(), "the Pad crops")
    added = np.zeros((2, rank), np.int64)
    added[:, axes] = amounts.reshape(2, -1)
    return added


@rule(op(["Conv", "ConvTranspose"], _PAD, name="conv"))
def fold_pad(g: Site, conv: Node, pad: Node, x: Tensor) -> Replacement:
    """Conv(Pad(x, zeros)) -> Conv(x) with other pads, for ConvTranspose too"""
    if (rank := conv.inputs[1].rank) is None:
        return None
    added = _zeros_added(pad, rank)
    require(not added[:, :2].any(), "the batch or the channels are padded")
    by_hand = conv.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    require(by_hand and "output_shape" not in conv.attrs, "the layer chooses its own padding")
    if conv.op == "ConvTranspose":  # its pads crop the output
        added[:, 2:] *= -np.array(conv.attrs.get("strides", 1))
    pads = added[:, 2:].reshape(-1) + conv.attrs.get("pads", 0)
    require((pads >= 0).all(), "the layer crops less than the Pad adds")
    credit(g, conv, pad)
    return g.like(conv, x, *conv.inputs[1:], pads=pads.tolist(), auto_pad=None)


@rule(op(["Gemm", "MatMul"], _PAD, name="node"))
def fold_pad_into_matrix(g: Site, node: Node, pad: Node, x: Tensor) -> Replacement:
    """MatMul(Pad(x, zeros), w) -> MatMul(x, the rows of w that meet x)"""
    layer = layer_of(node)
    if layer is None or x.rank is None:
        return None
    added = _zeros_added(pad, x.rank)
    before, after = added[:, layer.input_axis]
    require(added.sum() == before + after, "another axis than the summed one is padded")
    rows = range(before, layer.channels[0] - after)
    kept = layer.weights.values.take(rows, axis=0 if layer.inputs_first else 1)
    credit(g, node, pad)
    return g.like(node, x, Constant(layer.weights.name, kept), *node.inputs[2:])


RULES = [fold_pad, fold_pad_into_matrix]
