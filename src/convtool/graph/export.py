"""The graph as standard ONNX. Large weights stay arrays, so that nothing copies them needlessly."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

from convtool.files import staged
from convtool.graph import wire_format
from convtool.graph.composite import spelled
from convtool.graph.ir import DOMAIN, FLOAT_TYPES, OPSET, Constant, Graph, Node, Tensor, Variable
from convtool.graph.protos import attributes_to_protos, type_from_proto
from convtool.graph.schemas import onnx_type, opset_needed
from convtool.graph.sizes import Size

INLINE_BYTES = 1024
PROTOBUF_LIMIT = 2**31 - 2**26  # leaves room for the weights' names


@dataclass
class Exported:
    model: onnx.ModelProto  # without the initializers in `weights`
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)  # node name: source layers

    def whole(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for name, values in self.weights.items():
            model.graph.initializer.add(**_description(name, values), raw_data=values.tobytes())
        return model

    def save(self, path: Path) -> None:
        """One file; beyond protobuf's 2 GB, the weights go into `NAME.data` beside it."""
        if self.model.ByteSize() + sum(v.nbytes for v in self.weights.values()) >= PROTOBUF_LIMIT:
            self.save_split(path)
            return
        with staged(path) as draft, draft.open("wb") as file:
            self._write_inline(file)

    def _write_inline(self, file: BinaryIO) -> None:
        """Encodes the weights by hand, since protobuf would hold three more copies of them."""
        header = onnx.ModelProto(
            **{f.name: v for f, v in self.model.ListFields() if f.name != "graph"}
        )
        graph, openings = self.model.graph.SerializeToString(), []
        for name, values in self.weights.items():
            tensor = onnx.TensorProto(**_description(name, values)).SerializeToString()
            tensor += wire_format.heading(wire_format.RAW_DATA, values.nbytes)
            length = len(tensor) + values.nbytes
            openings.append(wire_format.heading(wire_format.INITIALIZER, length) + tensor)
        length = len(graph) + sum(map(len, openings)) + sum(v.nbytes for v in self.weights.values())
        file.write(
            header.SerializeToString() + wire_format.heading(wire_format.GRAPH, length) + graph
        )
        for opening, values in zip(openings, self.weights.values(), strict=True):
            file.writelines([opening, _bytes_of(values)])

    def save_split(self, path: Path) -> None:
        data = path.with_name(f"{path.name}.data")
        with staged(path) as graph_draft, staged(data) as data_draft, data_draft.open("wb") as file:
            graph_draft.write_bytes(self._write_weights(file, data.name).SerializeToString())

    def _write_weights(self, file: BinaryIO, location: str) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for name, values in self.weights.items():
            file.write(bytes(-file.tell() % 64))
            tensor = model.graph.initializer.add(**_description(name, values))
            wire_format.point_to(tensor, location, file.tell(), values.nbytes)
            file.write(_bytes_of(values))
        return model


def _description(name: str, values: np.ndarray) -> dict[str, Any]:
    return {"name": name, "data_type": onnx_type(values.dtype), "dims": values.shape}


def _bytes_of(values: np.ndarray) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def export(graph: Graph) -> Exported:
    model = onnx.ModelProto()
    if graph.header is not None:
        model.CopyFrom(graph.header)
    model.producer_name = model.producer_name or "convtool"
    exported = Exported(model)
    writer = _Writer(exported, graph)
    writer.write(graph, model.graph)

    versions = {entry.domain: entry.version for entry in model.opset_import}
    # An upgraded graph has the same meaning in every later opset; one as read keeps its own.
    versions[""] = writer.opset if graph.opset >= OPSET else graph.opset
    del model.opset_import[:]
    for domain in sorted(writer.domains):
        model.opset_import.add(domain=domain, version=versions.get(domain, 1))
    model.ir_version = max(onnx.helper.find_min_ir_version_for(model.opset_import, True), 7)
    return exported


