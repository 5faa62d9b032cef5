"""Moves Transposes down the graph until they meet and cancel."""

import numpy as np

from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import op
from convtool.graph.schemas import BROADCASTING, POINTWISE, RESHAPES
from convtool.passes.cleanup.chains import permutation
from convtool.passes.fuse.algebra import made_by
from convtool.passes.rule import ON_RTX, Replacement, Site, rule
from convtool.passes.speed.views import View, materialize

SWAP_FIRST_TWO = [1, 0, 2]
_ELEMENTWISE = (POINTWISE | BROADCASTING) - {"Identity", "PRelu"}
_ON_LAST_AXIS = {"LayerNormalization", "RMSNormalization", "MatMul"}
_LAYOUT = {*RESHAPES, "Transpose"}
_MOVES = {*_LAYOUT, "DepthToSpace"}
_LONGEST_CHAIN = 6


@rule(op(_LAYOUT, op(_LAYOUT), name="node"))
def shorten_layout_chain(g: Site, node: Node) -> Replacement:
    """Transpose(Reshape(Transpose(x))) -> Reshape(x), where the Transposes undo each other"""
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (earlier := made_by(chain[0].inputs[0], *_LAYOUT)):
        chain.insert(0, earlier)
    base = chain[0].inputs[0]
    if sum(step.op == "Transpose" for step in chain) < 2 or base.shape is None:
        return None
    view: View | None = View.of(base.shape)
    for step in chain:
        view = view and view.through(step, step.output)
    if view is None or len(view.runs) > 1:
        return None
    return materialize(g, base, view)


@rule(op(POINTWISE - {"Identity"}, op(_MOVES, name="mover"), name="node"))
def activate_before_moving(g: Site, node: Node, mover: Node) -> Replacement:
    """Act(Reshape(Conv(x))) -> Reshape(Act(Conv(x))), so that the two fuse"""
    source = mover
    for _ in range(_LONGEST_CHAIN):
        if source.kind in _MOVES and source.inputs[0].sole_consumer:
            source = source.inputs[0].producer or source
    has_plain_bounds = all(isinstance(t, Constant) or not t.name for t in node.inputs[1:])
    if source.kind not in ("Conv", "Gemm") or not has_plain_bounds:
        return None
    return g.like(mover, g.like(node, mover.inputs[0], *node.inputs[1:]), *mover.inputs[1:])


def _can_pass(node: Node, perm: list[int]) -> bool:
    if node.output.rank != len(perm) or any(tensor.is_used for tensor in node.outputs[1:]):
        return False
    if node.kind in _ELEMENTWISE:
        return True
    last = len(perm) - 1
    weights = [t for t in node.inputs[1:] if t.name]
    is_plain = all(
        isinstance(t, Constant) and len(t.shape) <= 1 + (node.op == "MatMul") for t in weights
    )
    return (
        node.kind in _ON_LAST_AXIS
        and is_plain
        and perm[-1] == last == node.attrs.get("axis", -1) % len(perm)
    )


def _is_reshaped_next(product: Tensor) -> bool:
    user = product.sole_consumer
    user = user.output.sole_consumer if user and user.op == "Add" else user
    return user is not None and user.op == "Reshape"


def _is_projected(tensor: Tensor) -> bool:
    """Tells a block's result from the stream that it is added to."""
    bias = made_by(tensor, "Add")
    if bias and any(isinstance(t, Constant) for t in bias.inputs):
        return any(made_by(t, "MatMul") for t in bias.inputs)
    return bool(made_by(tensor, "MatMul"))


def _is_block_result(tensor: Tensor) -> bool:
    transpose = made_by(tensor, "Transpose")
    return transpose is not None and _is_projected(transpose.inputs[0])


def _order_of(tensor: Tensor) -> list[int] | None:
    transpose = made_by(tensor, "Transpose")
    return permutation(transpose) if transpose else None


@rule(op(_ELEMENTWISE | _ON_LAST_AXIS, name="node"), wins_on=ON_RTX)
def stay_sequence_first(g: Site, node: Node) -> Replacement:
    """Op(Swap(a), b) -> Swap(Op(a, Swap(b))) for the first two axes, up to the next attention"""
    return _sunk(g, node, joins_stream=True)


@rule(op(_ELEMENTWISE | _ON_LAST_AXIS, name="node"), wins_on=())
def sink_transposes(g: Site, node: Node) -> Replacement:
    """Op(Transpose(a), Transpose(b)) -> Transpose(Op(a, b))"""
    return _sunk(g, node, joins_stream=False)


def _sunk(g: Site, node: Node, joins_stream: bool) -> Replacement:
    """A residual stream that stays sequence-first is worth one new Transpose, where it joins."""
    moved = max(filter(_order_of, node.inputs), key=_is_block_result, default=None)
    perm = _order_of(moved) if moved else None
    if not moved or not perm or not _can_pass(node, perm) or moved.is_output:
        return None
    if node.op == "MatMul" and _is_reshaped_next(node.output):
        return None  # below it, the Transpose would stand between attention and its projection
    if joins_stream != (perm == SWAP_FIRST_TWO):
        return None
    if not joins_stream and not all(
        u.op == "Transpose" or _can_pass(u, perm) for u in moved.consumers
    ):
        return None
    back = np.argsort(perm).tolist()
    operands: list = []
    for index, tensor in enumerate(node.inputs):
        if _order_of(tensor) == perm and tensor.producer:
            operands.append(tensor.producer.inputs[0])
        elif not tensor.name or tensor.rank == 0 or (index and node.kind in _ON_LAST_AXIS):
            operands.append(tensor)
        elif isinstance(tensor, Constant):
            values = tensor.values.reshape((1,) * (len(perm) - len(tensor.shape)) + tensor.shape)
            operands.append(
                tensor
                if len(tensor.shape) == 1 and perm[-1] == len(perm) - 1
                else values.transpose(back)
            )
        elif (
            joins_stream
            and tensor.rank == len(perm)
            and _is_block_result(moved) > _is_projected(tensor)
        ):
            operands.append(g.Transpose(tensor, perm=back))
        else:
            return None
    return g.Transpose(g.like(node, *operands), perm=perm)


RULES = [shorten_layout_chain, stay_sequence_first, sink_transposes]
