"""Writing files so that they appear whole or not at all."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convtool.errors import InputError, MachineError


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convtool" / name


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        no_room = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        kind = MachineError if no_room else InputError
        raise kind(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` once the block has succeeded."""
    draft = path.parent / f".convtool-{secrets.token_hex(6)}.part"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
