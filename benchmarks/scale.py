"""Time and peak memory of each command on ever larger graphs and weights.

    python benchmarks/scale.py [--nodes 10000 100000] [--megabytes 230 2300] [--commands ...]

Exits with 1 if ten times the size takes over twelve times as long, or if convtool's own process
needs more than three times the weights plus 500 MB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SLOWDOWN_ALLOWED = 1.2
WIDTH = 2048
# The peak is read inside the process, which leaves TensorRT's child process out of it.
RUN = """
import atexit, re, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
from convtool.cli import main
main()
"""
COMMANDS = {
    "inspect": ["inspect", "--json"],
    "optimize": ["optimize", "-o", "out.onnx"],
    "optimize --no-verify": ["optimize", "--no-verify", "-o", "out.onnx"],
    "build": ["build", "--no-cache", "-o", "out.engine"],
}


def save(path, nodes, constants, width):
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])
        for name in ("t0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "scale", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def many_nodes(path, count):
    """Blocks of ten nodes with something to clean, recognise, fold and fuse. Returns the bytes."""
    random = np.random.default_rng(0)
    shared = {"w": random.normal(0, 0.2, (8, 8)), "three": 3, "zero": 0, "six": 6, "half": 0.5}
    constants = [numpy_helper.from_array(np.float32(v), name) for name, v in shared.items()]
    nodes = []
    for block in range(count // 10):
        constants.append(numpy_helper.from_array(random.random(8, np.float32), f"b{block}"))
        t = [f"t{10 * block + index}" for index in range(11)]
        steps = [
            ("MatMul", t[0], "w"),
            ("Add", t[1], f"b{block}"),
            ("Add", t[2], "three"),
            ("Clip", t[3], "zero", "six"),
            ("Mul", t[2], t[4]),
            ("Div", t[5], "six"),
            ("Identity", t[6]),
            ("Mul", t[0], "half"),
            ("Add", t[7], t[8]),
            ("Tanh", t[9]),
        ]
        for (op, *inputs), output in zip(steps, t[1:], strict=True):
            nodes.append(helper.make_node(op, inputs, [output]))
    save(path, nodes, constants, 8)
    return sum(len(tensor.raw_data) for tensor in constants)


def heavy_weights(path, megabytes):
    """External weights, each followed by a scale, so that folding has to copy every one."""
    random = np.random.default_rng(0)
    nodes, constants = [], [numpy_helper.from_array(np.float32(0.07), "scale")]
    with path.with_suffix(".bin").open("wb") as file:
        for layer in range(round(megabytes * 1e6 / (4 * WIDTH**2))):
            weights = onnx.TensorProto(name=f"w{layer}", dims=[WIDTH, WIDTH], data_type=1)
            weights.data_location = onnx.TensorProto.EXTERNAL
            weights.external_data.add(key="location", value=Path(file.name).name)
            weights.external_data.add(key="offset", value=str(file.tell()))
            (random.random((WIDTH, WIDTH), np.float32) - 0.5).tofile(file)
            constants.append(weights)
            nodes += [
                helper.make_node("MatMul", [f"t{layer}", weights.name], [f"m{layer}"]),
                helper.make_node("Mul", [f"m{layer}", "scale"], [f"s{layer}"]),
                helper.make_node("Tanh", [f"s{layer}"], [f"t{layer + 1}"]),
            ]
        save(path, nodes, constants, WIDTH)
        return file.tell()


def measure(command, model):
    """Seconds and peak bytes."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", RUN, *COMMANDS[command], str(model)],
        cwd=model.parent,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    seconds = time.perf_counter() - start
    for product in model.parent.glob("out.*"):
        product.unlink()
    return seconds, int(done.stderr.split()[-1]) * 1024


def series(make, sizes, unit, commands):
    """Prints a row for each size and command, and returns how many missed a target."""
    misses, before = 0, {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.onnx")
            allowed = 3 * make(model, size) + 500e6
            for command in commands:
                seconds, peak = measure(command, model)
                old_size, old_seconds = before.get(command, (size, seconds))
                growth = seconds / old_seconds
                missed = peak > allowed or growth > SLOWDOWN_ALLOWED * size / old_size
                misses += missed
                before[command] = size, seconds
                print(
                    f"| {size:,} {unit} | `{command}` | {seconds:.1f} s | {growth:.1f}x "
                    f"| {peak / 1e6:.0f} MB | {allowed / 1e6:.0f} MB | {'missed' * missed} |",
                    flush=True,
                )
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--megabytes", type=int, nargs="*", default=[230, 2300])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    chosen = parser.parse_args()
    print("| model | command | time | growth | peak memory | allowed | |\n" + "|---" * 7 + "|")
    misses = series(many_nodes, chosen.nodes, "nodes", chosen.commands)
    misses += series(heavy_weights, chosen.megabytes, "MB", chosen.commands)
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
