"""TensorRT's logger. It collects errors, so that they reach the user only when something failed."""

from functools import cache
from typing import Any

from convtool.engine.runtime import Runtime

# With no GPU, TensorRT-RTX builds all the same, but keeps saying that it found no driver.
_NOISE = ("cudaError 35", "CUDA driver version is insufficient")


@cache
def logger(runtime: Runtime) -> Any:
    trt = runtime.load()

    class Collector(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR) and not any(n in message for n in _NOISE):
                self.errors.append(message.strip())

    return Collector()


def take_errors(runtime: Runtime) -> str:
    """What went wrong since the last call."""
    errors = logger(runtime).errors
    text = "\n".join(dict.fromkeys(errors))
    errors.clear()
    return text
