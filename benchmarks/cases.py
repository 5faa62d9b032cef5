"""Checks a folder of small hard models against what its index wants of each.

    python benchmarks/cases.py FOLDER [--jobs N] [PATTERN ...]

FOLDER/index.tsv has the columns `case` and `want`. FOLDER/CASE holds model.onnx, inputs.npz,
expected.npz and perhaps profile.json, with each input's min, opt and max shape. A case wants:

    match            it builds in fp32, and the saved graph gives the expected values
    half             likewise in fp16, evaluated in real half precision
    match-or-refuse  as match, or a refusal that names a node or an input, and a way out
    refuse-profile   a refusal, since the model cannot run at its min or max shape

On a machine with a GPU, each engine must give the expected values too.
"""

import argparse
import csv
import fnmatch
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import convtool
from convtool import pipeline
from convtool.accuracy.error import relative_error
from convtool.engine import cuda
from convtool.engine.runtime import choose_runtime
from convtool.engine.worker import Worker
from convtool.options import Options
from convtool.progress import Progress

# The GPU multiplies fp32 matrices in TF32.
TOLERANCES = {"fp32": {"CPU": 1e-4, "GPU": 2e-3}, "fp16": {"CPU": 1e-2, "GPU": 1e-2}}


@cache
def shared_worker():
    return Worker(choose_runtime())


def run_saved(path, feed, precision):
    """By other code than convtool's own check. ONNX Runtime would not round to half precision."""
    if precision == "fp16":
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(str(path)).run(None, feed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def build_and_compare(case, precision, scratch):
    profile, plan, saved = case / "profile.json", scratch / "model.engine", scratch / "built.onnx"
    shape = json.loads(profile.read_text()) if profile.exists() else {}
    options = Options(shape=shape, inputs=case / "inputs.npz", precision=precision)
    model = convtool.load(case / "model.onnx")
    result = pipeline.build(model, options, shared_worker(), Progress(None), plan)
    for check in result.record.checks:
        if not check.passed:
            return False, f"convtool's own check failed: {check}"
    result.exported.save(saved)
    feed, expected = dict(np.load(case / "inputs.npz")), np.load(case / "expected.npz")
    runs = {"CPU": run_saved(saved, feed, precision)}
    if cuda.find_gpu():
        (by_name,) = shared_worker().call("tasks.run", plan, [feed])
        runs["GPU"] = [by_name[port.name] for port in result.record.outputs]
    wanted = [expected[output.name] for output in onnx.load(case / "model.onnx").graph.output]
    errors = {
        where: max(relative_error(*pair) for pair in zip(outputs, wanted, strict=True))
        for where, outputs in runs.items()
    }
    is_close = all(error <= TOLERANCES[precision][where] for where, error in errors.items())
    details = [f"{where} {error:.1e}" for where, error in errors.items()]
    return is_close, ", ".join([result.record.precision, *details])


def is_helpful(error, case):
    """Whether a refusal names a part of the model, and a way out."""
    graph = onnx.load(case / "model.onnx").graph
    names = {part.name for part in (*graph.input, *graph.output, *graph.node)}
    kinds = {node.op_type for node in graph.node}
    obstacles = getattr(error, "obstacles", [])
    return bool(obstacles) and all(
        (found.node in names or found.op in kinds) and found.way_out for found in obstacles
    )


def judge(case, want):
    """Whether the case does what is wanted, and what it did."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            precision = "fp16" if want == "half" else "fp32"
            matches, details = build_and_compare(case, precision, Path(scratch))
        return matches and want != "refuse-profile", details
    except (convtool.InputError, convtool.UnbuildableError) as error:
        message = " ".join(str(error).split())
        blames_profile = "min shape" in message or "max shape" in message
        may_refuse = want == "match-or-refuse" or (want == "refuse-profile" and blames_profile)
        return may_refuse and is_helpful(error, case), f"exit {error.exit_code}: {message}"
    except Exception as error:
        return False, repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'resize-*'")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    with (arguments.folder / "index.tsv").open() as index:
        wants = {
            arguments.folder / row["case"]: row["want"]
            for row in csv.DictReader(index, delimiter="\t")
            if any(fnmatch.fnmatch(row["case"], pattern) for pattern in arguments.patterns)
        }
    failed = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        verdicts = pool.map(judge, wants, wants.values())
        for case, (passed, details) in zip(wants, verdicts, strict=True):
            print(f"{'ok' if passed else 'FAILED':6} {case.name}: {details}", flush=True)
            failed += [] if passed else [case.name]
    where = "on the CPU and the GPU" if cuda.find_gpu() else "on the CPU; no engine was run"
    print(f"{len(wants) - len(failed)} of {len(wants)} cases do what is wanted, {where}.", *failed)
    return int(bool(failed) or not wants)


if __name__ == "__main__":
    sys.exit(main())
