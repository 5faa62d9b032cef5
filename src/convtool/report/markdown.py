"""Builds as Markdown, for a CI job's summary. Names appear only as code, so they stay text."""

import re
from collections.abc import Sequence

from convtool.options import format_size
from convtool.report.outcome import Outcome
from convtool.report.text import describe_outcome, printable, tally_outcomes

_MARKS = {"passed": "✅ passed", "failed": "❌ failed a gate", "error": "❌ error"}
_COLUMNS = ["Target", "Result", "Precision", "Error", "Engine", "Latency", "Time"]


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(name: str) -> str:
    text = printable(" ".join(name.split()))
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}"


def _cells(outcome: Outcome) -> list[str]:
    record = outcome.record
    errors = [check.error for check in record.checks if check.errors] if record else []
    return [
        _code(outcome.name.replace("\\", "/")).replace("|", "\\|"),
        _MARKS[outcome.status],
        record.precision if record else "",
        f"{max(errors):.2g}" if errors else "",
        format_size(record.engine.size) if record and record.engine else "",
        f"{record.latency.median_ms:.3f} ms" if record and record.latency else "",
        f"{outcome.seconds:.1f} s{' (cached)' if outcome.cached else ''}",
    ]


def markdown(outcomes: Sequence[Outcome]) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, outcomes)]
    lines = [f"## convtool: {tally_outcomes(outcomes)}", ""]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    for outcome in outcomes:
        parts = describe_outcome(outcome), printable(outcome.message)
        text = "\n\n".join(filter(None, parts))
        lines += ["", f"### {_code(outcome.name)}", "", _fence(text, 3), text, _fence(text, 3)]
    return "\n".join([*lines, ""])
