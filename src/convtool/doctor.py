"""Finds out what this machine can do, by building and running a tiny engine."""

import platform
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx.parser

from convtool import cache, jobs, measure
from convtool.engine import cuda
from convtool.engine.runtime import BY_NAME, Runtime, choose_runtime
from convtool.errors import ConvtoolError
from convtool.files import cache_folder, check_writable
from convtool.options import format_size
from convtool.version import __version__

_PROBE = """<ir_version: 8, opset_import: ["": 17]>
probe (float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }"""


@dataclass
class Finding:
    subject: str
    ok: bool
    detail: str


def examine(runtime_name: str | None = None) -> list[Finding]:
    runtime, gpu = choose_runtime(runtime_name), cuda.find_gpu()
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    no_driver = "none answers; install NVIDIA's, and give a container `--gpus all`"
    return [
        Finding("convtool", True, f"{__version__} on {system}"),
        _runtime(runtime),
        Finding("GPU", bool(gpu), f"{gpu.name} ({gpu.architecture})" if gpu else "none was found"),
        Finding("driver", bool(gpu), f"supports CUDA {gpu.driver}" if gpu else no_driver),
        *_trial(runtime),
        _cache(),
    ]


def _runtime(runtime: Runtime) -> Finding:
    other = next(known for known in BY_NAME.values() if known != runtime)
    state = "" if runtime.is_installed else f": run `{runtime.install}`"
    also = f"; --runtime {other.name} chooses {other.title}" if other.is_installed else ""
    return Finding("runtime", runtime.is_installed, f"{runtime.title}{state}{also}")


def _trial(runtime: Runtime) -> list[Finding]:
    with tempfile.TemporaryDirectory(prefix="convtool-") as folder:
        model, plan = Path(folder, "probe.onnx"), Path(folder, "probe.engine")
        onnx.save(onnx.parser.parse_model(_PROBE), model)
        try:
            engine = jobs.build(model, plan, runtime=runtime.name, verify=False, cache=False).engine
        except ConvtoolError as error:
            return [Finding("building", False, str(error))]
        assert engine
        version = f"{runtime.title} {engine.runtime_version}"
        built = Finding("building", True, f"{version} builds for {engine.gpus}")
        if cuda.find_gpu() is None:
            needs = "run, verify, bench, --tune and latency gates need a GPU"
            return [built, Finding("running", False, needs)]
        try:
            result = measure.run(plan, {"x": np.array([[-1.0, 2.0]])})[0]["y"].tolist()
        except ConvtoolError as error:
            why = str(error).replace(str(plan), "a test engine")
            return [built, Finding("running", False, why)]
        return [built, Finding("running", result == [[0, 2]], f"ReLU(-1, 2) gave {result[0]}")]


def _cache() -> Finding:
    folder = cache_folder("builds")
    try:
        check_writable(folder / "probe")
        limit = format_size(cache.size_limit())
    except ConvtoolError as error:
        return Finding("cache", False, f"{error}; set XDG_CACHE_HOME to move the cache")
    used = format_size(sum(size for _, size, _ in cache.entries()))
    return Finding("cache", True, f"{folder} holds {used} of at most {limit}")
