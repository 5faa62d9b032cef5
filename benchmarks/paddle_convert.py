"""Whole-process time of `convtool optimize --no-verify` beside paddle2onnx, on MobileNetV3 (PIR).

    python benchmarks/paddle_convert.py PYTHON

PYTHON is the interpreter of an environment with paddlepaddle 3 and paddle2onnx 2.1.0. The target
is at least twice as fast.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
EXPORT = """
import sys, paddle
model = paddle.vision.models.mobilenet_v3_large()
model.eval()
paddle.jit.save(model, sys.argv[1], [paddle.static.InputSpec([None, 3, 224, 224], "float32", "x")])
"""


def seconds(command: list[object], folder: Path) -> float:
    """Each run starts with an empty cache, and has to write its file."""
    (output := folder / "out.onnx").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONDONTWRITEBYTECODE": ""}
        start = time.perf_counter()
        subprocess.run(
            [*map(str, command), output], check=True, capture_output=True, env=environment
        )
        elapsed = time.perf_counter() - start
    if output.stat().st_size < 10**7:
        sys.exit(f"{command[0]} wrote no whole model")
    return elapsed


def main(python: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run([python, "-c", EXPORT, folder / "model"], check=True, capture_output=True)
        files = ["--model_filename", "model.json", "--params_filename", "model.pdiparams"]
        peer = Path(python).with_name("paddle2onnx")
        commands: dict[str, list[object]] = {
            "convtool": [sys.executable, "-m", "convtool", "optimize", folder, "--no-verify", "-o"],
            "paddle2onnx": [peer, "--model_dir", folder, *files, "--save_file"],
        }
        rounds = [[seconds(c, folder) for c in commands.values()] for _ in range(1 + ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"convtool {ours:.2f} s, paddle2onnx {theirs:.2f} s: {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
