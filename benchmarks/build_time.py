"""Time and peak memory from a model to an fp16 engine, beside the peer pipeline.

    python benchmarks/build_time.py MODEL.onnx INPUTS.npz PYTHON

PYTHON is the interpreter of an environment with onnxslim, nvidia-modelopt[onnx], polygraphy and
tensorrt-rtx. The peer is benchmarks/peer.py and then `polygraphy convert`. Memory is the resident
size of a command and its children together, which takes psutil. The target is a third of the peer's
time, with less memory.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROUNDS = 5


def measure(commands: list[list[object]]) -> tuple[float, int]:
    """Seconds and peak bytes, with an empty cache."""
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"POLYGRAPHY_USE_TENSORRT_RTX": "1", "PYTHONDONTWRITEBYTECODE": ""}
        environment = os.environ | settings | {"XDG_CACHE_HOME": folder}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for command in commands:
            process = psutil.Popen(list(map(str, command)), cwd=folder, env=environment, **quiet)
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                time.sleep(0.02)
            if process.returncode:
                sys.exit(f"{command} failed")
        if not Path(folder, "out.engine").stat().st_size:
            sys.exit(f"{commands[-1]} wrote no engine")
        return time.perf_counter() - start, peak


def main(model: Path, inputs: Path, python: Path) -> None:
    flags = ["--precision", "fp16", "--inputs", inputs, "-o", "out.engine"]
    convert = ["convert", "peer.onnx", "--strongly-typed", "--convert-to", "trt"]
    pipelines: dict[str, list[list[object]]] = {
        "convtool": [[sys.executable, "-m", "convtool", "build", model, *flags]],
        "peer": [
            [python, Path(__file__).absolute().with_name("peer.py"), model, inputs, "peer.onnx"],
            [python.with_name("polygraphy"), *convert, "-o", "out.engine"],
        ],
    }
    rounds = [list(map(measure, pipelines.values())) for _ in range(1 + ROUNDS)]
    seconds = {}
    for name, runs in zip(pipelines, zip(*rounds[1:], strict=True), strict=True):
        seconds[name], peak = map(statistics.median, zip(*runs, strict=True))
        print(f"{name:8} {seconds[name]:.2f} s, {peak / 1e6:.0f} MB")
    print(f"{seconds['convtool'] / seconds['peer']:.2f} of the peer's time, medians of {ROUNDS}")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
