"""What became of one layer of the source model, and why it was not fused or kept its precision."""

import difflib

from convtool.errors import InputError
from convtool.report import text
from convtool.report.columns import one_line
from convtool.report.listing import Listing, Row


def why(listing: Listing, name: str) -> str:
    """`name` is that of a layer, of a source layer, or of a tensor that a layer writes."""
    layers = listing.built or listing.layers
    rows = [row for row in layers if name == row.name or name in row.source]
    rows = rows or [row for row in layers if any(port.name == name for port in row.outputs)]
    if rows:
        return "\n\n".join(_explain(row, layers, listing) for row in rows)
    gone = "was constant, changed nothing, or repeated another layer"
    if name in listing.removed:
        return one_line(f"{name} was removed: it {gone}")
    known = {other for row in layers for other in (row.name, *row.source)} | {*listing.removed}
    close = difflib.get_close_matches(name, known, 3)
    hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else "."
    unknown = f" If the model has such a layer, it {gone}." if listing.engine else ""
    raise InputError(f"no layer of {listing.path} stands for '{name}'{hint}{unknown}")


def _explain(row: Row, layers: list[Row], listing: Listing) -> str:
    written = {port.name for port in row.outputs}
    readers = [other for other in layers if any(port.name in written for port in other.inputs)]
    # A rule leaves its reason on the last node of its pattern, which may be a reader of this one.
    theirs = [
        f"at {other.name}, {note}"
        for other in readers
        for note in other.notes
        if not note.startswith("fp32:")
    ]
    reasons = [*row.notes, *theirs]
    if "+" not in row.op and all(reason.startswith("fp32:") for reason in reasons):
        reasons.append("no rule fuses it with the layers around it")
    if all(other.precision not in ("fp16", "bf16", "int8", "fp8") for other in layers):
        reasons.append("no layer has reduced precision; --precision fp16 asks for it")
    kernels = [
        k for k in listing.layers if listing.built and not {*k.source}.isdisjoint(row.source)
    ]
    content = {
        "source": [", ".join(row.source)],
        "feeds": [f"{other.name} ({other.op})" for other in readers]
        + [f"the output {port.name}" for port in listing.outputs if port.name in written],
        "kernels": [k.name if k.ms is None else f"{k.name}: {k.ms:.4f} ms" for k in kernels],
        "why": reasons,
    }
    kind = f"fused as {row.op}" if "+" in row.op else row.op
    return f"{one_line(f'{row.name}: {kind}, {row.precision}, {row.shape}')}\n{text.table(content)}"
