"""Latency in fp16, INT8 and FP8, and the GPU's error beside the one that the CPU predicted.

    python benchmarks/quantization_gpu.py MODEL.onnx... [--tolerance 0.05]

Each model's samples are the .npz file of the same name, as zoo.py writes them. The default
tolerance is so wide that every layer which can gain from 8 bits gets them: the best case for speed.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import convtool

PRECISIONS = ("fp16", "int8", "fp8")


def failure(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def build(model: Path, precision: str, engine: Path, tolerance: float) -> str:
    """The last three cells of the row."""
    inputs = model.with_suffix(".npz")
    try:
        record = convtool.build(
            model, engine, inputs=inputs, precision=precision, tolerance=tolerance, cache=False
        )
    except Exception as error:  # one failure must not cost the other rows
        return f"| | not built: {failure(error)}"
    share = f"{record.quantization['flops_share']:.0%}" if record.quantization else ""
    predicted = [check for check in record.checks if check.where == "CPU"][-1].error
    measured = [f"{check.error:.4f}" for check in record.checks if check.where != "CPU"]
    return f"{share} | {predicted:.4f} | {''.join(measured) or 'not run'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tolerance", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=max((os.cpu_count() or 1) // 3, 1))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            (model, precision, Path(folder, f"{index}-{precision}.engine"))
            for index, model in enumerate(arguments.models)
            for precision in PRECISIONS
        ]
        with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
            builds = [pool.submit(build, *row, arguments.tolerance) for row in rows]
        print("| model | precision | ms | FLOPs in 8 bits | CPU's error | GPU's error |")
        print("|---|---|---|---|---|---|")
        for (model, precision, engine), built in zip(rows, builds, strict=True):
            try:  # one at a time, on a GPU that has nothing else to do
                timed = engine.exists() and convtool.bench(engine, model.with_suffix(".npz"))
                latency = f"{timed.median_ms:.3f}" if timed else ""
            except convtool.ConvtoolError as error:
                latency = failure(error)
            print(f"| {model.stem} | {precision} | {latency} | {built.result()} |", flush=True)


if __name__ == "__main__":
    main()
