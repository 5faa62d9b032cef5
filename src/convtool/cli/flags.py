"""The flags that stand for the fields of Options, which also reads and checks their text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from convtool.options import CALIBRATION_METHODS, PRECISIONS, RUNTIMES

# Whoever opens a file reports what is wrong with it; this type is for the shell's completion.
PATH = click.Path(path_type=Path, readable=False)


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *args: Any, section: str = "Options", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


def flag(names: str, help: str, **settings: Any) -> Callable:
    """`names` is written as in the help: `-o --output FILE`. A flag that is not given is None."""
    declarations = [word for word in names.split() if word.startswith("-")]
    metavar = next((word for word in names.split() if not word.startswith("-")), None)
    if metavar in ("FILE", "PATH"):
        settings["type"] = PATH
    elif metavar is None and declarations[0].startswith("--no-"):
        settings |= {"is_flag": True, "callback": lambda ctx, param, off: False if off else None}
        declarations.append(declarations[0].removeprefix("--no-"))
    elif metavar is None and "type" not in settings:
        settings |= {"is_flag": True, "callback": lambda ctx, param, on: on or None}
    settings.setdefault("callback", lambda ctx, param, value: None if value == () else value)
    return click.option(*declarations, cls=Flag, metavar=metavar, help=help, **settings)


def section(heading: str, *flags: Callable) -> Callable:
    def decorate(command: Any) -> Any:
        for add in reversed(flags):
            add(command).__click_params__[-1].section = heading
        return command

    return decorate


def _choice(names: Sequence[str]) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


_LIST = {"multiple": True, "callback": lambda ctx, param, texts: ",".join(texts) or None}

shape = flag(
    "--shape NAME=SHAPE",
    "An input's shape, 1x3x224x224, or its range, MIN:OPT:MAX. Repeatable.",
    multiple=True,
)
inputs = flag("--inputs PATH", "Real samples: .npz, .npy, Polygraphy's JSON, or a folder of them.")
precision = flag(
    "--precision",
    "auto, the default, is fp16 where --inputs prove it within tolerance, else fp32.",
    type=_choice(PRECISIONS),
)
tolerance = flag("--tolerance T", "The relative L2 error allowed. Default: 0.01; 0.05 for 8 bits.")
runtime = flag("--runtime", "Default: tensorrt if it is installed.", type=_choice(RUNTIMES))

_SECTIONS = [
    section(
        "The model",
        shape,
        inputs,
        flag("--outputs NAMES", "Cut the graph at these tensors, separated by commas.", **_LIST),
        flag(
            "--pin NAME=VALUE",
            "Make an input a constant: a number, a list or a .npy file. Repeatable.",
            multiple=True,
        ),
        flag("--pad-nms N", "Give NMS a result of fixed size, padded to N boxes."),
        flag("--allow-io-cast", "Let inputs and outputs change to a type that an engine takes."),
    ),
    section(
        "Precision",
        precision,
        tolerance,
        flag("--no-verify", "Skip every comparison with the model."),
        flag("--calibration FILE", "8-bit ranges: read if the file exists, else written."),
        flag("--calibration-method", "Default: auto.", type=_choice(CALIBRATION_METHODS)),
        flag("--no-tf32", "Keep fp32 layers from rounding to TF32."),
    ),
    section(
        "The builder",
        runtime,
        flag("--target GPUS", "The GPUs to build for, such as sm86,sm89 or current.", **_LIST),
        flag("--workspace SIZE", "The most scratch memory that a layer may use, such as 2GiB."),
        flag("--opt-level N", "TensorRT's optimization level, 0 to 5."),
        flag("--plugins NAMES", "Build these layers as plugins: gelu, prelu.", **_LIST),
        flag("--plugins-fp32", "Run the plugins in fp32, whatever the precision around them."),
        flag("--tune", "Time candidates on this GPU and keep the fastest."),
        flag("--tune-time SECONDS", "The time that --tune may take. Default: 300."),
        flag("--tuning FILE", "Choices to replay; with --tune, where they are written."),
        flag("--timing-cache FILE", "TensorRT's timing cache, read and updated."),
        flag("--no-cache", "Neither read nor fill the build cache."),
        flag("--save-onnx FILE", "Also write the graph that was built."),
    ),
    section(
        "Gates and reports",
        flag("--max-engine-size SIZE", "Fail if the engine is larger, such as 50MB."),
        flag("--max-latency MS", "Fail if the median latency on this GPU is higher."),
        flag("--baseline FILE", "Fail on a regression against this earlier report."),
        flag("--max-regression PERCENT", "The growth that --baseline allows. Default: 5."),
        flag("--report FILE", "Write the results as JSON."),
        flag("--junit FILE", "Write the gates as JUnit XML."),
        flag("--markdown FILE", "Write a summary as Markdown."),
    ),
]


def build_options(command: Callable) -> Callable:
    for add in reversed(_SECTIONS):
        command = add(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
