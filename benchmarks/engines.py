"""Times convtool's engines beside a plain build and the peer pipeline, on one GPU in one run.

    python benchmarks/engines.py --files FOLDER [--rows resnet50:1 ...] [--json FILE]

plain is the fp32 export built as it is; peer is benchmarks/peer.py and then the same build; untuned
and tuned are `convtool build --precision fp16`, without and with --tune. FOLDER holds PP-OCRv4's
det.onnx and rec.onnx, and any weights for benchmarks/zoo.py, which exports the other models. All
rows are built first; then each is timed with the GPU to itself. What is not built by
the deadline is left out.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import text_images

import convtool
from convtool.accuracy.error import relative_error
from convtool.engine import timing
from convtool.engine.builder import BuildRequest
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.options import ShapeRange

HERE = Path(__file__).parent
KINDS = ("plain", "peer", "untuned", "tuned")
MAIN = ["vit-b16", "bert-base", "convnext-t", "resnet50", "efficientnet-b0", "det", "rec"]
HELD_OUT = ["swin-t", "distilbert", "regnety-1.6", "mobilenetv3"]  # no rewrite was tuned to these
# The slowest to build come first.
ROWS = ["det:8", "rec:32", "det:1", "rec:1"]
ROWS += [f"{m}:{b}" for names in (MAIN[:-2], HELD_OUT) for b in (32, 1) for m in names]
ROUNDS, RUNS = 3, 50
LOADING_SECONDS = 10  # after the deadline, for engines that are built already


def python(deadline, *arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=deadline - time.time())
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr[-600:]}")


def make_model(row, folder, files, deadline):
    name, batch = row.split(":")
    path = folder / f"{name}-{batch}.onnx"
    if name in ("det", "rec"):
        x = (text_images.pages if name == "det" else text_images.lines)(int(batch))
        model = onnx.load(files / f"{name}.onnx")
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
            dim.dim_value = size
        onnx.save(model, path)
        np.savez(path.parent / f"{path.stem}.npz", x=x)
    else:
        python(deadline, HERE / "zoo.py", folder, row, "--weights", files)
    return path, path.parent / f"{path.stem}.npz"


def build(kind, model, inputs, arguments):
    plan = model.parent / f"{kind}.engine"
    if kind in ("untuned", "tuned"):
        flags = ["--precision=fp16", "--no-cache", f"--inputs={inputs}", f"--output={plan}"]
        flags += ["--tune", f"--tune-time={arguments.tune_time}"] if kind == "tuned" else []
        python(arguments.deadline, "-m", "convtool", "build", model, *flags)
        manifest = json.loads(Path(f"{plan}.json").read_text())
        details = "tuning notes kept checks withdrawn seconds".split()
        return plan, {name: manifest.get(name) for name in details}
    if kind == "peer":
        peer = model.parent / "peer.onnx"
        python(arguments.deadline, HERE / "peer.py", model, inputs, model := peer)
    profile = {name: ShapeRange.of(values.shape) for name, values in np.load(inputs).items()}
    with Worker(choose_runtime()) as worker:
        worker.call("builder.build", BuildRequest(model, plan, profile))
    return plan, {}


def build_row(row, folder, arguments):
    model, inputs = make_model(row, folder, arguments.files, arguments.deadline)
    feed, engines, result = dict(np.load(inputs)), {}, {}
    with ThreadPoolExecutor(len(KINDS)) as pool:
        builds = {pool.submit(build, k, model, inputs, arguments): k for k in arguments.kinds}
        expected = onnxruntime.InferenceSession(model).run(None, feed)
        for done in as_completed(builds):
            kind = builds[done]
            try:
                plan, result[kind] = done.result()
                engine = convtool.load_engine(plan)
                outputs = engine.run(feed).values()
                result[kind]["error"] = min(max(map(relative_error, outputs, expected)), 1e9)
                engines[kind] = engine
            except subprocess.TimeoutExpired:
                result[kind] = {}
            except Exception:
                result[kind] = {"failure": traceback.format_exc()[-900:]}
    return feed, engines, result


def measure_row(row, arguments, room, all_built, turn, results):
    feed, engines, result = {}, {}, {}
    os.nice(min(arguments.rows.index(row) // 4 * 4, 19))
    with room, tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        try:
            feed, engines, result = build_row(row, Path(folder), arguments)
        except Exception:
            result = {"failure": traceback.format_exc()[-900:]}
        print(f"{row}: built in {time.monotonic() - start:.0f} s", file=sys.stderr)
    results.put((row, None))
    all_built.wait()
    with turn:
        times = {kind: [] for kind in engines}
        for _ in range(ROUNDS):
            for kind, engine in engines.items():
                times[kind].append(timing.measure_latency(engine, feed, RUNS).median_ms)
        for kind, engine in engines.items():
            result[kind] |= {"ms": statistics.median(times[kind]), "gpu": engine.gpu.name}
            if arguments.profile:
                result[kind]["kernels"] = timing.profile_layers(engine, feed, 5)
    results.put((row, result))


def measure(arguments):
    room, turn = multiprocessing.Semaphore(arguments.jobs), multiprocessing.Lock()
    all_built, results = multiprocessing.Event(), multiprocessing.Queue()
    shared = (arguments, room, all_built, turn, results)
    processes = {
        r: multiprocessing.Process(target=measure_row, args=(r, *shared)) for r in arguments.rows
    }
    for process in processes.values():
        process.start()
        time.sleep(0.1)  # so that the rows take their turns in order
    built = set()
    while time.time() < arguments.deadline + LOADING_SECONDS and any(
        p.is_alive() for r, p in processes.items() if r not in built
    ):
        time.sleep(0.2)
        while not results.empty():
            built.add(results.get()[0])
    for row in processes.keys() - built:
        processes[row].kill()
    all_built.set()
    found = {}
    while len(found) < len(built):
        row, result = results.get()
        if result is not None:
            found[row] = result
            if arguments.json:
                arguments.json.write_text(json.dumps(found, indent=1))
    return {row: found.get(row, {}) for row in arguments.rows}


def speed_up(results, over, of):
    ratios = [
        r[over]["ms"] / r[of]["ms"]
        for r in results
        if "ms" in r.get(over, {}) and "ms" in r.get(of, {})
    ]
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "-"


def table(results):
    def cell(entry):
        if "ms" not in entry:
            return "failed" if entry else "-"
        error = entry["error"]
        return (
            f"{entry['ms']:.3f} ({'NaN' if error >= 1e9 or math.isnan(error) else f'{error:.1e}'})"
        )

    lines = [
        "| model:batch | "
        + " | ".join(KINDS)
        + " | peer / untuned | peer / tuned | plain / tuned |"
    ]
    lines.append("|---" * 8 + "|")
    for names in (MAIN, HELD_OUT):
        rows = {
            row: results[row] for name in names for row in results if row.startswith(f"{name}:")
        }
        for title, group in [
            *((row, [r]) for row, r in rows.items()),
            ("**geometric mean**", rows.values()),
        ]:
            times = [cell(rows[title].get(kind, {})) if title in rows else "" for kind in KINDS]
            ratios = [
                speed_up(group, *pair)
                for pair in (("peer", "untuned"), ("peer", "tuned"), ("plain", "tuned"))
            ]
            lines.append("| " + " | ".join([title, *times, *ratios]) + " |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", default=ROWS)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--jobs", type=int, default=6, help="rows that are built at once")
    parser.add_argument("--deadline", type=float, default=86400, help="seconds for building")
    parser.add_argument("--tune-time", type=float, default=300)
    parser.add_argument("--profile", action="store_true", help="adds kernel times to the JSON")
    parser.add_argument("--json", type=Path)
    parsed = parser.parse_args()
    parsed.deadline += time.time()
    print(table(measure(parsed)))
