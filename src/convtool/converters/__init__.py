"""Readers: each format becomes the one graph."""

from pathlib import Path

from convtool.converters.onnx import read_onnx
from convtool.errors import InputError
from convtool.graph.model import Model


def read_model(path: Path) -> Model:
    try:
        return read_onnx(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
