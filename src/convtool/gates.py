"""The conditions under which an engine may be published. One that cannot be evaluated fails."""

from collections.abc import Iterator, Sequence

from convtool.errors import GateError
from convtool.options import Options, format_size
from convtool.record import Record
from convtool.report.outcome import Verdict
from convtool.report.text import describe_check, has_run

ERROR_SLACK = 0.1  # of the tolerance; far below it, errors differ by more than any percentage


def judge(
    record: Record, options: Options, baseline: Record | None, no_latency: str
) -> list[Verdict]:
    """`no_latency` says why the record has no latency, if it has none."""
    verdicts = list(_accuracy(record, options))
    if options.max_engine_size is not None:
        verdicts.append(_size("engine size", record, options.max_engine_size))
    if options.max_latency is not None:
        verdicts.append(_latency("latency", record, options.max_latency, no_latency))
    if options.baseline:
        verdicts += _regressions(record, options, baseline, no_latency)
    return verdicts


def enforce(verdicts: Sequence[Verdict]) -> None:
    if failures := [verdict for verdict in verdicts if verdict.status == "failed"]:
        lines = [f"  {verdict.gate}: {verdict.detail}" for verdict in failures]
        gates = "a gate" if len(lines) == 1 else f"{len(lines)} gates"
        raise GateError("\n".join([f"{gates} failed, so the output was not written:", *lines]))


def _unknown(gate: str, why: str) -> Verdict:
    return Verdict(gate, "failed", f"it cannot be evaluated: {why}")


def _within(gate: str, holds: bool, value: str, limit: str) -> Verdict:
    detail = f"{value} is {'within' if holds else 'over'} {limit}"
    return Verdict(gate, "passed" if holds else "failed", detail)


def _accuracy(record: Record, options: Options) -> Iterator[Verdict]:
    if not options.verify:
        yield Verdict("accuracy", "skipped", "--no-verify was given")
    has_figures = any(check.errors for check in record.checks)
    for check in record.checks:
        gate = f"accuracy of {check.subject}"
        if check.errors:
            detail = "; ".join([describe_check(check), *check.caveats])
            yield Verdict(gate, "passed" if check.passed else "failed", detail)
        elif options.tolerance == check.tolerance or (options.tolerance and not has_figures):
            yield _unknown(gate, "; ".join(check.caveats))
        else:  # nobody asked for the figure that the model cannot give
            yield Verdict(gate, "skipped", "; ".join(check.caveats))
    if options.verify and record.engine and not has_run(record):
        yield Verdict("accuracy of engine", "skipped", "no GPU here has run it")


def _size(gate: str, record: Record, limit: float, note: str = "") -> Verdict:
    if record.engine is None:
        return _unknown(gate, "no engine was built")
    size = record.engine.size
    value, bound = format_size(size), format_size(limit)
    if value == bound:
        value, bound = f"{size:,} B", f"{int(limit):,} B"
    return _within(gate, size <= limit, value, bound + note)


def _latency(gate: str, record: Record, limit: float, no_latency: str, note: str = "") -> Verdict:
    if record.latency is None:
        return _unknown(gate, no_latency)
    median = record.latency.median_ms
    return _within(gate, median <= limit, f"{median:.4g} ms", f"{limit:.4g} ms{note}")


def _worst_error(record: Record, where: str | None) -> float | None:
    checks = [check for check in record.checks if check.errors and where in (check.where, None)]
    return max((check.error for check in checks), default=None)


def _regressions(
    record: Record, options: Options, baseline: Record | None, no_latency: str
) -> Iterator[Verdict]:
    """Compares every figure that the baseline has."""
    if baseline is None or baseline.engine is None:
        yield _unknown("regression", f"{options.baseline} holds no engine of this target")
        return
    factor = 1 + options.max_regression / 100
    note = f", the baseline plus {options.max_regression:g}%"
    yield _size("size regression", record, baseline.engine.size * factor, note)

    # A GPU adds an error of its own, which counts only if both builds have met it.
    both_ran = has_run(record) and has_run(baseline)
    error, earlier = (_worst_error(r, None if both_ran else "CPU") for r in (record, baseline))
    if earlier is not None and error is None:
        yield _unknown("error regression", "this build's error was not measured")
    elif earlier is not None and error is not None:
        slack = ERROR_SLACK * options.tolerance_for(record.precision)
        limit = max(earlier * factor, earlier + slack)
        bound = f"{limit:.2g}; the baseline has {earlier:.2g}"
        yield _within("error regression", error <= limit, f"{error:.2g}", bound)

    now, then = record.latency, baseline.latency
    if now and then and (now.gpu, now.shapes) != (then.gpu, then.shapes):
        why = f"the baseline ran {then.shapes} on the {then.gpu}, not {now.shapes} on the {now.gpu}"
        yield _unknown("latency regression", why)
    elif then:
        yield _latency("latency regression", record, then.median_ms * factor, no_latency, note)
