"""The commands. This is the only code that prints or exits."""

import io
import sys
from typing import Any

import click

from convtool.cli import build, gpu, inspect, setup, trtexec
from convtool.cli.terminal import echo_error
from convtool.errors import ConvtoolError, MachineError
from convtool.files import NO_ROOM
from convtool.interrupts import Interrupted, interruptible
from convtool.report.outcome import BUG
from convtool.version import __version__


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_trtexec = args and args[0].startswith("--") and any(map(trtexec.is_trtexec_flag, args))
        return super().parse_args(ctx, ["build", *args] if is_trtexec else args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with interruptible():
                return super().invoke(ctx)
        except ConvtoolError as error:
            for message in [error, *getattr(error, "__notes__", ())]:
                echo_error(message)
            ctx.exit(error.exit_code)
        except Interrupted as interruption:
            echo_error(f"interrupted by {interruption.signal.name}")
            ctx.exit(128 + interruption.signal)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            is_full = isinstance(error, OSError) and error.errno in NO_ROOM
            if not (is_full or isinstance(error, MemoryError)):
                error.add_note(BUG)  # Python prints it under the traceback, and exits 1
                raise
            echo_error(error if is_full else "this machine has run out of memory")
            ctx.exit(MachineError.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Turns a model into a fused, mixed-precision, checked TensorRT engine."""


for _command in (build.build, build.optimize, *inspect.COMMANDS, *gpu.COMMANDS, *setup.COMMANDS):
    main.add_command(_command)
