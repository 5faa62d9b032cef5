"""fp32 products that keep their digits on a runtime that rounds every operand to TF32.

TensorRT-RTX 1.6 does so even with the builder's flag cleared. Each operand is split into its
leading digits, which TF32 holds exactly, and the rest, whose rounding no longer matters.
The parts go into one longer sum: three convolutions that are added give unstable results there.
Products of two activations are left whole, since the runtime looks for attention among them.
"""

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import BFLOAT16, FLOAT32, Constant, Graph, Node, Tensor
from convtool.passes.precision.products import respelled, uses_tf32


def with_full_digits(graph: Graph) -> Graph:
    return respelled(graph, _as_longer_sum)


def _as_longer_sum(g: Emitter, node: Node) -> None:
    """(a + b)(c + d) -> [a, b, a] . [c, c, d]; bd is 2^-18 of the whole."""
    if not uses_tf32(node) or not any(isinstance(tensor, Constant) for tensor in node.inputs[:2]):
        return
    (a, b), (c, d) = (_split(g, tensor) for tensor in node.inputs[:2])
    (left, right), groups = _summed_axes(node), node.attrs.get("group", 1)
    weight_groups = 1 if node.op == "Conv" else groups
    x, weights = _joined(g, [a, b, a], left, groups), _joined(g, [c, c, d], right, weight_groups)
    g.like(node, x, weights, *node.inputs[2:])


def _summed_axes(node: Node) -> tuple[int, int]:
    if node.op == "Gemm":
        return 1 - node.attrs.get("transA", 0), node.attrs.get("transB", 0)
    if node.op == "MatMul":
        return len(node.inputs[0].shape) - 1, max(len(node.inputs[1].shape) - 2, 0)
    return 1, int(node.op == "Conv")


def _split(g: Emitter, x: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(x, Constant):
        values = x.values.astype(BFLOAT16).astype(FLOAT32)
        return g.tensor(values), g.tensor(x.values - values)
    leading = g.cast(g.cast(x, BFLOAT16), FLOAT32)
    return leading, g.Sub(x, leading)


def _joined(g: Emitter, parts: list[Tensor], axis: int, groups: int) -> Tensor:
    """End to end along `axis`, within each group."""
    order = None
    if groups > 1:
        places = np.arange(len(parts) * parts[0].shape[axis])
        order = places.reshape(len(parts), groups, -1).swapaxes(0, 1).reshape(-1)
    if isinstance(parts[0], Constant):
        values = np.concatenate([part.known for part in parts], axis)
        return g.tensor(values if order is None else values.take(order, axis))
    whole = g.Concat(*parts, axis=axis)
    return whole if order is None else g.Gather(whole, order, axis=axis)
