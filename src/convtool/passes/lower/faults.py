"""What asking cannot find out: nodes that the parser takes, but that then fail or compute
something else, and values that no engine can hold."""

from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.schemas import attributes_of, numpy_type, schema_of
from convtool.graph.sizes import LARGEST, bounds, exact_quotient, is_static
from convtool.passes.lower.ranges import whole_range
from convtool.passes.lower.wording import NO_SUCH_OPERATOR
from convtool.passes.rule import Target

MOST_AXES = 8
MOST_TOP = 3840
FEWEST_UNITS = 8
PARSER_OPSET = 23  # the parser does not look for attributes that came later
BYTES = frozenset(map(np.dtype, (np.int8, np.uint8)))
FOREIGN_TYPES = frozenset(map(np.dtype, (np.int16, np.uint16, np.uint32, np.uint64, np.float64)))
NARROW_TYPES = BYTES | FOREIGN_TYPES | {np.dtype(ml_dtypes.uint4)}
CONTAINERS = frozenset(
    "ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct"
    " SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence".split()
)
DATA_DEPENDENT = frozenset(["NonZero", "NonMaxSuppression", "Unique", "Compress"])
_PASSES_BYTES = frozenset(["Cast", "Identity", "Shape", "Size"])
_MEANT_FOR_BYTES = frozenset(
    "DequantizeLinear DequantizePacked ImageDecoder QuantizeLinear".split()
)
# When it merges equal layers, the runtime does not compare these attributes. With their defaults.
_OVERLOOKED = {"AveragePool": ("count_include_pad", 0), "Elu": ("alpha", 1.0)}


def known_fault(node: Node, target: Target) -> str | None:
    kind = node.kind
    if kind in CONTAINERS:
        return "an engine holds tensors only, and no sequences or optionals"
    if node.bodies and kind not in ("If", "Loop", "Scan"):
        return NO_SUCH_OPERATOR
    if kind in DATA_DEPENDENT and (target.runtime == "rtx" or kind in ("Unique", "Compress")):
        return "the size of its result depends on the data"
    for tensor in (*node.inputs, *node.outputs):
        if tensor.shape is not None and len(tensor.shape) > MOST_AXES:
            return f"it works on {len(tensor.shape)} axes, and the limit is {MOST_AXES}"
        if tensor.dtype in NARROW_TYPES and (fault := _type_fault(node, tensor.dtype)):
            return fault
    if node.attrs and not node.domain:
        for name, default in _later_attributes(node.op).items():
            if node.attrs.get(name, default) != default:
                return f"the runtime would ignore its attribute '{name}'"
    if kind in _OVERLOOKED and _has_twin(node, *_OVERLOOKED[kind]):
        return "the runtime would take it for another layer on the same input"
    return _BY_KIND[kind](node) if kind in _BY_KIND else None


def _has_twin(node: Node, name: str, default: Any) -> bool:
    def setting(other: Node) -> Any:
        return other.attrs.get(name, default)

    siblings = (other for other in node.inputs[0].outputs if other.kind == node.kind)
    return setting(node) != default and any(setting(other) != setting(node) for other in siblings)


def _type_fault(node: Node, dtype: np.dtype) -> str | None:
    if node.kind in _MEANT_FOR_BYTES or not schema_of(node.op, node.domain):
        return None
    if dtype not in BYTES:
        return f"the runtime has no {dtype.name}"
    return None if node.kind in _PASSES_BYTES else f"the runtime does not compute in {dtype.name}"


@cache
def _later_attributes(op: str) -> dict[str, Any]:
    """With their defaults."""
    known = attributes_of(op, "", PARSER_OPSET)
    if not schema_of(op, "", PARSER_OPSET):
        return {}
    defaults = {
        name: onnx.helper.get_attribute_value(attribute.default_value)
        for name, attribute in attributes_of(op).items()
        if name not in known
    }
    return {
        k: value.decode() if isinstance(value, bytes) else value for k, value in defaults.items()
    }


