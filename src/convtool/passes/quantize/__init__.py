"""INT8 and FP8."""

from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Samples
from convtool.errors import InputError
from convtool.options import Profile
from convtool.passes.exact import Rewritten
from convtool.passes.precision.mixed import Reduced


def to_eight_bits(
    exact: Rewritten,
    precision: str,
    reference: Reference,
    samples: Samples,
    profile: Profile,
    tolerance: float | None,
) -> Reduced:
    raise InputError(f"--precision {precision} is not built yet")
