"""The nodes that every supported runtime takes, so that an ordinary model asks no questions.

Leaving a node out costs one question. Nothing here decides that a node is refused.
"""

import math
from collections.abc import Callable

import numpy as np

from convtool.graph.ir import BFLOAT16, FLOAT16, FLOAT32, Node
from convtool.graph.schemas import REDUCTIONS, RESHAPES
from convtool.graph.sizes import at_least
from convtool.passes.rule import Target

_FLOATS = frozenset([FLOAT32, FLOAT16, BFLOAT16])
_NUMBERS = _FLOATS | {np.dtype(np.int32), np.dtype(np.int64)}
_ALL = _NUMBERS | {np.dtype(bool)}
# Operator: the types of its first input.
_TYPES = {
    **dict.fromkeys(
        "Acos Asin Atan AveragePool BatchNormalization Ceil Conv Cos Elu Erf Exp Floor Gelu Gemm"
        " GlobalAveragePool GlobalMaxPool GridSample GroupNormalization GRU HardSigmoid"
        " InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Log LRN LSTM"
        " MatMul MaxPool Mean PRelu Reciprocal ReduceL2 ReduceMean Relu Resize RMSNormalization"
        " Round Selu Sigmoid Sin Softmax Softplus Softsign Sqrt Tan Tanh".split(),
        _FLOATS,
    ),
    **dict.fromkeys(["ConvTranspose", "HardSwish", "Mish"], _FLOATS - {BFLOAT16}),
    **dict.fromkeys(
        "Abs Add ArgMax ArgMin Clip CumSum DepthToSpace Div Greater GreaterOrEqual Less"
        " LessOrEqual Max Min Mod Mul Neg Pow Range ReduceMax ReduceMin ReduceProd ReduceSum Sign"
        " SpaceToDepth Sub Sum TopK".split(),
        _NUMBERS,
    ),
    **dict.fromkeys(
        "And Concat ConstantOfShape Equal Expand Gather GatherElements GatherND Not Or Pad"
        " ScatterElements ScatterND Slice Split Tile Transpose Trilu Where Xor".split(),
        _ALL,
    ),
    **dict.fromkeys(RESHAPES, _ALL),
}
_FEWEST_AXES = {
    **dict.fromkeys([*REDUCTIONS, "Flatten"], 1),
    **dict.fromkeys("ArgMax ArgMin BatchNormalization Softmax".split(), 2),
    **dict.fromkeys(
        "GlobalAveragePool GlobalMaxPool GroupNormalization InstanceNormalization".split(), 3
    ),
    "LRN": 4,
}
_ANY_TYPE = frozenset("Cast CastLike Identity Shape Size".split())
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_LARGEST_WINDOW = 10_000


def is_everyday(node: Node, target: Target) -> bool:
    kind = node.kind
    if kind in _ANY_TYPE:
        return True
    if kind in _QUANTIZERS:  # faults.py has ruled out the asymmetric ones
        scale = node.known(1)
        return scale is not None and not node.attrs.get("block_size") and bool((scale > 0).all())
    if kind not in _TYPES or (kind == "RMSNormalization" and target.runtime != "rtx"):
        return False
    dtype, rank = node.inputs[0].dtype, node.inputs[0].rank
    if rank is not None and rank < _FEWEST_AXES.get(kind, 0):
        return False
    return (dtype is None or dtype in _TYPES[kind]) and (kind not in _PLAIN or _PLAIN[kind](node))


def _has_one_output(node: Node) -> bool:
    return len(node.outputs) == 1 and not node.attrs.get("training_mode")


def _is_plain_window(node: Node) -> bool:
    return node.inputs[0].rank in (None, 3, 4, 5)


def _is_plain_pool(node: Node) -> bool:
    is_dense = all(step == 1 for step in node.attrs.get("dilations", ()))
    is_small = math.prod(node.attrs["kernel_shape"]) < _LARGEST_WINDOW
    return is_dense and is_small and _has_one_output(node) and _is_plain_window(node)


def _is_plain_resize(node: Node) -> bool:
    attrs, source, result = node.attrs, node.inputs[0].shape, node.output.shape
    keeps_outer_axes = source is not None and result is not None and source[:-2] == result[:-2]
    return (
        attrs.get("coordinate_transformation_mode", "half_pixel") in _COORDINATES
        and attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        and not (attrs.get("antialias") or "axes" in attrs)
        and (keeps_outer_axes or attrs.get("mode", "nearest") == "nearest")
    )


def _is_plain_recurrence(node: Node) -> bool:
    return not node.attrs.get("input_forget") and "activations" not in node.attrs


def _overwrites(node: Node) -> bool:
    return node.attrs.get("reduction", "none") == "none"


def _has_spare_updates(node: Node) -> bool:
    sizes = zip(node.inputs[0].shape or (), node.inputs[1].shape or (), strict=False)
    return any(at_least(updates, room + 1) for room, updates in sizes)


_PLAIN: dict[str, Callable[[Node], bool]] = {
    "AveragePool": _is_plain_pool,
    "BatchNormalization": _has_one_output,
    "Conv": _is_plain_window,
    "ConvTranspose": lambda node: _is_plain_window(node) and "output_shape" not in node.attrs,
    **dict.fromkeys([*REDUCTIONS, "CumSum"], lambda node: node.known(1, 0) is not None),
    "Gemm": lambda node: node.inputs[0].rank in (None, 2),
    "GridSample": lambda node: node.inputs[0].rank in (None, 4),
    "GRU": _is_plain_recurrence,
    "LayerNormalization": _has_one_output,
    "LRN": lambda node: node.attrs["size"] in range(1, 16, 2),
    "LSTM": _is_plain_recurrence,
    "MatMul": lambda node: all(tensor.rank != 1 for tensor in node.inputs),
    "MaxPool": _is_plain_pool,
    "Mod": lambda node: node.inputs[0].dtype not in _FLOATS or bool(node.attrs.get("fmod")),
    "Range": lambda node: node.inputs[0].dtype not in _FLOATS - {FLOAT32},
    "Resize": _is_plain_resize,
    "ScatterElements": lambda node: _overwrites(node) and not _has_spare_updates(node),
    "ScatterND": _overwrites,
}
