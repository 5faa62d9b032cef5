"""Results go to standard output; progress and errors go to standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import click

from convtool.progress import Listener
from convtool.report.text import printable


def is_terminal(stream: IO[str]) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, stream: IO[str] | None = None, **style: Any) -> str:
    """The text in colour if it goes to a terminal, unless NO_COLOR is set."""
    wanted = is_terminal(stream or sys.stdout) and not os.environ.get("NO_COLOR")
    return click.style(text, **style) if wanted else text


def echo_error(message: object) -> None:
    label = styled("error:", sys.stderr, fg="red", bold=True)
    click.echo(f"{label} {printable(str(message))}", err=True)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, str | None, float | None], None]]:
    """Yields `show(job, stage, done)`; a stage of None ends the job. Silent off a terminal."""
    if not is_terminal(sys.stderr):
        yield lambda job, stage, done: None
        return
    from rich import progress
    from rich.console import Console

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), text, progress.BarColumn(), progress.TimeElapsedColumn()
    console = Console(stderr=True)
    bars = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    tasks: dict[str, progress.TaskID] = {}

    def show(job: str, stage: str | None, done: float | None) -> None:
        if done is None and job in tasks:
            bars.remove_task(tasks.pop(job))
        if stage is not None:
            if job not in tasks:
                tasks[job] = bars.add_task(printable(f"{job}: {stage}"), total=None)
            if done is not None:
                bars.update(tasks[job], total=1, completed=min(done, 0.99))

    with bars:
        yield show


@contextmanager
def progress_bar(job: str) -> Iterator[Listener]:
    with progress_bars() as show:
        yield partial(show, job)
