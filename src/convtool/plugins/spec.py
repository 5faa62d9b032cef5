"""What one plugin layer computes, and its fields: the same in an ONNX node and in an engine.

ConvtoolGelu(x[, addend]; approximate[, addend_axes])
ConvtoolPrelu(x[, addend], slope; slope_axes[, addend_axes])

Slopes and biases are constant inputs, so the engine stores them and puts them on the GPU.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convtool.errors import InputError

GELU, PRELU = "ConvtoolGelu", "ConvtoolPrelu"
VERSION = "1"  # of the fields and inputs; an engine asks for its plugins by name and version
FIELDS = {GELU: ("approximate", "addend_axes"), PRELU: ("slope_axes", "addend_axes")}

# An operand has the sizes of x on the axes from the first up to, not including, the second, and is
# broadcast along the others. In NCHW, (0, 0) is one value, (1, 2) a value for each channel.
Axes = tuple[int, ...]


@dataclass(frozen=True)
class Spec:
    name: str
    tanh: bool = False
    addend_axes: Axes = ()
    slope_axes: Axes = ()

    @property
    def operand_axes(self) -> list[Axes]:
        """For each input after the first."""
        return [axes for axes in (self.addend_axes, self.slope_axes) if axes]

    def to_fields(self) -> dict[str, list[int]]:
        known = {
            "approximate": (int(self.tanh),),
            "addend_axes": self.addend_axes,
            "slope_axes": self.slope_axes,
        }
        return {field: list(known[field]) for field in FIELDS[self.name] if known[field]}

    @classmethod
    def from_fields(cls, name: str, fields: Mapping[str, Sequence[int]]) -> "Spec":
        given = {field: tuple(map(int, fields[field])) for field in FIELDS[name] if field in fields}
        approximate = given.pop("approximate", (0,))
        if approximate not in ((0,), (1,)):
            raise InputError(f"{name}: approximate must be 0 or 1, not {list(approximate)}")
        if name == PRELU and "slope_axes" not in given:
            raise InputError(f"{name} needs the field slope_axes")
        for field, axes in given.items():
            if len(axes) != 2 or not 0 <= axes[0] <= axes[1]:
                raise InputError(f"{name}: {field} must be two rising axes, not {list(axes)}")
        return cls(name, approximate == (1,), **given)
