"""fp32 products that keep their digits on a runtime that rounds every operand to TF32.

TensorRT-RTX 1.6 does so even with the builder's flag cleared. Each operand is split into its
leading digits, which TF32 holds exactly, and the rest, whose rounding no longer matters.
Products of two activations are left whole, since the runtime looks for attention among them.
"""

from convtool.graph.emit import Emitter
from convtool.graph.ir import BFLOAT16, FLOAT32, Constant, Graph, Node, Tensor
from convtool.passes.precision.products import respelled, uses_tf32


def with_full_digits(graph: Graph) -> Graph:
    return respelled(graph, _as_three_products)


def _as_three_products(g: Emitter, node: Node) -> None:
    """(a + b)(c + d) -> ac + bc + ad; bd is 2^-18 of the whole."""
    if uses_tf32(node) and any(isinstance(tensor, Constant) for tensor in node.inputs[:2]):
        (a, b), (c, d) = (_split(g, tensor) for tensor in node.inputs[:2])
        g.Add(g.like(node, a, c, *node.inputs[2:]), g.Add(g.like(node, b, c), g.like(node, a, d)))


def _split(g: Emitter, x: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(x, Constant):
        values = x.values.astype(BFLOAT16).astype(FLOAT32)
        return g.tensor(values), g.tensor(x.values - values)
    leading = g.cast(g.cast(x, BFLOAT16), FLOAT32)
    return leading, g.Sub(x, leading)
