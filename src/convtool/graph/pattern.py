"""Patterns that read as the formula: `x * op("Sigmoid", x * scalar("beta"))`.

Add, Mul, Max and Min match in either operand order. A number matches a scalar constant close to it,
and `a | b` matches either. A name that occurs twice must capture the same tensor twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes

from convtool.graph.ir import FLOAT_TYPES, Constant, Node, Tensor

COMMUTATIVE = frozenset(["Add", "Mul", "Max", "Min", "And", "Or", "Equal"])
LITERAL_TOLERANCE = 3e-5  # exporters write sqrt(2) with as few as five digits


@dataclass(slots=True)
class Match:
    """Never changed: a longer match is a new one."""

    captures: dict[str, Any] = field(default_factory=dict)
    inner: tuple[Node, ...] = ()  # the matched nodes that a rewrite is meant to make dead
    nodes: tuple[Node, ...] = ()

    def bind(self, name: str | None, captured: Any) -> Iterator[Match]:
        if name is None or (name in self.captures and self.captures[name] == captured):
            yield self
        elif name not in self.captures:
            yield Match({**self.captures, name: captured}, self.inner, self.nodes)

    def leak(self, root: Node) -> Tensor | None:
        """A result in the middle of the match that something outside it also needs."""
        for node in self.inner:
            for tensor in () if node is root else node.outputs:
                if tensor.is_output or any(user not in self.nodes for user in tensor.outputs):
                    return tensor
                if not node.is_beside(root):  # a loop would repeat it
                    return tensor
        return None


class Pattern:
    def match(self, tensor: Tensor | None, so_far: Match) -> Iterator[Match]:
        raise NotImplementedError

    @property
    def roots(self) -> frozenset[str]:
        """The kinds of node that can produce a matching tensor."""
        return frozenset()

    def __add__(self, other: Operand) -> Pattern:
        return op("Add", self, other)

    def __mul__(self, other: Operand) -> Pattern:
        return op("Mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Pattern:
        return op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Pattern:
        return op("Sub", other, self)

    def __truediv__(self, other: Operand) -> Pattern:
        return op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Pattern:
        return op("Div", other, self)

    def __pow__(self, other: Operand) -> Pattern:
        return op("Pow", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either((self, other))


Operand = Pattern | float


@dataclass(frozen=True, eq=False)
class Leaf(Pattern):
    """Captures what `take` makes of a tensor; None from it is no match."""

    name: str | None
    take: Callable[[Tensor], Any]

    def match(self, tensor: Tensor | None, so_far: Match) -> Iterator[Match]:
        if tensor is not None and (captured := self.take(tensor)) is not None:
            yield from so_far.bind(self.name, captured)


@dataclass(frozen=True, eq=False)
class _Optional(Pattern):
    pattern: Pattern

    def match(self, tensor: Tensor | None, so_far: Match) -> Iterator[Match]:
        yield from [so_far] if tensor is None else self.pattern.match(tensor, so_far)


@dataclass(frozen=True, eq=False)
class _Either(Pattern):
    choices: Sequence[Pattern]

    def match(self, tensor: Tensor | None, so_far: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.match(tensor, so_far)

    @property
    def roots(self) -> frozenset[str]:
        return frozenset().union(*(choice.roots for choice in self.choices))


@dataclass(frozen=True, eq=False)
class _Op(Pattern):
    kinds: frozenset[str]
    operands: Sequence[Pattern]
    name: str | None
    shared: bool

    @property
    def roots(self) -> frozenset[str]:
        return self.kinds

    def match(self, tensor: Tensor | None, so_far: Match) -> Iterator[Match]:
        node = tensor.producer if tensor is not None else None
        if node is None or node.outputs[0] is not tensor:
            return
        kind = node.kind
        commutes = self.operands and kind in COMMUTATIVE
        if (kind not in self.kinds and ANY not in self.kinds) or (
            commutes and len(node.inputs) != 2
        ):
            return
        inner = so_far.inner if self.shared else (*so_far.inner, node)
        starts = Match(so_far.captures, inner, (*so_far.nodes, node)).bind(self.name, node)
        if not self.operands:
            yield from starts
            return
        given = [node.input(index) for index in range(max(len(self.operands), 2))]
        for start in starts:
            yield from self._match_operands(given, start)
            if commutes and given[0] is not given[1]:
                yield from self._match_operands(given[::-1], start)

    def _match_operands(self, given: list[Any], so_far: Match, index: int = 0) -> Iterator[Match]:
        if index == len(self.operands):
            yield so_far
            return
        for match in self.operands[index].match(given[index], so_far):
            yield from self._match_operands(given, match, index + 1)


ANY = "*"


def op(kinds: Any, *operands: Operand, name: str | None = None, shared: bool = False) -> Pattern:
    """The first output of a node of one of `kinds`, whose inputs start with `operands`.

    `name` captures the node. With `shared`, nodes outside the match may read its result too.
    """
    patterns = [item if isinstance(item, Pattern) else literal(item) for item in operands]
    return _Op(frozenset([kinds] if isinstance(kinds, str) else kinds), patterns, name, shared)


def value(name: str | None = None) -> Pattern:
    """Any tensor."""
    return Leaf(name, lambda tensor: tensor)


def constant(name: str | None = None) -> Pattern:
    """Captures a Constant."""
    return Leaf(name, lambda tensor: tensor if isinstance(tensor, Constant) else None)


def scalar(name: str | None = None) -> Pattern:
    """Captures the number in a constant with one element."""
    return Leaf(name, scalar_value)


def scalar_value(tensor: Tensor) -> float | None:
    is_scalar = isinstance(tensor, Constant) and tensor.values.size == 1 and tensor.dtype != object
    return tensor.values.item() if is_scalar else None


def literal(number: float) -> Pattern:
    def take(tensor: Tensor) -> bool | None:
        found = scalar_value(tensor)
        if found is None or found == number:
            return None if found is None else True
        # Whole numbers are exact in every type, so a near one is meant to be another number.
        if number == int(number) or tensor.dtype not in FLOAT_TYPES:
            return None
        slack = max(LITERAL_TOLERANCE, float(ml_dtypes.finfo(tensor.dtype).eps))
        return math.isclose(found, number, rel_tol=slack) or None

    return Leaf(None, take)


def optional(pattern: Pattern) -> Pattern:
    """An optional input. If it is absent, its names capture None."""
    return _Optional(pattern)


def either(*choices: Pattern) -> Pattern:
    return _Either(choices)


def product(a: Operand, b: Operand, c: Operand) -> Pattern:
    """a * b * c, however it is bracketed."""
    orders = [(a, b, c), (b, c, a), (c, a, b)]
    return _Either([op("Mul", op("Mul", x, y), z) for x, y, z in orders])
