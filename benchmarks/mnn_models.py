"""Converts real models with MNN, builds them, and compares the results with MNN's own.

    python benchmarks/mnn_models.py MODEL.onnx:SAMPLES.npz ... [--flags="--fp16"] [--no-build]

Needs `pip install MNN==3.6.1`. benchmarks/zoo.py and benchmarks/text_images.py make models and
samples. The graph that was built runs in ONNX Runtime. Exits with 1 if an error is over 1e-3.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import mnn_oracle
import numpy as np
import onnx
import onnxruntime

import convtool
from convtool.accuracy.error import relative_error

TOLERANCE = 1e-3


def operators(path: Path) -> Counter:
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def measure(source: Path, samples: Path, flags: list[str], build: bool, folder: Path) -> float:
    path = mnn_oracle.convert(source.resolve(), folder / "model.mnn", *flags)
    start = time.perf_counter()
    model = convtool.load(path)
    seconds = time.perf_counter() - start
    stored = np.load(samples)
    inputs = {t.name: stored[t.name][:4].astype(t.dtype) for t in model.graph.inputs}
    names = [tensor.name for tensor in model.graph.outputs]
    expected = mnn_oracle.run(path, inputs, names)

    options = {"shape": {name: x.shape for name, x in inputs.items()}, "precision": "fp32"}
    built, direct = folder / "built.onnx", folder / "direct.onnx"
    if build:
        convtool.build(model, folder / "model.engine", save_onnx=built, **options)
    else:
        convtool.optimize(model, built, **options)
    results = onnxruntime.InferenceSession(built).run(names, inputs)
    pairs = list(zip(results, expected, strict=True))
    error = max(relative_error(actual, wanted) for actual, wanted in pairs)
    largest = max(np.abs(actual - wanted).max() for actual, wanted in pairs)

    original = convtool.load(source)
    for tensor in original.graph.inputs:  # unlike the MNN file, it keeps the sizes that it fixes
        sizes = zip(tensor.shape, inputs[tensor.name].shape, strict=True)
        options["shape"][tensor.name] = [a if isinstance(a, int) else b for a, b in sizes]
    convtool.optimize(original, direct, verify=False, **options)
    ours, theirs = operators(built), operators(direct)
    changes = {op: ours[op] - theirs[op] for op in sorted(ours | theirs) if ours[op] != theirs[op]}
    print(
        f"| {source.stem} | {error:.1e} | {largest:.1e} | {seconds:.2f} | {ours.total()} "
        f"| {theirs.total()} | {', '.join(f'{n:+} {op}' for op, n in changes.items())} |",
        flush=True,
    )
    return error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="MODEL.onnx:SAMPLES.npz")
    parser.add_argument("--flags", default="", help="for MNN's converter")
    parser.add_argument("--no-build", action="store_true", help="stop before TensorRT")
    arguments = parser.parse_args()
    print("| model | relative L2 | largest error | read, s | nodes | from the ONNX | difference |")
    print("|---|---|---|---|---|---|---|")
    errors = []
    for row in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            paths = map(Path, row.rsplit(":", 1))
            options = arguments.flags.split(), not arguments.no_build, Path(scratch)
            errors.append(measure(*paths, *options))
    raise SystemExit(not all(error <= TOLERANCE for error in errors))
