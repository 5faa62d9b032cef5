"""The plugins' kernels against a device-to-device copy and against PyTorch. Needs a GPU.

    python benchmarks/plugin_kernels.py [--json FILE]

Each tensor is far larger than the L2 cache. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

from convtool.engine import plugin_kernels
from convtool.plugins.launch import plan_launch
from convtool.plugins.spec import GELU, PRELU, Spec

LEAST_SHARE_OF_COPY, LEAST_SPEEDUP, LEAST_FUSED_SPEEDUP = 0.85, 1.0, 1.8
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
TOKENS, IMAGES, ODD_IMAGES = (65536, 3072), (256, 64, 112, 112), (255, 257, 55, 55)
CASES = {
    "GELU": (Spec(GELU), TOKENS),
    "GELU, tanh": (Spec(GELU, tanh=True), TOKENS),
    "bias + GELU": (Spec(GELU, addend_axes=(1, 2)), TOKENS),
    "bias + GELU, tanh": (Spec(GELU, tanh=True, addend_axes=(1, 2)), TOKENS),
    "Add + GELU": (Spec(GELU, addend_axes=(0, 2)), TOKENS),
    "PReLU, all": (Spec(PRELU, slope_axes=(0, 0)), IMAGES),
    "PReLU, channel": (Spec(PRELU, slope_axes=(1, 2)), IMAGES),
    "PReLU, channel, odd sizes": (Spec(PRELU, slope_axes=(1, 2)), ODD_IMAGES),
    "PReLU, element": (Spec(PRELU, slope_axes=(1, 4)), IMAGES),
    "PReLU, element, odd sizes": (Spec(PRELU, slope_axes=(1, 4)), ODD_IMAGES),
    "Add + PReLU, channel": (Spec(PRELU, addend_axes=(0, 4), slope_axes=(1, 2)), IMAGES),
}


def milliseconds(functions, rounds=5, runs=8):
    """The median for each function. They take turns, so that all meet the same clocks."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, samples in zip(functions, times, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            function()  # warms up, and keeps the GPU busy while the timed runs are queued
            start.record()
            for _ in range(runs):
                function()
            end.record()
            end.synchronize()
            samples.append(start.elapsed_time(end) / runs)
    return [statistics.median(samples) for samples in times]


def tensors_for(spec, shape, precision):
    shapes = [shape, *(shape[a:b] + (1,) * (len(shape) - b) for a, b in spec.operand_axes)]
    return [torch.randn(each, dtype=DTYPES[precision], device="cuda") for each in shapes]


def in_pytorch(spec, x, *others):
    x = x + others[0] if spec.addend_axes else x
    if spec.name == GELU:
        return functional.gelu(x, approximate="tanh" if spec.tanh else "none")
    slope = others[-1].flatten()
    is_per_element = slope.numel() not in (1, x.shape[1])  # PyTorch takes those as channels
    return functional.prelu(x.flatten(1) if is_per_element else x, slope).view(x.shape)


def starter(launch, inputs, output):
    addresses = [tensor.data_ptr() for tensor in inputs]
    stream = torch.cuda.current_stream().cuda_stream
    return partial(plugin_kernels.start, launch, addresses, output.data_ptr(), stream)


def measure(name, precision):
    spec, shape = CASES[name]
    inputs = tensors_for(spec, shape, precision)
    x, output = inputs[0], torch.zeros_like(inputs[0])
    launch = plan_launch(spec, precision, tuple(tuple(tensor.shape) for tensor in inputs))
    ours, theirs = starter(launch, inputs, output), partial(in_pytorch, spec, *inputs)
    ours()
    torch.testing.assert_close(output, theirs(), rtol=0.02, atol=0.02)
    ours_ms, torch_ms, copy_ms = milliseconds([ours, theirs, partial(output.copy_, x)])
    moved = sum(tensor.nbytes for tensor in (*inputs, output))
    row = {
        "case": name,
        "type": precision,
        "ms": ours_ms,
        "GB/s": moved / ours_ms / 1e6,
        "copy GB/s": 2 * x.nbytes / copy_ms / 1e6,
        "PyTorch ms": torch_ms,
        "speed-up": torch_ms / ours_ms,
    }
    row["share of copy"] = row["GB/s"] / row["copy GB/s"]
    needed = LEAST_FUSED_SPEEDUP if name.startswith("bias + GELU") else LEAST_SPEEDUP
    is_met = row["share of copy"] >= LEAST_SHARE_OF_COPY and row["speed-up"] >= needed
    return row | {"targets": "met" if is_met else "MISSED"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    rows = [measure(name, precision) for name in CASES for precision in DTYPES]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(f"{c:.4g}" if isinstance(c, float) else c for c in cells), "|")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    return any(row["targets"] != "met" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
