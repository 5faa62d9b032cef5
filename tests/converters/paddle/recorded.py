"""The models that real Paddle exported, and what it computed for them. See oracle/."""

import tarfile
from functools import cache
from pathlib import Path

import numpy as np

from convtool.accuracy.error import relative_error

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = ["legacy", "pir1", "pir4", "translated", "lite"]


@cache
def archive(kind):
    with tarfile.open(FIXTURES / f"{kind}.tar.xz") as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar}


def cases(*kinds):
    """Each is written `format/case-variant`."""
    return [
        f"{kind}/{name.removesuffix('/values.npys')}"
        for kind in kinds or FORMATS
        for name in archive(kind)
        if name.endswith("/values.npys")
    ]


def unpack(case, folder):
    kind, _, name = case.partition("/")
    folder.mkdir(exist_ok=True)
    for path, content in archive(kind).items():
        if path.startswith(f"{name}/"):
            (folder / Path(path).name).write_bytes(content)
    return folder


def values(folder, name="values.npys"):
    """The inputs by name, and the outputs."""
    arrays = []
    with (folder / name).open("rb") as file:
        while file.peek(1):
            arrays.append(np.load(file))
    names, *rest = arrays
    return dict(zip(names.tolist(), rest, strict=False)), rest[len(names) :]


def assert_match(actual, expected, tolerance=1e-5):
    faults = [
        f"output {index}:\n{ours!r}\nbut Paddle gives\n{theirs!r}"
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True))
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape)
        or not relative_error(ours, theirs) <= tolerance
    ]
    assert not faults, "\n".join(faults)
