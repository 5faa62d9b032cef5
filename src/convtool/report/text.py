"""The summary of a build, for a terminal."""

from collections import Counter

from convtool.record import Record


def printable(text: str) -> str:
    """Names come from the model; none may move the cursor or change colours."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def summary(record: Record) -> str:
    lines = [
        f"{record.model}: {record.nodes_read} -> {len(record.layers)} layers, {record.precision}"
    ]
    lines += [f"input {p.name} {p.dtype} {p.shape}" for p in record.inputs]
    lines += [
        f"rewrites {record.rewrites} {record.approximations} withdrawn {record.withdrawn}",
        f"fused {record.fused}",
    ]
    lines += [f"fp32: {n} {why}" for why, n in Counter(record.kept.values()).items()]
    lines += [
        f"{c.subject} on {c.where}: {c.error:.2g} {c.shapes} {c.caveats}" for c in record.checks
    ]
    return printable("\n".join([*lines, *record.notes, str(record.seconds)]))
