"""What the model computes as it was read, and comparisons against that."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from convtool.accuracy.emulate import Runner, emulated, has_half
from convtool.accuracy.error import NEAR_ZERO, relative_error, scale_of
from convtool.accuracy.samples import Sample, Samples, generated, is_affordable, resized
from convtool.errors import InputError
from convtool.graph.execute import CannotRunError, Executable, NoKernelError
from convtool.graph.ir import Graph
from convtool.graph.profile import corner
from convtool.graph.schemas import RANDOM
from convtool.options import EXACT_TOLERANCE, Dims, Profile, format_shape
from convtool.record import Check

MOST_SAMPLES = 16
CHEAP_ELEMENTS = 512  # inputs this small are worth checking at every corner of the profile
NOISE_MARGIN = 8  # rewrites round differently at every layer, and the probe only at the inputs


@dataclass
class Case:
    inputs: Sample
    expected: list[Any]
    is_real: bool
    noise: list[float] | None = None  # per output, the error that rounding alone causes


class Reference:
    """Holds the expected outputs for a few inputs.

    `as_read` computes them; `upgraded` is the same graph with its types inferred.
    """

    def __init__(
        self,
        as_read: Graph,
        upgraded: Graph,
        samples: Samples,
        profile: Profile,
        thorough: bool = False,
    ) -> None:
        self.outputs = [tensor.name for tensor in upgraded.outputs]
        self.cases: list[Case] = []
        self.caveats: list[str] = []
        self._random = _random_outputs(upgraded)
        real = _spread(samples.within(profile))
        further = _further_shapes(real, profile, thorough)
        if not all(map(is_affordable, further)):
            self.caveats.append("some shapes of the profile are too large to check on the CPU")
        made_up = [
            resized(real[0], shapes) if real else generated(upgraded.inputs, shapes)
            for shapes in filter(is_affordable, further)
        ]
        self.inputs = real or made_up  # what ranges are measured on, reference or not
        self._open: Callable[[], Runner] = (
            partial(emulated, upgraded) if has_half(upgraded) else partial(Executable, as_read)
        )
        try:
            self._run(self._open(), real, made_up)
        except NoKernelError as error:
            self.caveats.append(
                f"nothing was compared: the model does not run on the CPU ({error})"
            )
        telling = [case for case in self.cases if case.is_real] or self.cases
        self._scales = [
            max((scale_of(case.expected[index]) for case in telling), default=1.0)
            for index in range(len(self.outputs))
        ]
        if self.cases and not real:
            self.caveats.append("generated inputs only; pass --inputs to check on real ones")
        for index, name in enumerate(self.outputs):
            if index in self._random:
                self.caveats.append(f"'{name}' is random, so it was not compared")
            elif self._scales[index] < NEAR_ZERO:
                self.caveats.append(
                    f"'{name}' is near zero or not finite, so its error says little"
                )
        self.is_proof = bool(real and self.cases) and not self.caveats
        self.says_something = bool(self.cases) and any(
            index not in self._random and scale >= NEAR_ZERO
            for index, scale in enumerate(self._scales)
        )

    def _run(self, run: Runner, real: list[Sample], made_up: list[Sample]) -> None:
        for index, inputs in enumerate([*real, *made_up]):
            try:
                self.cases.append(Case(inputs, run(inputs), is_real=index < len(real)))
            except NoKernelError:
                raise
            except CannotRunError as error:
                failure = f"at {shapes_label(inputs)}: {error}"
                if index < len(real):
                    raise InputError(f"the model fails on the sample {failure}") from error
                if not real:
                    self.caveats.append(f"the model fails on generated inputs {failure}")

    def errors(self, case: Case, actual: Sequence[Any]) -> list[float]:
        # A crop may be blank, and an error relative to a blank output means nothing.
        floors = [0.0] * len(self.outputs) if case.is_real else self._scales
        return [
            0.0 if index in self._random else relative_error(*row)
            for index, row in enumerate(zip(actual, case.expected, floors, strict=True))
        ]

    def _noise(self, case: Case) -> list[float]:
        """How far each output moves when the inputs move by their last bit."""
        if case.noise is None:
            try:
                moved = self._open()({name: _nudged(v) for name, v in case.inputs.items()})
                errors = self.errors(case, moved)
                case.noise = [error if math.isfinite(error) else 0.0 for error in errors]
            except CannotRunError:
                case.noise = [0.0] * len(self.outputs)
        return case.noise

    def compare(
        self, results: Iterable[Sequence[Any]], subject: str, where: str, tolerance: float
    ) -> Check:
        """`results` holds the outputs for each case."""
        check = Check(subject, where, tolerance, caveats=list(self.caveats))
        # Only exact rewrites: reduced precision and engines get no allowance.
        is_excusable = subject in ("rewrites", "plugins") and tolerance == EXACT_TOLERANCE
        check.shapes = list(dict.fromkeys(shapes_label(case.inputs) for case in self.cases))
        for case, actual in zip(self.cases, results, strict=True):
            for index, error in enumerate(self.errors(case, actual)):
                name = self.outputs[index]
                is_doubtful = is_excusable and tolerance < error < math.inf
                if is_doubtful and error <= NOISE_MARGIN * self._noise(case)[index]:
                    caveat = (
                        f"at {shapes_label(case.inputs)}, '{name}' is lost in the model's own "
                        "rounding noise, so it was not compared"
                    )
                    check.caveats = list(dict.fromkeys([*check.caveats, caveat]))
                    continue
                check.errors[name] = max(error, check.errors.get(name, 0.0))
        return check

    def check(self, graph: Graph, subject: str, tolerance: float) -> Check:
        """Runs `graph` on the CPU, in its true precision."""
        run = emulated(graph)
        try:
            return self.compare((run(c.inputs) for c in self.cases), subject, "CPU", tolerance)
        except CannotRunError as error:
            return self.failed_run(error, subject, "CPU", tolerance)

    def failed_run(self, cause: Exception, subject: str, where: str, tolerance: float) -> Check:
        errors = dict.fromkeys(self.outputs, math.inf)
        return Check(subject, where, tolerance, errors, caveats=[f"it does not run: {cause}"])


def shapes_label(inputs: Sample) -> str:
    return ", ".join(dict.fromkeys(format_shape(values.shape) for values in inputs.values()))


def _nudged(values: np.ndarray) -> np.ndarray:
    """Whole numbers stay, since the model may use them as counts or indices."""
    if values.dtype not in (np.float32, np.float64):
        return values
    towards = np.random.default_rng(0).choice([-np.inf, np.inf], values.shape).astype(values.dtype)
    return np.where(values == np.round(values), values, np.nextafter(values, towards))


def _spread(samples: Iterable[Sample]) -> list[Sample]:
    """At most MOST_SAMPLES, evenly spaced, without knowing their number in advance."""
    kept: list[Sample] = []
    step = 1
    for index, sample in enumerate(samples):
        if index % step == 0:
            kept.append(sample)
        if len(kept) > MOST_SAMPLES:
            kept, step = kept[::2], step * 2
    return kept


def _further_shapes(
    real: list[Sample], profile: Profile, thorough: bool
) -> list[Mapping[str, Dims]]:
    """The profile's corners, smallest first: all that are cheap, and enough to make two shapes."""
    seen = [{name: values.shape for name, values in sample.items()} for sample in real]
    further: list[Mapping[str, Dims]] = []
    for which in ("min", "opt", "max"):
        shapes = corner(profile, which)
        is_cheap = sum(map(math.prod, shapes.values())) <= CHEAP_ELEMENTS
        is_second = all(other == seen[0] for other in seen)
        if shapes not in seen and (thorough or is_cheap or is_second):
            seen.append(shapes)
            further.append(shapes)
    return further


def _random_outputs(graph: Graph) -> set[int]:
    tainted: set[Any] = set()
    for node in graph.nodes:
        inner = [node, *(part for body in node.bodies for part in body.walk())]
        draws = any(n.op in RANDOM and (n.op != "Dropout" or n.known(2, False)) for n in inner)
        if draws or not tainted.isdisjoint(node.reads):
            tainted.update(node.outputs)
    return {index for index, tensor in enumerate(graph.outputs) if tensor in tainted}
