"""The file in which tuning keeps its choices."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from convtool.errors import InputError
from convtool.files import reading, write_whole
from convtool.options import PRECISIONS

FORMAT_VERSION = 1
_REQUIRED = ("gpu", "runtime", "precision", "choices")


@dataclass
class Tuning:
    gpu: str
    runtime: str
    precision: str
    # Every rule that tuning may switch. One that a later release adds takes its default.
    choices: dict[str, int]
    default_ms: float = 0.0
    best_ms: float = 0.0
    trials: list[dict[str, Any]] = field(default_factory=list)  # for people; a replay ignores them


def write_tuning(path: Path, tuning: Tuning) -> None:
    content = {"format": "convtool-tuning", "format_version": FORMAT_VERSION} | asdict(tuning)
    write_whole(path, json.dumps(content, indent=1) + "\n")


def read_tuning(path: Path) -> Tuning:
    with reading(path):
        text = path.read_bytes()
    try:
        content = json.loads(text)
        if content["format"] != "convtool-tuning":
            raise ValueError("it is another kind of file")
        if not isinstance(content["format_version"], int):
            raise ValueError("its format_version is no number")
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer convtool: upgrade, or tune again")
        given = [f.name for f in fields(Tuning) if f.name in content or f.name in _REQUIRED]
        tuning = Tuning(**{name: content[name] for name in given})
        if not isinstance(tuning.choices, dict):
            raise ValueError("its choices must map each rewrite's name to a number")
        for name, choice in tuning.choices.items():
            if not isinstance(choice, int) or choice < 0:
                raise ValueError(f"the choice for {name} must be a whole number, 0 for off")
        if tuning.precision not in PRECISIONS:
            raise ValueError(f"'{tuning.precision}' is no precision")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is no tuning file: {cause}") from error
    return tuning
