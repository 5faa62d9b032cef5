"""Reads an ONNX file. The graph keeps the file's opset, and external weights stay on disk."""

import math
from collections import ChainMap
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convtool.converters.model_files import companion, mapped, refuse_impostor
from convtool.errors import InputError
from convtool.graph import sizes
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph, Node, Tensor, Variable, absent
from convtool.graph.model import Model
from convtool.graph.order import tidy
from convtool.graph.protos import type_from_proto
from convtool.graph.schemas import attributes_of, numpy_type, schema_of

OLDEST_OPSET = 7
MOST_SPARSE_ELEMENTS = 2**28
MOST_INLINED_NODES = 2_000_000
_NO_NAMES = ("?", "None", "none", "-1", "unk", "dynamic")
Scope = ChainMap[str, Tensor]


def read_onnx(path: Path) -> Model:
    refuse_impostor(path)
    try:
        proto = _flattened(onnx.ModelProto.FromString(mapped(path).data))  # type: ignore[arg-type]
        reader = _Reader(path, _opset(proto))
        graph = reader.read_graph(proto.graph, ChainMap())
        tidy(graph)
    except DecodeError as error:
        raise InputError(f"{path} is no ONNX model, or it is cut off or damaged") from error
    except (ValueError, KeyError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is no valid ONNX model: {error}") from error
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    graph.header = onnx.ModelProto(
        **{
            field.name: value
            for field, value in proto.ListFields()
            if field.name not in ("graph", "functions", "training_info", "configuration")
        }
    )
    return Model(graph, path, "ONNX", [path, *reader.files])


def _opset(proto: onnx.ModelProto) -> int:
    versions = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    return max(versions, default=13)  # a model may use other domains alone


def _flattened(proto: onnx.ModelProto) -> onnx.ModelProto:
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("it has no outputs or no opset, so it may be cut off")
    if proto.functions:
        from onnx.inliner import inline_local_functions

        _refuse_huge_inlining(proto)
        try:
            proto = inline_local_functions(proto, convert_version=True)
        except onnx.checker.ValidationError as error:
            raise ValueError(error) from error
    if _opset(proto) < OLDEST_OPSET:
        from onnx.version_converter import convert_version

        proto = convert_version(proto, OLDEST_OPSET)
    return proto


def _refuse_huge_inlining(proto: onnx.ModelProto) -> None:
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    counts: dict[Any, float] = {}

    def count(nodes: Any) -> float:
        total: float = 0
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if key in functions and key not in counts:
                counts[key] = math.inf  # what a function that calls itself comes to
                counts[key] = count(functions[key].node)
            total += counts.get(key, 1) + sum(count(a.g.node) for a in node.attribute)
        return total

    if count(proto.graph.node) > MOST_INLINED_NODES:
        raise ValueError(f"its functions expand to over {MOST_INLINED_NODES:,} nodes")


class _Reader:
    def __init__(self, path: Path, opset: int) -> None:
        self.path, self.opset = path, opset
        self.files: dict[Path, np.ndarray] = {}
        self.node_count = 0

    def read_graph(self, proto: onnx.GraphProto, outer: Scope) -> Graph:
        scope = outer.new_child()
        own = scope.maps[0]
        for dense in proto.initializer:
            own[dense.name] = Constant(dense.name, self.read_tensor(dense))
        for sparse in proto.sparse_initializer:
            own[sparse.values.name] = Constant(sparse.values.name, self.read_sparse(sparse))
        inputs = [_read_input(info) for info in proto.input if info.name not in own]
        own.update((tensor.name, tensor) for tensor in inputs)
        declared = {info.name: info.type for info in (*proto.value_info, *proto.output)}
        nodes = []
        for node in proto.node:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
                own[node.output[0]] = Constant(node.output[0], self.read_constant(node, scope))
                continue
            nodes.append(node)
            for name in filter(None, node.output):
                if name in own:
                    raise ValueError(f"the tensor '{name}' is written twice")
                tensor = own[name] = Variable(name)
                if name in declared:  # a copy, so that the file's message can be freed
                    tensor.declared = onnx.TypeProto.FromString(declared[name].SerializeToString())
        outputs = [_look_up(scope, info.name, "the graph") for info in proto.output]
        graph = Graph([self.read_node(n, scope) for n in nodes], inputs, outputs, proto.name)
        graph.opset, graph.doc_string = self.opset, proto.doc_string
        return graph

    def read_node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        self.node_count += 1
        name = proto.name or f"{proto.op_type}_{self.node_count}"
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        attrs = {entry.name: self.read_attribute(entry, scope) for entry in proto.attribute}
        inputs = [_look_up(scope, n, f"the node '{name}'") if n else absent() for n in proto.input]
        outputs: list[Any] = [scope[n] if n else absent() for n in proto.output]
        node = Node(proto.op_type, name, attrs, inputs, outputs, domain)
        if not domain:
            _check_against_schema(node, self.opset)
        return node

    def read_attribute(self, proto: onnx.AttributeProto, scope: Scope) -> Any:
        kinds = onnx.AttributeProto
        if proto.type == kinds.GRAPH:
            return self.read_graph(proto.g, scope)
        if proto.type == kinds.TENSOR:
            return self.read_tensor(proto.t)
        if proto.type == kinds.SPARSE_TENSOR:
            return self.read_sparse(proto.sparse_tensor)
        if proto.type == kinds.STRING:
            return proto.s.decode(errors="replace")
        if proto.type == kinds.STRINGS:
            return [item.decode(errors="replace") for item in proto.strings]
        return onnx.helper.get_attribute_value(proto)

    def read_constant(self, proto: onnx.NodeProto, scope: Scope) -> np.ndarray:
        (attribute,) = proto.attribute
        kind = attribute.name.removeprefix("value_").removesuffix("s")
        dtype = {"float": np.float32, "int": np.int64, "string": object}.get(kind)
        return np.asarray(self.read_attribute(attribute, scope), dtype)

    def read_tensor(self, proto: onnx.TensorProto) -> np.ndarray:
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(proto)
        place = {entry.key: entry.value for entry in proto.external_data}
        path = companion(self.path, place["location"])
        if path not in self.files:
            self.files[path] = mapped(path)
        dtype, start = numpy_type(proto.data_type), int(place.get("offset", 0))
        plain = dtype in FLOAT_TYPES or dtype.kind in "iub"
        length = math.prod(proto.dims) * dtype.itemsize if plain else int(place["length"])
        raw = self.files[path][start : start + length]
        if start < 0 or len(raw) != length or int(place.get("length", length)) != length:
            refuse_impostor(path)
            raise InputError(f"{path} is cut off, or belongs to another model than {self.path}")
        if plain:
            return raw.view(dtype).reshape(tuple(proto.dims))
        packed = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(raw))
        return onnx.numpy_helper.to_array(packed)

    def read_sparse(self, proto: onnx.SparseTensorProto) -> np.ndarray:
        if math.prod(proto.dims) > MOST_SPARSE_ELEMENTS:
            raise ValueError(f"a sparse tensor has over {MOST_SPARSE_ELEMENTS:,} elements")
        values, indices = self.read_tensor(proto.values), self.read_tensor(proto.indices)
        dense = np.zeros(tuple(proto.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense


def _look_up(scope: Scope, name: str, reader: str) -> Tensor:
    if name not in scope:
        raise ValueError(f"{reader} needs the tensor '{name}', which nothing provides")
    return scope[name]


def _read_input(info: onnx.ValueInfoProto) -> Variable:
    dtype, dims = type_from_proto(info.type)

    def size(dim: int | str | None) -> sizes.Dim:
        if isinstance(dim, int):
            return dim
        return sizes.unknown() if dim is None or dim in _NO_NAMES else sizes.named(dim)

    tensor = Variable(info.name, dtype, None if dims is None else tuple(map(size, dims)))
    tensor.declared = onnx.TypeProto.FromString(info.type.SerializeToString())
    return tensor


def _check_against_schema(node: Node, opset: int) -> None:
    """Passes rely on required inputs and attributes being there."""
    schema = schema_of(node.op, "", opset)
    if schema is None:
        return

    if not schema.min_input <= len(node.inputs) <= schema.max_input or not node.outputs:
        raise ValueError(
            f"the {node.op} node '{node.name}' has a wrong number of inputs or outputs"
        )
    for name, attribute in attributes_of(node.op, "", opset).items():
        if attribute.required and name not in node.attrs:
            raise ValueError(f"the {node.op} node '{node.name}' lacks its attribute '{name}'")
