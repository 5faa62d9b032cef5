"""Operators that ONNX itself defines in terms of others."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from convtool.graph.ir import OPSET, Constant, Graph, Node, Tensor, Variable, absent
from convtool.graph.order import tidy
from convtool.graph.pattern import ANY, op
from convtool.graph.protos import attributes_to_protos
from convtool.graph.schemas import attributes_of, onnx_type, schema_of
from convtool.passes.lower.support import is_refused
from convtool.passes.rule import Declined, Replacement, Site, require, rule
from convtool.passes.upgrade import upgrade

_HAS_BETTER = frozenset(
    "AffineGrid CastLike Clip DynamicQuantizeLinear HammingWindow LogSoftmax Range"
    " ReduceLogSumExp".split()
)


@cache
def _has_body(name: str, domain: str) -> bool:
    schema = schema_of(name, domain)
    has_one = schema and (schema.has_function or schema.has_context_dependent_function)
    return bool(has_one) and name not in _HAS_BETTER


@rule(op(ANY, name="node"), required=True)
def expand_function(g: Site, node: Node) -> Replacement:
    """An operator that the runtime lacks -> its definition in the ONNX standard"""
    if not _has_body(node.op, node.domain) or node.problem or not is_refused(node, g.target):
        return None
    is_seeded = "seed" in node.attrs
    require(not is_seeded, "an engine cannot repeat the random numbers of its seed")
    function = _definition(node)
    scope: ChainMap[str, Tensor] = ChainMap()
    for index, name in enumerate(function.input):
        scope[name] = node.input(index) or absent()
    opset = next((entry.version for entry in function.opset_import if not entry.domain), OPSET)
    body = Graph(_Inliner(g, opset).nodes(function.node, scope), opset=opset)
    upgrade(body)
    g.nodes += body.nodes
    return [scope.get(name) for name in function.output]


def _definition(node: Node) -> onnx.FunctionProto:
    schema = schema_of(node.op, node.domain)
    if schema.has_function:
        text = schema.get_function_with_opset_version(min(schema.function_opset_versions))
        return onnx.FunctionProto.FromString(text)
    proto = onnx.helper.make_node(
        node.op,
        [tensor.name and f"in{index}" for index, tensor in enumerate(node.inputs)],
        [tensor.name and f"out{index}" for index, tensor in enumerate(node.outputs)],
        domain=node.domain,
    )
    plain = {name: value for name, value in node.attrs.items() if not isinstance(value, Graph)}
    require(len(plain) == len(node.attrs), "it holds subgraphs")
    proto.attribute.extend(attributes_to_protos(node.op, node.domain, plain))
    version = max(schema.context_dependent_function_opset_versions)
    types = [_type_proto(tensor).SerializeToString() for tensor in node.inputs]
    try:
        text = schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), types
        )
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise Declined(f"ONNX cannot spell it out: {error}") from error
    function = onnx.FunctionProto.FromString(text)
    require(function.node, "ONNX cannot spell it out for these types and attributes")
    return function


def _type_proto(tensor: Tensor) -> onnx.TypeProto:
    if tensor.dtype is None:
        return onnx.TypeProto()
    shape = tensor.shape and [dim if isinstance(dim, int) else None for dim in tensor.shape]
    return onnx.helper.make_tensor_type_proto(onnx_type(tensor.dtype), shape)


class _Inliner:
    """Makes nodes of a function's body, with the calling node's inputs and attributes."""

    def __init__(self, site: Site, opset: int) -> None:
        self.site, self.opset = site, opset

    def nodes(self, protos: Any, scope: ChainMap[str, Tensor]) -> list[Node]:
        nodes, prefix = [], self.site.name
        for proto in protos:
            attrs = self.attributes(proto, scope)
            if proto.op_type == "Constant":
                scope[proto.output[0]] = Constant(f"{prefix}/{proto.output[0]}", _array(attrs))
                continue
            inputs = [scope[name] if name else absent() for name in proto.input]
            while inputs and not inputs[-1].name:
                inputs.pop()
            outputs = [Variable(name and f"{prefix}/{name}") for name in proto.output]
            scope.update(zip(proto.output, outputs, strict=True))
            origin = self.site.origin
            nodes.append(Node(proto.op_type, prefix, attrs, inputs, outputs, proto.domain, origin))
        return nodes

    def attributes(self, proto: onnx.NodeProto, scope: ChainMap[str, Tensor]) -> dict[str, Any]:
        caller, attrs = self.site.node, {}
        for entry in proto.attribute:
            if not entry.ref_attr_name:
                attrs[entry.name] = self.value(entry, scope)
            elif entry.ref_attr_name in caller.attrs:
                attrs[entry.name] = caller.attrs[entry.ref_attr_name]
            else:
                default = attributes_of(caller.op, caller.domain)[entry.ref_attr_name].default_value
                attrs[entry.name] = self.value(default, scope)
        return {name: value for name, value in attrs.items() if value is not None}

    def value(self, proto: onnx.AttributeProto, scope: ChainMap[str, Tensor]) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            inner = scope.new_child()
            inputs = [Variable(info.name) for info in value.input]
            inner.update((tensor.name, tensor) for tensor in inputs)
            nodes = self.nodes(value.node, inner)
            outputs = [inner[info.name] for info in value.output]
            body = Graph(nodes, inputs, outputs, value.name, self.opset)
            tidy(body)
            return body
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value


def _array(attrs: Mapping[str, Any]) -> np.ndarray:
    ((name, value),) = attrs.items()
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


RULES = [expand_function]
