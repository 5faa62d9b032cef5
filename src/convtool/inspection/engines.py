"""The listing of an engine: TensorRT's own kernels where it loads, and else its manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convtool.engine import cuda
from convtool.errors import InputError, MachineError
from convtool.inspection.kernels import kernel_row
from convtool.inspection.stored import listing_of, record_in
from convtool.inspection.tracing import trace
from convtool.options import Options
from convtool.record import Record
from convtool.report.listing import BUILT, KERNELS, Listing
from convtool.report.manifest import manifest_path, read_manifest

RUNS = 100


def inspect_engine(engine: Path, options: Options, timed: bool) -> Listing:
    manifest = read_manifest(engine)
    record = record_in(manifest, manifest_path(engine)) if manifest else None
    try:
        cuda.require_gpu("TensorRT needs one to list an engine's kernels")
        return _on_gpu(engine, record, options, timed)
    except MachineError as error:
        if record is None:
            raise MachineError(f"{error}\n{_lack_of_manifest(engine)}") from None
        listing = listing_of(record, str(engine), BUILT)
        listing.notes.append(f"This is the graph that was built, from the manifest: {error}")
        return listing


def _lack_of_manifest(engine: Path) -> str:
    path = manifest_path(engine)
    fault = "is damaged or belongs to another engine" if path.exists() else "is missing"
    return f"The manifest {path} {fault}."


def _on_gpu(engine: Path, record: Record | None, options: Options, timed: bool) -> Listing:
    from convtool import measure

    latency, times, notes = record.latency if record else None, {}, []
    with measure.worker_for(engine, options.runtime) as worker:
        sample = measure.first(measure.engine_inputs(worker, engine, options.inputs, options.shape))
        try:
            if timed:
                latency = worker.call("tasks.latency", engine, sample, RUNS)
                times = worker.call("describe.times", engine, sample)
        except InputError as error:  # noise is no good for an input whose values decide a shape
            if options.inputs is not None or options.shape:
                raise
            notes.append(f"The kernels were not timed; pass --inputs. On noise, {error}")
        inputs, outputs = worker.call("describe.ports", engine)
        layers = worker.call("describe.layers", engine)
    listing = kernel_listing(str(engine), layers, times, record)
    listing.inputs, listing.outputs, listing.latency = inputs, outputs, latency
    listing.notes += notes
    if record is None:
        listing.notes.append(
            f"{_lack_of_manifest(engine)} So sources are the nodes that TensorRT saw."
        )
    elif timed and (options.shape or options.inputs is not None):
        listing.notes.append("FLOPs are those at the profile's opt shape.")
    return listing


def kernel_listing(
    path: str,
    layers: Sequence[Mapping[str, Any]],
    times: Mapping[str, float],
    record: Record | None,
) -> Listing:
    """Takes the results of `Engine.layers` and `profile_layers`."""
    kernels = [kernel_row(layer, times.get(layer["Name"])) for layer in layers]
    if record is None:
        return Listing(path, KERNELS, [], [], kernels)
    listing = listing_of(record, path, KERNELS)
    listing.built, listing.layers = listing.layers, kernels
    trace(kernels, listing.built, record.origins)
    return listing
