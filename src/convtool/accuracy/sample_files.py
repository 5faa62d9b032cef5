"""Reading sample inputs from .npz, .npy and Polygraphy's JSON. Never pickles."""

import base64
import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convtool.errors import InputError

SUFFIXES = (".npz", ".npy", ".json")
_DAMAGE = (
    *(ValueError, KeyError, TypeError, EOFError, MemoryError, OverflowError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
Arrays = Mapping[str, Any]


def read_samples(source: Any, names: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Each sample with a label for messages. `names` are the model's inputs."""
    if isinstance(source, Mapping | np.ndarray):
        source = [source]
    if not isinstance(source, str | Path):
        for number, sample in enumerate(source, 1):
            yield f"sample {number}", sample if isinstance(sample, Mapping) else {"arr_0": sample}
        return
    path = Path(source)
    files = _files_in(path) if path.is_dir() else [path]
    if len(files) > 1 and sorted(file.stem for file in files) == sorted(names):
        parts = {file.stem: _read_file(file)[0] for file in files}
        if all(list(arrays) == ["arr_0"] for arrays in parts.values()):  # a file for each input
            yield str(path), {name: arrays["arr_0"] for name, arrays in parts.items()}
            return
    for file in files:
        for sample in _read_file(file):
            yield str(file), sample


def _files_in(folder: Path) -> list[Path]:
    try:
        visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error
    files = [path for path in visible if path.suffix.lower() in SUFFIXES]
    if not files:
        raise InputError(f"{folder} holds no samples: there is no .npz, .npy or .json file in it")
    return files


def _read_file(path: Path) -> list[Arrays]:
    try:
        if path.suffix.lower() == ".json":
            return _read_json(path)
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [{"arr_0": loaded}]
        with loaded:
            return [dict(loaded)]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        cause = "it holds no plain arrays, and pickles are never loaded"
        cause = cause if "pickle" in str(error) else f"it is damaged or of another kind ({error})"
        raise InputError(f"cannot read samples from {path}: {cause}") from error


def _read_json(path: Path) -> list[Arrays]:
    # Polygraphy's own loader would hand tensors that the file marks as PyTorch's to torch.load.
    def decode(item: dict[str, Any]) -> Any:
        if not isinstance(item.get("array"), str):
            return item
        return np.load(io.BytesIO(base64.b64decode(item["array"])), allow_pickle=False)

    content = json.loads(path.read_bytes(), object_hook=decode)
    samples = content if isinstance(content, list) else [content]
    if not samples or not all(isinstance(sample, dict) for sample in samples):
        raise ValueError("expected a list of objects that map input names to arrays")
    return samples