def quantized_type(node: Node) -> Any:
    if node.op == "DequantizeLinear":
        return node.inputs[0].dtype
    if zero_point := node.input(2):
        return zero_point.dtype
    return numpy_type(node.attrs.get("output_dtype") or onnx.TensorProto.UINT8)


def is_symmetric(node: Node) -> bool:
    """Whether TensorRT has this QuantizeLinear's or DequantizeLinear's format."""
    dtype, zero_point = quantized_type(node), node.known(2, np.zeros(()))
    is_signed = dtype == np.int8 or (dtype is not None and dtype.name.startswith(("int4", "float")))
    return is_signed and zero_point is not None and not zero_point.astype(np.float32).any()


def _quantize(node: Node) -> str | None:
    if not is_symmetric(node):
        return "the runtime quantizes only to signed types with a zero point of 0"
    is_paired = all(n.kind == "DequantizeLinear" and is_symmetric(n) for n in node.output.outputs)
    if is_paired or quantized_type(node) != np.int8:
        return None
    return "the runtime only dequantizes what it has quantized"


def _dequantize(node: Node) -> str | None:
    if not is_symmetric(node):
        return "the runtime dequantizes only signed 4-bit and 8-bit types with a zero point of 0"
    source = node.inputs[0].producer
    if source is None or source.kind == "QuantizeLinear" or quantized_type(node) != np.int8:
        return None
    return "the runtime only dequantizes what it has quantized"


def most_selected(node: Node) -> int:
    """The largest k that a TopK can meet."""
    k, shape = whole_range(node.inputs[1]), node.inputs[0].shape
    length = LARGEST if shape is None else bounds(shape[node.attrs.get("axis", -1)])[1]
    return min(length, LARGEST if k is None else k[1])


def _top_k(node: Node) -> str | None:
    # With no bound at all, it is left to the builder, which knows the profile's exact sizes.
    too_many = MOST_TOP < most_selected(node) < LARGEST
    return f"it selects over {MOST_TOP} values" if too_many else None


def _resize(node: Node) -> str | None:
    scales, shape = node.known(2), node.inputs[0].shape
    mode = node.attrs.get("coordinate_transformation_mode")
    if scales is None or shape is None or node.input(3) or mode == "align_corners":
        return None
    for axis, scale in zip(node.attrs.get("axes", range(len(shape))), scales, strict=False):
        numerator, denominator = float(scale).as_integer_ratio()
        if is_static((shape[axis],)):
            is_whole = (np.float32(shape[axis]) * scale).is_integer()
        else:
            is_whole = exact_quotient(shape[axis] * numerator, denominator) is not None
        if not is_whole:
            return "the runtime samples by the ratio of the sizes, which differs from its scale"
    return None


def _attention(node: Node) -> str | None:
    mask, keys = node.input(3), node.inputs[1]
    if any(node.input(index) for index in range(4, len(node.inputs))):
        return "the runtime takes no cache or key lengths in it"
    if mask and mask.shape and keys.shape and mask.shape[-1] != keys.shape[-2]:
        return "the runtime does not pad its mask"
    # ONNX defines a row with every key masked as zeros, where the runtime gives NaN.
    return "the runtime's masking differs on rows with no key left" if _may_blank(mask) else None


def _may_blank(mask: Tensor | None) -> bool:
    if not isinstance(mask, Constant):
        return mask is not None
    is_open = mask.values if mask.dtype == bool else np.isfinite(mask.values)
    return not is_open.all()


def _matmul(node: Node) -> str | None:
    ranks = sorted(tensor.rank or 2 for tensor in node.inputs)
    return "the runtime mixes up a vector and a batch" if ranks[0] == 1 and ranks[1] > 2 else None


def _cast(node: Node) -> str | None:
    is_inside = node.output.dtype == np.uint8 and node.output.outputs
    return "the runtime has uint8 for inputs and outputs only" if is_inside else None


def _conv_transpose(node: Node) -> str | None:
    has_both = all(max(node.attrs.get(name, [1])) > 1 for name in ("strides", "dilations"))
    return "the runtime takes strides or dilations in it, but not both" if has_both else None


