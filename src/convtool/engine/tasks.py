"""What the worker does with a finished engine. It keeps the last one loaded."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from convtool.engine import timing
from convtool.engine.runner import Engine
from convtool.engine.runtime import Runtime
from convtool.options import Profile
from convtool.record import Latency

Arrays = Mapping[str, np.ndarray]


def loaded(runtime: Runtime, plan: Path) -> Engine:
    return _load(runtime, plan, plan.exists() and plan.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _load(runtime: Runtime, plan: Path, version: int) -> Engine:
    return Engine(runtime, plan, specialize=True)


def interface(runtime: Runtime, plan: Path) -> tuple[str, dict[str, np.dtype], Profile]:
    """The GPU's name, the inputs' types and their shapes."""
    engine = loaded(runtime, plan)
    return engine.gpu.name, engine.inputs, engine.profile


def run(runtime: Runtime, plan: Path, samples: Sequence[Arrays]) -> list[dict[str, np.ndarray]]:
    engine = loaded(runtime, plan)
    return [engine.run({name: sample[name] for name in engine.inputs}) for sample in samples]


def latency(runtime: Runtime, plan: Path, inputs: Arrays, runs: int = 200) -> Latency:
    return timing.measure_latency(loaded(runtime, plan), inputs, runs)
