"""In 8 bits a convolution takes in its residual even where no activation follows."""

from convtool.graph.composite import FUSED, fuse, label
from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.passes.rule import Replacement, Site, rule


@rule(op("Add", op(["Conv", FUSED], name="conv"), value("skip"), name="add"))
def fuse_plain_residual(g: Site, conv: Node, skip: Tensor, add: Node) -> Replacement:
    """Conv(x) + y -> one node"""
    is_residual = skip.shape == conv.output.shape and skip is not conv.output
    return fuse(g, [conv, add]) if label(conv) in ("Conv", "Conv+Add") and is_residual else None
