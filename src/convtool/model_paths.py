"""Finding a model's format and files from its folder or any one of them. Imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

from convtool.errors import InputError

_CHECKPOINTS = (".pdparams", ".pdopt", ".pdema", ".pdstates")
_PADDLE_SUFFIXES = (".pdiparams.info", ".pdiparams", ".pdmodel", ".json")
_OLD_GRAPHS, _OLD_WEIGHTS = ("__model__", "model"), ("__params__", "params")
_CONFIGS = ("inference.yml", "inference.yaml")
_STOCK_NAMES = ("inference", *_OLD_GRAPHS)
_PRODUCTS = (".engine", ".plan", ".onnx", ".json", ".html", ".xml", ".part")


@dataclass(frozen=True)
class ModelPaths:
    format: str  # "ONNX", "Paddle" or "MNN"
    graph: Path
    weights: Path | None = None  # one file that holds them all; the ONNX graph names its own
    config: Path | None = None  # inference.yml

    @property
    def name(self) -> str:
        """What to call the engine: Paddle's stock file names say less than their folder's."""
        is_stock = self.format == "Paddle" and self.graph.stem.lower() in _STOCK_NAMES
        return (is_stock and self.graph.parent.resolve().name) or self.graph.stem

    @property
    def files(self) -> list[Path]:
        """All that a reader may open, an ONNX file's external data aside."""
        files = [self.graph, self.weights, self.config]
        if self.weights is None and self.graph.name.lower() in _OLD_GRAPHS:  # a file per weight
            nearby = sorted(self.graph.parent.rglob("*"))
            files += [p for p in nearby if p.is_file() and p.suffix.lower() not in _PRODUCTS]
        return [path for path in dict.fromkeys(files) if path]


def locate(path: Path) -> ModelPaths:
    """Takes a model's folder or any of its files. A file of no known kind counts as ONNX."""
    try:
        path.stat()
        return _in_folder(path) if path.is_dir() else _around_file(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _beside(path: Path, *names: str) -> Path | None:
    """The first of `names` in the file's folder, in whichever case it is spelled."""
    present = {entry.name: entry for entry in sorted(path.parent.iterdir()) if not entry.is_dir()}
    folded = {name.lower(): entry for name, entry in present.items()}
    return next(filter(None, (present.get(n) or folded.get(n.lower()) for n in names)), None)


def _around_file(path: Path) -> ModelPaths:
    name = path.name.lower()
    if name.endswith(".onnx"):
        return ModelPaths("ONNX", path)
    if name.endswith(".mnn"):
        return ModelPaths("MNN", path, _beside(path, f"{path.name}.weight"))
    if name.endswith(".mnn.weight"):
        return _around_file(_graph_for(path, path.stem))
    if name.endswith(_CHECKPOINTS):
        raise InputError(
            f"{path} is a pickled training checkpoint, which has no graph and which convtool never "
            "opens: export the model with paddle.jit.save, or its project's tools/export_model.py"
        )

    if name.endswith(".nb"):
        raise InputError(
            f"{path} is compiled for one Paddle-Lite target: use the model that it was made from, "
            "or run paddle_lite_opt with --optimize_out_type=protobuf"
        )
    if name == "config.json" and not _is_pir_graph(path):  # model hubs add one
        return _in_folder(path.parent)
    if suffix := next((s for s in _PADDLE_SUFFIXES if name.endswith(s)), None):
        stem = path.name[: -len(suffix)]
        if "pdiparams" in suffix:
            path = _graph_for(path, f"{stem}.json", f"{stem}.pdmodel", "__model__")
        weights = _beside(path, f"{stem}.pdiparams")
        return ModelPaths("Paddle", path, weights, _beside(path, *_CONFIGS))
    if name in _OLD_WEIGHTS:
        return _around_file(_graph_for(path, *_OLD_GRAPHS))
    if name == "__model__" or (name == "model" and _beside(path, *_OLD_WEIGHTS)):
        return ModelPaths("Paddle", path, _beside(path, *_OLD_WEIGHTS), _beside(path, *_CONFIGS))
    if name.endswith((".yml", ".yaml")) or (path.parent / "__model__").is_file():
        return _in_folder(path.parent)
    return ModelPaths("ONNX", path)


def _graph_for(weights: Path, *names: str) -> Path:
    if graph := _beside(weights, *names):
        return graph
    raise InputError(f"{weights} holds weights only, and its graph {' or '.join(names)} is missing")


def _in_folder(folder: Path) -> ModelPaths:
    files = [path for path in sorted(folder.iterdir()) if path.is_file()]
    # Of a model that is there in both formats, the later entry, PIR, wins.
    paddle = {
        path.stem.lower(): path
        for is_graph in (_is_legacy_graph, _is_pir_graph)
        for path in filter(is_graph, files)
    }
    graphs = list(paddle.values()) or [p for p in files if p.suffix.lower() in (".onnx", ".mnn")]
    if len(graphs) == 1:
        return _around_file(graphs[0])
    if graphs:
        names = ", ".join(path.name for path in graphs)
        raise InputError(f"{folder} holds several models, so name one of them: {names}")
    for path in files:
        if path.suffix.lower() in (".pdiparams", ".nb", *_CHECKPOINTS):
            return _around_file(path)  # which says what is wrong with it
    raise InputError(f"{folder} holds no ONNX, Paddle or MNN model")


def _is_legacy_graph(path: Path) -> bool:
    if path.name.lower() == "model":
        return _beside(path, *_OLD_WEIGHTS) is not None
    return path.suffix.lower() == ".pdmodel" or path.name.lower() == "__model__"


def _is_pir_graph(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256)
