"""How much of a graph runs in 8 bits, whoever put its quantizers there."""

from typing import Any

from convtool.graph.composite import steps_of
from convtool.graph.cost import at_shapes, flops
from convtool.graph.ir import Constant, Graph, Node, Tensor
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.cleanup.constants import QUANTIZERS
from convtool.passes.fuse.linear import LINEAR
from convtool.passes.lower.weight_scales import dequantizer_of
from convtool.passes.precision.mixed import Reduced
from convtool.passes.quantize.formats import FORMATS


def own_precision(graph: Graph) -> str | None:
    """`int8` or `fp8` if the graph quantizes or dequantizes activations, not just weights."""
    found = {
        tensor.dtype
        for node in graph.walk()
        if node.op in QUANTIZERS and not _is_stored(node.inputs[0])
        for tensor in (node.inputs[0], node.output)
    }
    return next((name for name, kind in FORMATS.items() if kind.dtype in found), None)


def _is_stored(tensor: Tensor) -> bool:
    while tensor.producer and tensor.producer.op in ("QuantizeLinear", "Gather"):
        tensor = tensor.producer.inputs[0]
    return isinstance(tensor, Constant)


def _in_eight_bits(node: Node) -> bool:
    return all(dequantizer_of(node.inputs[slot]) for slot in steps_of(node)[0].operands[:2])


def measure_coverage(graph: Graph, profile: Profile) -> dict[str, Any]:
    """At the profile's opt shape."""
    twins = at_shapes(graph, corner(profile, "opt"))
    work = {node: flops(twin) for node, twin in twins.items() if node.op not in QUANTIZERS}
    products = [node for node in graph.nodes if steps_of(node)[0].kind in LINEAR]
    quantized = list(filter(_in_eight_bits, products))
    return {
        "flops_share": sum(work[node] for node in quantized) / max(sum(work.values()), 1),
        "quantized_layers": len(quantized),
        "layers": len(products),
    }


def describe(figures: dict[str, Any], precision: str) -> str:
    return (
        f"{figures['flops_share']:.1%} of the FLOPs run in {precision}: "
        f"{figures['quantized_layers']} of {figures['layers']} convolutions and matrix products."
    )


def with_own_scales(reduced: Reduced, profile: Profile) -> Reduced:
    """Reports a model that came quantized as what it is. Others are returned as they are."""
    if not reduced.details and (precision := own_precision(reduced.graph)):
        reduced.details = measure_coverage(reduced.graph, profile) | {"scales": "model"}
        reduced.notes += [
            f"The model came quantized and keeps its scales; the rest is {reduced.precision}.",
            describe(reduced.details, precision),
        ]
        reduced.precision, reduced.kept = precision, {}
    return reduced
