"""Draws the speed-ups over the peer that benchmarks/engines.py --json has saved. Needs matplotlib.

python benchmarks/engines_chart.py FILE.json docs/images/engines.svg --runtime "TensorRT-RTX 1.6.1"
"""

import argparse
import json
from pathlib import Path

import numpy as np
from engines import HELD_OUT, MAIN
from matplotlib import pyplot

COLOURS = {"untuned": "#9ecae1", "tuned": "#08519c"}


def draw(results, runtime):
    rows = [row for name in MAIN + HELD_OUT for row in sorted(results) if row.split(":")[0] == name]
    is_held_out = np.array([row.split(":")[0] in HELD_OUT for row in rows])
    places = np.arange(len(rows)) + is_held_out
    figure, axes = pyplot.subplots(figsize=(7.5, 8), layout="constrained")
    for offset, (kind, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        gains = [results[row]["peer"]["ms"] / results[row][kind]["ms"] for row in rows]
        bars = axes.barh(places + offset, gains, 0.4, color=colour, label=kind)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, label="the peer")
    axes.text(0.02, places[is_held_out][0] - 0.6, "held out", style="italic")
    axes.set_yticks(places, [row.replace(":", ", batch ") for row in rows])
    axes.set_ylim(places[-1] + 0.7, -0.7)
    axes.set_xlabel("fp16 speed-up over onnxslim + AutoCast + TensorRT (median latency)")
    axes.set_title(f"{results[rows[0]]['peer']['gpu']}, {runtime}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--runtime", required=True)
    arguments = parser.parse_args()
    pyplot.rcParams["svg.fonttype"] = "none"
    draw(json.loads(arguments.results.read_text()), arguments.runtime).savefig(arguments.chart)
