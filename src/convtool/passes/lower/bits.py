"""Bitwise operators as integer arithmetic, which wraps around as two's complement does."""

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Tensor
from convtool.graph.pattern import scalar_value
from convtool.graph.schemas import numpy_type
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import floor_divide, limits, reduced
from convtool.passes.lower.ranges import whole_range
from convtool.passes.lower.types import carrier
from convtool.passes.rule import Replacement, Site, require


@lowering("BitwiseNot")
def invert_bits(g: Site, x: Tensor) -> Replacement:
    """BitwiseNot(x) -> -1 - x"""
    return g.Sub(-1, x)


@lowering(["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
def combine_bits(g: Site, a: Tensor, b: Tensor) -> Replacement:
    """BitwiseAnd, BitwiseOr or BitwiseXor -> sums over the bits that both operands have"""
    common = _common_bits(g, a, b)
    if g.node.op == "BitwiseAnd":
        return common
    only_b = g.Sub(b, common)
    return g.Add(a if g.node.op == "BitwiseOr" else g.Sub(a, common), only_b)


def _common_bits(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    for x, mask in ((a, b), (b, a)):
        ones = scalar_value(mask)
        if ones is not None and 0 <= ones < limits(x.dtype)[1] and not int(ones) & int(ones + 1):
            return g.Mod(x, g.Add(mask, 1))
    width = 8 * a.dtype.itemsize - 1
    candidates = _possible_bits(a, width) & _possible_bits(b, width)
    lowest = limits(a.dtype)[0]
    # Not by subtracting the sign bit: on the GPU, TensorRT-RTX 1.6 leaves that Sub out.
    columns = [g.Unsqueeze(x, [-1]) for x in (a, b)]
    total = g.Where(g.And(g.Less(a, 0), g.Less(b, 0)), g.tensor(lowest, a.dtype), 0)
    for start in range(0, width, 32):  # in halves, since ONNX Runtime sums int64 in float64
        if powers := [1 << n for n in range(start, min(start + 32, width)) if candidates >> n & 1]:
            shared = g.Mul(*(g.Mod(floor_divide(g, x, powers), 2) for x in columns))
            total = g.Add(total, reduced(g, "ReduceSum", g.Mul(shared, powers), -1))
    return total


def _possible_bits(x: Tensor, width: int) -> int:
    if x.known is not None:
        return int(np.bitwise_or.reduce(x.known, axis=None))
    low, high = whole_range(x) or limits(x.dtype)
    return (1 << (width if low < 0 else int(high).bit_length())) - 1


@lowering("BitShift")
def shift_bits(g: Site, x: Tensor, amount: Tensor, *, direction: str) -> Replacement:
    """BitShift -> a product with, or a quotient by, a power of two"""
    width, wide = 8 * x.dtype.itemsize, carrier(x.dtype)
    values, count = g.cast(x, wide), g.cast(amount, wide)
    count = g.Where(g.Less(count, 0), width, g.Min(count, width))
    powers = g.tensor(2 ** np.arange(width // 2 + 1), wide)

    def factors(bits: Tensor) -> tuple[Tensor, Tensor]:
        """Two of them, since 2^bits itself may not fit."""
        half = g.Div(bits, 2)
        return g.Gather(powers, half), g.Gather(powers, g.Sub(bits, half))

    first, second = factors(count)
    if direction == "LEFT":
        return g.cast(g.Mul(g.Mul(values, first), second), x.dtype)
    shifted = floor_divide(g, floor_divide(g, values, first), second)
    if x.dtype == np.uint64:  # its top bit is no sign, so the ones that came in must go
        shifted = g.Where(
            g.Less(values, 0), g.Add(shifted, g.Mul(*factors(g.Sub(width, count)))), shifted
        )
    return g.cast(shifted, x.dtype)


@lowering("BitCast")
def reinterpret_bits(g: Site, x: Tensor, *, to: int) -> Replacement:
    """BitCast between integers -> Cast"""
    dtype = numpy_type(to)
    require({x.dtype.kind, dtype.kind} <= set("biu"), "only integers can be reinterpreted")
    return g.cast(x, dtype)


TYPED = [shift_bits, reinterpret_bits]  # these need the width that widening would hide
RULES = [invert_bits, combine_bits]
