"""`inspect`."""

import shutil
import sys
from pathlib import Path
from typing import Any

import click

from convtool.cli import flags
from convtool.cli.flags import flag, section
from convtool.cli.inspect_flags import adapting, as_json
from convtool.cli.terminal import is_terminal, styled
from convtool.errors import InputError
from convtool.files import check_outputs, write_whole
from convtool.report import difference, layer_table, listing, selection
from convtool.report.manifest import manifest_path
from convtool.report.measured import as_json as dump_json
from convtool.report.why import why

_ORDER = click.Choice(selection.ORDERS, case_sensitive=False)
HOT_SHARE = 0.05  # of the time; such kernels stand out


@click.command(cls=flags.SectionedCommand)
@click.argument("path", type=flags.PATH)
@section(
    "What to look at",
    flag("--optimized", "The graph that `build` would build, in place of the graph as read."),
    flag("--why LAYER", "What became of this layer, and why it was not fused or stayed in fp32."),
    flag("--diff PATH", "What changes from the first PATH to this one."),
    flag("--no-support", "Do not ask the runtime which layers of a model it takes."),
    flag("--no-timing", "List an engine's kernels without running it."),
    *(flags.shape, flags.inputs, flags.precision, flags.tolerance, flags.runtime),
    flag("--no-verify", "With --optimized: skip every comparison with the model."),
    flag("--plugins NAMES", "With --optimized: as for `build`."),
    flag("--allow-io-cast", "With --optimized: as for `build`."),
)
@adapting
@section(
    "How to show it",
    flag(
        "--filter TEXT",
        "Only layers that contain TEXT, or for which FIELD=PATTERN or FIELD!=PATTERN holds. "
        f"The fields are {', '.join(selection.FIELDS)}. Repeatable.",
        multiple=True,
    ),
    flag("--sort", "Figures are sorted largest first.", type=_ORDER),
    flag("--top N", "Only the first N layers.", type=click.IntRange(1)),
    as_json,
    flag("--csv", "Print CSV."),
    flag("--html FILE", "Write one page that works offline, with the graph and a table."),
)
def inspect(path: Path, **given: Any) -> None:
    """List the layers of a model, or the kernels of an engine.

    PATH may also be an engine's manifest, or what `inspect --json` printed earlier.
    """
    from convtool import inspection

    given = flags.given(given)
    _refuse_clashes(given)
    layer, other, page = (given.pop(name, None) for name in ("why", "diff", "html"))
    wants_json, wants_csv = given.pop("json", False), given.pop("csv", False)
    choice = given.pop("filter", ()), given.pop("sort", None), given.pop("top", None)
    if layer is not None or "precision" in given:
        given["optimized"] = True

    source = inspection.opened(path)
    if page:
        files = [source, manifest_path(source)] if isinstance(source, Path) else source.files
        check_outputs([page], [*files, *filter(None, [given.get("inputs")])])
    if other:
        sides = source, inspection.opened(other)
        pair = [
            inspection.inspect(side, digests=True, **given | {"support": False}) for side in sides
        ]
        found = difference.compare(*(selection.select(side, *choice) for side in pair))
        click.echo(
            dump_json(vars(found)) if wants_json else _coloured(difference.difference_text(found))
        )
        return
    whole = inspection.inspect(source, **given)
    shown = selection.select(whole, *choice)
    if page:
        from convtool.report.html import to_html

        write_whole(page, to_html(whole))
        click.echo(f"wrote {click.format_filename(page)}", err=True)
    if layer is not None:
        click.echo(why(whole, layer))
    elif wants_json:
        click.echo(listing.to_json(shown), nl=False)  # a newline would copy a long text
        click.echo()
    elif wants_csv:
        click.echo(listing.to_csv(shown), nl=False)
    else:
        if not page or any(choice):
            _echo_table(whole, shown)
        click.echo(layer_table.closing(whole, shown))


def _refuse_clashes(given: dict[str, Any]) -> None:
    for one, others in [
        ("json", "csv"),
        ("why", "json csv diff filter sort top"),
        ("diff", "csv html sort top"),
    ]:
        for other in others.split():
            if {one, other} <= given.keys():
                raise InputError(f"--{one} and --{other} cannot be used together")


def _echo_table(whole: listing.Listing, shown: listing.Listing) -> None:
    width = shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None
    heading, *lines = layer_table.table(whole, shown, width)
    hot = HOT_SHARE * whole.total("ms")
    for index, row in enumerate(shown.layers):
        if row.support == "unsupported":
            lines[index] = styled(lines[index], fg="red")
        elif row.ms and row.ms >= hot:
            lines[index] = styled(lines[index], fg="yellow")
    click.echo("\n".join([styled(heading, bold=True), *lines, ""]))


def _coloured(text: str) -> str:
    colours = {"- ": "red", "+ ": "green"}
    return "\n".join(
        styled(line, fg=colours[line[:2]]) if line[:2] in colours else line
        for line in text.split("\n")
    )


COMMANDS: list[click.Command] = [inspect]
