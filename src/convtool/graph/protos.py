"""Attributes and types, between Python values and ONNX's messages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from convtool.graph.schemas import attributes_of, numpy_type


def type_from_proto(proto: onnx.TypeProto) -> tuple[Any, list[int | str | None] | None]:
    """The dtype and the sizes (numbers, names or None) of a tensor type; None for other types."""
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return None, None
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return numpy_type(tensor.elem_type), dims if tensor.HasField("shape") else None


def attributes_to_protos(
    op: str, domain: str, attrs: Mapping[str, Any]
) -> Iterator[onnx.AttributeProto]:
    """The schema settles the type, so that `alpha=1` is a float and an empty list has a type."""
    declared = attributes_of(op, domain)
    for name, value in attrs.items():
        kind: Any = int(declared[name].type) if name in declared else None
        if kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif kind in (onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS):
            value = list(value)
        elif isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        elif kind is None and isinstance(value, list) and not value:
            kind = onnx.AttributeProto.INTS
        yield onnx.helper.make_attribute(name, value, attr_type=kind)


@dataclass(frozen=True)
class FrozenAttributes:
    """Attributes that can be compared and hashed."""

    key: tuple[Any, ...]
    attrs: Mapping[str, Any] = field(compare=False)


def freeze(attrs: Mapping[str, Any]) -> FrozenAttributes:
    def frozen(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, onnx.TypeProto):
            return value.SerializeToString()
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return FrozenAttributes(tuple((name, frozen(attrs[name])) for name in sorted(attrs)), attrs)
