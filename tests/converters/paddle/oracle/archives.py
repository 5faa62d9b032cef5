"""The archives in ../fixtures, which hold a folder for each case."""

import io
import lzma
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


def pack(folder, name):
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*")), key=lambda p: (p.name, p)):
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size = path.stat().st_size
            archive.addfile(entry, io.BytesIO(path.read_bytes()))
    packed = lzma.compress(tar.getvalue(), preset=9 | lzma.PRESET_EXTREME)
    (FIXTURES / f"{name}.tar.xz").write_bytes(packed)


def legacy_graphs(names, folder):
    """Unpacks these legacy cases, for another tool to rewrite."""
    with tarfile.open(FIXTURES / "legacy.tar.xz") as archive:
        wanted = [entry for entry in archive if entry.name.partition("-")[0] in names]
        archive.extractall(folder, wanted, filter="data")
    return sorted(folder.glob("*/model.pdmodel"))
