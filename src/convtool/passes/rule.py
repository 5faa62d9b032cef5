"""A rewrite is a named function: a pattern, the conditions, the replacement.

    @rule(op("Relu", op("Relu", value("x"))))
    def merge_relus(g: Site, x: Tensor) -> Replacement:
        \"""Relu(Relu(x)) -> Relu(x)\"""
        return g.Relu(x)

The function takes the pattern's captures by name. It returns what replaces the matched node's
output (a list for several, or a dict to replace other nodes' outputs too), None if the node is not
its business, or declines through `require`, whose reason `inspect` shows. It never changes existing
nodes or arrays.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from convtool.graph.emit import Emitter
from convtool.graph.ir import Node, Tensor
from convtool.graph.pattern import Pattern
from convtool.options import Options

Replacement = Tensor | Sequence[Tensor | None] | Mapping[Any, Tensor] | None
ON_RTX = ("rtx",)


@dataclass(frozen=True)
class Target:
    """What the rules may know about the engine to come."""

    runtime: str = "rtx"
    precision: str = "fp32"
    options: Options = field(default_factory=Options)
    # Asks the runtime about small serialized ONNX models: for each, why it refuses it, or None.
    refusals: Callable[[list[bytes]], list[str | None]] | None = None


class Site(Emitter):
    """Where a rule matched: emits the replacement, and knows the node and the target."""

    def __init__(self, node: Node, origin: Sequence[str], target: Target, memory: dict) -> None:
        super().__init__(node.name, origin)
        self.node = node
        self.target = target
        self.memory = memory  # shared by all sites of one sweep through one graph


class Declined(Exception):
    pass


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    pattern: Pattern
    function: Callable[..., Replacement]
    parameters: Sequence[str]
    required: bool = False  # the engine cannot be built without it, so it is never withdrawn
    approximate: bool = False  # changes results a little: for reduced precision only
    # None: it removes work anywhere. Else the runtimes on which it was measured to win; on the
    # others only tuning turns it on.
    wins_on: Sequence[str] | None = None
    # Values for the function's keyword `setting`, the default first; tuning tries the others.
    settings: Sequence[int] = ()

    def set_to(self, setting: int) -> "Rule":
        """A value that the rule does not list, as in an edited tuning file, means its default."""
        setting = setting if setting in self.settings else self.settings[0]
        return replace(self, function=partial(self.function, setting=setting))

    @property
    def summary(self) -> str:
        return (inspect.getdoc(getattr(self.function, "func", self.function)) or "").partition(
            "\n"
        )[0]


def rule(pattern: Pattern, **traits: Any) -> Callable[[Callable[..., Replacement]], Rule]:
    def define(function: Callable[..., Replacement]) -> Rule:
        parameters = [name for name in inspect.signature(function).parameters if name != "setting"][
            1:
        ]
        defined = Rule(function.__name__, pattern, function, parameters, **traits)
        return defined.set_to(defined.settings[0]) if defined.settings else defined

    return define
