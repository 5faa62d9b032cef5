"""The runtime writes out a product of one short row term by term, and puts each term's own code
in its place. Along a chain of such products that code grows exponentially; a longer sum ends it."""

from convtool.graph.ir import Constant, Node
from convtool.graph.pattern import op
from convtool.passes.lower.faults import FEWEST_UNITS
from convtool.passes.lower.notation import padded
from convtool.passes.rule import Replacement, Site, rule

PRODUCTS = ("Gemm", "MatMul")
LONGEST_CHAIN = 3
MOST_VISITED = 100


def _is_short(node: Node) -> bool:
    x, weights = node.inputs[:2]
    if not x.shape or not isinstance(weights, Constant) or weights.rank != 2:
        return False
    *rows, terms = x.shape
    is_one_row = all(size == 1 for size in rows) and not node.attrs.get("transA")
    return is_one_row and terms in range(2, FEWEST_UNITS)


def _short_before(node: Node) -> int:
    """How many short products lead up to this one, back to the last long ones."""
    found = [node]
    for later in found:
        if len(found) < MOST_VISITED:
            earlier = dict.fromkeys(t.producer for t in later.inputs if t.producer)
            found += [n for n in earlier if n not in found if n.op not in PRODUCTS or _is_short(n)]
    return sum(n.op in PRODUCTS for n in found[1:])


@rule(op(PRODUCTS, name="node"))
def lengthen_short_sum(g: Site, node: Node) -> Replacement:
    """The fourth in a chain of products with under 8 terms -> one padded to 8"""
    if not _is_short(node) or _short_before(node) < LONGEST_CHAIN:
        return None
    x, weights, *bias = node.inputs
    extra, axis = FEWEST_UNITS - x.shape[-1], node.attrs.get("transB", 0)
    return g.like(node, padded(g, x, -1, 0, extra, 0), padded(g, weights, axis, 0, extra, 0), *bias)


RULES = [lengthen_short_sum]
