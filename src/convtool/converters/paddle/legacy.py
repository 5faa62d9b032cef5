"""Parses `.pdmodel` and `__model__`, and gives their control flow the form that PIR has."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from convtool.converters.paddle.messages import ProgramDesc
from convtool.converters.paddle.program import Block, Op, Program, TensorType, check_nesting

_DENSE_TENSOR = 7
# The field that holds an attribute's value, by its type code.
_FIELDS = (
    "int float string ints floats strings bool bools block long blocks longs doubles variable"
    " variables double scalar scalars".split()
)
# Files sort their slots by name; converters return their results in this order, which is PIR's.
_RESULTS = (
    "Out Output out Y Result OutputBox Boxes Scores Variances Indices Index Mask Norm DropoutState"
    " State NmsRoisNum RoisNum Outputs OutScale OutIndex".split()
)
_TRAINING_INPUTS = ("InAccum", "InState", "Iter", "MomentumTensor")
_BRANCHES = ("conditional_block", "conditional_block_infer")


def parse(content: bytes) -> Program:
    parser = _Parser(ProgramDesc.FromString(content))
    program, ops = parser.program, parser.block(0, 0)
    program.main.ops = [op for op in ops if op.type not in ("feed", "fetch")]
    ends = sorted((op for op in ops if op.type in ("feed", "fetch")), key=lambda o: o.attrs["col"])
    program.inputs = [(op.outputs[0][0],) * 2 for op in ends if op.type == "feed"]
    program.outputs = [(op.inputs["X"][0],) * 2 for op in ends if op.type == "fetch"]
    return program


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _plain(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return _text(value)
    if hasattr(value, "kind"):
        return {1: value.bool, 2: value.long, 3: value.double}[value.kind]
    return [_plain(item) for item in value]


def _slots(slots: Any) -> dict[Any, list[str]]:
    return {_text(s.name): list(map(_text, s.variables)) for s in slots if s.variables}


class _Parser:
    def __init__(self, proto: Any) -> None:
        self.unread = dict(enumerate(proto.blocks))
        self.program = Program(Block([]))
        weights = set()
        for variable in (variable for block in proto.blocks for variable in block.variables):
            if variable.type.kind == _DENSE_TENSOR:
                name, tensor = _text(variable.name), variable.type.dense.tensor
                self.program.types.setdefault(name, TensorType.of(tensor.dtype, tensor.dims))
                if variable.persistable:
                    weights.add(name)
        self.program.parameters = [(name, name) for name in sorted(weights - {"feed", "fetch"})]

    def block(self, index: int, depth: int) -> list[Op]:
        check_nesting(depth)
        if index not in self.unread:
            raise ValueError(f"block {index} is missing, or used twice")
        return list(_with_ifs([self.op(proto, depth) for proto in self.unread.pop(index).ops]))

    def op(self, proto: Any, depth: int) -> Op:
        inputs, slots = _slots(proto.inputs), _slots(proto.outputs)
        inputs = {name: names for name, names in inputs.items() if name not in _TRAINING_INPUTS}
        outputs = [slots[name] for name in _RESULTS if name in slots]
        kind = _text(proto.type)
        op = Op(kind, outputs[0][0] if outputs else kind, inputs, outputs)
        for attribute in proto.attributes:
            if attribute.name.startswith(b"op_"):  # the exporter's call stack, and the like
                continue
            name, field = _text(attribute.name), _FIELDS[attribute.kind]
            value = _plain(getattr(attribute, field))
            if field.startswith("variable"):
                inputs[name] = value if isinstance(value, list) else [value]
            else:
                op.attrs[name] = value
        if kind in (*_BRANCHES, "while"):
            op.blocks = [Block(self.block(op.attrs["sub_block"], depth + 1))]
            op.outputs = [slots.get("Out", [])]
        if kind == "while":
            condition = inputs["Condition"]
            carried = list(dict.fromkeys(op.outputs[0] + condition))
            op.blocks[0].arguments, op.blocks[0].results = carried, condition + carried
            op.inputs, op.outputs = {0: condition}, [[name] for name in carried]
        return op


def _with_ifs(ops: list[Op]) -> Iterator[Op]:
    """A conditional_block per branch, then select_input for each result, becomes one `if`."""
    if not any(op.type in (*_BRANCHES, "select_input") for op in ops):
        yield from ops
        return
    steps: dict[int, Op] = {}
    writers: dict[str, int] = {}  # by variable: the step of the branch that assigned it
    runs = groupby(ops, lambda op: op.inputs["Mask"] if op.type == "select_input" else id(op))
    for step, (_, run) in enumerate(runs):
        first, *rest = run
        if first.type == "select_input":
            selects = [first, *rest]
            sides = [[op.inputs["X"][side] for op in selects] for side in (1, 0)]
            found = [next((writers[v] for v in side if v in writers), -1) for side in sides]
            branches = [steps.pop(index, None) for index in found]
            results = [op.outputs[0][0] for op in selects]
            first = _if(first.inputs["Mask"], branches, sides, results)
        elif first.type in _BRANCHES:
            writers.update(dict.fromkeys(first.outputs[0], step))
        steps[step] = first
    for op in steps.values():
        yield _if(op.inputs["Cond"], [op, None], [[], []], []) if op.type in _BRANCHES else op


def _if(
    condition: list[str], branches: list[Op | None], sides: list[list[str]], results: list[str]
) -> Op:
    """Whatever else a branch assigns is a result too, if the other branch has a value for it."""
    assigned = list(dict.fromkeys(name for op in branches if op for name in op.outputs[0]))
    blocks = [
        Block(op.blocks[0].ops if op else [], side + assigned)
        for op, side in zip(branches, sides, strict=True)
    ]
    names = results + assigned
    return Op("if", (names or ["if"])[0], {0: condition}, [[name] for name in names], {}, blocks)
