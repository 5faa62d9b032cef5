"""Tiny MNN models with the values that MNN 3.6.1 computed for them; see make_fixtures.py."""

import io
import json
import lzma
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from convtool.converters import read_model

ARCHIVE = Path(__file__).with_name("fixtures.npz.xz")


@dataclass
class Fixture:
    files: dict  # by suffix
    runs: list  # of inputs and outputs by name; the first has the shapes that the file stores

    def write(self, folder, name="model.mnn"):
        for suffix, data in self.files.items():
            (folder / f"{name}{suffix}").write_bytes(data)
        return folder / name

    def read(self, folder):
        return read_model(self.write(folder))


@cache
def load():
    arrays = np.load(io.BytesIO(lzma.decompress(ARCHIVE.read_bytes())))
    return {
        name: Fixture(
            {suffix: arrays[key].tobytes() for suffix, key in files.items()},
            [[{n: arrays[key] for n, key in side.items()} for side in run] for run in runs],
        )
        for name, (files, runs) in json.loads(arrays["index"].tobytes()).items()
    }


def save(fixtures):
    arrays = {}

    def put(values):
        key = str(len(arrays))
        arrays[key] = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else values
        return key

    index = {
        name: (
            {suffix: put(data) for suffix, data in fixture.files.items()},
            [[{n: put(v) for n, v in side.items()} for side in run] for run in fixture.runs],
        )
        for name, fixture in fixtures.items()
    }
    file = io.BytesIO()
    np.savez(file, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays)
    ARCHIVE.write_bytes(lzma.compress(file.getvalue(), preset=9))
