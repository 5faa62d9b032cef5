"""The commands. This is the only code that prints or exits."""

from typing import Any

import click

from convtool.cli import build, gpu, inspect
from convtool.errors import ConvtoolError
from convtool.report.text import printable
from convtool.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConvtoolError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Turns a model into a fused, mixed-precision, checked TensorRT engine."""


for _command in (build.build, build.optimize, *inspect.COMMANDS, *gpu.COMMANDS):
    main.add_command(_command)
