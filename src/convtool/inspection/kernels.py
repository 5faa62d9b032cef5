"""TensorRT's description of an engine's kernels, as rows."""

import re
from collections.abc import Mapping
from typing import Any

from convtool.options import format_shape
from convtool.record import Port
from convtool.report.listing import Row

_TYPES = {"float": "fp32", "half": "fp16", "bfloat16": "bf16", "double": "fp64"}
_NARROWEST_FIRST = ("fp4", "fp8", "int8", "fp16", "bf16", "fp32")
_SHORTENED = {"Conc": "Concat", "Resh": "Reshape", "Slic": "Slice", "Tran": "Transpose"}
_NOT_ATTRIBUTES = ("Name", "LayerType", "Metadata")
_LAYOUTS = {"row major linear": "linear", "channel major": "NHWC"}


def kernel_row(layer: Mapping[str, Any], ms: float | None) -> Row:
    """Its `source` holds the names of the nodes that TensorRT was given."""
    inputs, outputs = (list(map(_port, layer.get(side, ()))) for side in ("Inputs", "Outputs"))
    types = [port.dtype for port in (*outputs, *inputs)]
    kind = layer.get("LayerType", "?")
    mentions = layer.get("Metadata", "").split("[ONNX Layer: ")[1:]
    return Row(
        layer["Name"],
        _spelled_in(layer["Name"]) or kind,
        inputs,
        outputs,
        next((dtype for dtype in (*_NARROWEST_FIRST, *types) if dtype in types), "-"),
        parameters=0,
        flops=0,
        source=[part.rpartition("]")[0] for part in mentions],
        attributes={
            key: str(value)
            for key, value in layer.items()
            if key not in _NOT_ATTRIBUTES and isinstance(value, str | int | float) and value != ""
        },
        kind=kind,
        layout=", ".join(dict.fromkeys(map(_layout, layer.get("Outputs", ())))) or None,
        ms=ms,
    )


def _spelled_in(name: str) -> str:
    """A generated kernel is named for its steps: `__myl_CastConc_myl0_0`."""
    generated = re.match(r"__myl_([A-Za-z]+)_", name)
    steps = re.findall("[A-Z][a-z]*", generated[1]) if generated else []
    return "+".join(_SHORTENED.get(step, step) for step in steps)


def _port(tensor: Mapping[str, Any]) -> Port:
    # TensorRT 10 has one text for both: "Row major linear FP32", or just "Half".
    words = r"(?i)\b(?:fp\d+|bf16|bfloat16|u?int\d+|float|half|double|bool)\b"
    named = re.search(words, tensor.get("Datatype") or tensor.get("Format/Datatype", ""))
    dtype = (named[0] if named else tensor.get("Datatype", "?")).lower()
    shape = ["?" if size == -1 else size for size in tensor.get("Dimensions", ())]
    return Port(tensor.get("Name", ""), _TYPES.get(dtype, dtype), format_shape(shape))


def _layout(tensor: Mapping[str, Any]) -> str:
    described = tensor.get("Format") or tensor.get("Format/Datatype", "")
    if order := re.search(r"stride order = \[(.*)\]", described):
        return f"strides {order[1]}"
    if short := re.match(r"\((\w+)\)", described):
        return short[1].lower() if short[1].istitle() else short[1]
    plain = re.sub(r"(?i) (?:fp\d+|bf16|u?int\d+|bool)\b| format$", "", described)
    return _LAYOUTS.get(plain.lower(), plain)
