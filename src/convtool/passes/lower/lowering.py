"""A lowering is a rule that reads like its operator's definition.

    @lowering("LpPool")
    def lower_lp_pool(g: Site, x: Tensor, *, kernel_shape: list[int], p: int = 2) -> Replacement:

Inputs arrive by position, None if absent, and attributes by name. A node with an input or an
attribute that the function does not name is declined, so nothing is dropped in silence.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from convtool.graph.ir import Node
from convtool.graph.pattern import op
from convtool.passes.lower.support import is_refused
from convtool.passes.rule import Declined, Replacement, Rule, Site, require

Function = Callable[..., Replacement]
# These can be lowered even where inference has lost the rank, as in a loop's body.
_ANY_RANK = frozenset(
    "BiasAdd BiasGelu BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Clip DequantizeLinear"
    " DynamicQuantizeLinear DynamicQuantizeMatMul Expm1 FastGelu FusedConv FusedGemm Gelu Log1p"
    " LogSoftmax MatMulIntegerToFloat MatMulNBits Mod Pad QuantizeLinear QuickGelu ReduceLogSumExp"
    " SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization"
    " Trilu".split()
)


def lowering(kinds: Any, always: bool = False) -> Callable[[Function], Rule]:
    """Applies to the nodes that the runtime refuses; with `always`, without asking it."""

    def define(function: Function) -> Rule:
        @wraps(function)
        def apply(g: Site, node: Node) -> Replacement:
            if node.problem or not (always or is_refused(node, g.target)):
                return None
            return _call(function, g, node)

        return Rule(function.__name__, op(kinds, name="node"), apply, ["node"], required=True)

    return define


def _call(function: Function, g: Site, node: Node) -> Replacement:
    inputs = [node.input(index) for index in range(len(node.inputs))]
    while inputs and inputs[-1] is None:
        inputs.pop()
    for tensor in filter(None, inputs):
        is_known = tensor.dtype is not None and (tensor.shape is not None or node.op in _ANY_RANK)
        require(is_known, f"the type or rank of '{tensor.name}' is not known")
    signature = inspect.signature(function)
    try:
        bound = signature.bind(g, *inputs, **node.attrs)
    except TypeError as error:
        raise Declined(f"this form of it is not covered ({error})") from None
    for name, value in bound.arguments.items():
        is_optional = signature.parameters[name].default is None
        require(value is not None or is_optional, f"it lacks its input '{name}'")
    try:
        result = function(*bound.args, **bound.kwargs)
    except (ValueError, IndexError) as error:  # no schema has vetted another domain's nodes
        raise Declined(f"its inputs and attributes do not fit together ({error})") from error
    for problem in filter(None, (new.problem for new in g.nodes)):
        raise Declined(f"its inputs do not fit together ({problem})")
    return result


def is_wanted(node: Node, index: int) -> bool:
    """Whether anything reads this optional output."""
    return index < len(node.outputs) and node.outputs[index].is_used


def contrib(*ops: str) -> Callable[[Function], Rule]:
    """A lowering of ONNX Runtime's own operators."""
    return lowering([f"com.microsoft.{name}" for name in ops], always=True)
