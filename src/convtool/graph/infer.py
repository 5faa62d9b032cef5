"""Types, shapes and shape-derived values of tensors, one node at a time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from convtool.graph import contents, sizes
from convtool.graph.ir import DOMAIN, Constant, Graph, Node, Tensor, Variable
from convtool.graph.protos import attributes_to_protos, freeze, type_from_proto
from convtool.graph.schemas import LOGIC, NEWEST, numpy_type, onnx_type, schema_of
from convtool.graph.shape_rules import RULES
from convtool.graph.sizes import Size, is_static

SMALL = 64  # elements; larger tensors are no shapes, and their values are not tracked
Facts = tuple[Any, Sequence[Any] | None]  # a dtype, and a shape with None for unknown sizes
_NOTHING: Facts = (None, None)
_MISFITS = (ValueError, IndexError, TypeError, ArithmeticError, onnx.shape_inference.InferenceError)
_OPSETS = [onnx.helper.make_opsetid("", NEWEST), onnx.helper.make_opsetid("ai.onnx.ml", 5)]


def infer(graph: Graph) -> None:
    for node in graph.nodes:
        infer_node(node)


def forget(graph: Graph) -> None:
    """Drops all that was inferred, for use after the inputs' shapes have changed."""
    for node in graph.walk():
        node.inferred_from = None
        for tensor in node.outputs:
            tensor.shape = tensor.contents = None


def infer_node(node: Node) -> None:
    """Fills in the node's outputs. Sets `node.problem` if its inputs do not fit."""
    key = hash(tuple(map(_summary, node.inputs)))  # the tuple would double a node's memory
    if key == node.inferred_from and not node.bodies:
        return
    node.inferred_from, node.problem = key, None
    try:
        facts = _facts(node)
        _refuse_impossible_sizes(facts)
    except _MISFITS as error:
        node.problem = str(error).rpartition("Error] ")[2].strip()
        facts = []
    for index, tensor in enumerate(node.outputs):
        _learn(tensor, *(facts[index] if index < len(facts) else _NOTHING))
    if node.outputs and (values := _contents(node)) is not None:
        node.output.contents = values


def _refuse_impossible_sizes(facts: list[Facts]) -> None:
    for _, shape in facts:
        for dim in shape or ():
            if isinstance(dim, int) and not 0 <= dim < 2**48:
                raise ValueError(f"its result would have the size {dim}")


def _summary(tensor: Tensor) -> tuple[Any, ...]:
    values, listed = tensor.contents, None
    if values is not None and values.size <= SMALL:
        listed = tuple(values.flat) if values.dtype.hasobject else values.tobytes()
    return tensor.dtype, tensor.shape, listed


def _learn(tensor: Variable, dtype: Any, shape: Sequence[Any] | None) -> None:
    """Adds to what is known of a tensor: a rewrite's spelling may say less than the original."""
    if dtype is not None:
        tensor.dtype = dtype
    elif tensor.dtype is None and tensor.declared is not None:
        tensor.dtype = type_from_proto(tensor.declared)[0]
    if shape is None:
        return
    if tensor.shape is None and None not in shape:
        tensor.shape = tuple(shape)
        return
    before = tensor.shape if tensor.rank == len(shape) else [None] * len(shape)
    dims = [
        old if isinstance(old, int) and not isinstance(new, int) else old if new is None else new
        for old, new in zip(before, shape, strict=True)
    ]
    tensor.shape = tuple(sizes.unknown() if dim is None else dim for dim in dims)


def _facts(node: Node) -> list[Facts]:
    if node.bodies:
        return _control_flow(node)
    if node.domain == DOMAIN and node.kind not in RULES:
        return []  # whoever makes such a node describes its outputs
    shape = RULES[node.kind](node) if node.kind in RULES else None
    if shape is not None and len(node.outputs) == 1:
        return [(_result_type(node), shape)]
    return _ask_onnx(node) or ([(_result_type(node), None)] if node.kind in RULES else [])


def _result_type(node: Node) -> Any:
    if node.op in LOGIC:
        return np.dtype(bool)
    if node.op == "Cast":
        return numpy_type(node.attrs["to"])
    if node.op == "ConstantOfShape":
        return node.attrs.get("value", np.float32(0)).dtype
    return node.inputs[1 if node.op == "Where" else 0].dtype


