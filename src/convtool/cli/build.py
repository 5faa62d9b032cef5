"""`build` and `optimize`."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from convtool.cli import trtexec
from convtool.cli.flags import PATH, SectionedCommand, build_options, flag, given, section
from convtool.cli.terminal import echo_error, progress_bar, progress_bars, styled
from convtool.errors import InputError
from convtool.options import Options, as_path
from convtool.report.outcome import Outcome
from convtool.report.text import describe_outcome, printable, table, tally_outcomes


class _TakesTrtexecFlags(SectionedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # the shell is completing a half-typed line
            args = trtexec.translate(args, [n for p in self.get_params(ctx) for n in p.opts])
        return super().parse_args(ctx, args)


@click.command(cls=_TakesTrtexecFlags, short_help="Build a checked engine, or a whole project.")
@click.argument("model", type=PATH, required=False)
@flag("-o --output FILE", "The engine. Default: MODEL's name with .engine, in this folder.")
@build_options
@section(
    "A project",
    flag("--only NAME", "Build just this target. Repeatable.", multiple=True),
    flag("-j --jobs N", "Build N targets at a time. Default: 1.", type=click.IntRange(1)),
    flag("--list", "Print the targets as JSON, and build nothing."),
)
def build(model: Path | None, output: Path | None, **flags: Any) -> None:
    """Build a checked engine from MODEL: an ONNX, Paddle or MNN file, or its folder.

    With no MODEL, or with a .toml file, build the targets of convtool.toml; flags then win over
    the file's settings. trtexec's everyday flags work too.
    """
    options = given(flags)
    of_project = {name: options.pop(name) for name in ("only", "jobs", "list") if name in options}
    if model is not None and model.suffix.lower() != ".toml":
        for name in of_project:
            raise InputError(f"--{name} is for the targets of a convtool.toml, not for one model")
        return _run(model, output, options, makes_engine=True)
    if model is None and not Path("convtool.toml").exists():
        raise InputError("name a model to build; this folder has no convtool.toml")
    if output:
        raise InputError("-o needs a model; in convtool.toml, each target has its own `output`")
    path = model or Path("convtool.toml")
    if of_project.pop("list", False):
        from convtool.project.reading import read_project

        return click.echo(json.dumps(read_project(path, options).listing(flags["only"] or ())))
    return _run_project(path, of_project | options)


@click.command(cls=_TakesTrtexecFlags)
@click.argument("model", type=PATH)
@flag("-o --output FILE", "The ONNX file to write.", required=True)
@build_options
def optimize(model: Path, output: Path, **options: Any) -> None:
    """Write the graph that `build` would build, as ONNX."""
    _run(model, output, given(options), makes_engine=False)


def _run(model: Path, output: Path | None, options: dict[str, Any], makes_engine: bool) -> None:
    from convtool import jobs
    from convtool.job import Job

    job = Job.single(as_path(model), output and as_path(output), Options.of(options), makes_engine)
    with progress_bar(job.name) as listener:
        outcome = jobs.run(job, listener)
    if outcome.record:
        click.echo(describe_outcome(outcome))
    _add_to_job_summary([outcome])
    if outcome.error:
        raise outcome.error


def _run_project(path: Path, arguments: dict[str, Any]) -> None:
    from convtool.project import build_project

    with progress_bars() as bars:

        def show(outcome: Outcome) -> None:
            bars.show(outcome.name, None, None)
            with bars.hidden():
                colour = "green" if outcome.passed else "red"
                click.echo(styled(f"[{printable(outcome.name)}] {outcome.status}", fg=colour))
                if outcome.record:
                    click.echo(describe_outcome(outcome))
                if outcome.error:
                    echo_error(f"{outcome.name}: {outcome.message}")
                click.echo()

        outcomes = build_project(path, on_progress=bars.show, on_outcome=show, **arguments)
    click.echo(tally_outcomes(outcomes))
    click.echo(table({outcome.name: [_result(outcome)] for outcome in outcomes}))
    _add_to_job_summary(outcomes)
    # The lowest code, so that a failed gate stands for the run only if nothing else is wrong.
    click.get_current_context().exit(min((o.exit_code for o in outcomes if o.error), default=0))


def _result(outcome: Outcome) -> str:
    if outcome.passed:
        return f"passed  {outcome.output}{' (cached)' if outcome.cached else ''}"
    failed = [verdict.gate for verdict in outcome.verdicts if verdict.status == "failed"]
    return f"{outcome.status:6}  {', '.join(failed) or outcome.message.splitlines()[0]}"


def _add_to_job_summary(outcomes: Sequence[Outcome]) -> None:
    """GitHub Actions shows this file on the run's page."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        from convtool.report.markdown import markdown

        # In a container, the variable often names a file that exists only outside.
        with suppress(OSError), Path(name).open("a", encoding="utf-8") as file:
            file.write(f"{markdown(outcomes)}\n")
