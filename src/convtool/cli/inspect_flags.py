"""What `inspect`, `run`, `verify` and `bench` share."""

from pathlib import Path

from convtool.cli.flags import flag, section
from convtool.errors import InputError

as_json = flag("--json", "Print JSON.")
adapting = section(
    "As in the build",
    flag(
        "--outputs NAMES",
        "The tensors at which the graph is cut, separated by commas.",
        multiple=True,
        callback=lambda ctx, param, texts: ",".join(texts) or None,
    ),
    flag("--pin NAME=VALUE", "An input that is made a constant. Repeatable.", multiple=True),
    flag("--pad-nms N", "The number of boxes that NMS is padded to."),
)


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    if output.is_dir():
        raise InputError(f"{output} is a folder: name a file")
    for source in filter(None, inputs):
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"writing {output} would overwrite the input {source}")
