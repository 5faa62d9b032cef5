"""Changes to what a model computes. They come before its reference outputs are taken."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convtool.errors import InputError
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph, Node, Tensor, Variable, rewire
from convtool.graph.order import tidy
from convtool.graph.profile import describe
from convtool.graph.sizes import is_static
from convtool.options import format_shape


def _suggestion(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(names))
    return f"; did you mean {', '.join(map(repr, close))}?" if close else ""


def cut(graph: Graph, names: Sequence[str]) -> list[str]:
    """Ends the graph at these tensors. A node's name stands for its results."""
    by_name: dict[str, Sequence[Tensor]] = {
        n.name: [t for t in n.outputs if t.name] for n in graph.nodes
    }
    tensors = (*graph.inputs, *(t for node in graph.nodes for t in node.outputs), *graph.outputs)
    by_name |= {tensor.name: [tensor] for tensor in tensors if tensor.name}
    for name in names:
        if name not in by_name:
            hint = _suggestion(name, by_name) or "; `convtool inspect` lists them"
            raise InputError(f"--outputs names '{name}', which is no tensor of the model{hint}")
    for tensor in graph.outputs:
        tensor.is_output = False
    were_used = [tensor for tensor in graph.inputs if tensor.is_used]
    graph.outputs = list(dict.fromkeys(tensor for name in names for tensor in by_name[name]))
    tidy(graph)
    idle = [tensor for tensor in were_used if not tensor.is_used]
    graph.inputs = [tensor for tensor in graph.inputs if tensor not in idle]
    unused = [f"The input '{t.name}' is left out: no chosen output needs it." for t in idle]
    return [f"The model is cut: it ends at {', '.join(map(repr, names))}.", *unused]


def pin(graph: Graph, values: Mapping[str, Any]) -> list[str]:
    """Turns inputs into constants."""
    inputs = {tensor.name: tensor for tensor in graph.inputs}
    for name, given in values.items():
        if name not in inputs:
            listed = ", ".join(inputs)
            raise InputError(f"--pin names '{name}', but the model's inputs are: {listed}")
        tensor = inputs[name]
        constant = Constant(name, _fitted(_loaded(name, given), tensor))
        rewire(tensor, constant)
        for owner in (graph, *(body for node in graph.walk() for body in node.bodies)):
            owner.outputs = [constant if t is tensor else t for t in owner.outputs]
    graph.inputs = [tensor for tensor in graph.inputs if tensor.name not in values]
    tidy(graph)
    return [f"The input '{name}' is pinned, so the engine does not take it." for name in values]


def _loaded(name: str, given: Any) -> np.ndarray:
    try:
        if not isinstance(given, Path | str):
            return np.asarray(given)
        with Path(given).open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"--pin {name}: {given} is no readable array: {error}") from error


def _fitted(values: np.ndarray, tensor: Variable) -> np.ndarray:
    subject = f"--pin {tensor.name}"
    if tensor.dtype is None or tensor.dtype.kind == "O" or values.dtype.kind not in "biuf":
        raise InputError(f"{subject}: only numbers can be pinned")
    with np.errstate(all="ignore"):
        typed = values.astype(tensor.dtype)
    is_float = tensor.dtype in FLOAT_TYPES
    if not (np.isinf(typed) == np.isinf(values) if is_float else typed == values).all():
        raise InputError(f"{subject}: the values do not fit the input's {tensor.dtype.name}")
    if tensor.shape is None:
        return typed
    if typed.size == 1 and is_static(tensor.shape):
        return np.full(tensor.shape, typed.reshape(()))
    typed = typed.reshape((1,) * (len(tensor.shape) - typed.ndim) + typed.shape)
    pairs = zip(tensor.shape, typed.shape, strict=False)
    if typed.ndim != tensor.rank or any(isinstance(dim, int) and dim != n for dim, n in pairs):
        raise InputError(
            f"{subject}: the value has the shape {format_shape(values.shape)}, but the input "
            f"takes {describe(tensor)}"
        )
    return typed


def state_window_coefficients(graph: Graph) -> list[str]:
    """Their defaults changed in opset 29, and later steps no longer know the file's opset."""
    windows = [n for n in graph.walk() if n.kind == "HammingWindow"] if graph.opset >= 29 else []
    for node in windows:
        node.attrs = {"alpha": 0.54, "beta": 0.46, **node.attrs}
    return [f"'{node.name}' is a Hamming window as opset 29 defines it." for node in windows]


def leave_training_mode(graph: Graph) -> list[str]:
    """For a model that was exported without being put into evaluation mode first."""
    changed = []
    for node in graph.walk():
        if node.kind == "Dropout" and _drops_at_random(node):
            node.inputs[2] = Constant(f"{node.name}/training", False)
            changed.append(node)
        elif node.kind == "BatchNormalization" and _ignores_its_statistics(node):
            node.attrs.pop("training_mode", None)
            node.outputs = node.outputs[:1]
            changed.append(node)
    if not changed:
        return []
    return [
        f"The model was exported in training mode. {len(changed)} of its layers, such as "
        f"'{changed[0].name}', now work as in evaluation mode."
    ]


def _drops_at_random(node: Node) -> bool:
    """With a seed, the random numbers are part of what is asked for."""
    return bool(node.known(2, False)) and node.known(1, 0.5) != 0 and "seed" not in node.attrs


def _ignores_its_statistics(node: Node) -> bool:
    """A node whose updated statistics are read is there to train, and is computed as it is."""
    is_training = node.attrs.get("training_mode") or len(node.outputs) > 1
    are_stored = all(isinstance(tensor, Constant) for tensor in node.inputs[3:])
    return bool(is_training) and are_stored and not any(t.is_used for t in node.outputs[1:])
