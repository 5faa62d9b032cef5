"""`build` and `optimize`."""

from pathlib import Path
from typing import Any

import click

from convtool.cli.flags import PATH, SectionedCommand, build_options, flag, given
from convtool.cli.terminal import progress_bar
from convtool.report.text import summary


@click.command(cls=SectionedCommand)
@click.argument("model", type=PATH)
@flag("-o --output FILE", "The engine. Default: MODEL's name with .engine, in this folder.")
@build_options
def build(model: Path, output: Path | None, **options: Any) -> None:
    """Build a checked engine from MODEL."""
    from convtool import jobs

    with progress_bar(model.name) as listener:
        record = jobs.build(model, output, on_progress=listener, **given(options))
    click.echo(summary(record))


@click.command(cls=SectionedCommand)
@click.argument("model", type=PATH)
@flag("-o --output FILE", "The ONNX file to write.", required=True)
@build_options
def optimize(model: Path, output: Path, **options: Any) -> None:
    """Write the graph that `build` would build, as ONNX."""
    from convtool import jobs

    with progress_bar(model.name) as listener:
        record = jobs.optimize(model, output, on_progress=listener, **given(options))
    click.echo(summary(record))
