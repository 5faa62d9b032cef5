"""Damages the fixtures at random. For a long run: python -m tests.converters.mnn.damage ROUNDS"""

import random
import sys
import tempfile
import traceback
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from convtool.converters import read_model
from convtool.converters.mnn import tables
from convtool.converters.mnn.flat import Buffer, Table
from convtool.errors import InputError, UnbuildableError
from convtool.graph.export import export
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from tests.converters.mnn import fixtures

WORDS = [0, 1, 2, 3, 4, 5, 8, 64, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 2, 2**32 - 5]


@cache
def numbers_in(data):
    """Where the layers' types, parameters, wiring and integer constants lie."""
    net = tables.Net(Buffer(file := np.frombuffer(data, np.uint8)))
    kinds = {kind.CODE: kind for kind in Table.__subclasses__() if kind.CODE}
    found = []
    for layer in net.layers:
        found += [layer, layer.child(2, kinds.get(layer.parameter_code, Table))]
        found += [found[-1].window, found[-1].encoding] if layer.has(tables.Convolution) else []
    places = []
    for table in found:
        for name, field in vars(type(table)).items():
            value = getattr(table, name) if isinstance(field, cached_property) else None
            if isinstance(value, list):
                start = data.find(np.array([len(value), *value], np.int32).tobytes())
                places += range(start + 4, start + 4 + 4 * len(value), 4)
            elif isinstance(value, np.ndarray) and value.dtype.kind in "iu" and len(value):
                start = value.ctypes.data - file.ctypes.data
                places += range(start, start + min(value.nbytes, 32), 4)
        fields = [table.raw.Pos + at for slot in range(17) if (at := table.offset(slot))]
        places += [at for at in fields if data[at + 1 : at + 4] in (bytes(3), b"\xff" * 3)]
    return places


def damaged(data, dice):
    """Mostly swaps one number for another, which leaves a file that still parses."""
    words, data = numbers_in(data), bytearray(data)
    for _ in range(dice.choice([1, 1, 1, 2, 4])):
        kind = dice.random()
        if kind < 0.8:
            at = dice.choice(words)
            word = dice.choice(WORDS) if kind < 0.65 else dice.randrange(160)
            data[at : at + 4] = word.to_bytes(4, "little")
        else:
            data[dice.randrange(len(data))] = dice.randrange(256) if kind < 0.9 else 0
    return bytes(data[: dice.randrange(len(data))] if dice.random() < 0.03 else data)


def try_damaged(seed, folder):
    """The exit code that the damaged model earns. Any exception from here is a fault."""
    dice = random.Random(seed)
    files = dice.choice(list(fixtures.load().values())).files
    path = fixtures.Fixture(files | {"": damaged(files[""], dice)}, []).write(folder)
    try:
        graph = read_model(path).graph
    except (InputError, UnbuildableError) as error:
        assert path.name in str(error)
        return error.exit_code
    export(graph)
    export(rewrite_exactly(graph, Schedule(Target())).graph)
    return 0


if __name__ == "__main__":
    seen = set()
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                try_damaged(seed, Path(scratch))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (place.filename, place.lineno) not in seen:
                    print(f"seed {seed}:", *traceback.format_exception(error, limit=-3), flush=True)
                seen.add((place.filename, place.lineno))
    raise SystemExit(bool(seen))
