"""Writes the reports that the options ask for."""

from collections.abc import Sequence
from pathlib import Path

from convtool.files import refuse_clashes, write_whole
from convtool.options import Options
from convtool.report.manifest import report_json
from convtool.report.outcome import Outcome

REPORTS = ("report", "junit", "markdown")


def report_paths(options: Options) -> list[Path]:
    return [path for name in REPORTS if (path := getattr(options, name))]


def write_reports(outcomes: Sequence[Outcome], options: Options) -> None:
    # Which weight files a model has is known only once it has been read.
    refuse_clashes(report_paths(options), [p for outcome in outcomes for p in outcome.model_files])
    if options.report:
        write_whole(options.report, report_json(outcomes))
    if options.junit:
        from convtool.report.junit import junit_xml

        write_whole(options.junit, junit_xml(outcomes))
    if options.markdown:
        from convtool.report.markdown import markdown

        write_whole(options.markdown, markdown(outcomes))
