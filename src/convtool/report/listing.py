"""What `inspect` finds, and its forms as JSON and CSV."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from convtool.record import Check, EngineInfo, Latency, Layer, Port
from convtool.report.columns import one_line
from convtool.report.measured import as_json

FORMAT_VERSION = 1
AS_READ, OPTIMIZED, BUILT, KERNELS = "as read", "optimized", "as built", "kernels"


@dataclass
class Row(Layer):
    """A layer of a graph, or a kernel of an engine."""

    attributes: dict[str, str] = field(default_factory=dict)
    within: str | None = None  # the If, Loop or Scan whose subgraph holds it
    support: str | None = None  # "native", "lowered" or "unsupported"
    kind: str | None = None  # what TensorRT calls such a kernel
    layout: str | None = None  # of a kernel's outputs
    ms: float | None = None
    weights: str | None = None  # a digest of its constants, made only for a diff

    @classmethod
    def of(cls, layer: Layer, **more: Any) -> "Row":
        return cls(**vars(layer) | more)

    @property
    def shape(self) -> str:
        return ", ".join(port.shape for port in self.outputs)


@dataclass
class Listing:
    path: str
    view: str  # AS_READ, OPTIMIZED, BUILT (from the manifest) or KERNELS (from TensorRT)
    inputs: list[Port]
    outputs: list[Port]
    layers: list[Row]
    built: list[Row] = field(default_factory=list)  # the graph behind the kernels
    removed: list[str] = field(default_factory=list)  # source layers that nothing stands for
    checks: list[Check] = field(default_factory=list)
    engine: EngineInfo | None = None
    latency: Latency | None = None
    notes: list[str] = field(default_factory=list)
    has_free_sizes: bool = False  # they count as 1, so FLOPs are a lower bound

    def total(self, figure: str) -> float:
        return sum(getattr(row, figure) or 0 for row in self.layers)

    def has(self, column: str) -> bool:
        return any(getattr(row, column) is not None for row in self.layers)


def to_json(listing: Listing) -> str:
    return as_json(vars(listing), FORMAT_VERSION)


def to_csv(listing: Listing) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, list):
            value = "; ".join(
                f"{v.name} {v.dtype} {v.shape}" if isinstance(v, Port) else v for v in value
            )
        elif isinstance(value, dict):
            value = "; ".join(f"{key}={text}" for key, text in value.items())
        if not isinstance(value, str):
            return value
        # A spreadsheet would run a name that looks like a formula.
        return (
            f"'{one_line(value)}" if value.lstrip().startswith(tuple("=+-@")) else one_line(value)
        )

    columns = [column.name for column in dataclasses.fields(Row) if column.name != "weights"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([cell(getattr(row, column)) for column in columns] for row in listing.layers)
    return text.getvalue()


def producers(rows: Sequence[Row]) -> list[list[int]]:
    """For each row, the earlier rows that it reads from.

    Kernels reuse buffers, and several may each fill a part of one before it is read.
    """
    writers: dict[str, list[int]] = {}
    is_read: set[str] = set()
    found = []
    for index, row in enumerate(rows):
        names = [port.name for port in row.inputs]
        found.append(list(dict.fromkeys(i for name in names for i in writers.get(name, ()))))
        is_read.update(names)
        for port in row.outputs:
            if port.name in is_read:
                is_read.remove(port.name)
                writers.pop(port.name, None)
            writers.setdefault(port.name, []).append(index)
    return found
