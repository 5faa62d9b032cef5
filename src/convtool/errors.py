"""The errors that convtool raises on purpose. Any other exception is a bug in convtool."""

from collections.abc import Sequence
from dataclasses import dataclass


class ConvtoolError(Exception):
    exit_code = 1


class InputError(ConvtoolError):
    """Bad usage or an unreadable input."""

    exit_code = 2


@dataclass(frozen=True)
class Obstacle:
    """One node that stands between a model and an engine."""

    node: str
    op: str
    reason: str
    way_out: str = ""

    def __str__(self) -> str:
        advice = f"\n    way out: {self.way_out}" if self.way_out else ""
        return f"  {self.node} ({self.op}): {self.reason}{advice}"


class UnbuildableError(ConvtoolError):
    """The model cannot be built; `obstacles` lists every offending node."""

    exit_code = 3

    def __init__(self, headline: str, obstacles: Sequence[Obstacle] = ()) -> None:
        super().__init__(headline, obstacles)
        self.headline = headline
        self.obstacles = list(obstacles)

    def __str__(self) -> str:
        return "\n".join([self.headline, *map(str, self.obstacles)])


class GateError(ConvtoolError):
    """An accuracy, size or latency gate failed."""

    exit_code = 4


class MachineError(ConvtoolError):
    """This machine lacks something: a GPU, a runtime, disk space."""

    exit_code = 5
