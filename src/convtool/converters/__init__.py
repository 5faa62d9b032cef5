"""Readers: each format becomes the one graph."""

from importlib import import_module
from pathlib import Path

from convtool.errors import InputError
from convtool.graph.model import Model
from convtool.model_paths import locate


def read_model(path: Path) -> Model:
    """Takes a model's folder or any of its files, and imports only the reader that it needs."""
    paths = locate(path)
    name = paths.format.lower()
    read = getattr(import_module(f"{__name__}.{name}"), f"read_{name}")
    try:
        return read(paths.graph)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
