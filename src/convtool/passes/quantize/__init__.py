"""INT8 and FP8: half precision first, then quantizers around the layers that gain and bear it."""

from collections.abc import Mapping, Sequence
from typing import Any

from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Samples
from convtool.errors import GateError, InputError
from convtool.graph.cost import at_shapes
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import Graph, Node
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.driver import rewrite
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Reduced
from convtool.passes.quantize import scales_file
from convtool.passes.quantize.calibrate import CalibrationSamples, calibrate
from convtool.passes.quantize.coverage import coverage, describe, own_precision, with_own_scales
from convtool.passes.quantize.formats import FORMATS
from convtool.passes.quantize.layers import Layer, find_layers, why_no_gain
from convtool.passes.quantize.placement import Quantizer
from convtool.passes.quantize.residuals import fuse_plain_residual
from convtool.passes.quantize.scales_file import Calibration
from convtool.passes.quantize.sensitivity import ACCEPTED, too_sensitive
from convtool.passes.reduce import to_half

__all__ = ["own_precision", "to_eight_bits", "with_own_scales"]

FIRST_WITH_FP8 = 89  # compute capability
HALF_SHARE = 1 / 3  # of the tolerance; errors add in squares, so this leaves 8 bits nearly all


def to_eight_bits(
    exact: Rewritten,
    precision: str,
    reference: Reference,
    samples: Samples,
    profile: Profile,
    tolerance: float | None,
) -> Reduced:
    """With `tolerance` None, nothing is checked. If no layer takes 8 bits, the result is fp16."""
    options, kind = exact.schedule.target.options, FORMATS[precision]
    path, has_samples = options.calibration, options.inputs is not None
    stored = scales_file.read(path, precision) if path and path.exists() else None
    has_scales = any(node.op == "DequantizeLinear" for node in exact.graph.walk())
    if own_precision(exact.graph) or (has_scales and not has_samples and not stored):
        return _without_calibration(exact, reference, profile, tolerance)
    if precision == "fp8" and (old := [t for t in options.target if _lacks_fp8(t)]):
        raise InputError(f"--target {old[0]} has no FP8: use sm89 or newer, or --precision int8")
    if not has_samples and not stored:
        raise InputError(
            f"--precision {precision} needs real samples to calibrate on: pass --inputs, "
            "or --calibration with the file of an earlier build"
        )

    half = to_half(exact, "fp16", reference, profile, tolerance and tolerance * HALF_SHARE)
    graph = half.graph
    rewrite(graph, [fuse_plain_residual])
    layers, reasons = find_layers(graph)
    at_opt = at_shapes(graph, corner(profile, "opt"))
    reasons |= {layer.node: why for layer in layers if (why := why_no_gain(layer, kind, at_opt))}
    suited = [layer for layer in layers if layer.node not in reasons]
    stream = None
    if path and stored:
        calibration = scales_file.restore(path, stored, layers)
    else:
        stream, method = CalibrationSamples(samples, profile, reference), options.calibration_method
        try:
            scales = calibrate(graph, suited, stream, kind, method)
        except CannotRunError as error:
            raise InputError(
                f"calibration failed, as the model does not run on the CPU: {error}"
            ) from error
        calibration = Calibration(precision, method, stream.used, scales)

    quantizer = Quantizer(graph, calibration.scales, kind)
    usable = [layer for layer in suited if layer in calibration.scales]
    uncalibrated = (
        "the calibration file has no scale for it"
        if stored
        else "its input was all zero or not finite in the samples"
    )
    reasons |= {layer.node: uncalibrated for layer in suited if layer not in calibration.scales}
    can_search = tolerance is not None and has_samples and bool(reference.cases)
    if can_search and calibration.tolerance != tolerance:
        calibration.tolerance, calibration.sensitive = tolerance, {}
    result = _assemble(quantizer, usable, calibration, reasons, reference, tolerance)
    if can_search and tolerance and result.check and result.check.error > tolerance * ACCEPTED:
        remaining = [layer for layer in usable if layer not in calibration.sensitive]
        calibration.sensitive |= too_sensitive(quantizer, remaining, reference, profile, tolerance)
        result = _assemble(quantizer, usable, calibration, reasons, reference, tolerance)
    if not has_samples and result.check and not result.check.passed:
        raise GateError(
            f"the scales in {path} were checked on generated inputs only, and there the error is "
            f"{result.check.error:.2g}: pass --inputs with a few real samples, or --no-verify"
        )
    if path and not stored:
        scales_file.save(path, calibration, layers)

    details = coverage(result.graph, profile) | _provenance(calibration, stream)
    if details["quantized_layers"]:
        result.approximations, result.kept = half.approximations, half.kept | result.kept
        result.notes = [describe(details, precision), _describe_samples(details, path)]
    else:
        why = "; ".join(dict.fromkeys(result.kept.values())) or "it has no layer with weights"
        result = to_half(
            exact, "fp16", reference, profile, tolerance and options.tolerance_for("fp16")
        )
        result.notes.append(f"No layer is in {precision}, so the engine is fp16: {why}.")
    result.details = details
    return result


def _lacks_fp8(target: str) -> bool:
    number = "".join(filter(str.isdecimal, target))
    return int(number) < FIRST_WITH_FP8 if number else target.lower().startswith("ampere")


def _without_calibration(
    exact: Rewritten, reference: Reference, profile: Profile, tolerance: float | None
) -> Reduced:
    options = exact.schedule.target.options
    allowed = tolerance and options.tolerance_for(own_precision(exact.graph) or "fp16")
    result = with_own_scales(to_half(exact, "fp16", reference, profile, allowed), profile)
    if not result.details:
        result.notes.append("The model's quantized weights keep their scales; it computes in fp16.")
    if options.calibration:
        result.notes.append(f"Nothing was calibrated, so {options.calibration} was left alone.")
    return result


def _assemble(
    quantizer: Quantizer,
    usable: Sequence[Layer],
    calibration: Calibration,
    reasons: Mapping[Node, str],
    reference: Reference,
    tolerance: float | None,
) -> Reduced:
    precision, twins = calibration.precision, dict[Any, Any]()
    graph: Graph = quantizer(
        [layer for layer in usable if layer not in calibration.sensitive], twins
    )
    too_coarse = f"in {precision} it adds too much error"
    kept = {layer.node: too_coarse for layer in calibration.sensitive} | dict(reasons)
    for node, reason in kept.items():
        twins[node].notes[f"not {precision}"] = reason
    check = None if tolerance is None else reference.check(graph, precision, tolerance)
    return Reduced(graph, precision, {node.name: why for node, why in kept.items()}, check)


def _provenance(calibration: Calibration, stream: CalibrationSamples | None) -> dict[str, Any]:
    return {
        "scales": "calibrated" if stream else "file",
        "method": calibration.method,
        "calibration_samples": calibration.samples,
        "held_out_samples": stream.held_out if stream else None,
        "sensitive": {layer.key: error for layer, error in calibration.sensitive.items()},
    }


def _describe_samples(details: Mapping[str, Any], path: object) -> str:
    used, held_out = details["calibration_samples"], details["held_out_samples"]
    calibrated = f"on {used} sample{'' if used == 1 else 's'} (method: {details['method']})"
    if held_out is None:
        return f"The scales come from {path}, calibrated {calibrated}."
    if held_out:
        return f"Calibrated {calibrated}, with {held_out} more kept out for the check."
    return (
        f"Calibrated {calibrated}: too few to keep any out for the check, so new inputs may show "
        "a larger error. Pass 32 or more; a batch counts as one."
    )
