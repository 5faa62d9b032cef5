"""The results of `run`, `verify` and `bench`, as text and as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convtool.options import format_shape
from convtool.record import Check, Latency
from convtool.report.columns import aligned, one_line
from convtool.report.text import counted, describe_check, describe_latency

FORMAT_VERSION = 1
FIGURES = ("min", "mean", "max")


def as_json(content: Mapping[str, Any], version: int = FORMAT_VERSION) -> str:
    """Strict JSON, which has no NaN or infinity: they become the texts that `float` reads."""
    text = json.dumps({"format_version": version, **content}, default=vars)
    if "NaN" not in text and "Infinity" not in text:
        return text  # a large listing would take several times its size once parsed
    return json.dumps(json.loads(text, parse_constant=lambda word: str(float(word))))


def statistics(outputs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "dtype": values.dtype.name,
            "shape": list(values.shape),
            **{
                figure: float(getattr(values.astype(float), figure)()) if values.size else None
                for figure in FIGURES
            },
        }
        for name, values in outputs.items()
    }


def outputs_text(samples: Sequence[Mapping[str, Mapping[str, Any]]], saved: Sequence[Path]) -> str:
    rows = [
        [
            *(str(number), name, output["dtype"], format_shape(output["shape"])),
            *("" if output[figure] is None else f"{output[figure]:.4g}" for figure in FIGURES),
        ]
        for number, sample in enumerate(samples, 1)
        for name, output in sample.items()
    ]
    lines = aligned([["sample", "output", "type", "shape", *FIGURES], *rows], numeric=(4, 5, 6))
    return "\n".join([*lines, *(one_line(f"saved {path}") for path in saved)])


def check_text(check: Check) -> str:
    rows = [
        [name, f"{error:.2g}", "ok" if error <= check.tolerance else "FAILED"]
        for name, error in check.errors.items()
    ]
    closing = [f"shapes: {'; '.join(check.shapes)}", *(f"note: {c}" for c in check.caveats)]
    table = aligned([["output", "error", ""], *rows], numeric=(1,))
    return "\n".join([*table, *map(one_line, [*closing, describe_check(check)])])


def latency_text(latency: Latency) -> str:
    how = "as a CUDA graph" if latency.cuda_graph else "without a CUDA graph"
    return one_line(f"{describe_latency(latency)} ({counted(latency.runs, 'run')} {how})")
