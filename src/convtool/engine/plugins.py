"""Registers convtool's plugins with TensorRT."""

from convtool.engine.runtime import Runtime


def worker_environment(runtime: Runtime) -> dict[str, str]:
    """What a worker that builds plugins needs in its environment."""
    return {}


def register_plugins(runtime: Runtime) -> None:
    raise NotImplementedError


def register_plugins_for(runtime: Runtime, plan: bytes) -> None:
    """Registers the plugins if the plan holds any."""
