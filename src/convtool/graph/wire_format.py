"""Just enough of protobuf's encoding to move weights in and out of ONNX files without a copy."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
SAME_FILE = ""  # as the location of external data
_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_LEAST_SKIPPED = 2**14  # bytes


class _Field(NamedTuple):
    start: int
    content: int
    end: int


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        number, position = number | (byte & 127) << shift, position + 1
        if byte < 128:
            return number, position
    raise DecodeError


def _large_fields(data: memoryview, outer: _Field, number: int) -> Iterator[_Field]:
    position = outer.content
    while (start := position) < outer.end:
        tag, position = _varint(data, position)
        if tag & 7 in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[tag & 7]
        elif tag & 7 in (_VARINT, _SIZED) and tag >> 3:
            length, position = _varint(data, position)
            length *= tag & 7 == _SIZED
        else:
            raise DecodeError
        if (position := position + length) > outer.end:
            raise DecodeError
        if tag >> 3 == number and length >= _LEAST_SKIPPED:
            yield _Field(start, position - length, position)


def _without(data: memoryview, outer: _Field, gaps: list[_Field]) -> bytes:
    starts, ends = (
        [outer.content, *(gap.end for gap in gaps)],
        [*(g.start for g in gaps), outer.end],
    )
    return b"".join(data[start:end] for start, end in zip(starts, ends, strict=True))


def parse_lightly(data: memoryview) -> onnx.ModelProto:
    """The model, in which large initializers are external data at their place in SAME_FILE."""
    whole = _Field(0, 0, len(data))
    try:
        graphs = list(_large_fields(data, whole, GRAPH))
        model = onnx.ModelProto.FromString(_without(data, whole, graphs))
        for graph in graphs:
            tensors = list(_large_fields(data, graph, INITIALIZER))
            model.graph.MergeFromString(_without(data, graph, tensors))
            for tensor in tensors:
                contents = list(_large_fields(data, tensor, RAW_DATA))
                proto = model.graph.initializer.add()
                proto.MergeFromString(_without(data, tensor, contents))
                for _, start, end in contents[-1:]:
                    point_to(proto, SAME_FILE, start, end - start)
    except IndexError:
        raise DecodeError from None
    return model


def point_to(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def heading(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a message or bytes field."""
    encoded = bytearray([number << 3 | _SIZED])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])
