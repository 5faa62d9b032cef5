"""The nodes that must stay in fp32, from the graph's structure and its sample ranges."""

from collections.abc import Iterator

import numpy as np

from convtool.graph.composite import steps_of
from convtool.graph.cost import MOVES_DATA, elements
from convtool.graph.ir import FLOAT16, FLOAT32, FLOAT_TYPES, Constant, Graph, Node, Tensor
from convtool.passes.cleanup.constants import QUANTIZERS
from convtool.passes.precision.casts import can_narrow, float_operands
from convtool.passes.precision.masks import CARRIES_MASK, FLOOR, HALF_MAX, is_huge
from convtool.passes.precision.ranges import ROW_NORMS, Ranges

HEADROOM = 4  # real inputs go beyond the samples
SMALLEST_NORMAL = 2.0**-14  # below it, fp16 loses digits
_WEIGHTED = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Attention"}
_NORMS = {*ROW_NORMS, "InstanceNormalization", "GroupNormalization", "LpNormalization", "ReduceL2"}
_NEEDS_EXACT_INPUT = {"Floor", "Ceil", "Round", "Sin", "Cos", "Range", "Mod", "NonMaxSuppression"}
_GUARDS = {"Add", "Max", "Clip", "Where"}
Hazards = Iterator[tuple[Node, str]]


def find_hazards(graph: Graph, half: np.dtype, ranges: Ranges) -> dict[Node, str]:
    """Why each node must keep fp32. bf16 has fp32's range, so it needs no `ranges`."""
    found: dict[Node, str] = {}
    searches = [_own_quantizers(graph), _unsupported(graph, half), _index_arithmetic(graph)]
    if half == FLOAT16:
        searches += [_huge_constants(graph), _epsilons(graph), _out_of_range(graph, ranges)]
    for search in (*searches, _side_calculations(graph)):
        for node, reason in search:
            if float_operands(node) or any(t.dtype == FLOAT32 for t in node.outputs if t.dtype):
                found.setdefault(node, reason)
    return found


def _kinds(node: Node) -> set[str]:
    return {step.kind for step in steps_of(node)}


def has_weights(node: Node) -> bool:
    return not _WEIGHTED.isdisjoint(_kinds(node))


def _own_quantizers(graph: Graph) -> Hazards:
    """Half precision would round the scales, and a Cast would split an 8-bit kernel."""
    dequantized: set[Tensor] = set()
    held: set[Node] = set()
    for node in graph.nodes:
        reads_dequantized = not dequantized.isdisjoint(float_operands(node))
        if node.op == "DequantizeLinear" or (reads_dequantized and node.op in MOVES_DATA):
            dequantized.update(node.outputs)
        users = [user.op for tensor in node.outputs for user in tensor.outputs]
        ends_kernel = users == ["QuantizeLinear"] and any(t.producer in held for t in node.inputs)
        if reads_dequantized or ends_kernel or node.op in QUANTIZERS:
            held.add(node)
            yield node, "it works with the model's own quantization scales"


def _unsupported(graph: Graph, half: np.dtype) -> Hazards:
    for node in graph.nodes:
        if not can_narrow(node, half):
            yield node, "it has no half-precision form"
        elif node.op == "CumSum":
            yield node, "a running sum loses its small terms"


def _index_arithmetic(graph: Graph) -> Hazards:
    """What leads up to a rounding, an angle or a size, back to the last layer with weights."""
    exact: set[Tensor] = set()
    for node in reversed(graph.nodes):
        to_integer = node.op == "Cast" and node.output.dtype.kind in "iu"
        needed = not exact.isdisjoint(node.outputs) and not has_weights(node)
        if needed or to_integer or node.op in _NEEDS_EXACT_INPUT:
            exact.update(float_operands(node))
            yield node, "it computes an index, a size or an angle"
        elif node.op == "Resize":
            exact.update(node.inputs[1:])


