"""A graph as rows of a table."""

from collections.abc import Mapping
from sys import intern

from convtool.graph.composite import label
from convtool.graph.cost import at_shapes, elements, flops
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph, Node, Tensor
from convtool.graph.profile import describe
from convtool.options import Dims
from convtool.record import Layer, Port

_SHORT_NAMES = {
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float64": "fp64",
    "float8_e4m3fn": "fp8",
}


def port(tensor: Tensor, name: str | None = None) -> Port:
    dtype = "?" if tensor.dtype is None else tensor.dtype.name
    # A large graph repeats a few types and shapes many times over.
    return Port(tensor.name if name is None else name, intern(dtype), intern(describe(tensor)))


def list_layers(graph: Graph, shapes: Mapping[str, Dims]) -> list[Layer]:
    """One row for each node, at these input shapes. A tensor's name is unique within the list."""
    names: dict[Tensor, str] = {}
    taken: set[str] = set()

    def ports(tensors: list, twins: list) -> list[Port]:
        for tensor in tensors:
            if tensor not in names:
                clashes = tensor.name in taken
                names[tensor] = f"{tensor.name}#{len(names)}" if clashes else tensor.name
                taken.add(tensor.name)
        return [port(twin, names[t]) for t, twin in zip(tensors, twins, strict=True) if t.name]

    ports([*graph.inputs, *graph.outputs], [*graph.inputs, *graph.outputs])
    return [
        Layer(
            node.name,
            label(node),
            ports(node.inputs, twin.inputs),
            ports(node.outputs, twin.outputs),
            _precision(node),
            sum(elements(tensor) for tensor in node.inputs if _is_weight(tensor)),
            flops(twin),
            list(node.origin),
            [f"{rule}: {reason}" for rule, reason in node.notes.items()] if node.has_notes else [],
        )
        for node, twin in at_shapes(graph, shapes).items()
    ]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) and (tensor.dtype in FLOAT_TYPES or tensor.values.ndim > 1)


def _precision(node: Node) -> str:
    """The type that the node computes in: 8 bits if its first two operands are dequantized."""
    sources = [tensor.producer for tensor in node.inputs[:2]]
    dequantized = [source for source in sources if source and source.op == "DequantizeLinear"]
    dtype = dequantized[0].inputs[0].dtype if len(dequantized) == 2 else node.output.dtype
    return "?" if dtype is None else _SHORT_NAMES.get(dtype.name, dtype.name)
