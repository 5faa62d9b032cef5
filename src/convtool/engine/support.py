"""Asks the runtime what it takes. Runs in the worker."""

from typing import Any

from convtool.engine.builder import allow_unfused_attention, new_parser, parser_errors
from convtool.engine.log import take_errors
from convtool.engine.runtime import Runtime
from convtool.errors import MachineError


def refusals(runtime: Runtime, models: list[bytes]) -> list[str | None]:
    """For each serialized ONNX model, why the runtime refuses it, or None.

    No answers at all if the runtime does not work on this machine.
    """
    try:
        return [_refusal(runtime, model) for model in models]
    except MachineError:
        return []


def _refusal(runtime: Runtime, model: bytes) -> str | None:
    builder, network, parser = new_parser(runtime)
    take_errors(runtime)
    if not parser.parse(model):
        return "\n".join([*(error.reason for error in parser_errors(parser)), take_errors(runtime)])
    # RTX builds one node in milliseconds. TensorRT would time kernels for seconds.
    if not runtime.is_rtx or _needs_profile(network):
        return None
    allow_unfused_attention(runtime.load(), network)
    if builder.build_serialized_network(network, builder.create_builder_config()) is None:
        return take_errors(runtime) or "the build failed"
    return None


def _needs_profile(network: Any) -> bool:
    inputs = map(network.get_input, range(network.num_inputs))
    return any(tensor.is_shape_tensor or -1 in tuple(tensor.shape) for tensor in inputs)
