"""Results go to standard output; progress and errors go to standard error."""

import os
import sys
import threading
from collections.abc import Iterator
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


class Bars:
    """A progress bar per job. `display` is rich's, or None where nobody watches."""

    def __init__(self, display: Any = None) -> None:
        self._display = display
        self._tasks: dict[str, int] = {}
        self._lock = threading.Lock()

    def show(self, job: str, stage: str | None, done: float | None) -> None:
        """A stage of None ends the job."""
        if self._display is None:
            return
        with self._lock:
            if done is None and job in self._tasks:
                self._display.remove_task(self._tasks.pop(job))
            if stage is not None and job not in self._tasks:
                self._tasks[job] = self._display.add_task(printable(f"{job}: {stage}"), total=None)
            if done is not None:
                self._display.update(self._tasks[job], total=1, completed=min(done, 0.99))

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """For printing between the bars' updates."""
        if self._display is None:
            yield
            return
        with self._lock:
            for task in self._tasks.values():
                self._display.update(task, visible=False)
            self._display.refresh()
            self._display.stop()
            yield
            self._display.start()
            for task in self._tasks.values():
                self._display.update(task, visible=True)


@contextmanager
def progress_bars() -> Iterator[Bars]:
    if not is_terminal(sys.stderr):
        yield Bars()
        return
    from rich import progress
    from rich.console import Console

    text = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), text, progress.BarColumn(), progress.TimeElapsedColumn()
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    ) as display:
        yield Bars(display)


@contextmanager
def progress_bar(job: str) -> Iterator[Listener]:
    with progress_bars() as bars:
        yield partial(bars.show, job)
