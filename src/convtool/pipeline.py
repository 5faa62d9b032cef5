"""read -> clean up -> fuse -> speed up -> lower -> set precision -> check -> build"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from convtool.accuracy.emulate import has_half
from convtool.compiling import check_engine, compile_engine
from convtool.engine import cuda
from convtool.engine.worker import Worker
from convtool.errors import MachineError, UnbuildableError
from convtool.graph.composite import FUSED, label
from convtool.graph.export import Exported, export
from convtool.graph.ir import Graph
from convtool.graph.layers import list_layers, port
from convtool.graph.model import Model
from convtool.graph.profile import corner
from convtool.options import EXACT_TOLERANCE, Options
from convtool.passes import lower
from convtool.passes.exact import Rewritten, checked, rewrite_exactly
from convtool.passes.plugins import use_plugins
from convtool.passes.precision.mixed import Reduced
from convtool.passes.profile_check import check_profile
from convtool.passes.quantize import to_eight_bits
from convtool.passes.reduce import to_half
from convtool.passes.rule import Target
from convtool.passes.schedule import Schedule
from convtool.progress import Progress
from convtool.record import Port, Record
from convtool.source import Source, prepare


@dataclass
class Optimized:
    """A failed check is in the record; gates.py decides what follows from it."""

    source: Source
    graph: Graph
    record: Record

    @cached_property
    def exported(self) -> Exported:
        return export(self.graph)


def target_for(options: Options, worker: Worker) -> Target:
    provable = options.inputs is not None and options.verify
    precision = {"auto": "fp16" if provable else "fp32"}.get(options.precision, options.precision)
    refusals = partial(worker.call, "support.refusals") if worker.runtime.is_installed else None
    return Target(worker.runtime.name, precision, options, refusals)


def optimize(model: Model, options: Options, worker: Worker, progress: Progress) -> Optimized:
    target = target_for(options, worker)
    with progress.stage("reading"):
        source = prepare(model, options, target)
    record = Record(model.path.name, nodes_read=len(model.graph.nodes), notes=list(source.notes))
    pin = {
        name: v if isinstance(v, str) else np.asarray(v).tolist() for name, v in options.pin.items()
    }
    adapted = {"outputs": list(options.outputs), "pin": pin, "pad_nms": options.pad_nms}
    record.adapted = {name: value for name, value in adapted.items() if value}
    return _transform(source, Schedule(target), record, progress)


def _transform(source: Source, schedule: Schedule, record: Record, progress: Progress) -> Optimized:
    options = schedule.target.options
    with progress.stage("rewriting"):
        exact = rewrite_exactly(source.graph, schedule)
        check_profile(exact.graph, source.profile)
        if found := lower.obstacles(exact.graph, schedule.target):
            raise UnbuildableError("these nodes cannot be built:", found)
    if options.verify:
        with progress.stage("checking"):
            # Folding into half-precision weights rounds them anew.
            tolerance = options.tolerance_for("fp16") if has_half(source.graph) else EXACT_TOLERANCE
            exact = checked(source.graph, exact, source.reference, tolerance)
    with progress.stage("setting precision"):
        reduced = _set_precision(source, exact)
    graph, checks = reduced.graph, [exact.check, reduced.check]
    if options.plugins:
        graph, defined, notes = use_plugins(graph, options)
        record.notes += notes
        if last := reduced.check or exact.check:
            checks.append(source.reference.check(defined, "plugins", last.tolerance))

    record.precision, record.kept, record.quantization = (
        reduced.precision,
        reduced.kept,
        reduced.details,
    )
    record.rewrites, record.approximations = dict(exact.counts), dict(reduced.approximations)
    record.withdrawn, record.checks = exact.withdrawn, list(filter(None, checks))
    record.notes += reduced.notes
    record.fused = dict(Counter(label(node) for node in graph.walk() if node.kind == FUSED))
    record.inputs = [Port(t.name, t.dtype.name, str(source.profile[t.name])) for t in graph.inputs]
    record.outputs = [port(tensor) for tensor in graph.outputs]
    record.layers = list_layers(graph, corner(source.profile, "opt"))
    record.seconds = progress.seconds
    return Optimized(source, graph, record)


def _set_precision(source: Source, exact: Rewritten) -> Reduced:
    options, precision = exact.schedule.target.options, exact.schedule.target.precision
    is_auto = options.precision == "auto"
    tolerance = options.tolerance_for(precision) if options.verify else None
    if (
        precision == "fp32"
        or (is_auto and not source.reference.is_proof)
        or (exact.check and not exact.check.passed)
    ):
        hint = "fp16 is faster: pass --inputs with real samples that prove it, or --precision fp16."
        return Reduced(exact.graph, "fp32", notes=[hint] if is_auto else [])
    if precision in ("int8", "fp8"):
        return to_eight_bits(
            exact, precision, source.reference, source.samples, source.profile, tolerance
        )
    return to_half(exact, precision, source.reference, source.profile, tolerance)


def build(
    model: Model, options: Options, worker: Worker, progress: Progress, plan: Path
) -> Optimized:
    """Writes the engine to `plan`, unless a check on the CPU has failed already."""
    result = optimize(model, options, worker, progress)
    source, record = result.source, result.record
    if not all(check.passed for check in record.checks):
        return result
    with progress.stage("building") as on_progress:
        samples = source.reference.inputs if options.inputs is not None and options.verify else []
        record.origins = result.exported.origins
        record.engine = compile_engine(
            worker, result.exported, source.profile, samples, options, plan, on_progress
        )
    if options.verify and cuda.find_gpu():
        with progress.stage("checking on the GPU"):
            try:
                tolerance = options.tolerance_for(record.precision)
                record.checks.append(check_engine(worker, plan, source.reference, tolerance))
            except MachineError as error:
                record.notes.append(f"The engine was not checked on this GPU: {error}")
    return result
