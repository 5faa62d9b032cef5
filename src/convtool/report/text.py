"""The summary of a build, for a terminal."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from convtool.options import format_size
from convtool.record import Check, Latency, Port, Record
from convtool.report.outcome import Outcome

WIDTH = 100
MOST_LISTED = 8
Rows = dict[str, list[str]]  # a heading and its lines


def printable(text: str) -> str:
    """Names come from the model; none may move the cursor or change colours."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _first(items: Sequence[str], most: int = MOST_LISTED) -> list[str]:
    rest = len(items) - most
    return [*items[:most], f"and {rest:,} more"] if rest > 1 else list(items)


def _tally(counts: Mapping[str, int]) -> list[str]:
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    return [", ".join(_first([f"{name}({count})" for name, count in ranked]))] if counts else []


def _ports(ports: Iterable[Port]) -> list[str]:
    return _first([f"{port.name}  {port.dtype}  {port.shape}" for port in ports])


def _kept(record: Record) -> list[str]:
    layers = defaultdict(list)
    for layer, reason in record.kept.items():
        layers[reason].append(layer)
    ranked = sorted(layers.items(), key=lambda item: -len(item[1]))
    return _first([f"{', '.join(_first(names, 2))}: {reason}" for reason, names in ranked], 5)


def describe_check(check: Check) -> str:
    subject = f"{check.subject} on the {check.where}"
    if not check.errors:
        return f"{subject}: not measured"
    figures = f"{subject}: error {check.error:.2g}"
    if check.passed:
        return f"{figures}, within {check.tolerance:g}"
    worst = max(check.errors, key=check.errors.__getitem__)
    return f"{figures} in '{worst}', over {check.tolerance:g}"


def describe_latency(latency: Latency) -> str:
    times = f"{latency.median_ms:.3f} ms median, {latency.p99_ms:.3f} ms p99"
    return f"{times} on the {latency.gpu}, at {latency.shapes}"


def caveats(record: Record) -> list[str]:
    return list(dict.fromkeys(text for check in record.checks for text in check.caveats))


def has_run(record: Record) -> bool:
    """Whether the engine itself was checked, which takes a GPU."""
    return any(check.where != "CPU" for check in record.checks)


def _checks(record: Record) -> list[str]:
    if not record.checks:
        return ["nothing was compared with the model (--no-verify)"]
    lines = list(map(describe_check, record.checks))
    if shapes := record.checks[-1].shapes:
        lines.append(f"at {'; '.join(_first(shapes, 4))}")
    if record.engine and not has_run(record):
        lines.append("the engine itself has not been run; `convtool verify` does that on a GPU")
    return lines + _first(caveats(record))


def _engine(record: Record) -> list[str]:
    if (engine := record.engine) is None:
        return []
    runtime = {"rtx": "TensorRT-RTX", "tensorrt": "TensorRT"}[engine.runtime]
    size = format_size(engine.size)
    lines = [f"{size}; loads in {runtime} {engine.runtime_version} on {engine.gpus}"]
    if engine.plugins:
        lines.append(
            f"holds plugins ({', '.join(engine.plugins)}): another Python program must call "
            "convtool.register_plugins() before loading it"
        )
    return lines


def rows(record: Record) -> Rows:
    is_eight_bit = record.precision in ("int8", "fp8")
    return {
        "inputs": _ports(record.inputs),
        "outputs": _ports(record.outputs),
        "fused": _tally(record.fused),
        "rewrites": _tally(record.rewrites),
        "inexact": _tally(record.approximations),
        "withdrawn": [f"{name}: it changed the result" for name in record.withdrawn],
        "not 8-bit" if is_eight_bit else "kept fp32": _kept(record),
        "accuracy": _checks(record),
        "engine": _engine(record),
        "latency": [describe_latency(record.latency)] if record.latency else [],
        "notes": record.notes,
    }


def headline(record: Record) -> str:
    nodes, layers = counted(record.nodes_read, "node"), counted(len(record.layers), "layer")
    return f"{record.model}: {nodes} -> {layers}, {record.precision}"


def table(content: Rows) -> str:
    """Headings on the left, and their lines wrapped on the right."""
    margin = max(map(len, content), default=0) + 4
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent=" " * (margin + 2), break_long_words=False, break_on_hyphens=False
    )
    result = []
    for heading, lines in content.items():
        for index, line in enumerate(lines):
            wrapper.initial_indent = f"  {'' if index else heading}".ljust(margin)
            result.append(wrapper.fill(printable(line)))
    return "\n".join(result)


def summary(record: Record) -> str:
    return f"{printable(headline(record))}\n{table(rows(record))}"


def describe_outcome(outcome: Outcome) -> str:
    """The summary, with the gates and what was written. Empty if the build did not get so far."""
    if outcome.record is None:
        return ""
    origin = " (cached)" if outcome.cached else ""
    written = f"{outcome.output}, in {outcome.seconds:.1f} s"
    gates = [v for v in outcome.verdicts if not v.gate.startswith("accuracy")]  # shown above
    content = rows(outcome.record) | {
        "gates": [f"{v.gate} {v.status}: {v.detail}" for v in gates],
        "written": [written] if outcome.passed else [],
    }
    return f"{printable(headline(outcome.record))}{origin}\n{table(content)}"


def tally_outcomes(outcomes: Sequence[Outcome]) -> str:
    counts = Counter[str](outcome.status for outcome in outcomes)
    words = {"passed": "passed", "failed": "failed a gate", "error": "could not be built"}
    return ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])