def _side_calculations(graph: Graph) -> Hazards:
    """Masks and positions come from integers and shapes. They are small, and need their digits."""
    signal: set[Tensor] = {t for t in graph.inputs if t.dtype in FLOAT_TYPES or t.dtype == np.uint8}
    for node in graph.nodes:
        looks_up = node.op == "Gather" and isinstance(node.inputs[0], Constant)
        weights = [t for t in node.inputs if isinstance(t, Constant) and len(t.shape) > 1]
        learned = any(t.dtype != np.int64 and elements(t) > 64 for t in weights)
        starts = node.op == "DequantizeLinear" or (learned and (looks_up or has_weights(node)))
        if starts or (node.op != "Shape" and not signal.isdisjoint(node.reads)):
            signal.update(node.outputs)
        elif node.op not in MOVES_DATA:
            yield node, "it computes a mask or positions"


def _huge_constants(graph: Graph) -> Hazards:
    """By structure, since samples with nothing masked never show a mask's values."""
    huge: set[Tensor] = set()
    for node in graph.nodes:
        # Rounding a bound to infinity changes nothing.
        operands = node.inputs[:1] if node.op == "Clip" else node.inputs
        if any(t in huge or (isinstance(t, Constant) and is_huge(t.values)) for t in operands):
            yield node, "it works with a constant beyond fp16's range"
            if _kinds(node) <= CARRIES_MASK:
                huge.update(node.outputs)


def _is_tiny(tensor: Tensor) -> bool:
    if not isinstance(tensor, Constant) or tensor.dtype != FLOAT32 or not tensor.values.size:
        return False
    # One ordinary value among the first few settles it for a weight, without reading it all.
    if np.abs(tensor.values.flat[:16]).max() >= SMALLEST_NORMAL:
        return False
    return bool(0 < np.abs(tensor.values).max() < SMALLEST_NORMAL)


def _epsilons(graph: Graph) -> Hazards:
    guarded: set[Tensor] = set()
    for node in graph.nodes:
        is_guard = _kinds(node) <= _GUARDS and any(map(_is_tiny, node.inputs))
        if not is_guard and not has_weights(node) and any(map(_is_tiny, node.inputs)):
            yield node, "its constant is too small for fp16"
        if is_guard or (not guarded.isdisjoint(node.inputs) and not has_weights(node)):
            yield node, "it needs an epsilon that is too small for fp16"
            if is_guard or _kinds(node) <= MOVES_DATA | {"Sub", "Sqrt"}:
                guarded.update(node.outputs)
        elif has_weights(node) and any(map(_is_tiny, node.inputs[:2])):
            yield node, "its weights are too small for fp16"


def _out_of_range(graph: Graph, ranges: Ranges) -> Hazards:
    for node in graph.nodes:
        seen = [
            ranges.largest[t] for t in (*float_operands(node), *node.outputs) if t in ranges.largest
        ]
        largest = max([*seen, ranges.inside.get(node, 0.0)])
        # A clamped mask is large, but cannot grow.
        if largest * HEADROOM > HALF_MAX and not _takes_clamped_mask(node):
            yield node, f"its values reach {largest:.3g}, too near fp16's limit"
        elif any(0 < magnitude < SMALLEST_NORMAL for magnitude in seen):
            yield node, "its values are too small for fp16"
        elif node.op in _NORMS and ranges.largest.get(node.inputs[0], 0.0) ** 2 > HALF_MAX:
            yield node, "the squares in this norm overflow fp16"
        elif ranges.least_variance.get(node, 1) + node.attrs.get("epsilon", 1e-5) < SMALLEST_NORMAL:
            yield node, "the variance in this norm is too small for fp16"


def _takes_clamped_mask(node: Node) -> bool:
    if node.op == "Softmax" and (adder := node.inputs[0].producer):
        node = adder
    sources = [
        t.producer.inputs[-1] if t.producer and t.producer.op == "Max" else t for t in node.inputs
    ]
    is_floor = (
        isinstance(t, Constant) and t.dtype == FLOAT32 and t.values.size and t.values.min() == FLOOR
        for t in sources
    )
    return "Softmax" in {user.op for user in node.output.outputs} and any(is_floor)
