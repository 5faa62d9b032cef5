"""The record as JSON: the manifest beside an engine."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from convtool.files import sha256
from convtool.record import Record
from convtool.version import __version__

FORMAT_VERSION = 1


def manifest_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def to_json(record: Record) -> str:
    head = {"format_version": FORMAT_VERSION, "convtool": __version__}
    return json.dumps(head | dataclasses.asdict(record))


def read_manifest(engine: Path) -> dict[str, Any] | None:
    """The manifest as plain JSON values, if there is one that belongs to this very engine."""
    try:
        manifest = json.loads(manifest_path(engine).read_bytes())
        return manifest if manifest["engine"]["sha256"] == sha256(engine) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
