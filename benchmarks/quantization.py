"""Error and time of 8-bit quantization, beside ModelOpt's on the same samples and layers.

    python benchmarks/quantization.py MODEL.onnx FOLDER [--peer PYTHON] [--all-layers]

FOLDER holds `samples` and `fresh`, as quantization_samples.py writes them; PYTHON has
nvidia-modelopt. Times are whole processes. Errors are on the fresh samples, in true precision.
convtool builds a checked engine, and ModelOpt is given the layers that it left in 8 bits.
With --all-layers both do the same job: they quantize every layer that can gain, and check nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import convtool
from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.passes.upgrade import upgrade

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def timed(*command) -> str:
    def cpu() -> float:
        return os.times().children_user + os.times().children_system

    start, cpu_start = time.perf_counter(), cpu()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return f"{time.perf_counter() - start:6.1f} s ({cpu() - cpu_start:5.1f} s of CPU)"


def outputs(model: Path, samples: list[dict]) -> list:
    graph = convtool.load(model).graph
    upgrade(graph)
    return list(map(emulated(graph), samples))


def quantized_layers(model: Path) -> set[str]:
    nodes = onnx.load(model).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return {n.name for n in nodes if n.op_type in PRODUCTS and set(n.input[:2]) <= dequantized}


def layers_with_weights(model: Path) -> set[str]:
    graph = onnx.load(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    return {n.name for n in graph.node if n.op_type in PRODUCTS and n.input[1] in weights}


def with_initializers(model: onnx.ModelProto) -> onnx.ModelProto:
    """ModelOpt takes a weight in a Constant node for an activation, which would handicap it."""
    for node in list(model.graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            model.graph.initializer.append(node.attribute[0].t)
            model.graph.initializer[-1].name = node.output[0]
            model.graph.node.remove(node)
    return model


def compare(model: Path, folder: Path, precision: str, arguments, scratch: Path) -> None:
    paths = [] if arguments.time_only else sorted((folder / "fresh").glob("*.npz"))
    fresh = [dict(np.load(path)) for path in paths]
    expected, result, samples = outputs(model, fresh), scratch / "out.onnx", folder / "samples"
    scales, report = scratch / f"{precision}.json", scratch / "report.json"

    def row(who: str, layers: set[str], seconds: str) -> None:
        errors = list(map(relative_error, outputs(result, fresh), expected)) if fresh else []
        figures = f"error {np.mean(errors):.4f}, at worst {max(errors):.4f}" if errors else ""
        print(f"{precision:4} {who:18} {len(layers):3} layers  {figures}  {seconds}", flush=True)

    def run_ours(*command) -> tuple[str, dict]:
        flags = ["--precision", precision, "--inputs", samples, "--no-cache"]
        flags += ["--calibration", scales, "--report", report]
        seconds = timed(sys.executable, "-m", "convtool", *command, *flags)
        return seconds, json.loads(report.read_text())["targets"][0]["record"]

    unchecked = ["optimize", model, "-o", result, "--no-verify"]
    checked = ["build", model, "-o", scratch / "out.engine", "--save-onnx", result]
    seconds, record = run_ours(*(unchecked if arguments.all_layers else checked))
    # Layers are counted as the model has them, before any rewrite splits or merges them.
    names = layers_with_weights(model)
    options = {"precision": precision, "inputs": samples, "calibration": scales, "verify": False}
    sources = {  # a report lists no layers
        layer.name: names & set(layer.source)
        for layer in convtool.optimize(model, scratch / "again.onnx", **options).layers
        if layer.precision == precision and layer.op.split("+")[0] in PRODUCTS
    }
    layers = set().union(*sources.values())
    row("convtool", layers, seconds)
    found = [f"; checked: {max(check['errors'].values()):.4f}" for check in record["checks"][1:2]]
    print(f"     {record['quantization']['flops_share']:.1%} of FLOPs{''.join(found)}")
    if not arguments.peer:
        return
    peer = [arguments.peer, Path(__file__).with_name("quantization_modelopt.py"), model, samples]
    for method in arguments.methods.split(","):
        seconds = timed(*peer, result, precision, method, *layers)
        row(f"ModelOpt, {method}", taken := quantized_layers(result), seconds)
    if fresh and (declined := layers - taken):
        content = json.loads(scales.read_text())
        content["sensitive"] |= {name: 0 for name, held in sources.items() if held & declined}
        scales.write_text(json.dumps(content))
        run_ours(*unchecked)
        row("convtool", layers - declined, "(without the layers that ModelOpt declined)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--methods", default="entropy,max", help="ModelOpt's; its default is first")
    parser.add_argument("--precision", default="int8,fp8")
    parser.add_argument("--all-layers", action="store_true", help="not just those that fit")
    parser.add_argument("--time-only", action="store_true", help="measure no errors")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        onnx.save(with_initializers(onnx.load(arguments.model)), model)
        for precision in arguments.precision.split(","):
            try:
                compare(model, arguments.folder, precision, arguments, Path(scratch))
            except subprocess.CalledProcessError as error:
                print(f"{precision:4} failed: {error.stderr.strip()[-1000:]}")


if __name__ == "__main__":
    main()
