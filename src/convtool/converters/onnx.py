"""Reads an ONNX file. The graph keeps the file's opset, and weights stay on disk until used."""

import math
import sys
from collections import ChainMap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convtool.converters.model_files import companion, mapped, refuse_impostor, refuse_pointer
from convtool.errors import InputError
from convtool.graph import sizes
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph, Node, Tensor, Variable, absent
from convtool.graph.model import Model
from convtool.graph.order import tidy
from convtool.graph.protos import type_from_proto
from convtool.graph.schemas import NEWEST, attributes_of, numpy_type, schema_of
from convtool.graph.wire_format import SAME_FILE, parse_lightly

OLDEST_OPSET = 7
MOST_SPARSE_ELEMENTS = 2**28
MOST_INLINED_NODES = 2_000_000
MOST_NESTING = 24
_ANNOTATIONS = ("doc_string", "metadata_props")
_NOT_HEADER = ("graph", "functions", "training_info", "configuration")
_NO_NAMES = ("?", "None", "none", "-1", "unk", "dynamic")
Scope = ChainMap[str, Tensor]


def read_onnx(path: Path) -> Model:
    refuse_impostor(path)
    try:
        reader = _Reader(path)
        proto = _flattened(parse_lightly(reader.data.data))
        graph = reader.read_model(proto)
        tidy(graph)
    except DecodeError as error:
        cause = "is no ONNX model, or it is cut off, damaged or nested too deeply"
        raise InputError(f"{path} {cause}") from error
    except (ValueError, KeyError, IndexError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(f"{path} is no valid ONNX model: {error}") from error
    except InputError as error:
        raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    return Model(graph, path, "ONNX", list(dict.fromkeys([path, *reader.files])))


def _only(proto: Any, wanted: Callable[[str], bool]) -> Any:
    """A copy with some of the fields, which lets the file's message be freed."""
    return type(proto)(**{f.name: value for f, value in proto.ListFields() if wanted(f.name)})


def _opset(proto: onnx.ModelProto) -> int:
    versions = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    return max(versions, default=13)  # a model may use other domains alone


def _flattened(proto: onnx.ModelProto) -> onnx.ModelProto:
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("it has no outputs or no opset, so it may be cut off")
    if _opset(proto) > NEWEST:
        raise InputError(
            f"it uses opset {_opset(proto)}, and the installed onnx package ends at {NEWEST}: "
            "upgrade that package, or export the model with an older opset"
        )
    if proto.functions:
        from onnx.inliner import inline_local_functions

        _refuse_huge_inlining(proto)
        try:
            proto = inline_local_functions(proto, convert_version=True)
        except onnx.checker.ValidationError as error:
            raise ValueError(error) from error
    if _opset(proto) < OLDEST_OPSET:
        from onnx.version_converter import ConvertError, convert_version

        try:
            proto = convert_version(proto, OLDEST_OPSET)
        except (ConvertError, onnx.shape_inference.InferenceError) as error:
            raise ValueError(f"its opset {_opset(proto)} is too old: {error}") from error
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
        raise InputError(f"its functions expand to over {MOST_INLINED_NODES:,} nodes, the limit")


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path, self.data, self.opset = path, mapped(path), 0
        self.files, self.locations = {path: self.data}, {SAME_FILE: path}
        self.annotations: dict[tuple[str, str], bytes] = {}
        self.node_names: set[str] = set()
        self.types: dict[bytes, onnx.TypeProto] = {}
        self.sparse_elements = 0

    def read_model(self, proto: onnx.ModelProto) -> Graph:
        self.opset = _opset(proto)
        graph = self.read_graph(proto.graph, ChainMap())
        for info in (*proto.graph.input, *proto.graph.output):
            self.annotate("tensor", info.name, info)
        graph.header = _only(proto, lambda name: name not in _NOT_HEADER)
        graph.header.graph.metadata_props.extend(proto.graph.metadata_props)
        graph.annotations = self.annotations
        return graph

    def annotate(self, kind: str, name: str, proto: Any) -> None:
        if proto.doc_string or proto.metadata_props:
            kept = _only(proto, _ANNOTATIONS.__contains__)
            self.annotations[kind, name] = kept.SerializeToString()

    def read_type(self, proto: onnx.TypeProto) -> onnx.TypeProto:
        """A copy, so that the file's message can be freed; equal types share one."""
        encoded = proto.SerializeToString()
        if encoded not in self.types:
            type_from_proto(proto)  # refuses an unknown element type now
            self.types[encoded] = onnx.TypeProto.FromString(encoded)
        return self.types[encoded]

    def read_graph(self, proto: onnx.GraphProto, outer: Scope) -> Graph:
        if len(outer.maps) > MOST_NESTING + 1:
            raise InputError(f"its subgraphs are nested over {MOST_NESTING} deep, the limit")
        scope = outer.new_child()
        own = scope.maps[0]
        for dense in proto.initializer:
            own[dense.name] = Constant(_text(dense.name), self.read_tensor(dense))
        for sparse in proto.sparse_initializer:
            own[sparse.values.name] = Constant(sparse.values.name, self.read_sparse(sparse))
        inputs = [self.read_input(info) for info in proto.input if info.name not in own]
        if len({tensor.name for tensor in inputs} - {""}) < len(inputs):
            raise ValueError("an input has no name, or the name of another")
        own.update((tensor.name, tensor) for tensor in inputs)
        declared = {info.name: info.type for info in (*proto.value_info, *proto.output)}
        nodes = []
        for node in proto.node:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
                own[node.output[0]] = Constant(
                    _text(node.output[0]), self.read_constant(node, scope)
                )
                continue
            nodes.append(node)
            for name in filter(None, node.output):
                if name in own:
                    raise ValueError(f"the tensor '{name}' is written twice")
                tensor = own[name] = Variable(name)
                if name in declared:
                    tensor.declared = self.read_type(declared[name])
        outputs = [_look_up(scope, info.name, "the graph") for info in proto.output]
        graph = Graph([self.read_node(n, scope) for n in nodes], inputs, outputs, _text(proto.name))
        graph.opset, graph.doc_string = self.opset, _text(proto.doc_string)
        for index, output in enumerate(outputs):
            if own.get(output.name) is not output:  # of an outer graph, which has no such output
                graph.outputs[index] = alias = Variable(output.name)
                graph.nodes.append(Node("Identity", output.name, {}, [output], [alias]))
        return graph

    def read_node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        name = _text(proto.name)
        while not name or name in self.node_names:
            name = f"{name or proto.op_type}_{len(self.node_names) + 1}"
        self.node_names.add(name)
        self.annotate("node", name, proto)
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        attrs = {entry.name: self.read_attribute(entry, scope) for entry in proto.attribute}
        inputs = [_look_up(scope, n, f"the node '{name}'") if n else absent() for n in proto.input]
        outputs: list[Any] = [scope[n] if n else absent() for n in proto.output]
        for text in (proto.op_type, domain, *attrs, *proto.output):
            _text(text)
        if not domain:
            _check_against_schema(proto, name, self.opset)
        return Node(sys.intern(proto.op_type), name, attrs, inputs, outputs, domain)

    def read_input(self, info: onnx.ValueInfoProto) -> Variable:
        dtype, dims = type_from_proto(info.type)
        tensor = Variable(
            _text(info.name), dtype, None if dims is None else tuple(map(_size, dims))
        )
        tensor.declared = self.read_type(info.type)
        return tensor

    def read_attribute(self, proto: onnx.AttributeProto, scope: Scope) -> Any:
        kinds = onnx.AttributeProto
        if proto.type == kinds.UNDEFINED:
            raise ValueError(f"the attribute {proto.name!r} has no type")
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
        if (location := _text(place.get("location", SAME_FILE))) not in self.locations:
            self.locations[location] = companion(self.path, location)
        path = self.locations[location]
        if path not in self.files:
            self.files[path] = mapped(path)
            refuse_pointer(path)
        dtype, start = numpy_type(proto.data_type), int(place.get("offset", 0))
        plain = dtype in FLOAT_TYPES or dtype.kind in "iub"
        rest = int(place.get("length", len(self.files[path]) - start))
        length = math.prod(proto.dims) * dtype.itemsize if plain else rest
        raw = self.files[path][start : start + length]
        if start < 0 or len(raw) != length or int(place.get("length", length)) != length:
            if location == SAME_FILE:
                raise ValueError(f"the data of '{proto.name}' does not fit its shape and type")
            refuse_impostor(path)
            raise InputError(f"{path} is cut off, or belongs to another model than {self.path}")
        if plain:
            return raw.view(dtype).reshape(tuple(proto.dims))
        packed = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(raw))
        return onnx.numpy_helper.to_array(packed)

    def read_sparse(self, proto: onnx.SparseTensorProto) -> np.ndarray:
        self.sparse_elements += abs(math.prod(proto.dims))
        if self.sparse_elements > MOST_SPARSE_ELEMENTS:
            raise InputError(
                f"its sparse tensors have over {MOST_SPARSE_ELEMENTS:,} elements, the limit"
            )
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


