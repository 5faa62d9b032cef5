"""Opening the files of a model, which may come from anyone."""

import os
from pathlib import Path, PureWindowsPath

import numpy as np

from convtool.errors import InputError

_LFS = b"version https://git-lfs"
_LEAST_MAPPED = 2**20  # each map holds a file descriptor, and a model may have a file per weight
_IMPOSTORS: list[tuple[bytes | tuple[bytes, ...], str]] = [
    (_LFS, "is a Git LFS pointer: fetch the real file with `git lfs pull`"),
    ((b"<!doctype", b"<html", b"<?xml"), "is a web page: download the raw file instead"),
    (b"pk\x03\x04", "is a zip archive or a PyTorch checkpoint: unpack it, or export it to ONNX"),
    (
        (b"\x80\x02", b"\x80\x03", b"\x80\x04\x95", b"\x80\x05\x95"),
        "is a pickled checkpoint, which convtool never opens: export the model for inference",
    ),
    (b"\x1f\x8b", "is a gzip archive: unpack it first"),
]


def refuse_impostor(path: Path) -> None:
    """Names the cause if the file is something that people often mistake for a model."""
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise InputError(f"{path} is empty")
    for marks, cause in _IMPOSTORS:
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(marks):
            raise InputError(f"{path} {cause}")


def refuse_pointer(weights: Path) -> None:
    """Raw weights may start with any bytes, but not with all of these."""
    with weights.open("rb") as file:
        if file.read(len(_LFS)) == _LFS:
            refuse_impostor(weights)


def companion(model: Path, location: str) -> Path:
    """The file that a model names, provided that it lies in the model's folder.

    A link may also lead to where the model's own link leads, as in a Hugging Face cache.
    """
    path = model.parent / location.replace("\\", "/")
    escapes = PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts
    folders = [model.parent.resolve(), model.resolve().parent]
    target = None if escapes or "\0" in location else Path(os.path.realpath(path))
    if target is None or not any(map(target.is_relative_to, folders)):
        raise InputError(f"{model} takes weights from '{location}', which is outside its folder")
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on an overlong name
        raise InputError(f"{model} needs the weights file {path}, which is missing")
    return path


def mapped(path: Path) -> np.ndarray:
    """The file's bytes, read from disk only where they are used."""
    if path.stat().st_size < _LEAST_MAPPED:
        return np.frombuffer(path.read_bytes(), np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))
