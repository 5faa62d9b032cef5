"""Parses the JSON that Paddle 3 writes."""

import json
from collections import Counter
from typing import Any

from convtool.converters.paddle.program import Block, Op, Program, TensorType, check_nesting
from convtool.errors import InputError

NEWEST_VERSION = 4
_BOOKKEEPING = ("stop_gradient", "persistable", "place", "op_callstack", "op_dist_attr")
_FOR_TRAINING = ("stack_create", "tuple_push", "set_parameter", "shadow_output")


def parse(content: bytes) -> Program:
    document = json.loads(content)
    if not isinstance(document, dict) or document.get("base_code", {}).get("magic") != "pir":
        raise InputError("is JSON, but no Paddle model")
    version = int(document["base_code"]["version"])
    if version > NEWEST_VERSION:
        raise InputError(
            f"has PIR version {version}, and convtool reads up to {NEWEST_VERSION}: upgrade "
            "convtool, or export the model with Paddle 3.3 or older"
        )
    parser = _Parser(version)
    parser.program.main = parser.block(document["program"]["regions"][0], 0)
    parser.program.inputs = _in_order(parser.feeds)
    parser.program.outputs = _in_order(parser.fetches)
    return parser.program


def _in_order(ends: list[Op]) -> list[tuple[str, str]]:
    return [
        (str(op.attrs["name"]), op.inputs[0][0] if op.type == "fetch" else op.outputs[0][0])
        for op in sorted(ends, key=lambda op: op.attrs.get("col", 0))
    ]


def _value(attribute: dict[str, Any]) -> Any:
    if "VD" in attribute:
        return float(attribute["VD"])
    kind, value = attribute["#"], attribute.get("D", [])
    if kind == "0.a_array":
        return [_value(item) for item in value]
    return value[-1] if kind == "1.a_scalar" else value


class _Parser:
    def __init__(self, version: int) -> None:
        self.program = Program(Block([]), max(version, 1))
        self.feeds: list[Op] = []
        self.fetches: list[Op] = []
        self.counts: Counter[str] = Counter()

    def block(self, region: dict[str, Any], depth: int) -> Block:
        check_nesting(depth)
        (entry,) = region["blocks"]
        block = Block([], arguments=[self.define(item, "#") for item in entry["args"]])
        for item in entry["ops"]:
            if item["#"] == "p":
                self.parameter(item)
                continue
            op = self.op(item, depth)
            if op.type in ("data", "feed"):
                self.feeds.append(op)
            elif op.type == "fetch":
                self.fetches.append(op)
            elif op.type == "yield":
                block.results = [variable for (variable,) in op.inputs.values()]
            elif op.type not in _FOR_TRAINING:
                block.ops.append(op)
        return block

    def parameter(self, item: dict[str, Any]) -> None:
        name, variable = str(item["A"][3]), self.define(item["O"])
        if variable not in self.program.types:
            raise ValueError(f"the weight '{name}' is no tensor")
        is_saved = item["OA"][0] if "OA" in item else "__non_persistable" not in name
        if is_saved:
            self.program.parameters.append((name, variable))

    def op(self, item: dict[str, Any], depth: int) -> Op:
        dialect, _, kind = item["#"].partition(".")
        if dialect not in ("0", "1", "2"):
            kind = f"{'custom' if dialect == '3' else dialect}.{kind}"
        elif dialect == "0" and kind in ("split", "slice"):  # of lists, unlike Paddle's own
            kind = f"builtin.{kind}"
        kind = kind.removesuffix("_")
        attrs = {
            str(entry["N"]): _value(entry["AT"])
            for entry in item.get("A", ())
            if entry["N"] not in _BOOKKEEPING
        }
        name = f"{attrs.pop('struct_name', '')}{kind}_{self.counts[kind]}".lstrip("/")
        self.counts[kind] += 1
        inputs: dict[str | int, list[str]] = {
            index: [str(operand["%"])] for index, operand in enumerate(item["I"]) if operand["%"]
        }
        if kind == "rnn":
            inputs.pop(4, None)  # the state of its dropout, which is never saved
        outputs = [[self.define(result)] for result in item["O"]]
        blocks = [self.block(region, depth + 1) for region in item.get("regions", ())]
        return Op(kind, name, inputs, outputs, attrs, blocks)

    def define(self, result: dict[str, Any], key: str = "%") -> str:
        variable, declared = str(result[key]), result["TT"]
        if declared["#"] == "0.t_dtensor":
            element, dims, *_ = declared["D"]
            self.program.types[variable] = TensorType.of(element["#"].removeprefix("0.t_"), dims)
        return variable
