"""The record as JSON: the manifest beside an engine, and the report of one or more builds."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from convtool.errors import InputError
from convtool.files import reading, sha256
from convtool.record import Record
from convtool.report.outcome import Outcome
from convtool.report.revive import revive
from convtool.version import __version__

FORMAT_VERSION = 1
_HEAD = {"format_version": FORMAT_VERSION, "convtool": __version__}
_PER_LAYER = ("layers", "origins")  # long, free of floats, and left out of reports


def manifest_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def plain(value: Any) -> Any:
    """Values that strict JSON can hold: infinity and NaN become the texts that `float` reads."""
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    is_odd = isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_odd else value


def _overview(record: Record) -> dict[str, Any]:
    return plain({key: value for key, value in vars(record).items() if key not in _PER_LAYER})


def to_json(record: Record) -> str:
    content = _HEAD | _overview(record) | {key: getattr(record, key) for key in _PER_LAYER}
    return json.dumps(content, allow_nan=False, default=_shallow) + "\n"


def _shallow(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else value.tolist()


def report_json(outcomes: Sequence[Outcome]) -> str:
    targets = [
        {
            "name": outcome.name,
            "status": outcome.status,
            "exit_code": outcome.exit_code,
            "error": outcome.message or None,
            "output": outcome.output,
            "cached": outcome.cached,
            "seconds": outcome.seconds,
            "gates": outcome.verdicts,
            "record": outcome.record and _overview(outcome.record),
        }
        for outcome in outcomes
    ]
    passed = all(outcome.passed for outcome in outcomes)
    return json.dumps(plain(_HEAD | {"passed": passed, "targets": targets}), indent=2) + "\n"


def record_from(content: Mapping[str, Any]) -> Record:
    """The reverse of `to_json`. Raises TypeError or ValueError for other content."""
    return revive(Record, content)


def _refuse_newer(content: Mapping[str, Any], path: Path) -> None:
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, and convtool {__version__} "
            f"reads version {FORMAT_VERSION}: upgrade convtool"
        )


def read_manifest(engine: Path) -> dict[str, Any] | None:
    """The manifest as plain JSON values, if there is one that belongs to this very engine."""
    try:
        manifest = json.loads(manifest_path(engine).read_bytes())
        _refuse_newer(manifest, manifest_path(engine))
        return manifest if manifest["engine"]["sha256"] == sha256(engine) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_report(path: Path) -> dict[str | None, Record | None]:
    """The records in a report by their targets' names. A manifest's has the name None."""
    with reading(path):
        text = path.read_bytes()
    try:
        content = json.loads(text)
        _refuse_newer(content, path)
        if "targets" not in content:
            return {None: record_from(content)}
        return {t["name"]: t["record"] and record_from(t["record"]) for t in content["targets"]}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is no report or manifest of convtool, or is damaged") from error
