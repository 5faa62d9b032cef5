"""`build` and `optimize`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from convtool.options import PRECISIONS, RUNTIMES
from convtool.report.text import summary


def _model_options(command: Callable) -> Callable:
    for option in [
        click.argument("model", type=Path),
        click.option("-o", "--output", type=Path),
        click.option(
            "--shape", multiple=True, callback=lambda c, p, v: dict(s.rsplit("=", 1) for s in v)
        ),
        click.option("--inputs", type=Path),
        click.option("--precision", type=click.Choice(PRECISIONS), default="auto"),
        click.option("--tolerance", type=float),
        click.option("--verify/--no-verify", default=True),
        click.option("--runtime", type=click.Choice(RUNTIMES)),
        click.option("--save-onnx", type=Path),
    ]:
        command = option(command)
    return command


@click.command()
@_model_options
def build(model: Path, output: Path | None, **options: Any) -> None:
    """Build an engine."""
    from convtool import jobs

    click.echo(summary(jobs.build(model, output, **options)))


@click.command()
@_model_options
def optimize(model: Path, output: Path, **options: Any) -> None:
    """Write the optimized graph as ONNX."""
    from convtool import jobs

    click.echo(summary(jobs.optimize(model, output, **options)))
