"""The conditions under which an engine may be published."""

from convtool.errors import GateError
from convtool.record import Record


def enforce(record: Record) -> None:
    failures = [
        f"{check.subject} on the {check.where}: {check.error:.2g} is over {check.tolerance:g}"
        for check in record.checks
        if not check.passed
    ]
    if failures:
        raise GateError("\n".join(["the accuracy gate failed", *failures]))
