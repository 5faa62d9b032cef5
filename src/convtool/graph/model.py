"""A model as a reader returns it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convtool.graph.ir import Graph
from convtool.options import Profile


@dataclass
class Model:
    graph: Graph
    path: Path
    format: str  # "ONNX", "Paddle" or "MNN"
    files: list[Path]  # every file that was read, `path` among them
    shape_hints: Profile = field(default_factory=dict)  # from files shipped with the model
    notes: list[str] = field(default_factory=list)  # for the summary
    # Where the file's sizes are only defaults: makes a new graph for the shapes that --shape gives.
    resized: Callable[[Mapping[str, Any]], Graph] | None = None
