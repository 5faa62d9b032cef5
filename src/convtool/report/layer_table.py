"""A listing as a table, for a terminal."""

from collections import Counter
from collections.abc import Callable

from convtool.record import Port, Record
from convtool.report import text
from convtool.report.columns import aligned, count, one_line
from convtool.report.listing import AS_READ, KERNELS, Listing, Row

NUMERIC = ("parameters", "FLOPs", "ms", "share")
MOST_SOURCES = 3


def headline(listing: Listing) -> str:
    view = "" if listing.view == KERNELS else f" {listing.view}"
    parts = [text.counted(len(listing.layers), _noun(listing)) + view]
    if listing.view != KERNELS or listing.built:
        parts += [
            f"{count(listing.total('parameters'))} parameters",
            f"{'at least ' * listing.has_free_sizes}{count(listing.total('flops'))} FLOPs",
        ]
    return one_line(f"{listing.path}: {', '.join(parts)}")


def _noun(listing: Listing) -> str:
    return "kernel" if listing.view == KERNELS else "layer"


def table(whole: Listing, shown: Listing, width: int | None = None) -> list[str]:
    """The heading and a line for each layer of `shown`. Shares are of the `whole`."""
    total = whole.total("ms") or 1
    is_kernels, has_figures = whole.view == KERNELS, whole.view != KERNELS or bool(whole.built)
    offered: list[tuple[str, bool, Callable[[Row], str]]] = [
        (_noun(whole), True, lambda row: f"  {row.name}" if row.within else row.name),
        ("op", True, lambda row: row.op),
        ("kind", is_kernels, lambda row: row.kind or ""),
        ("output", True, lambda row: row.shape),
        ("type", True, lambda row: row.precision),
        ("layout", whole.has("layout"), lambda row: row.layout or ""),
        ("parameters", not is_kernels, lambda row: _unless_zero(row.parameters)),
        ("FLOPs", has_figures, lambda row: _unless_zero(row.flops)),
        ("ms", whole.has("ms"), lambda row: "" if row.ms is None else f"{row.ms:.4f}"),
        ("share", whole.has("ms"), lambda row: "" if row.ms is None else f"{row.ms / total:.1%}"),
        ("support", whole.has("support"), lambda row: row.support or ""),
        ("source", whole.view != AS_READ, _sources),
    ]
    columns = {heading: cell for heading, is_wanted, cell in offered if is_wanted}
    rows = [[cell(row) for cell in columns.values()] for row in shown.layers]
    numeric = [index for index, heading in enumerate(columns) if heading in NUMERIC]
    return aligned([list(columns), *rows], numeric, width)


def _unless_zero(number: int) -> str:
    return count(number) if number else ""


def _sources(row: Row) -> str:
    rest = len(row.source) - MOST_SOURCES
    return ", ".join(row.source[:MOST_SOURCES]) + (f" +{rest}" if rest > 0 else "")


def facts(listing: Listing) -> text.Rows:
    """What there is to say about the whole, by heading."""
    latency = listing.latency
    refused = [row for row in listing.layers if row.support == "unsupported"]
    caveats = dict.fromkeys(caveat for check in listing.checks for caveat in check.caveats)
    times = [text.describe_latency(latency)] if latency else []
    if listing.has("ms"):
        times.append(f"{listing.total('ms'):.3f} ms for the kernels timed one by one")
    return {
        "inputs": list(map(describe_port, listing.inputs)),
        "outputs": list(map(describe_port, listing.outputs)),
        "types": _tally(Counter(row.precision for row in listing.layers if row.outputs)),
        "fused": _tally(
            Counter(row.op for row in listing.built or listing.layers if "+" in row.op)
        ),
        "support": _tally(Counter(row.support for row in listing.layers if row.support)),
        "refused": [f"{row.name} ({row.op}) is {'; '.join(row.notes)}" for row in refused],
        "accuracy": [*map(text.describe_check, listing.checks), *caveats],
        "engine": text.rows(Record("", engine=listing.engine))["engine"],
        "latency": times,
        "notes": listing.notes,
    }


def describe_port(port: Port) -> str:
    return f"{port.name}  {port.dtype}  {port.shape}"


def _tally(counts: Counter[str]) -> list[str]:
    return [", ".join(f"{name} ({n:,})" for name, n in counts.most_common())] if counts else []


def closing(whole: Listing, shown: Listing) -> str:
    rows = facts(whole)
    if len(shown.layers) < len(whole.layers):
        figures = [text.counted(len(shown.layers), _noun(whole))]
        if whole.has("ms"):
            figures.append(f"{shown.total('ms'):.3f} ms")
        rows = {"shown": [", ".join([*figures, f"{count(shown.total('flops'))} FLOPs"])]} | rows
    return f"{headline(whole)}\n{text.table(rows)}"