def _contents(node: Node) -> np.ndarray | None:
    if node.kind in ("Shape", "Size") and (shape := node.inputs[0].shape) is not None:
        part = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        values = np.array(part if node.op == "Shape" else sizes.volume(shape), dtype=object)
        return contents.settle(values, np.int64)
    output = node.output
    if node.kind not in contents.KERNELS or node.problem:
        return None
    operands = [tensor.contents for tensor in node.inputs]
    if any(t.name and values is None for t, values in zip(node.inputs, operands, strict=True)):
        return None
    if not is_static(output.shape) or not sizes.at_least(SMALL, sizes.volume(output.shape)):
        return None
    return contents.compute(node.kind, operands, node.attrs, output.dtype)


def _control_flow(node: Node) -> list[Facts]:
    body = node.bodies[0]
    if node.op in ("Loop", "Scan"):
        for inner, outer in zip(body.inputs, node.inputs, strict=False):
            if inner.dtype is None:
                inner.dtype = outer.dtype
    for graph in node.bodies:
        infer(graph)
    if node.op == "If":
        pairs = zip(*(graph.outputs for graph in node.bodies), strict=True)
        return [(a.dtype if a.dtype is not None else b.dtype, _common(a, b)) for a, b in pairs]
    if node.op == "Loop":
        carried = [
            (a.dtype, None if _common(a, b) is None else [None] * len(a.shape))
            for a, b in zip(node.inputs[2:], body.outputs[1:], strict=False)
        ]
        scanned = body.outputs[1 + len(carried) :]
        return carried + [
            (t.dtype, None if t.shape is None else [None] * (1 + len(t.shape))) for t in scanned
        ]
    return [(tensor.dtype, None) for tensor in body.outputs] if node.op == "Scan" else []


def _common(a: Tensor, b: Tensor) -> list[Any] | None:
    if a.shape is None or a.rank != b.rank:
        return None
    return [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]


def _ask_onnx(node: Node) -> list[Facts]:
    if not schema_of(node.op, node.domain) or any(t.name and t.dtype is None for t in node.inputs):
        return []
    labels: dict[Size, str] = {}
    operands = []
    for tensor in node.inputs:
        shape = tensor.shape and tuple(
            labels.setdefault(dim, str(len(labels))) if isinstance(dim, Size) else dim
            for dim in tensor.shape
        )
        values = tensor.known
        small = values is not None and values.size <= SMALL and values.dtype != object
        # The values of weights never decide a shape; leaving them out lets layers share an answer.
        data = values.tobytes() if values is not None and small and values.ndim < 2 else None
        operands.append((tensor.dtype, shape, data) if tensor.name else None)
    present = tuple(bool(tensor.name) for tensor in node.outputs)
    answers = _infer_outputs(node.op, node.domain, freeze(node.attrs), tuple(operands), present)
    meanings = {label: dim for dim, label in labels.items()}
    return [
        (dtype, shape and [meanings.get(dim) if isinstance(dim, str) else dim for dim in shape])
        for dtype, shape in answers
    ]


@lru_cache(maxsize=4096)
def _infer_outputs(op: str, domain: str, attrs: Any, operands: Any, present: Any) -> list[Facts]:
    inputs = [f"i{index}" if operand else "" for index, operand in enumerate(operands)]
    outputs = [f"o{index}" if used else "" for index, used in enumerate(present)]
    proto = onnx.helper.make_node(op, inputs, outputs, domain=domain)
    proto.attribute.extend(attributes_to_protos(op, domain, attrs.attrs))
    types, data = {}, {}
    for name, operand in zip(inputs, operands, strict=True):
        if operand:
            dtype, shape, raw = operand
            types[name] = onnx.helper.make_tensor_type_proto(onnx_type(dtype), shape)
            if raw is not None:
                data[name] = onnx.numpy_helper.from_array(np.frombuffer(raw, dtype).reshape(shape))
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema_of(op, domain), proto, types, data, opset_imports=_OPSETS
        )
    except onnx.checker.ValidationError:  # an attribute or type that only a runtime knows
        return []
    return [type_from_proto(inferred[name]) if name in inferred else _NOTHING for name in outputs]


def as_constant(tensor: Tensor) -> Constant | None:
    """The tensor as a constant, if its values are the same for every input."""
    if isinstance(tensor, Constant):
        return tensor
    return None if tensor.known is None else Constant(tensor.name, tensor.known)
