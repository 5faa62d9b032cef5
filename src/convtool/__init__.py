"""Turns a model into a fused, mixed-precision, checked TensorRT engine."""

import importlib
from typing import TYPE_CHECKING, Any

from convtool.errors import ConvtoolError, GateError, InputError, MachineError, UnbuildableError
from convtool.version import __version__

if TYPE_CHECKING:
    from convtool.inspection import inspect
    from convtool.jobs import build, load, optimize
    from convtool.measure import bench, load_engine, run, verify
    from convtool.plugin_api import register_plugins
    from convtool.project import build_project

# Imported on first use, so that `convtool --help` loads nothing heavy.
_HOMES = {
    **dict.fromkeys(["build", "load", "optimize"], "jobs"),
    **dict.fromkeys(["bench", "load_engine", "run", "verify"], "measure"),
    "register_plugins": "plugin_api",
    "inspect": "inspection",
    "build_project": "project",
}
__all__ = [
    "ConvtoolError",
    "GateError",
    "InputError",
    "MachineError",
    "UnbuildableError",
    "__version__",
    "bench",
    "build",
    "build_project",
    "inspect",
    "load",
    "load_engine",
    "optimize",
    "register_plugins",
    "run",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'convtool' has no attribute '{name}'")
    return getattr(importlib.import_module(f"convtool.{_HOMES[name]}"), name)
