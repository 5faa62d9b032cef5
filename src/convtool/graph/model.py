"""A model as a reader returns it."""

from dataclasses import dataclass, field
from pathlib import Path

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
