"""`doctor` and `completion`."""

import dataclasses
import json
from typing import Any

import click

from convtool.cli import flags
from convtool.errors import MachineError
from convtool.report.text import table


@click.command()
@flags.runtime
@flags.flag("--json", "Print the findings as JSON.")
def doctor(**chosen: Any) -> None:
    """Show the runtime, GPU and driver, and what is missing."""
    from convtool.doctor import examine

    findings = examine(chosen["runtime"])
    if chosen["json"]:
        click.echo(json.dumps([dataclasses.asdict(finding) for finding in findings], indent=2))
    else:
        rows = {f.subject: [f"{'ok     ' if f.ok else 'missing'}  {f.detail}"] for f in findings}
        click.echo(table(rows))
    if not next(finding.ok for finding in findings if finding.subject == "building"):
        raise MachineError("this machine cannot build engines")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash, zsh:  eval "$(convtool completion bash)"
    fish:       convtool completion fish | source
    """
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "convtool", "_CONVTOOL_COMPLETE", f"{shell}_source")


COMMANDS: list[click.Command] = [doctor, completion]
