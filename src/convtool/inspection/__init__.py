"""Looks into a model or an engine."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from convtool.errors import InputError
from convtool.options import Options
from convtool.report.listing import Listing

if TYPE_CHECKING:
    from convtool.graph.model import Model

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


def inspect(
    path: "Model | str | Path",
    *,
    optimized: bool = False,
    support: bool = True,
    timing: bool = True,
    digests: bool = False,
    **options: Any,
) -> Listing:
    """The layers of a model, an engine, a manifest or a saved listing. Takes `build`'s options.

    `optimized` gives the graph that `build` would build. `support` asks the runtime about each
    layer as read. `timing` runs an engine. `digests` reads the weights, so that a diff sees them.
    """
    chosen = Options.of(options)
    source = opened(path)
    if not isinstance(source, Path):
        from convtool.inspection import models

        if optimized:
            return models.optimized(source, chosen, digests)
        return models.as_read(source, chosen, support, digests)
    if _kind(source) == "stored":
        from convtool.inspection.stored import read_stored

        return read_stored(source)
    from convtool.inspection.engines import inspect_engine

    return inspect_engine(source, chosen, timing)


def opened(path: "Model | str | Path") -> "Model | Path":
    """The model, or the path of a file that holds something else."""
    if not isinstance(path, str | Path):
        return path
    if _kind(Path(path)) != "model":
        return Path(path)
    from convtool.converters import read_model

    return read_model(Path(path))


def _kind(path: Path) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(256)
    except OSError:
        return "model"  # a folder or a stem; otherwise the reader names the cause
    if head[1:4] == b"trt":
        return "engine"
    if path.suffix.lower() in ENGINE_SUFFIXES:
        raise InputError(f"{path} is no TensorRT engine")
    # Paddle's models are JSON too. The zeros are those of UTF-16, which PowerShell's `>` writes.
    return "stored" if b'"format_version"' in head.replace(b"\0", b"") else "model"
