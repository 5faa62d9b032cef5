"""Writing files so that they appear whole or not at all, and never over an input."""

import errno
import hashlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from convtool.errors import InputError, MachineError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DRAFTS = ".convtool-*.part"


def cache_folder(name: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - Path's raises for a user with no home
    return Path(home) / "convtool" / name


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        kind = MachineError if error.errno in NO_ROOM else InputError
        raise kind(f"cannot write {path}: {error.strerror or error}") from error


def draft_in(folder: Path) -> Path:
    return folder / DRAFTS.replace("*", secrets.token_hex(6))


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` once the block has succeeded."""
    draft = draft_in(path.parent)
    with writing(path):
        _refuse_special(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def _refuse_special(path: Path) -> None:
    """A draft would take the very place of a device or a pipe."""
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"cannot write {path}: it is a folder; name a file")
        if not stat.S_ISREG(mode) or path.parent.resolve() == Path("/dev"):
            raise InputError(f"cannot write {path}: it is no regular file")


def check_writable(path: Path) -> None:
    """Finds out now what writing `path` would find out later, and leaves nothing behind."""
    with writing(path):
        _refuse_special(path)
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


def _identity(path: Path) -> object:
    try:
        status = os.stat(os.path.realpath(path))  # noqa: PTH116 - Path.resolve raises on a loop
        return status.st_dev, status.st_ino
    except OSError:
        return os.path.normcase(os.path.realpath(path))


def refuse_clashes(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """No output may be an input or another output, under whatever name."""
    taken = {_identity(path): f"the input {path}" for path in inputs}
    written = list(outputs)
    for path in written:
        if (key := _identity(path)) in taken:
            raise InputError(f"cannot write {path}: it would overwrite {taken[key]}")
        taken[key] = f"another output, {path}"
    for path in written:
        for folder in path.parents:
            if not os.path.isdir(folder) and _identity(folder) in taken:  # noqa: PTH112 - never raises
                raise InputError(f"cannot write {path}: its folder is {taken[_identity(folder)]}")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """For use before the long work."""
    written = list(outputs)
    refuse_clashes(written, inputs)
    for path in written:
        check_writable(path)


def sample_files(path: Path) -> list[Path]:
    """The file itself, or a folder's samples. What a build left beside them is no sample."""
    with reading(path):
        if not path.is_dir():
            return [path]
        return [
            file
            for file in sorted(path.iterdir())
            if file.suffix.lower() in (".npz", ".npy", ".json")
            and not file.name.startswith(".")
            and not file.name.lower().endswith((".engine.json", ".plan.json", ".tuning.json"))
        ]
