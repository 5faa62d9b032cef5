"""Listings from what was written earlier: a build's record, or the JSON of `inspect`."""

import json
from pathlib import Path
from typing import Any

from convtool.errors import InputError
from convtool.record import Record
from convtool.report import listing, manifest
from convtool.report.listing import BUILT, Listing, Row
from convtool.report.revive import revive


def listing_of(record: Record, path: str, view: str) -> Listing:
    withdrawn = [
        f"The rule {rule} was withdrawn: it changed the result." for rule in record.withdrawn
    ]
    return Listing(
        path,
        view,
        record.inputs,
        record.outputs,
        list(map(Row.of, record.layers)),
        checks=record.checks,
        engine=record.engine,
        latency=record.latency,
        notes=[*record.notes, *withdrawn],
    )


def record_in(content: Any, path: Path) -> Record:
    return _revived(Record, content, path, manifest.FORMAT_VERSION)


def read_stored(path: Path) -> Listing:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or damaged: {error}") from error
    if not isinstance(content, dict) or "layers" not in content:
        raise InputError(f"{path} lists no layers: inspect a model, an engine or its manifest")
    if "view" in content:
        return _revived(Listing, content, path, listing.FORMAT_VERSION)
    return listing_of(record_in(content, path), str(path), BUILT)


def _revived(kind: type, content: Any, path: Path, newest: int) -> Any:
    try:
        if (version := content["format_version"]) > newest:
            raise InputError(
                f"{path} has format version {version}, and this convtool reads version {newest}: "
                "upgrade convtool"
            )
        return revive(kind, content)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
