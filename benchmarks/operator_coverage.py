"""Counts the ONNX operator tests that build and give the expected values.

    python benchmarks/operator_coverage.py [--jobs N] [--results FILE [--failed]] [PATTERN ...]

Every input after the first is frozen into a constant. Tests whose remaining input or whose outputs
have a type that no engine has are left out, as are the `_expanded` twins. The values come from the
graph that was built, run on the CPU, and on a machine with a GPU from the engine too.
"""

import argparse
import fnmatch
import json
import multiprocessing
import signal
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import convtool
from convtool import pipeline
from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import NEAR_ZERO
from convtool.engine import cuda
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.graph.ir import BFLOAT16, FLOAT16, FLOAT_TYPES
from convtool.options import Options
from convtool.progress import Progress

ENGINE_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in "FLOAT FLOAT16 BFLOAT16 INT32 INT64 INT8 UINT8 BOOL".split()
}
# As a share of each value, plus that share of the output's largest, or plus 1e-6 if that is more.
TOLERANCE = {FLOAT16: 2e-3, BFLOAT16: 2e-2}
CPU_TOLERANCE, GPU_TOLERANCE = 1e-4, 2e-3  # the GPU multiplies matrices in TF32
MOST_SECONDS = 60


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def operator_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        types = {info.type.tensor_type.elem_type for info in (*graph.input[:1], *graph.output)}
        if "expanded" in case.name or not types <= ENGINE_TYPES:
            continue
        for info, value in list(zip(graph.input, inputs, strict=True))[1:]:
            graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), info.name))
        del graph.input[1:]
        feed = {
            info.name: as_array(value) for info, value in zip(graph.input, inputs, strict=False)
        }
        yield case.name, case.model, feed, list(map(as_array, outputs))


def agree(actual, expected, least_tolerance):
    actual = np.asarray(actual)
    if actual.shape != expected.shape or expected.dtype not in FLOAT_TYPES:
        return np.array_equal(actual, expected)
    tolerance = max(least_tolerance, TOLERANCE.get(expected.dtype, 0))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    slack = max(tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0), NEAR_ZERO)
    return np.allclose(actual, expected, tolerance, slack, equal_nan=True)


@cache
def shared_worker():
    return Worker(choose_runtime())


def give_up(*_):
    shared_worker().close()
    raise RuntimeError(f"no result in {MOST_SECONDS} s")


def judge(test):
    """The test's name, its operator, "match", "refused", "wrong" or "crashed", and why."""
    name, model, feed, expected = test
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MOST_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        try:
            verdict = outcome(Path(folder), model, feed, expected)
        except convtool.ConvtoolError as error:
            verdict = "refused", " ".join(str(error).split())
        except Exception as error:
            verdict = "crashed", repr(error)
    signal.alarm(0)
    return name, model.graph.node[-1].op_type, *verdict


def outcome(folder, model, feed, expected):
    onnx.save(model, folder / "model.onnx")
    # convtool takes no sample that is empty or holds NaN. The comparison below runs on it anyway.
    is_sample = any(values.size and not np.isnan(values).any() for values in feed.values())
    options = Options(inputs=feed if is_sample else None, precision="fp32")
    plan = folder / "model.engine"
    model = convtool.load(folder / "model.onnx")
    result = pipeline.build(model, options, shared_worker(), Progress(None), plan)
    if result.record.engine is None:
        (check, *_) = result.record.checks
        return "refused", f"its own check failed: {check.errors} {check.caveats}"
    runs = {"CPU": (emulated(result.graph)(feed), CPU_TOLERANCE)}
    if cuda.find_gpu():
        (by_name,) = shared_worker().call("tasks.run", plan, [feed])
        runs["GPU"] = [by_name[port.name] for port in result.record.outputs], GPU_TOLERANCE
    for where, (outputs, tolerance) in runs.items():
        for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
            if not agree(actual, wanted, tolerance):
                return "wrong", f"output {index} on the {where}"
    return "match", " ".join(result.record.rewrites)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'test_resize*'")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--results", type=Path, help="a JSON file, updated with each outcome")
    parser.add_argument("--failed", action="store_true", help="skip what --results has as matching")
    arguments = parser.parse_args()
    path = arguments.results
    results = json.loads(path.read_text()) if path and path.exists() else {}
    tests = [
        test
        for test in operator_tests()
        if any(fnmatch.fnmatch(test[0], pattern) for pattern in arguments.patterns)
        if not (arguments.failed and "match" in results.get(test[0], ()))
    ]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for done in as_completed([pool.submit(judge, test) for test in tests]):
            name, *result = done.result()
            results[name] = result
            if result[1] != "match":
                print(name, *result[1:], file=sys.stderr, flush=True)
            if path:
                path.write_text(json.dumps(results))
    counts, left = Counter(verdict for _, verdict, _ in results.values()), defaultdict(Counter)
    for op, verdict, _ in results.values():
        left[verdict][op] += 1
    print(f"{len(results)} tests of ONNX {onnx.__version__}: {counts['match']} build and match")
    for verdict in ("refused", "wrong", "crashed"):
        listed = ", ".join(f"{op} ({count})" for op, count in sorted(left[verdict].items()))
        print(f"{counts[verdict]} {verdict}: {listed}")
    return int(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
