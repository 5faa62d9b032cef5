"""Where ONNX Runtime computes something else than the standard says."""

import numpy as np

from convtool.graph.ir import Constant, Graph, Node, absent

# Operator: the place of its activations' zero point, and of each weight with its zero point.
_PLACES: dict[str, tuple[int | None, dict[int, int]]] = {
    "ConvInteger": (2, {1: 3}),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "MatMulInteger": (2, {1: 3}),
    "MatMulIntegerToFloat": (4, {1: 5}),
    "QAttention": (6, {1: 7}),
    "QGemm": (2, {3: 5}),
    "QLinearConv": (2, {3: 5}),
    "QLinearMatMul": (2, {3: 5}),
}


def is_misread(node: Node) -> bool:
    """Whether only ONNX's own reference computes this node as it is defined."""
    attrs = node.attrs
    if node.kind in ("AveragePool", "LpPool", "MaxPool"):  # padded as if it had no dilations
        is_dilated = max(attrs.get("dilations", [1]), default=1) > 1
        return is_dilated and attrs.get("auto_pad", "").startswith("SAME")
    if node.kind == "Attention":  # masked scores come out finite, and a short mask is refused
        return any(t.is_used for t in node.outputs[3:]) or bool(node.input(3) and node.input(6))
    if node.kind in ("ScatterElements", "ScatterND"):
        return attrs.get("reduction") == "mean"
    return node.kind == "HammingWindow" and "alpha" in attrs


def with_unsigned_weights(graph: Graph) -> Graph:
    """An equal graph, or `graph` itself if no product in it can saturate.

    On an x86 CPU without VNNI, uint8 is multiplied by int8 with an instruction that saturates each
    pair of products at 16 bits. The same weights as uint8 take another kernel, which is exact.
    """
    if not any(map(_may_saturate, graph.walk())):
        return graph
    graph = graph.clone()
    for node in filter(_may_saturate, graph.walk()):
        for weights, zero_point in _PLACES[node.op][1].items():
            node.inputs.extend([absent() for _ in range(zero_point + 1 - len(node.inputs))])
            for place in (weights, zero_point):
                signed = node.known(place, np.zeros((), np.int8))
                unsigned = signed.view(np.uint8) ^ np.uint8(128)
                node.inputs[place] = Constant(f"{node.name}/unsigned", unsigned)
    return graph


def _may_saturate(node: Node) -> bool:
    if node.op not in _PLACES:
        return False
    offset, places = _PLACES[node.op]
    # The zero point tells the activations' type where no inference has run yet.
    activations = filter(None, [node.input(0), node.input(offset) if offset else None])
    stored = [node.known(place, np.int8(0)) for pair in places.items() for place in pair]
    are_signed = all(values is not None and values.dtype == np.int8 for values in stored)
    return are_signed and all(tensor.dtype != np.int8 for tensor in activations)
