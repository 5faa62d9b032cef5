"""Pooling is a kernel of its own. As a maximum of shifted copies, it joins its neighbours."""

from functools import reduce

import numpy as np

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.graph.sizes import is_static
from convtool.passes.rule import ON_RTX, Replacement, Site, require, rule
from convtool.passes.speed.convs import CHANNELS_FIRST

MOST_TAPS = 9


@rule(op("MaxPool", value("x"), name="node"), wins_on=ON_RTX)
def max_pool_as_shifted_max(g: Site, node: Node, x: Tensor) -> Replacement:
    """MaxPool(Transpose(channels last)) -> Transpose(Max(strided Slices))"""
    source, kernel = x.producer, node.attrs["kernel_shape"]
    if not source or source.op != "Transpose" or list(source.attrs["perm"]) != CHANNELS_FIRST:
        return None
    has_plain_windows = (
        node.attrs.get("auto_pad", "NOTSET") == "NOTSET"
        and not node.attrs.get("ceil_mode")
        and set(node.attrs.get("dilations", [1])) == {1}
    )
    if not has_plain_windows or len(node.outputs) > 1 or np.prod(kernel) > MOST_TAPS:
        return None
    if not is_static(x.shape[2:]):
        return None
    strides, pads = node.attrs.get("strides", [1, 1]), node.attrs.get("pads", [0] * 4)
    require(not any(pads) or _is_rectified(x), "only after a Relu can zeros stand for the padding")
    image = g.Pad(source.inputs[0], [0, *pads[:2], 0, 0, *pads[2:], 0])
    spans = (np.array(node.output.shape[2:]) - 1) * strides + 1
    shifted = [
        g.Slice(image, list(tap), (spans + tap).tolist(), [1, 2], strides)
        for tap in np.ndindex(*kernel)
    ]
    return g.Transpose(reduce(g.Max, shifted), perm=CHANNELS_FIRST)


def _is_rectified(x: Tensor) -> bool:
    while x.producer and x.producer.op in ("Transpose", "Reshape"):
        x = x.producer.inputs[0]
    return x.producer is not None and x.producer.op == "Relu"


RULES = [max_pool_as_shifted_max]
