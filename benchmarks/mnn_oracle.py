"""MNN itself, as the converter and the reference. Needs `pip install MNN==3.6.1`.

This calls MNN's compiled converter. The `mnnconvert` command around it installs a logging package
and sends telemetry, so nothing here runs that command or imports `MNN.tools`.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def _alone(function, *arguments):
    """In a process of its own, because MNN keeps global state, prints, and may crash."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _silence) as pool:
        return pool.submit(function, *arguments).result()


def _silence() -> None:
    if not os.environ.get("MNN_VERBOSE"):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def convert(source: Path, target: Path, *flags: str) -> Path:
    """`source` is an ONNX model, or an MNN model written as JSON."""
    kind = source.suffix[1:].upper()
    _alone(_convert, ["-f", kind, "--modelFile", str(source), "--MNNModel", str(target), *flags])
    if not target.exists():
        raise RuntimeError(f"MNN could not convert {source}; MNN_VERBOSE=1 shows why")
    return target


def _convert(arguments: list[str]) -> None:
    import _tools

    os.chdir(Path(arguments[5]).parent)  # it leaves a scratch file in the current folder
    _tools.mnnconvert(["mnnconvert", *arguments])


def run(model: Path, inputs: dict, outputs: list[str]) -> list:
    """MNN's results on the CPU in float32."""
    return _alone(_run, str(model), inputs, outputs)


def _run(model: str, inputs: dict, outputs: list[str]) -> list[np.ndarray]:
    from MNN import expr, nn

    module = nn.load_module_from_file(model, list(inputs), outputs, thread_num=1)
    feed = []
    for (name, values), declared in zip(inputs.items(), module.get_info()["inputs"], strict=True):
        dtype = {"f": expr.float, "u": expr.uint8}.get(values.dtype.kind, expr.int)
        values = np.ascontiguousarray(values, np.int32 if dtype == expr.int else None)
        layout = declared.data_format
        plain = expr.NHWC if layout == expr.NHWC else expr.NCHW
        tensor = expr.const(values, list(inputs[name].shape), plain, dtype)
        feed.append(expr.convert(tensor, expr.NC4HW4) if layout == expr.NC4HW4 else tensor)
    results = module.forward(feed)
    if len(results) != len(outputs):
        raise RuntimeError(f"MNN could not run {model}; MNN_VERBOSE=1 shows why")
    results = [expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y for y in results]
    return [np.array(y.read()).reshape(y.shape) for y in results]
