"""Reads convtool.toml."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from convtool.errors import InputError
from convtool.files import reading
from convtool.job import Job
from convtool.options import PATHS, Options, as_path, refuse_unknown
from convtool.report.writing import REPORTS

FILE_NAME = "convtool.toml"
FORMAT_VERSION = 1
_NEGATED = ("no-verify", "no-tf32", "no-cache")
_OPTIONS = [option.name.replace("_", "-") for option in fields(Options)]
_TARGET_KEYS = ["model", "output", "runner", *_OPTIONS, *_NEGATED]
_BACKSLASHES = "write a path with / or in single quotes, since \\ in double quotes is an escape"


@dataclass
class Project:
    path: Path
    jobs: list[Job]
    reports: Options  # only the reports' paths are set
    runners: dict[str, Any]  # by target; convtool only passes them on to a CI matrix

    def select(self, names: Sequence[str]) -> list[Job]:
        refuse_unknown(names, [job.name for job in self.jobs], "target")
        return [job for job in self.jobs if not names or job.name in names]

    def listing(self, names: Sequence[str] = ()) -> list[dict[str, Any]]:
        return [
            {
                "name": job.name,
                "model": str(job.model),
                "output": str(job.output),
                "precision": job.options.precision,
                "runtime": job.options.runtime,
                "target": list(job.options.target),
                "runner": self.runners[job.name],
            }
            for job in self.select(names)
        ]


def read_project(path: Path, overrides: Mapping[str, Any]) -> Project:
    """`overrides` are options that win over the file's, with paths from the working directory."""
    checked = Options.of(overrides)
    given = {name: getattr(checked, name) for name, value in overrides.items() if value is not None}
    with reading(path):
        path = path / FILE_NAME if path.is_dir() else path
    with reading(path):
        data = path.read_bytes()
    try:
        return _project(path, _parse(data), given)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(data: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise InputError("it is not in UTF-8: save it in that encoding") from None
    except (ValueError, RecursionError) as error:
        hint = f"; {_BACKSLASHES}" if re.search("[Ee]scaped|hex", str(error)) else ""
        raise InputError(f"it is no valid TOML: {error}{hint}") from None


def _project(path: Path, content: dict[str, Any], given: dict[str, Any]) -> Project:
    if str(version := content.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise InputError(
            f"it has version {version!r}, and this convtool reads version {FORMAT_VERSION}: "
            "a newer file needs a newer convtool"
        )
    for key in content.keys() & {*_TARGET_KEYS} - {*REPORTS, "target"}:
        raise InputError(f"'{key}' belongs under [defaults] or [targets.NAME]")
    refuse_unknown(content, ["version", "defaults", "targets", *REPORTS], "key")
    targets = content.get("targets")
    if not targets or not isinstance(targets, dict):
        raise InputError("it has no targets: add a table [targets.NAME] with a `model`")
    reports = {key: _path(path.parent, content[key]) for key in REPORTS if key in content}
    reports |= {key: given.pop(key) for key in REPORTS if key in given}
    project = Project(path, [], Options.of(reports), {})
    place = "[defaults]"
    try:
        defaults = _settings(content.get("defaults", {}), path.parent)
        for name, table in targets.items():
            place = f"[targets.{name}]"
            settings = defaults | _settings(table, path.parent) | given
            project.runners[name] = settings.pop("runner", None)
            project.jobs.append(_job(name, settings, path.parent))
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix('--')}") from None
    return project


def _job(name: str, settings: dict[str, Any], folder: Path) -> Job:
    if not re.fullmatch(r"\w[\w .+@-]*", name):
        raise InputError("a target's name holds letters, digits, spaces and . + @ - _ only")
    if "model" not in settings:
        raise InputError("it has no `model`")
    model, output = settings.pop("model"), settings.pop("output", folder / f"{name}.engine")
    return Job(model, output, Options.of(settings), name, in_project=True)


def _settings(table: Any, folder: Path) -> dict[str, Any]:
    """One table's values, checked, and named as the fields of Options."""
    if not isinstance(table, dict):
        raise InputError("it must be a table of settings")
    settings: dict[str, Any] = {}
    for spelling, value in table.items():
        key = spelling.replace("_", "-")
        refuse_unknown([key if key in _TARGET_KEYS else spelling], _TARGET_KEYS, "key")
        if key in REPORTS:
            raise InputError(f"'{key}' covers all targets, so it belongs at the top of the file")
        if key in _NEGATED:
            key, value = key.removeprefix("no-"), not value if isinstance(value, bool) else value
        name = key.replace("-", "_")
        if name in settings:
            raise InputError(f"'{key}' is set twice")
        settings[name] = (
            _path(folder, value) if name in (*PATHS, "model", "output", "inputs") else value
        )
    runner = settings.get("runner", "")
    if not all(
        isinstance(label, str) for label in (runner if isinstance(runner, list) else [runner])
    ):
        raise InputError("runner: it must be a label or a list of labels")
    for name in settings.keys() & {"shape", "pin"}:
        if isinstance(settings[name], dict) and dict in map(type, settings[name].values()):
            raise InputError(f'{name}: put an input\'s name in quotes if it holds a dot: "input.1"')
    options = Options.of({k: v for k, v in settings.items() if k not in _TARGET_KEYS[:3]})
    if "pin" in settings:
        pins = options.pin.items()
        settings["pin"] = {k: _path(folder, str(v)) if isinstance(v, Path) else v for k, v in pins}
    return settings


def _path(folder: Path, text: Any) -> Path:
    """A file that was written on Windows works elsewhere too."""
    if isinstance(text, str) and re.search(r"[\b\t\n\f\r]", text):
        raise InputError(f"{text!r} holds a control character: {_BACKSLASHES}")
    return folder / as_path(text.replace("\\", "/") if isinstance(text, str) else text)