def _if(node: Node) -> str | None:
    for a, b in zip(*(branch.outputs for branch in node.bodies), strict=True):
        if a.shape is not None and b.shape is not None and a.rank != b.rank:
            return f"its branches give results of rank {a.rank} and {b.rank}"
    return None


def _loop(node: Node) -> str | None:
    (body,) = node.bodies
    for first, before, after in zip(
        node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False
    ):
        if first.dtype is None and first.producer and first.producer.kind in CONTAINERS:
            return "it carries a sequence"
        if None in (before.shape, after.shape):
            continue
        growth = [new - old for new, old in zip(after.shape, before.shape, strict=False)]
        if before.rank != after.rank or any(isinstance(step, int) and step for step in growth):
            return f"'{before.name}' changes its shape from one round to the next"
    return None


def _pool(node: Node) -> str | None:
    attrs, shape = node.attrs, node.inputs[0].shape
    if node.op.endswith("LpPool") and attrs.get("p", 2) % 2:
        return "the runtime leaves out the Abs before an odd power"
    if not attrs.get("ceil_mode") or shape is None or attrs.get("auto_pad", "").startswith("SAME"):
        return None
    count = len(attrs["kernel_shape"])
    pads, strides = attrs.get("pads", [0] * 2 * count), attrs.get("strides", [1] * count)
    for i, (length, kernel) in enumerate(zip(shape[2:], attrs["kernel_shape"], strict=False)):
        room = length + pads[i] + pads[i + count] - kernel
        overhang = -room % strides[i] if isinstance(room, int) else strides[i] - 1
        if pads[i + count] + overhang >= kernel:
            return "the runtime keeps a last window that starts past the data"
    return None


def _clip(node: Node) -> str | None:
    if not (node.input(1) and node.input(2)):
        return None
    low, high = node.known(1), node.known(2)
    is_ordered = low is not None and high is not None and not (low > high).any()
    return None if is_ordered else "the runtime lets the lower bound win where the two cross"


def _pad(node: Node) -> str | None:
    crops = (pads := node.known(1)) is not None and (pads < 0).any()
    is_copied = node.attrs.get("mode") in ("wrap", "reflect")
    return "the runtime pads with what it has cropped" if crops and is_copied else None


def is_tiny_recurrence(node: Node) -> bool:
    """For one sequence, the runtime writes out such short sums, and their code grows each step."""
    x, r = node.inputs[0], node.inputs[2]
    is_single = node.op != "RNN" and x.rank == r.rank == 3 and x.shape[1] == 1
    return is_single and isinstance(r.shape[2], int) and r.shape[2] < FEWEST_UNITS


def _recurrence(node: Node) -> str | None:
    if node.attrs.get("layout"):
        return "the runtime would ignore its attribute 'layout'"
    return "the runtime takes minutes to compile so few units" if is_tiny_recurrence(node) else None


_BY_KIND: dict[str, Callable[[Node], str | None]] = {
    "Attention": _attention,
    "Cast": _cast,
    "Clip": _clip,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantize,
    "HammingWindow": lambda node: (
        "the runtime would ignore its coefficients" if "alpha" in node.attrs else None
    ),
    "If": _if,
    "LogSoftmax": lambda node: "the runtime takes the Log of a Softmax, which underflows",
    "Loop": _loop,
    "MatMul": _matmul,
    "MeanVarianceNormalization": lambda node: "the runtime leaves out its epsilon",
    "Pad": _pad,
    "QuantizeLinear": _quantize,
    "ReduceLogSumExp": lambda node: "the runtime's sum overflows",
    "Resize": _resize,
    "TensorScatter": lambda node: "the runtime would write into its input",
    "TopK": _top_k,
    "Trilu": lambda node: (
        None if "upper" in node.attrs else "the runtime's default is the lower half"
    ),
    **dict.fromkeys(["AveragePool", "GlobalLpPool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrence),
}
