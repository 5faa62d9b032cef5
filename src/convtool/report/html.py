"""A listing as one HTML page that needs no network."""

from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2

from convtool.options import format_size
from convtool.report.columns import count
from convtool.report.layer_table import facts
from convtool.report.listing import KERNELS, Listing, Row, producers

_PAGE = files("convtool.report") / "page"


def to_html(listing: Listing) -> str:
    def read(name: str) -> str:
        return _PAGE.joinpath(name).read_text("utf-8")

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    is_kernels = listing.view == KERNELS
    views = [_view("Kernels" if is_kernels else "Layers", listing.layers)]
    views += [_view("Graph as built", listing.built)] if listing.built else []
    return environment.from_string(read("page.html")).render(
        title=PurePath(listing.path).name,
        view="engine" if is_kernels else listing.view,
        figures=_figures(listing),
        facts={heading: lines for heading, lines in facts(listing).items() if lines},
        content={"views": views, "inputs": listing.inputs, "outputs": listing.outputs},
        read=read,
    )


def _view(title: str, rows: list[Row]) -> dict[str, Any]:
    return {"title": title, "rows": rows, "reads": producers(rows)}


def _figures(listing: Listing) -> list[tuple[str, str, str]]:
    """Each figure's value, its label, and a class for its colour."""
    figures = [(f"{len(listing.layers):,}", "kernels" if listing.view == KERNELS else "layers", "")]
    flops = "FLOPs at least" if listing.has_free_sizes else "FLOPs"
    for figure, label in [("parameters", "parameters"), ("flops", flops)]:
        if total := listing.total(figure):
            figures.append((count(total), label, ""))
    if listing.engine:
        figures.append((format_size(listing.engine.size), "engine", ""))
    if refused := sum(row.support == "unsupported" for row in listing.layers):
        figures.append((f"{refused:,}", "unsupported", "bad"))
    if measured := [check for check in listing.checks if check.errors]:
        check = next((check for check in measured if not check.passed), measured[-1])
        verdict = "bad" if not check.passed else "doubtful" if check.caveats else "good"
        label = f"error, {'within' if check.passed else 'over'} {check.tolerance:g}"
        figures.append((f"{check.error:.2g}", label, verdict))
    if latency := listing.latency:
        figures.append((f"{latency.median_ms:.3f} ms", f"median, p99 {latency.p99_ms:.3f}", ""))
    elif listing.has("ms"):
        figures.append((f"{listing.total('ms'):.3f} ms", "sum of kernels", ""))
    return figures
