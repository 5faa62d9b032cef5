"""Finished builds, keyed on the content of everything that affects an engine or its checks.

An entry is a folder that appears by one rename and is checked against its hashes when it is read,
so parallel jobs need no lock. Whatever goes wrong here costs a cold build and nothing more.
"""

import hashlib
import json
import mmap
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from convtool import version
from convtool.errors import InputError
from convtool.files import cache_folder, draft_in, sample_files, sha256, writing
from convtool.model_paths import ModelPaths
from convtool.options import Options, parse_size
from convtool.publication import remove, remove_abandoned
from convtool.record import Record
from convtool.report.manifest import record_from, to_json

DEFAULT_SIZE = "10GiB"
# Any other option is part of the key, so a new one is safe by default.
_BESIDE_THE_POINT = """cache timing_cache save_onnx report junit markdown max_engine_size
    max_latency baseline max_regression""".split()
_LIBRARIES = ("tensorrt", "onnx", "numpy", "ml_dtypes", "polygraphy", "cuda_", "nvidia_cuda_nvrtc")


def size_limit() -> int:
    try:
        return parse_size(os.environ.get("CONVTOOL_CACHE_SIZE") or DEFAULT_SIZE)
    except InputError as error:
        raise InputError(f"CONVTOOL_CACHE_SIZE: {error}") from None


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


@cache
def _own_source() -> str:
    package = Path(__file__).parent
    files = [f for f in sorted(package.rglob("*.*")) if f.suffix != ".pyc" and f.is_file()]
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.relative_to(package).as_posix().encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()


def _libraries() -> list[str]:
    """Their metadata folders carry their versions, and listing those imports nothing."""
    found = (info.name.lower() for folder in sys.path for info in Path(folder).glob("*-info"))
    return list(dict.fromkeys(sorted(name for name in found if name.startswith(_LIBRARIES))))


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class BuildCache:
    """The entries for one model with one set of options.

    Only reading a model tells which weight files it names. So each entry lists them, and its
    folder's name ends in their digest.
    """

    def __init__(
        self,
        model: ModelPaths,
        options: Options,
        written: Iterable[str],
        machine: Callable[[], object],
    ) -> None:
        """`written` are the options whose files this build writes rather than reads."""
        self._folder, self._limit = cache_folder("builds"), size_limit()
        self._model, self._weight_files = model, list[str]()
        self._hashes: dict[Path, str] = {}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        chosen = {k: v for k, v in vars(options).items() if k not in _BESIDE_THE_POINT}
        chosen |= dict.fromkeys(written, "written")
        self._key: str | None = None
        # What cannot be read is left to the build, which says what is wrong with it.
        unreadable = OSError, InputError, TypeError, ValueError, RuntimeError
        with suppress(*unreadable), ThreadPoolExecutor(1) as aside:
            if isinstance(options.inputs, Path):
                is_folder, files = options.inputs.is_dir(), sample_files(options.inputs)
                chosen["inputs"] = [(f.name if is_folder else f.suffix, f) for f in files]
            named = [(self._role(file), file) for file in model.files]
            content = aside.submit(self._content, [model.format, named, chosen])
            code = [version.__version__, _own_source(), _libraries(), repr(machine())]
            self._key = _digest([code, content.result()])

    def _role(self, file: Path) -> str:
        roles = {self._model.graph: "", self._model.weights: "/weights", self._model.config: "/yml"}
        return roles[file] if file in roles else os.path.relpath(file, self._model.graph.parent)

    def _content(self, value: Any) -> Any:
        """The value for JSON, with a digest in place of each file and array."""
        if isinstance(value, Path):
            if value not in self._hashes:
                if not value.is_file():  # a pipe can be read only once
                    raise OSError
                self._stamps[value] = _stamp(value)
                self._hashes[value] = sha256(value)
            return self._hashes[value]
        if isinstance(value, Mapping):
            return {str(name): self._content(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._content, value))
        if value is None or isinstance(value, str | int | float):
            return value
        import numpy as np

        array = np.asarray(value, order="C")
        data = array.reshape(-1).view(np.uint8).data  # refuses arrays of objects
        return [str(array.dtype), array.shape, hashlib.sha256(data).hexdigest()]

    def _entry(self, weight_files: Iterable[str]) -> Path:
        hashes = self._content({name: self._model.graph.parent / name for name in weight_files})
        return self._folder / f"{self._key}-{_digest(hashes)}"

    def was_read(self, files: Iterable[Path]) -> None:
        """Takes the files that reading the model has opened."""
        further = set(files) - set(self._model.files)
        try:
            self._weight_files = sorted(map(self._role, further))
            self._entry(self._weight_files)
        except (OSError, ValueError):
            self._key = None

    def find(self, roles: Iterable[str]) -> "Entry | None":
        """An entry that holds at least these files."""
        with suppress(OSError):
            for folder in self._folder.glob(f"{self._key}-*") if self._key else ():
                with suppress(OSError, ValueError, KeyError, TypeError):
                    entry = Entry(folder, self._model.graph.parent)
                    if folder == self._entry(entry.weight_names) and entry.hashes.keys() >= {
                        *roles
                    }:
                        return entry
        return None

    def store(self, record: Record, files: Mapping[str, Path]) -> None:
        """`files` are by role. Nothing is stored if an input has changed during the build."""
        draft = draft_in(self._folder)
        with suppress(OSError):
            is_current = all(_stamp(path) == stamp for path, stamp in self._stamps.items())
            size = sum(path.stat().st_size for path in files.values())
            if not (self._key and is_current and record.engine and size <= self._limit):
                return
            try:
                draft.mkdir(parents=True)
                (draft / "record").write_text(to_json(record))
                for role, path in files.items():
                    shutil.copyfile(path, draft / role)
                hashes = {f.name: sha256(f) for f in draft.iterdir() if f.name != "engine"}
                hashes["engine"] = record.engine.sha256
                index = {"weight_files": self._weight_files, "hashes": hashes}
                (draft / "index").write_text(json.dumps(index))
                remove(entry := self._entry(self._weight_files))  # damaged, or lacking a file
                draft.rename(entry)
            finally:
                remove(draft)
            self._trim()

    def _trim(self) -> None:
        """Removes the entries that have been unused for longest."""
        remove_abandoned(self._folder)
        total = 0
        for _, size, entry in sorted(entries(), reverse=True):
            total += size
            if total > self._limit:
                remove(entry)


