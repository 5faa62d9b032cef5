"""Sizes that are known only at run time, as polynomials over bounded symbols.

Two sizes compare equal only when they are equal for every input that the profile allows.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

LARGEST = 2**31 - 1  # TensorRT's limit on one dimension
_serial = itertools.count()


@dataclass(frozen=True, order=True)
class Symbol:
    name: str
    low: int = 0
    high: int = LARGEST
    # Set for the result of a broadcast, so that broadcasting it with a part again changes nothing.
    parts: frozenset[Size] = field(default=frozenset(), compare=False)


Term = tuple[Symbol, ...]


class Size:
    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = tuple(sorted(terms.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: Dim) -> Dim:
        total = Counter(_terms(self))
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        total: Counter[Term] = Counter()
        for (left, a), (right, b) in itertools.product(self.terms, _terms(other).items()):
            total[tuple(sorted(left + right))] += a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __repr__(self) -> str:
        def show(term: Term, factor: int) -> str:
            names = [symbol.name for symbol in term]
            return "*".join(names if factor == 1 and names else [str(factor), *names])

        return "+".join(show(*term) for term in reversed(self.terms)).replace("+-", "-")


Dim = int | Size
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> dict[Term, int]:
    return dict(dim.terms) if isinstance(dim, Size) else {(): int(dim)}


def _from_terms(terms: Mapping[Term, int]) -> Dim:
    kept = {term: factor for term, factor in terms.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)


def named(name: str, low: int = 0, high: int = LARGEST) -> Dim:
    """The size called `name`; a plain number if its bounds leave no choice."""
    return low if low == high else Size({(Symbol(_shorten(name), low, high),): 1})


def unknown() -> Size:
    """A size that equals no other."""
    return Size({(Symbol(f"?{next(_serial)}"),): 1})


def _shorten(name: str) -> str:
    return name if len(name) <= 40 else "?" + hashlib.sha256(name.encode()).hexdigest()[:12]


def bounds(dim: Dim) -> tuple[int, int]:
    """Limits that `dim` stays within; not always the tightest."""
    low = high = 0
    for term, factor in _terms(dim).items():
        ends = (math.prod(s.low for s in term) * factor, math.prod(s.high for s in term) * factor)
        low, high = low + min(ends), high + max(ends)
    return low, high


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b is certain."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    return bounds(a - b)[0] >= 0


def is_static(shape: Shape | None) -> bool:
    return shape is not None and not any(isinstance(dim, Size) for dim in shape)


def volume(shape: Shape) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """dividend / divisor, if that is certain to leave no remainder."""
    if dividend == divisor != 0:
        return 1
    (common, scale), *others = _terms(divisor).items()
    if others or not scale:
        return None
    quotient = {}
    for term, factor in _terms(dividend).items():
        if factor % scale or Counter(common) - Counter(term):
            return None
        quotient[tuple(sorted((Counter(term) - Counter(common)).elements()))] = factor // scale
    return _from_terms(quotient)


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    low, high = bounds(dividend)
    if isinstance(divisor, int) and divisor > 0:
        shift = min(low // divisor, 0)  # symbols are never negative
        name = f"({dividend - shift * divisor})//{divisor}"
        return named(name, low // divisor - shift, high // divisor - shift) + shift
    if low >= 0 and at_least(divisor, 0):
        return named(f"({dividend})//({divisor})", 0, high)
    return unknown() - unknown()  # of either sign


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes, neither of them negative."""
    if at_least(a, b) or at_least(b, a):
        return b if at_least(a, b) else a
    low, high = (max(min(pair), 0) for pair in zip(bounds(a), bounds(b), strict=True))
    return named(f"min({a},{b})", low, high)


def broadcast_dims(a: Dim, b: Dim) -> Dim:
    """Raises ValueError if the two cannot be broadcast."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"the sizes {a} and {b} do not match")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for dim in (a, b):
        if bounds(dim)[0] > 1:
            return dim
    parts = _parts(a) | _parts(b)
    lows, highs = zip(*map(bounds, parts), strict=True)
    name = _shorten(f"max({','.join(sorted(map(str, parts)))})")
    return Size({(Symbol(name, max(min(lows), 0), max(highs), parts),): 1})


def _parts(size: Size) -> frozenset[Size]:
    (term, factor), *others = size.terms
    is_symbol = not others and factor == 1 and len(term) == 1
    return term[0].parts if is_symbol and term[0].parts else frozenset([size])


def broadcast(*shapes: Shape) -> Shape:
    if all(shape in (shapes[0], ()) for shape in shapes):
        return tuple(shapes[0])
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            result[axis] = broadcast_dims(result[axis], dim)
    return tuple(result)