class _Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.clashes: Counter[str] = Counter()

    def claim(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.clashes[wish] += 1
            name = f"{wish}_{self.clashes[wish]}"
        self.taken.add(name)
        return name


class _Writer:
    def __init__(self, exported: Exported, main: Graph) -> None:
        self.exported, self.main = exported, main
        self.tensor_names, self.node_names = _Names(), _Names()
        self.opset, self.domains = OPSET, {""}  # that the nodes written so far need
        self.names: dict[Tensor, str] = {}
        self.input_sizes = {dim for tensor in main.inputs for dim in tensor.shape or ()}
        for tensor in (*main.inputs, *main.outputs):
            self.name(tensor)

    def name(self, tensor: Tensor) -> str:
        if tensor not in self.names:
            name = self.names[tensor] = tensor.name and self.tensor_names.claim(tensor.name)
            if isinstance(tensor, Constant):
                self.add_constant(name, tensor)
        return self.names[tensor]

    def add_constant(self, name: str, tensor: Constant) -> None:
        values = tensor.values
        is_byte = values.dtype.name.startswith("float8")  # 4-bit types get packed
        plain = values.dtype in FLOAT_TYPES or values.dtype.kind in "iub" or is_byte
        if plain and values.nbytes > INLINE_BYTES and tensor not in self.main.outputs:
            self.exported.weights[name] = values
        else:
            self.exported.model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))

    def write(self, graph: Graph, proto: onnx.GraphProto) -> None:
        proto.name = graph.name or "main"
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        for tensor in graph.inputs:
            self.describe(tensor, proto.input.add())
        for node in graph.nodes:
            if node.domain == DOMAIN:
                self.write_spelled(node, proto)
            else:
                self.write_node(node, proto.node.add())
        own_nodes = set() if graph is self.main else set(graph.nodes)
        for output in graph.outputs:
            if graph is not self.main and output.producer not in own_nodes:
                # A subgraph's outputs must come from its own nodes.
                source, output = output, Variable(output.name, output.dtype, output.shape)
                names = [self.name(source)], [self.name(output)]
                proto.node.add(op_type="Identity", input=names[0], output=names[1])
            self.describe(output, proto.output.add())

    def write_spelled(self, node: Node, proto: onnx.GraphProto) -> None:
        """Spells the node on stand-ins, so that the graph is neither copied nor changed."""
        operands = [Variable(tensor.name, tensor.dtype) for tensor in node.inputs]
        parts = spelled(node, operands)
        real = [*node.inputs, node.output]
        self.names.update(zip([*operands, parts[-1].output], map(self.name, real), strict=True))
        for part in parts:
            self.write_node(part, proto.node.add())
        for part in parts:
            for tensor in (*part.inputs, *part.outputs):
                self.names.pop(tensor, None)
            part.detach()

    def write_node(self, node: Node, proto: onnx.NodeProto) -> None:
        self.opset = max(self.opset, opset_needed(node))
        self.domains.add(node.domain)
        proto.MergeFromString(self.main.annotations.get(("node", node.origin[0]), b""))
        proto.name, proto.op_type = self.node_names.claim(node.name or node.op), node.op
        if node.domain:
            proto.domain = node.domain
        self.exported.origins[proto.name] = list(node.origin)
        proto.input.extend(map(self.name, node.inputs))
        proto.output.extend(map(self.name, node.outputs))
        if node.attrs:
            plain = {k: value for k, value in node.attrs.items() if not isinstance(value, Graph)}
            proto.attribute.extend(attributes_to_protos(node.op, node.domain, plain))
            for key, body in node.attrs.items():
                if key not in plain:
                    self.write(
                        body, proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g
                    )

    def describe(self, tensor: Tensor, proto: onnx.ValueInfoProto) -> None:
        proto.MergeFromString(self.main.annotations.get(("tensor", tensor.name), b""))
        proto.name = self.name(tensor)
        declared = tensor.declared if isinstance(tensor, Variable) else None
        declared_shape = None if declared is None else type_from_proto(declared)[1]
        if tensor.dtype is None:
            if declared is not None:
                proto.type.CopyFrom(declared)
            return
        if tensor.shape is None:  # ONNX's checker wants a rank, but declared sizes are often stale
            shape = declared_shape and [None] * len(declared_shape)
        else:
            shape = [self.dimension(dim) for dim in tensor.shape]
        proto.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx_type(tensor.dtype), shape))

    def dimension(self, dim: int | Size) -> int | str | None:
        if isinstance(dim, int):
            return dim
        return str(dim) if dim in self.input_sizes and not str(dim).startswith("?") else None
