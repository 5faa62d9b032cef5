"""Cutting a huge exported graph into runs of nodes that can be executed one after the other."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from convtool.graph.schemas import onnx_type


def _reads(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    """Export makes names unique, so those of subgraphs need no scoping."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _reads(attribute.g.node)


def pieces(
    model: onnx.ModelProto, length: int, values: dict[str, Any]
) -> Iterator[tuple[onnx.ModelProto, Mapping[str, Any]]]:
    """Each piece with its inputs. The caller adds the piece's outputs to `values`."""
    graph, starts = model.graph, range(0, len(model.graph.node), length)
    constants = {tensor.name: index for index, tensor in enumerate(graph.initializer)}
    needed = {info.name for info in graph.output}
    needed_after = {}
    for start in reversed(starts):
        nodes = graph.node[start : start + length]
        made = {name for node in nodes for name in node.output}
        needed_after[start] = sorted(made & needed - {""})
        needed.update(set(_reads(nodes)) - made)
    for start in starts:
        piece = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        piece.graph.name = graph.name
        piece.graph.node.extend(graph.node[start : start + length])
        feed = {}
        for name in dict.fromkeys(_reads(piece.graph.node)):
            if name in constants:
                piece.graph.initializer.append(graph.initializer[constants[name]])
            elif name in values:
                given = feed[name] = values[name]
                info = onnx.helper.make_tensor_value_info(name, onnx_type(given.dtype), given.shape)
                piece.graph.input.append(info)
        piece.graph.output.extend(onnx.ValueInfoProto(name=name) for name in needed_after[start])
        yield piece, feed
