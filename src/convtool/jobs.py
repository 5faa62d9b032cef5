"""The jobs behind `build` and `optimize`: run the pipeline, apply the gates, publish the files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from convtool import gates
from convtool.engine.plugins import worker_environment
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.files import staged, write_whole
from convtool.options import Options
from convtool.progress import Listener, Progress
from convtool.record import Record
from convtool.report.manifest import manifest_path, to_json

if TYPE_CHECKING:
    from convtool.graph.model import Model


def load(path: str | Path) -> "Model":
    """Reads a model, for use in several builds."""
    from convtool.converters import read_model

    return read_model(Path(path))


def _as_model(model: "Model | str | Path") -> "Model":
    return load(model) if isinstance(model, str | Path) else model


def optimize(
    model: "Model | str | Path",
    output: str | Path,
    *,
    on_progress: Listener | None = None,
    **options: Any,
) -> Record:
    """Writes the graph that `build` would build, as standard ONNX."""
    from convtool import pipeline

    chosen = Options.of(options)
    with Worker(choose_runtime(chosen.runtime)) as worker:
        result = pipeline.optimize(_as_model(model), chosen, worker, Progress(on_progress))
    gates.enforce(result.record)
    result.exported.save(Path(output))
    return result.record


def build(
    model: "Model | str | Path",
    output: str | Path | None = None,
    *,
    on_progress: Listener | None = None,
    **options: Any,
) -> Record:
    """Writes an engine, and its manifest beside it. The options are the command line's flags."""
    chosen = Options.of(options)
    runtime = choose_runtime(chosen.runtime)
    runtime.require()
    with Worker(runtime, worker_environment(runtime) if chosen.plugins else None) as worker:
        worker.start()
        from convtool import pipeline  # while the worker loads TensorRT

        model = _as_model(model)
        engine = Path(output or model.path.with_suffix(".engine").name)
        with staged(engine) as plan:
            result = pipeline.build(model, chosen, worker, Progress(on_progress), plan)
            gates.enforce(result.record)
            if chosen.save_onnx:
                result.exported.save(Path(chosen.save_onnx))
            write_whole(manifest_path(engine), to_json(result.record))
    return result.record
