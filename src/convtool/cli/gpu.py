"""`run`, `verify` and `bench`."""

from pathlib import Path
from typing import Any

import click

from convtool.cli import flags
from convtool.cli.inspect_flags import adapting, as_json
from convtool.errors import GateError, InputError
from convtool.files import check_outputs, sample_files
from convtool.report import measured

_shape = flags.flag(
    "--shape NAME=SHAPE", "The shape to run an input at, such as 4x3x224x224.", multiple=True
)
_runtime = flags.flag(
    "--runtime NAME", "tensorrt or rtx. Default: the one that the manifest names."
)
_feeding = flags.section("Options", flags.inputs, _shape, _runtime, as_json)


@click.command(cls=flags.SectionedCommand)
@click.argument("engine", type=flags.PATH)
@flags.flag("-o --output FILE", "Save the outputs as .npz. Several samples give numbered files.")
@_feeding
def run(engine: Path, output: Path | None, json: bool, **options: Any) -> None:
    """Run an engine on the GPU, on --inputs or else on noise."""
    from convtool import measure
    from convtool.report.manifest import manifest_path

    inputs = options["inputs"]
    read = [engine, manifest_path(engine), *(sample_files(inputs) if inputs else ())]
    if output:
        check_outputs([output], read)
        if inputs and output.parent.resolve() == inputs.resolve():
            raise InputError(f"{output} would lie among the samples in {inputs}: save it elsewhere")
    results = measure.run(engine, **options)
    paths = _numbered(output, len(results)) if output else []
    check_outputs(paths, read)
    for path, outputs in zip(paths, results, strict=False):
        measure.save_outputs(path, outputs)
    samples = [measured.statistics(outputs) for outputs in results]
    if json:
        click.echo(measured.as_json({"samples": samples, "files": list(map(str, paths))}))
    else:
        click.echo(measured.outputs_text(samples, paths))
    if inputs is None:
        click.echo("The inputs were noise; --inputs takes real ones.", err=True)


def _numbered(path: Path, count: int) -> list[Path]:
    if count == 1:
        return [path]
    return [path.with_stem(f"{path.stem}-{n + 1:0{len(str(count))}}") for n in range(count)]


@click.command(cls=flags.SectionedCommand)
@click.argument("engine", type=flags.PATH)
@click.argument("model", type=flags.PATH)
@flags.tolerance
@_feeding
@adapting
def verify(engine: Path, model: Path, json: bool, **options: Any) -> None:
    """Compare an engine on the GPU with its model on the CPU."""
    from convtool import measure

    check = measure.verify(engine, model, **flags.given(options))
    verdict = {"passed": check.passed, "error": check.error} | vars(check)
    click.echo(measured.as_json(verdict) if json else measured.check_text(check))
    if not check.passed:
        raise GateError(
            f"{engine} differs from {model}: {check.error:.2g} is over {check.tolerance:g}"
        )


@click.command(cls=flags.SectionedCommand)
@click.argument("engine", type=flags.PATH)
@click.option("--runs", type=int, default=200, show_default=True, help="How many runs to time.")
@_feeding
def bench(engine: Path, json: bool, **options: Any) -> None:
    """Time an engine on the GPU: the median and p99 of one run."""
    from convtool import measure

    latency = measure.bench(engine, **options)
    click.echo(measured.as_json(vars(latency)) if json else measured.latency_text(latency))


COMMANDS: list[click.Command] = [run, verify, bench]
