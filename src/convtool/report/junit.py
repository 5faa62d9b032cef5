"""Builds as JUnit XML: a suite per target, and a case for the build and for each gate."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from convtool.report.outcome import Outcome
from convtool.report.text import describe_outcome, printable

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _add_case(suite: Element, name: str, status: str, detail: str, seconds: float = 0) -> None:
    group = f"convtool.{suite.get('name')}"
    case = SubElement(suite, "testcase", classname=group, name=name, time=f"{seconds:.3f}")
    text = printable(detail)  # XML has no way to hold most control characters
    if status in _TAGS:
        SubElement(case, _TAGS[status], message=text.partition("\n")[0]).text = text
    else:
        SubElement(case, "system-out").text = text


def junit_xml(outcomes: Sequence[Outcome]) -> bytes:
    root = Element("testsuites", name="convtool")
    for outcome in outcomes:
        seconds = f"{outcome.seconds:.3f}"
        suite = SubElement(root, "testsuite", name=printable(outcome.name), time=seconds)
        if outcome.status == "error":
            _add_case(suite, "build", "error", outcome.message, outcome.seconds)
        else:
            _add_case(suite, "build", "passed", describe_outcome(outcome), outcome.seconds)
        for verdict in outcome.verdicts:
            _add_case(suite, printable(verdict.gate), verdict.status, verdict.detail)
    for element in [root, *root]:
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
