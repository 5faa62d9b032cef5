"""Rewrites that change results by less than half precision does."""

from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import op, value
from convtool.passes.rule import ON_RTX, Replacement, Site, rule


@rule(op("Gelu", value("x"), name="node"), approximate=True, wins_on=ON_RTX)
def tanh_gelu(g: Site, node: Node, x: Tensor) -> Replacement:
    """Gelu(x) -> its form with Tanh, which is one instruction and differs by under 0.0005"""
    return None if node.attrs.get("approximate") == "tanh" else g.Gelu(x, approximate="tanh")


RULES = [tanh_gelu]
