"""From the graph as read to the one that is built: rewrites, their check, precision, plugins."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from convtool.accuracy.emulate import has_half
from convtool.errors import UnbuildableError
from convtool.graph.composite import FUSED, label
from convtool.graph.export import Exported, export
from convtool.graph.ir import Graph
from convtool.graph.layers import list_layers, port
from convtool.graph.profile import corner
from convtool.options import EXACT_TOLERANCE
from convtool.passes import lower
from convtool.passes.exact import Rewritten, checked, rewrite_exactly
from convtool.passes.plugins import use_plugins
from convtool.passes.precision.full_digits import with_full_digits
from convtool.passes.precision.mixed import Aim, Reduced
from convtool.passes.profile_check import check_profile
from convtool.passes.quantize import to_eight_bits, with_own_scales
from convtool.passes.reduce import to_half
from convtool.passes.rule import ON_RTX, Target
from convtool.passes.schedule import Schedule
from convtool.progress import Progress
from convtool.record import Port, Record
from convtool.source import Source

EIGHT_BITS = ("int8", "fp8")


@dataclass
class Optimized:
    """A failed check is in the record; gates.py decides what follows from it."""

    source: Source
    exact: Rewritten
    reduced: Reduced
    graph: Graph
    record: Record

    @cached_property
    def exported(self) -> Exported:
        return export_for(self.exact.schedule.target, self.graph, self.reduced.bears_tf32)


def export_for(target: Target, graph: Graph, bears_tf32: bool) -> Exported:
    is_rounded_anyway = target.runtime in ON_RTX and not bears_tf32
    return export(with_full_digits(graph) if is_rounded_anyway else graph)


def rewrite(source: Source, schedule: Schedule, progress: Progress) -> Rewritten:
    options = schedule.target.options
    with progress.stage("rewriting"):
        exact = rewrite_exactly(source.graph, schedule)
        check_profile(exact.graph, source.profile, source.graph)
        if found := lower.obstacles(exact.graph, schedule.target):
            raise UnbuildableError("these nodes cannot be built:", found)
    if not options.verify:
        return exact
    with progress.stage("checking"):
        # Folding into half-precision weights rounds them anew.
        is_coarse = has_half(source.graph) or source.is_quantized
        tolerance = source.tolerance_for(options, "fp16") if is_coarse else EXACT_TOLERANCE
        return checked(source.graph, exact, source.reference, tolerance)


def set_precision(
    source: Source, exact: Rewritten, earlier: Reduced | None = None, remaining: float = 1
) -> Reduced:
    """Starts from `earlier`'s fp32 layers, and cuts its error to the share `remaining`."""
    options, precision = exact.schedule.target.options, exact.schedule.target.precision
    tolerance = source.tolerance_for(options, precision)
    if precision == "fp32" or (exact.check and not exact.check.passed):
        reduced = Reduced(exact.graph, "fp32")
    elif precision in EIGHT_BITS:
        refused = earlier.check if earlier and remaining < 1 else None
        share = refused.error * remaining / refused.tolerance if refused else 1
        allowed = tolerance * max(share, 1e-3) if options.verify else None
        reduced = to_eight_bits(
            exact, precision, source.reference, source.samples, source.profile, allowed
        )
        if reduced.check and refused:
            reduced.check.tolerance = source.tolerance_for(options, reduced.precision)
    else:
        aim = Aim(tolerance, source.gpu_decides, remaining) if options.verify else None
        reduced = to_half(exact, precision, source.reference, source.profile, aim, earlier)
    reduced.bears_tf32 &= options.tf32
    return with_own_scales(reduced, source.profile)


def finish(source: Source, exact: Rewritten, reduced: Reduced, start: Record) -> Optimized:
    """Puts in the plugins, and completes a copy of the record."""
    options, graph = exact.schedule.target.options, reduced.graph
    checks, notes = [exact.check, reduced.check], [*start.notes, *reduced.notes]
    if options.plugins:
        graph, defined, about_plugins = use_plugins(graph, options)
        notes += about_plugins
        if last := reduced.check or exact.check:
            checks.append(source.reference.check(defined, "plugins", last.tolerance))
    record = replace(
        start,
        precision=reduced.precision,
        inputs=[Port(t.name, t.dtype.name, str(source.profile[t.name])) for t in graph.inputs],
        outputs=[port(tensor) for tensor in graph.outputs],
        rewrites=dict(exact.counts),
        approximations=dict(reduced.approximations),
        withdrawn=exact.withdrawn,
        fused=dict(Counter(label(node) for node in graph.walk() if node.kind == FUSED)),
        kept=reduced.kept,
        quantization=reduced.details,
        checks=list(filter(None, checks)),
        notes=notes,
        layers=list_layers(graph, corner(source.profile, "opt")),
    )
    return Optimized(source, exact, reduced, graph, record)
