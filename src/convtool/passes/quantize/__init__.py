"""INT8 and FP8: half precision first, then quantizers around the layers that gain and bear it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Samples
from convtool.errors import GateError, InputError, UnbuildableError
from convtool.graph.cost import at_shapes
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import Graph, Node
from convtool.graph.profile import corner
from convtool.options import Options, Profile
from convtool.passes.driver import rewrite
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Aim, Reduced
from convtool.passes.quantize import scales_file
from convtool.passes.quantize.calibration import CalibrationSamples, calibrate
from convtool.passes.quantize.coverage import (
    describe,
    measure_coverage,
    own_precision,
    with_own_scales,
)
from convtool.passes.quantize.formats import FORMATS
from convtool.passes.quantize.layers import Layer, find_layers, why_no_gain
from convtool.passes.quantize.placement import Quantizer
from convtool.passes.quantize.residuals import fuse_plain_residual
from convtool.passes.quantize.scales_file import Calibration
from convtool.passes.quantize.sensitivity import ACCEPTED, too_sensitive
from convtool.passes.reduce import to_half
from convtool.passes.rule import Target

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
    options = exact.schedule.target.options
    path, has_samples = options.calibration, options.inputs is not None
    stored = scales_file.read(path, precision) if path and path.exists() else None

    def in_half(note: str = "") -> Reduced:
        limit = options.tolerance_for(own_precision(exact.graph) or "fp16")
        aim = Aim(tolerance / options.tolerance_for(precision) * limit) if tolerance else None
        result = with_own_scales(to_half(exact, "fp16", reference, profile, aim), profile)
        result.notes += [note] if note else []
        return result

    if own_precision(exact.graph):
        return in_half(f"Nothing was calibrated, so {path} was left alone." if path else "")
    _check_targets(options, precision)
    if not has_samples and not stored:
        if any(node.op == "DequantizeLinear" for node in exact.graph.walk()):
            return in_half("The model's quantized weights keep their scales; it computes in fp16.")
        raise InputError(
            f"--precision {precision} needs real samples to calibrate on: pass --inputs, "
            "or --calibration with the file of an earlier build"
        )

    # Most sums will be in 8 bits, so those of fp16 need no allowance.
    aim = Aim(tolerance * HALF_SHARE, measured_later=True) if tolerance else None
    half = to_half(exact, "fp16", reference, profile, aim)
    plan = _Plan.of(half.graph, precision, profile, exact.schedule.target)
    if path and stored:
        calibration = scales_file.restore(path, stored, plan.layers)
    else:
        checked = [case.inputs for case in reference.cases if case.is_real and tolerance]
        calibration = _calibrate(plan, CalibrationSamples(samples, profile, checked), options)
    result = _fit(plan, calibration, reference, profile, tolerance, has_samples)
    if not has_samples and result.check and not result.check.passed:
        raise GateError(
            f"the scales in {path} were checked on generated inputs only, and there the error is "
            f"{result.check.error:.2g}: pass --inputs with a few real samples, or --no-verify"
        )
    if path and not stored:
        scales_file.save(path, calibration, plan.layers)

    details = measure_coverage(result.graph, profile) | _provenance(calibration)
    if details["quantized_layers"]:
        result.approximations, result.kept = half.approximations, half.kept | result.kept
        result.notes = [
            describe(details, precision),
            _describe_samples(calibration, path, tolerance),
        ]
    else:
        why = "; ".join(dict.fromkeys(result.kept.values())) or "it has no layer with weights"
        result = in_half(f"No layer is in {precision}, so the engine is fp16: {why}.")
    result.details = details
    return result


def _check_targets(options: Options, precision: str) -> None:
    for target in options.target if precision == "fp8" else ():
        number = "".join(filter(str.isdecimal, target))
        if int(number) < FIRST_WITH_FP8 if number else target.lower().startswith("ampere"):
            raise InputError(
                f"--target {target} has no FP8: use sm89 or newer, or --precision int8"
            )


@dataclass
class _Plan:
    """What the graph's structure says, before any sample is seen."""

    graph: Graph
    precision: str
    target: Target
    layers: list[Layer]
    reasons: dict[Node, str]  # why these stay out of 8 bits

    @classmethod
    def of(cls, half: Graph, precision: str, profile: Profile, target: Target) -> "_Plan":
        graph, kind = half.clone(), FORMATS[precision]
        rewrite(graph, [fuse_plain_residual])
        layers, reasons = find_layers(graph)
        at_opt = at_shapes(graph, corner(profile, "opt"))
        slow = {layer.node: why for layer in layers if (why := why_no_gain(layer, kind, at_opt))}
        return cls(graph, precision, target, layers, reasons | slow)

    @property
    def suited(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.node not in self.reasons]


