"""FlatBuffers tables as classes whose fields give their slot: `axis = integer(0)`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from flatbuffers import number_types, table

DECODED_PER_BYTE = 4  # a file that repeats nothing decodes less than one item a byte


class Buffer:
    """Fields may point at the same data, so a small file could otherwise decode without end."""

    def __init__(self, data: np.ndarray) -> None:
        self.data = data.data
        self.allowance = DECODED_PER_BYTE * len(data) + 2**16

    def spend(self, items: int) -> None:
        self.allowance -= items
        if self.allowance < 0:
            raise ValueError("its tables overlap")


class Table:
    CODE = 0  # in the union of layer parameters

    def __init__(self, buffer: Buffer, pointer: int | None = 0) -> None:
        """`pointer` is where the table's offset lies. With None, every field has its default."""
        self.buffer = buffer
        self.raw = table.Table(buffer.data, 0)
        self.is_present = pointer is not None
        if pointer is not None:
            self.raw.Pos = self.raw.Indirect(pointer)

    def offset(self, slot: int) -> int:
        return self.raw.Offset(4 + 2 * slot) if self.is_present else 0

    def child(self, slot: int, kind: Any) -> Any:
        offset = self.offset(slot)
        return kind(self.buffer, self.raw.Pos + offset if offset else None)

    def view(self, slot: int, dtype: Any) -> np.ndarray:
        if not (offset := self.offset(slot)):
            return np.empty(0, dtype)
        count, start = self.raw.VectorLen(offset), self.raw.Vector(offset)
        return np.frombuffer(self.buffer.data, dtype, count, start)

    def pointers(self, slot: int) -> range:
        count = len(self.view(slot, np.uint32))
        self.buffer.spend(count)
        start = self.raw.Vector(self.offset(slot)) if count else 0
        return range(start, start + 4 * count, 4)

    def text_at(self, pointer: int) -> str:
        raw = self.raw.String(pointer)
        if self.raw.Indirect(pointer) + 4 + len(raw) >= len(self.buffer.data):
            raise ValueError("a name is cut off")  # a whole one has a zero byte after it
        self.buffer.spend(len(raw))
        return raw.decode(errors="replace")


def _field(read: Callable[[Table], Any]) -> Any:
    return cached_property(read)


def _scalar(flags: Any) -> Callable[..., Any]:
    def declare(slot: int, default: Any = 0) -> Any:
        return _field(
            lambda t: t.raw.Get(flags, t.raw.Pos + at) if (at := t.offset(slot)) else default
        )

    return declare


integer, real = _scalar(number_types.Int32Flags), _scalar(number_types.Float32Flags)
byte, flag = _scalar(number_types.Uint8Flags), _scalar(number_types.BoolFlags)


def choice(slot: int, names: str, width: Callable[..., Any] = byte, default: int = 0) -> Any:
    """An enumeration's member by name; a number if it is newer than `names`."""
    members, read = dict(enumerate(names.split())), width(slot, default).func
    return _field(lambda t: members.get(code := read(t), str(code)))


def array(slot: int, dtype: Any = np.float32) -> Any:
    """A view of the file, which costs nothing until it is used."""
    return _field(lambda t: t.view(slot, dtype))


def integers(slot: int, dtype: Any = np.int32) -> Any:
    def read(t: Table) -> list[int]:
        values = t.view(slot, dtype)
        t.buffer.spend(len(values))
        return values.tolist()

    return _field(read)


def text(slot: int) -> Any:
    return _field(lambda t: t.text_at(t.raw.Pos + at) if (at := t.offset(slot)) else "")


def texts(slot: int) -> Any:
    return _field(lambda t: [t.text_at(pointer) for pointer in t.pointers(slot)])


def child(slot: int, kind: type[Table]) -> Any:
    return _field(lambda t: t.child(slot, kind))


def children(slot: int, kind: type[Table]) -> Any:
    return _field(lambda t: [kind(t.buffer, pointer) for pointer in t.pointers(slot)])