def entries() -> list[tuple[int, int, Path]]:
    """Each entry's last use, size and folder."""
    found = []
    for entry in cache_folder("builds").glob("[0-9a-f]*-*"):
        with suppress(OSError):  # another job has just removed it
            size = sum(file.stat().st_size for file in entry.iterdir())
            found.append((entry.stat().st_mtime_ns, size, entry))
    return found


class Entry:
    def __init__(self, folder: Path, model_folder: Path) -> None:
        index = json.loads((folder / "index").read_bytes())
        self._folder = folder
        self.hashes: dict[str, str] = dict(index["hashes"])
        self.weight_names: list[str] = index["weight_files"]
        self.weight_files = [model_folder / name for name in self.weight_names]

    def restore(self, wanted: Mapping[str, Path], draft: Callable[[Path], Path]) -> Record | None:
        """Copies those of the wanted files that it has to their drafts; None if any is damaged."""
        try:
            text = (self._folder / "record").read_bytes()
            is_whole = hashlib.sha256(text).hexdigest() == self.hashes.get("record") and all(
                _copy(self._folder / role, draft(path)) == self.hashes[role]
                for role, path in wanted.items()
                if role in self.hashes
            )
        except (OSError, ValueError):  # gone, or empty
            is_whole = False
        if not is_whole:
            for path in wanted.values():
                remove(draft(path))
            return None
        with suppress(OSError):  # a read-only cache still serves
            os.utime(self._folder)
        return record_from(json.loads(text))


def _copy(source: Path, destination: Path) -> str:
    """Returns the hash of what was copied. An OSError is the source's fault."""
    with (
        source.open("rb") as original,
        mmap.mmap(original.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ThreadPoolExecutor(1) as aside,
    ):
        digest = aside.submit(lambda: hashlib.sha256(content).hexdigest())
        with writing(destination), destination.open("wb") as copy:
            copy.write(content)
        return digest.result()