def _calibrate(plan: _Plan, samples: CalibrationSamples, options: Options) -> Calibration:
    method, kind = options.calibration_method, FORMATS[plan.precision]
    try:
        scales = calibrate(plan.graph, plan.suited, samples, kind, method, plan.target.runtime)
    except CannotRunError as error:
        raise UnbuildableError(
            f"calibration runs the model on the CPU, and that fails: {error}\n"
            "    way out: --precision fp16"
        ) from error
    return Calibration(plan.precision, method, samples.used, scales, held_out=samples.held_out)


def _fit(
    plan: _Plan,
    calibration: Calibration,
    reference: Reference,
    profile: Profile,
    tolerance: float | None,
    has_samples: bool,
) -> Reduced:
    """Brings `calibration.sensitive` up to date, where real samples can tell."""
    precision = plan.precision
    quantizer = Quantizer(plan.graph, calibration.scales, FORMATS[precision], plan.target)
    no_scale = (
        "the calibration file has no scale for it"
        if calibration.held_out is None
        else "its input was all zero or not finite in the samples"
    )
    reasons = plan.reasons | {x.node: no_scale for x in plan.suited if x not in calibration.scales}

    def chosen() -> Sequence[Layer]:
        return [x for x in plan.layers if x.node not in reasons and x not in calibration.sensitive]

    def assembled() -> Reduced:
        twins: dict[Any, Any] = {}
        graph = quantizer(chosen(), twins)
        too_coarse = f"in {precision} it adds too much error"
        kept = {layer.node: too_coarse for layer in calibration.sensitive} | reasons
        for node, reason in kept.items():
            twins[node].notes[f"not {precision}"] = reason
        check = None if tolerance is None else reference.check(graph, precision, tolerance)
        return Reduced(graph, precision, {node.name: why for node, why in kept.items()}, check)

    if tolerance is None or not has_samples:
        return assembled()
    if calibration.tolerance != tolerance:
        calibration.tolerance, calibration.sensitive = tolerance, {}
    result = assembled()
    if result.check and result.check.error > tolerance * ACCEPTED:
        calibration.sensitive |= too_sensitive(quantizer, chosen(), reference, profile, tolerance)
        result = assembled()
    return result


def _provenance(calibration: Calibration) -> dict[str, Any]:
    return {
        "scales": "file" if calibration.held_out is None else "calibrated",
        "method": calibration.method,
        "calibration_samples": calibration.samples,
        "held_out_samples": calibration.held_out,
        "sensitive": {layer.key: error for layer, error in calibration.sensitive.items()},
    }


def _describe_samples(calibration: Calibration, path: Path | None, tolerance: float | None) -> str:
    count, held_out = calibration.samples, calibration.held_out
    how = f"on {count} sample{'' if count == 1 else 's'} (method: {calibration.method})"
    if held_out is None:
        return f"The scales come from {path}, calibrated {how}."
    if tolerance is None:
        return f"Calibrated {how}. With no check, no layer was tested for its sensitivity."
    if held_out:
        return f"Calibrated {how}, with {held_out} more kept out for the check."
    return (
        f"Calibrated {how}: too few to keep any out for the check, so new inputs may show "
        "a larger error. Pass 32 or more; a batch counts as one."
    )
