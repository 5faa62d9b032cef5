"""The files of one build, which take the place of the old ones together or not at all."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from convtool.errors import InputError, MachineError
from convtool.files import DRAFTS, draft_in, writing
from convtool.interrupts import uninterrupted

ABANDONED_SECONDS = 24 * 3600


class Publication:
    """Drafts lie beside their destinations, and take no room until they are written."""

    def __init__(self, main: Path, manifest: Path | None = None) -> None:
        self._main, self._manifest = main, manifest
        self._drafts: dict[Path, Path] = {}  # by destination
        self._folders: list[Path] = []

    def draft(self, path: Path) -> Path:
        if path not in self._drafts:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            self._drafts[path] = draft_in(path.parent)
        return self._drafts[path]

    @contextmanager
    def drafting(self, path: Path) -> Iterator[Path]:
        """For a file that needs its true name, because it may name others that lie beside it."""
        self._folders.append(folder := draft_in(path.parent))
        yield folder / path.name
        self._drafts |= {path.with_name(file.name): file for file in folder.iterdir()}

    @property
    def written(self) -> dict[Path, Path]:
        return {path: draft for path, draft in self._drafts.items() if draft.exists()}

    def commit(self) -> None:
        drafts = self.written
        with writing(self._main), _locked(self._main.parent), uninterrupted():
            for path in drafts.keys() - {self._main, self._manifest}:
                with writing(path):
                    drafts[path].replace(path)
            with _set_aside(self._manifest):  # not even a kill may leave it with the new engine
                drafts[self._main].replace(self._main)
            if self._manifest:
                drafts[self._manifest].replace(self._manifest)
        remove_abandoned(self._main.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        meant = {draft: path for path, draft in self._drafts.items()}
        meant |= {folder: folder.parent for folder in self._folders}
        with uninterrupted():
            for draft, path in meant.items():
                remove(draft)
                if isinstance(error, InputError | MachineError):  # nobody knows a draft's name
                    error.args = (str(error).replace(str(draft), str(path)),)


@contextmanager
def _set_aside(path: Path | None) -> Iterator[None]:
    """Removes the file, and puts it back if the block fails."""
    if path is None or not path.exists():
        yield
        return
    with writing(path):
        kept = path.replace(draft_in(path.parent))
    try:
        yield
    except OSError:
        kept.replace(path)
        raise
    kept.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two builds to one path take turns, and no lock file stays behind."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(folder / ".convtool.lock"):
            yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def remove_abandoned(folder: Path) -> None:
    """Only a process that was killed outright leaves a draft."""
    for draft in folder.glob(DRAFTS):
        with suppress(OSError):
            if time.time() - draft.stat().st_ctime > ABANDONED_SECONDS:
                remove(draft)
