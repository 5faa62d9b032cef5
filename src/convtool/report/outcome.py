"""How one build ended, which is what the reports tell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from convtool.errors import ConvtoolError, GateError
from convtool.record import Record

BUG = "This is a bug in convtool. Please report it, with the lines above."


@dataclass
class Verdict:
    gate: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass
class Outcome:
    name: str
    output: Path | None = None
    record: Record | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    error: Exception | None = None
    cached: bool = False
    seconds: float = 0.0
    model_files: list[Path] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.error is None

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        """A gate "failed"; anything else that stopped the build is an "error"."""
        return (
            "passed"
            if self.passed
            else "failed"
            if self.exit_code == GateError.exit_code
            else "error"
        )

    @property
    def exit_code(self) -> int:
        if self.error is None:
            return 0
        return self.error.exit_code if isinstance(self.error, ConvtoolError) else 1

    @property
    def message(self) -> str:
        if self.error is None or isinstance(self.error, ConvtoolError):
            return str(self.error or "")
        import traceback

        return "".join([*traceback.format_exception(self.error), BUG])
