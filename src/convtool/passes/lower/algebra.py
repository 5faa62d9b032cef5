"""Matrix products in forms that the runtime lacks, determinants and inverses."""

import string
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, FLOAT_TYPES, Tensor
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import (
    fixed_size,
    part,
    positions,
    rank,
    reduced,
    reshape,
    size,
    with_trailing_axes,
)
from convtool.passes.rule import Replacement, Site, require

LARGEST_MATRIX = 32  # elimination is unrolled
Labelled = tuple[Tensor, list[str]]


@lowering("MatMul")
def multiply_plainly(g: Site, a: Tensor, b: Tensor) -> Replacement:
    """MatMul of vectors or integers -> MatMul of matrices, or Mul and ReduceSum"""
    if rank(a) == 1:
        return g.Squeeze(g.MatMul(g.Unsqueeze(a, [0]), b), [-1 if rank(b) == 1 else -2])
    if rank(b) == 1:
        return g.Squeeze(g.MatMul(a, g.Unsqueeze(b, [1])), [-1])
    if a.dtype in FLOAT_TYPES:
        return None
    return reduced(g, "ReduceSum", g.Mul(g.Unsqueeze(a, [-1]), g.Unsqueeze(b, [-3])), -2)


@lowering("Einsum")
def contract_pairwise(g: Site, *inputs: Tensor, equation: str) -> Replacement:
    """Einsum -> Transpose, ReduceSum and MatMul, two operands at a time"""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = [rank(x) - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    operands = [
        _diagonals(g, x, _labels(term, count))
        for x, term, count in zip(inputs, terms, spare, strict=True)
    ]
    if not arrow:
        once = [c for c in given if c in string.ascii_letters and given.count(c) == 1]
        wanted = "..." + "".join(sorted(once))
    result = _labels(wanted, max(spare))
    x, labels = operands.pop(0)
    while operands:
        other = operands.pop(0)
        needed = {*result, *(label for _, later in operands for label in later)}
        left = _summed(g, (x, labels), needed | set(other[1]))
        x, labels = _contracted(g, left, _summed(g, other, needed | set(labels)), needed)
    return _arranged(g, _summed(g, (x, labels), set(result)), result)


def _labels(term: str, spare: int) -> list[str]:
    """The axes under `...` are numbered from the last, as broadcasting aligns them."""
    before, dots, after = term.partition("...")
    return [*before, *(str(n) for n in reversed(range(spare if dots else 0))), *after]


def _diagonals(g: Emitter, x: Tensor, labels: list[str]) -> Labelled:
    for second in reversed(range(len(labels))):
        if (first := labels.index(labels[second])) != second:
            steps = positions(g, size(g, x, first))
            marks = (
                with_trailing_axes(g, steps, len(labels) - axis - 1) for axis in (first, second)
            )
            x = reduced(g, "ReduceSum", g.Where(g.Equal(*marks), x, 0), second)
            labels = labels[:second] + labels[second + 1 :]
    return x, labels


def _summed(g: Emitter, operand: Labelled, kept: set[str]) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduced(g, "ReduceSum", x, *axes) if axes else x, [c for c in labels if c in kept]


def _arranged(g: Emitter, operand: Labelled, order: list[str]) -> Tensor:
    x, labels = operand
    return g.Transpose(x, perm=[labels.index(label) for label in order]) if order else x


def _contracted(g: Emitter, a: Labelled, b: Labelled, needed: set[str]) -> Labelled:
    shared = [label for label in a[1] if label in b[1]]
    batch, inner = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = ([c for c in labels if c not in shared] for _, labels in (a, b))

    def sizes(operand: Labelled, labels: list[str]) -> list[Tensor]:
        return [size(g, operand[0], operand[1].index(label)) for label in labels]

    def matrices(operand: Labelled, first: list[str], second: list[str]) -> Tensor:
        sides = (g.ReduceProd(g.sizes([1, *sizes(operand, side)])) for side in (first, second))
        return reshape(
            g, _arranged(g, operand, batch + first + second), *sizes(operand, batch), *sides
        )

    product = g.MatMul(matrices(a, rows, inner), matrices(b, inner, columns))
    outer = [size(g, product, axis) for axis in range(len(batch))]
    return reshape(g, product, *outer, *sizes(a, rows), *sizes(b, columns)), batch + rows + columns


def _eliminated(g: Emitter, x: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan with row pivoting on [batch, n, columns]: the result, and the determinants."""
    require(n <= LARGEST_MATRIX, f"its matrices have over {LARGEST_MATRIX} rows")
    rows = np.arange(n).reshape(1, n, 1)
    determinant: Any = np.float32(1)
    for k in range(n):
        magnitudes = g.Abs(part(g, part(g, x, 2, k, k + 1), 1, k))
        best = g.Add(g.ArgMax(magnitudes, axis=1), k)
        is_best = g.Equal(best, rows)
        pivot_row = g.ReduceSum(g.Where(is_best, x, 0), [1])
        x = g.Where(is_best, part(g, x, 1, k, k + 1), x)
        pivot = part(g, pivot_row, 2, k, k + 1)
        determinant = g.Mul(g.Where(g.Equal(best, k), pivot, g.Neg(pivot)), determinant)
        unit_row = g.Div(pivot_row, g.Where(g.Equal(pivot, 0), 1, pivot))
        x = g.Where(rows == k, unit_row, g.Sub(x, g.Mul(part(g, x, 2, k, k + 1), unit_row)))
    return x, determinant


@lowering("Det")
def eliminate_for_determinant(g: Site, x: Tensor) -> Replacement:
    """Det -> unrolled elimination with pivoting"""
    n = fixed_size(x, -1)
    determinant = _eliminated(g, g.Reshape(g.cast(x, FLOAT32), [-1, n, n]), n)[1]
    return g.cast(g.Reshape(determinant, g.Shape(x, end=-2)), x.dtype)


@lowering("com.microsoft.Inverse", always=True)
def eliminate_for_inverse(g: Site, x: Tensor) -> Replacement:
    """Inverse -> unrolled elimination with pivoting"""
    n = fixed_size(x, -1)
    matrices = g.Reshape(g.cast(x, FLOAT32), [-1, n, n])
    identity = g.Expand(np.eye(n, dtype=np.float32), g.Shape(matrices))
    solved = _eliminated(g, g.Concat(matrices, identity, axis=2), n)[0]
    return g.cast(g.Reshape(part(g, solved, 2, n), g.Shape(x)), x.dtype)


RULES = [multiply_plainly, contract_pairwise, eliminate_for_determinant]
