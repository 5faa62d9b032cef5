"""Damages the fixtures at random. For a long run: python -m tests.converters.mnn.damage ROUNDS"""

import random
import sys
import tempfile
import traceback
from pathlib import Path

from convtool.converters import read_model
from convtool.errors import InputError, UnbuildableError
from convtool.graph.export import export
from convtool.passes.exact import rewrite_exactly
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from tests.converters.mnn import fixtures

WORDS = [0, 1, 2, 3, 4, 5, 8, 64, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 2, 2**32 - 5]


def damaged(data, dice):
    """Mostly swaps one small number for another, which leaves a file that still parses."""
    data = bytearray(data)
    words = [at for at in range(0, len(data) - 3, 4) if not any(data[at + 1 : at + 4])]
    for _ in range(dice.choice([1, 1, 2, 4])):
        kind = dice.random()
        if kind < 0.6 and words:
            at = dice.choice(words)
            word = dice.choice(WORDS) if kind < 0.45 else dice.randrange(160)
            data[at : at + 4] = word.to_bytes(4, "little")
        else:
            data[dice.randrange(len(data))] = dice.randrange(256) if kind < 0.8 else 0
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
