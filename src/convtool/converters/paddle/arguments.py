"""Finds a converter's arguments among an operator's inputs and attributes."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from convtool.converters.paddle.layer import UnsupportedError, fixed

# Other names of a parameter: the legacy format's, mostly. Case and underscores do not count, and
# `starts` also finds StartsTensor and StartsTensorList.
_SYNONYMS = {
    "x": "Input X1 Operands Theta",
    "y": "X2 Vec Other",
    "index": "Ids Indices I",
    "weight": "W Filter",
    "axis": "dim axes",
    "shape": "expand_shapes OutputShape target_shape",
    "keepdim": "keepdims",
    "dtype": "out_dtype",
    "data_format": "data_layout",
    "kernel_size": "ksize",
    "perm": "axis",
    "transpose_x": "trans_x",
    "transpose_y": "trans_y",
    "repeat_times": "expand_times",
    "pad_value": "value",
    "negative_slope": "alpha",
    "exponent": "factor y",
    "threshold": "lambda",
    "probability": "dropout_prob p",
    "mode": "dropout_implementation",
    "num_classes": "depth",
    "increase": "step value",
    "values": "value bool_values fp32_values fp64_values int32_values int64_values",
    "activation_type": "act_type activation",
}


@cache
def _key(name: str) -> str:
    return name.lower().replace("_", "")


@cache
def _parameters(converter: Callable) -> list[tuple[inspect.Parameter, list[str]]]:
    return [
        (
            parameter,
            [
                _key(name) + suffix
                for name in [parameter.name, *_SYNONYMS.get(parameter.name, "").split()]
                for suffix in ("tensor", "tensorlist", "")
            ],
        )
        for parameter in list(inspect.signature(converter).parameters.values())[1:]
    ]


def bind(
    converter: Callable, inputs: Mapping[str | int, Any], attrs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Inputs win over attributes, which may be stale."""
    slots = {_key(name): value for name, value in inputs.items() if isinstance(name, str)}
    settings = {_key(name): value for name, value in attrs.items()}
    positional: list[Any] = []
    keywords = {}
    parameters = _parameters(converter)
    for index, (parameter, keys) in enumerate(parameters):
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional += [value for slot, value in inputs.items() if int(slot) >= index]
            continue
        is_operand = parameter.kind != parameter.KEYWORD_ONLY
        if is_operand and index in inputs:
            positional.append(inputs[index])
            continue
        found = [source[key] for source in (slots, settings) for key in keys if key in source]
        # Of attributes that differ in their type alone, the unused ones are empty.
        value = next((v for v in found if v != []), found[0] if found else parameter.default)
        if value is parameter.empty:
            raise ValueError(f"it lacks its '{parameter.name}'")
        if is_operand:
            positional.append(value)
        else:
            keywords[parameter.name] = _as_annotated(parameter, value)
    if ignored := slots.keys() - {k for _, keys in parameters for k in keys}:
        raise UnsupportedError(f"convtool does not know its input {', '.join(sorted(ignored))}")
    return positional, keywords


def _as_annotated(parameter: inspect.Parameter, value: Any) -> Any:
    """Versions differ in a number's width and kind, and the legacy format may make it a tensor."""
    kind = parameter.annotation
    if kind in (bool, int, float):
        return kind(value if isinstance(value, int | float) else fixed(value).item())
    if kind is str and not isinstance(value, str):
        raise ValueError(f"its '{parameter.name}' is no text")
    return value
