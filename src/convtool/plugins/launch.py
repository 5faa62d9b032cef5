"""Which variant of activation.cu a layer needs at given shapes, and the arguments to start it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convtool.errors import InputError
from convtool.options import Dims, format_shape
from convtool.plugins.spec import PRELU, Axes, Spec

PACK_BYTES = 16
THREADS, PACKS = 128, 2  # in a block, and for each thread
TYPES = {"fp32": ("Fp32", 4), "fp16": ("Fp16", 2), "bf16": ("Bf16", 2)}
ALIGNED, UNALIGNED = "convtool_aligned", "convtool_unaligned"


class Variant(NamedTuple):
    """The source's macros."""

    type: str
    activation: str
    addend: str
    slope: str
    threads: int
    packs: int

    @property
    def definitions(self) -> list[str]:
        return [f"-D{name.upper()}={value}" for name, value in self._asdict().items()]


class Operand(NamedTuple):
    """Element i of x goes with the operand's element i // plane % length."""

    access: str
    plane: int = 1
    length: int = 1


@dataclass(frozen=True)
class Launch:
    variant: Variant
    count: int
    blocks: int
    addend: Operand
    slope: Operand

    def call(self, inputs: Sequence[int], output: int) -> tuple[str, np.ndarray]:
        """For these addresses: the kernel's name, and its one parameter, `Arguments`."""
        x, *others = inputs
        words, read_in_packs = [x, output, self.count], [x, output]
        for operand in (self.addend, self.slope):
            address = 0 if operand.access == "ABSENT" else others.pop(0)
            words += [address, *divisor(operand.plane), *divisor(operand.length)]
            if operand.access in ("FULL", "ROWS"):
                read_in_packs.append(address)
        is_aligned = all(address % PACK_BYTES == 0 for address in read_in_packs)
        return ALIGNED if is_aligned else UNALIGNED, np.array(words, np.uint64)


def divisor(value: int) -> tuple[int, int, int]:
    """The value, m and s, such that n // value == 2 * n * m >> 64 + s for every n below 2^63."""
    shift = (value - 1).bit_length()
    return value, -(-(1 << 63 + shift) // value), shift


@lru_cache(maxsize=1024)
def plan_launch(spec: Spec, precision: str, shapes: tuple[Dims, ...]) -> Launch:
    """`shapes` are those of the layer's inputs. Refuses any that the kernel would read beyond."""
    shape, *others = shapes
    fitting = [math.prod(shape[a:b]) if b <= len(shape) else None for a, b in spec.operand_axes]
    if list(map(math.prod, others)) != fitting:
        given = ", ".join(map(format_shape, shapes))
        raise InputError(f"inputs of the shapes {given} do not fit {spec.name} {spec.to_fields()}")
    struct, size = TYPES[precision]
    width, count = PACK_BYTES // size, math.prod(shape)
    addend, slope = (_operand(shape, axes, width) for axes in (spec.addend_axes, spec.slope_axes))
    activation = "PRELU" if spec.name == PRELU else "GELU_TANH" if spec.tanh else "GELU_ERF"
    packs = 1 if precision == "fp32" and not others else PACKS  # with so little to do, one wins
    variant = Variant(struct, activation, addend.access, slope.access, THREADS, packs)
    return Launch(variant, count, -(-count // (THREADS * packs * width)), addend, slope)


def _operand(shape: Dims, axes: Axes, width: int) -> Operand:
    if not axes or 0 in shape:
        return Operand("SCALAR" if axes else "ABSENT")
    length, plane = math.prod(shape[axes[0] : axes[1]]), math.prod(shape[axes[1] :])
    if length == 1:
        return Operand("SCALAR")
    if length == math.prod(shape):
        return Operand("FULL")
    if plane == 1 and length % width == 0:
        return Operand("ROWS", plane, length)
    return Operand("PLANES" if plane >= width else "ANY", plane, length)
