"""What TensorRT says of a finished engine, and how long each of its layers takes. In the worker."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from convtool.engine import timing
from convtool.engine.runtime import Runtime
from convtool.engine.tasks import loaded
from convtool.options import format_shape
from convtool.record import Port


def outputs(runtime: Runtime, plan: Path) -> list[str]:
    return list(loaded(runtime, plan).outputs)


def ports(runtime: Runtime, plan: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""
    engine = loaded(runtime, plan)

    def shape_of(name: str) -> str:
        return format_shape(
            ["?" if n < 0 else n for n in tuple(engine.engine.get_tensor_shape(name))]
        )

    return (
        [Port(name, kind.name, str(engine.profile[name])) for name, kind in engine.inputs.items()],
        [Port(name, kind.name, shape_of(name)) for name, kind in engine.outputs.items()],
    )


def layers(runtime: Runtime, plan: Path) -> list[dict[str, Any]]:
    return loaded(runtime, plan).layers()


def times(runtime: Runtime, plan: Path, inputs: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Call this last: the profiler stays attached, and slows later runs."""
    return timing.profile_layers(loaded(runtime, plan), inputs)
