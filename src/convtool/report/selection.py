"""Filtering and sorting the layers of a listing."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from convtool.errors import InputError
from convtool.report.listing import Listing, Row

FIELDS: dict[str, Callable[[Row], Sequence[str]]] = {
    "name": lambda row: [row.name],
    "op": lambda row: [row.op, *row.op.split("+")],
    "precision": lambda row: [row.precision],
    "support": lambda row: [row.support or ""],
    "kind": lambda row: [row.kind or ""],
    "layout": lambda row: [row.layout or ""],
    "source": lambda row: row.source,
    "tensor": lambda row: [port.name for port in (*row.inputs, *row.outputs)],
    "note": lambda row: row.notes,
}
SEARCHED = (
    "name",
    "op",
    "kind",
    "precision",
    "support",
    "source",
)  # by a filter that names no field
FIGURES = {"parameters": "parameters", "flops": "flops", "time": "ms"}  # largest first
ORDERS = ("name", "op", "precision", *FIGURES)


def select(
    listing: Listing, filters: Sequence[str] = (), sort: str | None = None, top: int | None = None
) -> Listing:
    """The layers that pass every filter: `TEXT`, `FIELD=PATTERN` or `FIELD!=PATTERN`."""
    tests = list(map(_test, filters))
    rows = [row for row in listing.layers if all(test(row) for test in tests)]
    if sort == "time" and not listing.has("ms"):
        raise InputError(f"{listing.path} has no times to sort by: they need an engine and a GPU")
    if sort in FIGURES:
        rows.sort(key=lambda row: -(getattr(row, FIGURES[sort]) or 0))
    elif sort:
        rows.sort(key=lambda row: _naturally(getattr(row, sort)))
    return dataclasses.replace(listing, layers=rows[:top])


def _test(text: str) -> Callable[[Row], bool]:
    condition = re.fullmatch(r"\s*(\w+)\s*(!?)=(.*)", text)
    if condition is None:
        wanted = text.casefold()
        return lambda row: any(
            wanted in value.casefold() or _matches(value, text)
            for name in SEARCHED
            for value in FIELDS[name](row)
        )
    name, negated, pattern = condition[1].lower(), bool(condition[2]), condition[3].strip()
    if name not in FIELDS:
        raise InputError(f"--filter {text}: the field must be one of {', '.join(FIELDS)}")
    return lambda row: any(_matches(value, pattern) for value in FIELDS[name](row)) != negated


def _matches(value: str, pattern: str) -> bool:
    """Only `*` and `?` are special, because names hold brackets."""
    return fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))


def _naturally(text: str) -> str:
    """Puts layer2 before layer10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), text.casefold())
