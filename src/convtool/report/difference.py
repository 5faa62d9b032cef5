"""The difference between two listings."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from convtool.report import text
from convtool.report.columns import aligned, count, one_line
from convtool.report.layer_table import facts
from convtool.report.listing import Listing, Row

# A kernel's time counts as changed when it moves by more than both of these.
NOISE_SHARE, NOISE_MS = 0.1, 0.002
MARKS = {"removed": "-", "added": "+", "changed": "~"}  # "renamed" is only counted


@dataclass
class Change:
    change: str  # "removed", "added", "changed" or "renamed"
    name: str
    op: str
    details: dict[str, tuple[str, str]] = field(default_factory=dict)  # before and after


@dataclass
class Difference:
    before: str
    after: str
    totals: dict[str, tuple[str, str]]  # only those that differ
    layers: list[Change]
    unchanged: int
    weights_compared: bool


def compare(before: Listing, after: Listing) -> Difference:
    partners = _pair(before.layers, after.layers)
    paired = set(partners.values())
    changes = [
        Change("removed", r.name, r.op) for i, r in enumerate(before.layers) if i not in paired
    ]
    for index, row in enumerate(after.layers):
        if index not in partners:
            changes.append(Change("added", row.name, row.op))
        elif details := _details(before.layers[partners[index]], row):
            kind = "renamed" if list(details) == ["name"] else "changed"
            changes.append(Change(kind, row.name, row.op, details))
    unchanged = len(partners) - sum(bool(change.details) for change in changes)
    totals = _differing(_totals(before), _totals(after))
    digested = before.has("weights") and after.has("weights")
    return Difference(before.path, after.path, totals, changes, unchanged, digested)


def _pair(before: list[Row], after: list[Row]) -> dict[int, int]:
    """For each layer of `after` that has one, its partner's index. Surer signs go first."""
    keys: list[Callable[[Row], Hashable]] = [
        lambda row: row.weights and row.parameters and (row.op, row.weights),
        lambda row: (row.name, row.op, *row.source),
        lambda row: (row.op, *row.source) if row.source else None,
        lambda row: (row.op, row.shape, row.parameters),  # exporters renumber their nodes
        lambda row: tuple(row.source),
        lambda row: row.name,
    ]
    partners: dict[int, int] = {}
    for key in keys:
        taken = set(partners.values())
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, row in enumerate(before):
            if index not in taken and (sign := key(row)):
                waiting[sign].append(index)
        for index, row in enumerate(after):
            if index not in partners and (sign := key(row)) and waiting[sign]:
                partners[index] = waiting[sign].popleft()
    return partners


def _details(old: Row, new: Row) -> dict[str, tuple[str, str]]:
    def traits(row: Row) -> dict[str, str]:
        own = {"op": row.op, "type": row.precision, "output": row.shape}
        more = {"parameters": str(row.parameters), "layout": row.layout, "weights": row.weights}
        return own | {name: value for name, value in more.items() if value} | row.attributes

    details = _differing(traits(old), traits(new))
    if old.weights is None or new.weights is None:
        details.pop("weights", None)
    if old.ms is not None and new.ms is not None:
        is_noise = abs(new.ms - old.ms) <= max(NOISE_MS, NOISE_SHARE * old.ms)
        details |= {} if is_noise else {"ms": (f"{old.ms:.4f}", f"{new.ms:.4f}")}
    if old.name != new.name and not old.kind:  # TensorRT numbers its kernels anew in each build
        details["name"] = old.name, new.name
    return details


def _totals(listing: Listing) -> dict[str, str]:
    own = {
        "view": listing.view,
        "layers": f"{len(listing.layers):,}",
        "parameters": count(listing.total("parameters")),
        "FLOPs": count(listing.total("flops")),
    }
    return own | {k: "; ".join(lines) for k, lines in facts(listing).items() if k != "notes"}


def _differing(old: dict[str, str], new: dict[str, str]) -> dict[str, tuple[str, str]]:
    pairs = {name: (old.get(name) or "none", new.get(name) or "none") for name in old | new}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def difference_text(difference: Difference) -> str:
    def describe(change: Change) -> str:
        return "; ".join(
            "other weights" if name == "weights" else f"{name} {old} -> {new}"
            for name, (old, new) in change.details.items()
        )

    listed = [change for change in difference.layers if change.change in MARKS]
    lines = aligned([[MARKS[c.change], c.name, c.op, describe(c)] for c in listed])
    tally = Counter(change.change for change in difference.layers)
    counts = [
        *(f"{n:,} {kind}" for kind, n in tally.items()),
        f"{difference.unchanged:,} unchanged",
    ]
    totals = {name: [f"- {old}", f"+ {new}"] for name, (old, new) in difference.totals.items()}
    if not difference.weights_compared:
        totals["notes"] = ["Weights are compared only between two models."]
    head = one_line(f"{difference.before} -> {difference.after}: {', '.join(counts)}")
    return "\n".join([*lines, *([""] if lines else []), head, text.table(totals)]).rstrip()
