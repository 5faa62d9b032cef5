"""Whether the runtime takes a node.

Three steps, cheapest first: what is known to go wrong, what every runtime takes, and for the rest
the runtime's own answer to a model of that one node.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.export import export
from convtool.graph.ir import DOMAIN, FLOAT32, Constant, Graph, Node, Tensor, Variable, absent
from convtool.graph.protos import freeze
from convtool.graph.schemas import schema_of
from convtool.graph.sizes import Size
from convtool.passes.lower.everyday import is_everyday
from convtool.passes.lower.faults import known_fault
from convtool.passes.lower.wording import in_our_words
from convtool.passes.rule import Target

UNASKED = ""
_PROBE = "probe"
MOST_VALUES = 16  # a longer constant is a weight, whose values decide nothing
LONGEST_VECTOR = 2**14  # such as a window, which the parser wants as a constant
_answers: WeakKeyDictionary[Any, dict[Hashable, str | None]] = WeakKeyDictionary()


def refusal(node: Node, target: Target) -> str | None:
    """Why the runtime refuses the node, None if it takes it, UNASKED if nothing can tell."""
    if node.domain == DOMAIN:
        return None
    if fault := known_fault(node, target):
        return fault
    return None if node.bodies or is_everyday(node, target) else _ask(node, target)


def is_refused(node: Node, target: Target) -> bool:
    """In doubt it is, since every runtime takes the lowered form."""
    return refusal(node, target) is not None


def lacks_int8_convolutions(target: Target) -> bool:
    """TensorRT-RTX 1.6 takes each of the nodes alone, and fails on them together."""
    return bool(_answer(_int8_convolution, _int8_convolution, target))


def _ask(node: Node, target: Target) -> str | None:
    is_vague = any(t.name and (t.dtype is None or t.shape is None) for t in node.inputs)
    if is_vague and schema_of(node.op, node.domain):
        return UNASKED
    inputs = [_stand_in(tensor, index) for index, tensor in enumerate(node.inputs)]
    present = tuple(bool(tensor.name) for tensor in node.outputs)
    signature = (node.kind, freeze(node.attrs), present, *map(_signature, inputs))
    return _answer(signature, lambda: _probe(node, inputs), target)


def _answer(signature: Hashable, model: Callable[[], Graph], target: Target) -> str | None:
    if target.refusals is None:
        return UNASKED
    answers = _answers.setdefault(target.refusals, {})
    if signature not in answers:
        replies = target.refusals([export(model()).whole().SerializeToString()])
        reply = replies[0] if replies else UNASKED
        answers[signature] = reply and in_our_words(reply).replace(f"{_PROBE}: ", "")
    return answers[signature]


def _stand_in(tensor: Tensor, index: int) -> Tensor:
    if not tensor.name:
        return absent()
    values = tensor.known
    if values is not None and values.size <= MOST_VALUES:
        return Constant(f"in{index}", values)
    if values is not None and values.ndim == 1 and values.size <= LONGEST_VECTOR:
        return Constant(f"in{index}", np.ones_like(values))
    return Variable(f"in{index}", _type(tensor), () if tensor.shape is None else tensor.shape)


def _type(tensor: Tensor) -> np.dtype:
    return FLOAT32 if tensor.dtype is None else tensor.dtype


def _signature(tensor: Tensor) -> Hashable:
    if not tensor.name:
        return None
    shape = tuple(None if isinstance(dim, Size) else dim for dim in tensor.shape)
    return tensor.dtype, shape, tensor.values.tobytes() if isinstance(tensor, Constant) else None


def _probe(node: Node, inputs: list[Tensor]) -> Graph:
    outputs = [Variable(t.name and f"out{i}", _type(t)) for i, t in enumerate(node.outputs)]
    alone = Node(node.op, _PROBE, node.attrs, inputs, outputs, node.domain)
    free = [tensor for tensor in inputs if tensor.name and isinstance(tensor, Variable)]
    return Graph([alone], free, [tensor for tensor in outputs if tensor.name])


def _int8_convolution() -> Graph:
    g, x = Emitter(_PROBE), Variable("x", FLOAT32, (1, 16, 8, 8))
    format_ = np.float32(0.1), np.int8(0)
    operands = g.QuantizeLinear(x, *format_), np.ones((16, 16, 3, 3), np.int8)
    y = g.Conv(*(g.DequantizeLinear(q, *format_) for q in operands))
    return Graph(g.nodes, [x], [y])
