"""Types that the runtime lacks, carried in ones that it has.

Each node is widened on its own, between Casts. Where two such nodes meet, the pair of Casts
becomes the wrap-around that the narrow type would have caused, or nothing if the values fit.
"""

from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, FLOAT_TYPES, HALF_TYPES, Node, Tensor
from convtool.graph.pattern import ANY, op, value
from convtool.graph.schemas import numpy_type, onnx_type, schema_of
from convtool.passes.lower.faults import BYTES, CONTAINERS, NARROW_TYPES
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.ranges import SELECTS, contains, type_range, whole_range
from convtool.passes.lower.support import is_refused, refusal
from convtool.passes.rule import Replacement, Site, require, rule

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
# In these the type itself has a meaning.
_NOT_WIDENED = CONTAINERS | frozenset(
    "BitCast BitShift Cast CastLike ConvInteger DequantizeLinear DequantizePacked"
    " DynamicQuantizeLinear Identity ImageDecoder MatMulInteger Pack QLinearConv QLinearMatMul"
    " QuantizeLinear Unpack".split()
)
# No arithmetic, so small integers can pass as floats, which pooling and resizing need.
_AS_FLOATS = SELECTS | {"Clip", "Concat", "GridSample", "Max", "Min", "Pad", "Resize", "Where"}
# The same bits come out whether an operand is signed or not.
_IGNORES_SIGN = (SELECTS - {"ReduceMax", "ReduceMin"}) | frozenset(
    "Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Concat CumSum Equal MatMul Mul Pad ReduceSum"
    " Shape Size Sub Where".split()
)


def carrier(dtype: np.dtype) -> np.dtype:
    """The type that holds every value of `dtype`; for uint64, every bit."""
    return FLOAT32 if dtype in FLOAT_TYPES else INT32 if dtype.itemsize < 4 else INT64


def wrapped(g: Emitter, x: Tensor, dtype: np.dtype) -> Tensor:
    """The values of Cast(x, dtype), in a type that the runtime computes in."""
    span = type_range(dtype)
    if span is None:
        return g.cast(x, FLOAT32) if x.dtype in FLOAT_TYPES else x
    if contains(span, whole_range(x)):
        return x
    x = g.cast(x, INT64 if x.dtype == INT64 else carrier(dtype))
    if dtype == np.uint64:
        return x
    low, high = span
    return g.Add(g.Mod(g.Sub(x, low), high - low + 1), low)


@rule(op("Cast", op("Cast", value("x"), name="first", shared=True), name="second"), required=True)
def skip_narrow_type(g: Site, first: Node, second: Node, x: Tensor) -> Replacement:
    """Cast(Cast(x, a type that the runtime lacks)) -> Cast(x), wrapped around as in that type"""
    narrow, wanted = first.output.dtype, second.output.dtype
    if narrow not in NARROW_TYPES or x.dtype is None:
        return None
    values = wrapped(g, x, narrow)
    if narrow == np.uint64 and wanted in FLOAT_TYPES and values.dtype == INT64:
        signed = g.cast(values, FLOAT32)
        values = g.Where(g.Less(values, 0), g.Add(signed, 2.0**64), signed)
    if type_range(narrow) and type_range(wanted) and wanted.kind != "b":
        values = g.cast(values, carrier(narrow))  # only from an integer does a Cast wrap around
    return g.cast(values, wanted)


@rule(op("Cast", value("x"), name="node"), required=True)
def wrap_byte_output(g: Site, node: Node, x: Tensor) -> Replacement:
    """Cast(integers) as an 8-bit output -> wrapped around first, since a GPU may saturate"""
    dtype = node.output.dtype
    if dtype not in BYTES or not node.output.is_output or type_range(x.dtype) is None:
        return None
    if contains(type_range(dtype), whole_range(x)):
        return None
    return g.cast(wrapped(g, g.cast(x, carrier(x.dtype)) if x.dtype in BYTES else x, dtype), dtype)


def _retyped(g: Site, node: Node, types: dict[Any, np.dtype]) -> tuple[Node, list[Tensor]]:
    """The node in other types, and its results in the old ones."""
    attrs = dict(node.attrs)
    if isinstance(fill := attrs.get("value"), np.ndarray):
        attrs["value"] = fill.astype(types.get(fill.dtype, fill.dtype))
    if "dtype" in attrs and numpy_type(attrs["dtype"]) in types:
        attrs["dtype"] = onnx_type(types[numpy_type(attrs["dtype"])])
    inputs = [g.cast(t, types[t.dtype]) if t.dtype in types else t for t in node.inputs]
    results = g.multi(node.kind, len(node.outputs), *inputs, **attrs)
    wide = g.nodes[-1]
    pairs = zip(results, node.outputs, strict=True)
    return wide, [g.cast(new, old.dtype) if old.dtype in types else new for new, old in pairs]


def _types_among(node: Node, wanted: frozenset) -> set[np.dtype]:
    found = {t.dtype for t in (*node.inputs, *node.outputs) if t.dtype in wanted}
    if found and (node.op in _NOT_WIDENED or node.bodies or not schema_of(node.op, node.domain)):
        return set()
    return found


@rule(op(ANY, name="node"), required=True)
def widen_types(g: Site, node: Node) -> Replacement:
    """Op in 8 or 16 bits, unsigned or float64 -> Op in int32, int64 or float32"""
    narrow = _types_among(node, NARROW_TYPES)
    if not narrow or (node.op in ("Shape", "Size") and node.inputs[0].producer is None):
        return None
    for tensor in node.inputs:
        if tensor.dtype == np.uint64 and node.op not in _IGNORES_SIGN:
            fits = contains(type_range(INT64), whole_range(tensor))
            require(fits, "its uint64 values may not fit in int64")
    types = {t: FLOAT32 if t.itemsize < 4 and node.op in _AS_FLOATS else carrier(t) for t in narrow}
    return _retyped(g, node, types)[1]


@rule(op(ANY, name="node"), required=True)
def widen_half(g: Site, node: Node) -> Replacement:
    """Op in half precision, which the runtime has in float32 only -> Op in float32"""
    halves = _types_among(node, HALF_TYPES)
    if not halves or not is_refused(node, g.target):
        return None
    wide, results = _retyped(g, node, dict.fromkeys(halves, FLOAT32))
    return results if refusal(wide, g.target) is None else None


@lowering(["ReduceMax", "ReduceMin"])
def reduce_booleans(g: Site, x: Tensor, axes: Tensor | None = None, **attrs: Any) -> Replacement:
    """ReduceMax or ReduceMin of booleans -> the same in int32"""
    return g.Greater(g.like(g.node, g.cast(x, INT32), axes), 0) if x.dtype.kind == "b" else None


RULES = [skip_narrow_type, wrap_byte_output, widen_types, reduce_booleans, widen_half]