def _text(name: str | bytes) -> str:
    """Protobuf hands over a string that is no UTF-8 as bytes."""
    if isinstance(name, bytes):
        raise ValueError(f"the text {name[:80]!r} is no UTF-8")
    return name


def _size(dim: int | str | None) -> sizes.Dim:
    if isinstance(dim, int):
        return dim
    return sizes.unknown() if dim is None or dim in _NO_NAMES else sizes.named(_text(dim))


@cache
def _signature(op: str, opset: int) -> tuple[range, range, list[int], set[str], dict[str, int]]:
    schema, attributes = schema_of(op, "", opset), attributes_of(op, "", opset)
    return (
        range(schema.min_input, schema.max_input + 1),
        range(1, schema.max_output + 1),
        [i for i, formal in enumerate(schema.inputs) if formal.option.name == "Single"],
        {name for name, attribute in attributes.items() if attribute.required},
        {name: int(attribute.type) for name, attribute in attributes.items()},
    )


def _check_against_schema(node: onnx.NodeProto, name: str, opset: int) -> None:
    """Passes rely on required inputs and attributes being there, and of the right type."""
    if schema_of(node.op_type, "", opset) is None:
        if schema_of(node.op_type):  # exporters use some operators ahead of their opset
            _check_against_schema(node, name, _first_opset(node.op_type))
        return
    subject = f"the {node.op_type} node '{name}'"
    if node.op_type == "Scan" and opset < 9:
        raise InputError(f"{subject} has the form of opset 8: export the model with a later one")
    inputs, outputs, needed, required, types = _signature(node.op_type, opset)
    if len(node.input) not in inputs or len(node.output) not in outputs:
        raise ValueError(f"{subject} has a wrong number of inputs or outputs")
    if not all(node.input[index] for index in needed if index < len(node.input)):
        raise ValueError(f"{subject} lacks an input")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for key in required - given.keys():
        raise ValueError(f"{subject} lacks its attribute '{key}'")
    for key, kind in given.items():
        if types.get(key, kind) != kind:
            raise ValueError(f"{subject} has an attribute '{key}' of the wrong type")


def _first_opset(op: str) -> int:
    return next(opset for opset in range(1, NEWEST + 1) if schema_of(op, "", opset))
