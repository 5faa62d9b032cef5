"""Error and time of 8-bit quantization, beside ModelOpt's on the same samples and layers.

    python benchmarks/quantization.py MODEL.onnx FOLDER [--peer PYTHON] [--precision int8]

FOLDER holds `samples` and `fresh`, as quantization_samples.py writes them; PYTHON has
nvidia-modelopt. Times are whole processes. Errors are on the fresh samples, in true precision.
ModelOpt checks nothing, so its time compares with the row "no check", which quantizes every layer
that can gain. Its error compares with the row after that, whose layers it is given.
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


def quantized_layers(model: Path) -> list[str]:
    nodes = onnx.load(model).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [n.name for n in nodes if n.op_type in PRODUCTS and set(n.input[:2]) <= dequantized]


def with_initializers(model: onnx.ModelProto) -> onnx.ModelProto:
    """ModelOpt takes a weight in a Constant node for an activation, which would handicap it."""
    for node in list(model.graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            model.graph.initializer.append(node.attribute[0].t)
            model.graph.initializer[-1].name = node.output[0]
            model.graph.node.remove(node)
    return model


def compare(model: Path, folder: Path, precision: str, arguments, scratch: Path) -> None:
    fresh = [dict(np.load(path)) for path in sorted((folder / "fresh").glob("*.npz"))]
    expected, result, samples = outputs(model, fresh), scratch / "out.onnx", folder / "samples"

    def row(who: str, seconds: str, remark: str = "") -> None:
        errors = list(map(relative_error, outputs(result, fresh), expected))
        figures = f"error {np.mean(errors):.4f}, at worst {max(errors):.4f}"
        layers = len(quantized_layers(result))
        print(
            f"{precision:4} {who:20} {layers:3} layers  {figures}  {seconds} {remark}", flush=True
        )

    ours = [sys.executable, "-m", "convtool", "optimize", model, "-o", result, "--no-cache"]
    ours += ["--precision", precision, "--inputs", samples]
    scales, report = scratch / f"{precision}.json", scratch / "report.json"
    saving = ["--calibration", scales, "--report", report]
    row(
        "convtool, no check", timed(*ours, "--no-verify", *(saving if arguments.all_layers else []))
    )
    if not arguments.all_layers:
        row("convtool", timed(*ours, *saving))
    record = json.loads(report.read_text())["targets"][0]["record"]
    checked = [f"{max(check['errors'].values()):.4f}" for check in record["checks"][-1:]]
    print(
        f"     {record['quantization']['flops_share']:.1%} of FLOPs; its own check found {checked}"
    )
    if not arguments.peer:
        return
    graph = onnx.load(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    names = {n.name for n in graph.node if n.op_type in PRODUCTS and n.input[1] in weights}
    ours_again = convtool.optimize(
        model, result, precision=precision, inputs=samples, verify=False, calibration=scales
    )
    sources = {
        layer.name: names & set(layer.source)
        for layer in ours_again.layers
        if layer.precision == precision and layer.op.split("+")[0] in PRODUCTS
    }
    layers = set().union(*sources.values())
    peer = [arguments.peer, Path(__file__).with_name("quantization_modelopt.py"), model, samples]
    for method in arguments.methods.split(","):
        row(f"ModelOpt, {method}", timed(*peer, result, precision, method, *layers))
    if declined := layers - set(quantized_layers(result)):
        content = json.loads(scales.read_text())
        content["sensitive"] |= {name: 0 for name, held in sources.items() if held & declined}
        scales.write_text(json.dumps(content))
        timed(*ours, "--no-verify", "--calibration", scales)
        row("convtool", "", "(without the layers that ModelOpt declined)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--methods", default="entropy,max", help="ModelOpt's; its default is first")
    parser.add_argument("--precision", default="int8,fp8")
    parser.add_argument("--all-layers", action="store_true", help="not just those that fit")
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
