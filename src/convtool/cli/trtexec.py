"""Takes trtexec's everyday flags by translating them into convtool's own."""

import re
from collections.abc import Collection, Iterator, Sequence

from convtool.errors import InputError

_RENAMED = {
    "--saveEngine": "--output",
    "--builderOptimizationLevel": "--opt-level",
    "--timingCacheFile": "--timing-cache",
}
_SWITCHES = {"--fp16": "--precision=fp16", "--noTF32": "--no-tf32"}
_SHAPES = ("--minShapes", "--optShapes", "--maxShapes", "--shapes")
_WITH_VALUE = ("--onnx", "--memPoolSize", *_RENAMED, *_SHAPES)
_INSTEAD = {
    **{f"--{name}": f"use --precision {name}" for name in ("bf16", "int8", "fp8")},
    "--best": "use --tune with --inputs",
    "--calib": "use --precision int8 with --inputs",
    "--stronglyTyped": "every network is strongly typed",
    "--explicitBatch": "the batch size is always explicit",
    "--skipInference": "leave it out; --no-verify skips the checks",
    "--loadInputs": "use --inputs",
    "--loadEngine": "use `convtool run` or `convtool bench`",
    "--useCudaGraph": "`convtool bench` always tries one",
    "--dumpProfile": "use `convtool inspect`",
    "--dumpLayerInfo": "use `convtool inspect`",
    "--hardwareCompatibilityLevel": "use --target",
}


def is_trtexec_flag(argument: str) -> bool:
    name = argument.partition("=")[0]
    return name in (*_WITH_VALUE, *_SWITCHES, *_INSTEAD) or bool(re.match("--[a-z]+[A-Z]", name))


def translate(arguments: Sequence[str], native: Collection[str]) -> list[str]:
    """`native` are the command's own flags, which may stand between those of trtexec."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if not any(map(is_trtexec_flag, arguments[:end])):
        return list(arguments)
    result, unsupported = [], []
    shapes: dict[str, dict[str, str]] = {}
    remaining = iter(arguments[:end])
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name in (*_WITH_VALUE, "--workspace") and not equals:
            value = next(remaining, "")
        if name in _WITH_VALUE and (not value or value.startswith("--")):
            raise InputError(f"{name} needs a value")
        if name == "--onnx":
            result.append(value)
        elif name in _RENAMED:
            result.append(f"{_RENAMED[name]}={value}")
        elif argument in _SWITCHES:
            result.append(_SWITCHES[argument])
        elif name in _SHAPES:
            for tensor, shape in _named_shapes(name, value):
                shapes.setdefault(tensor, {})[name] = shape
        elif name == "--workspace":
            result.append(_workspace(value))
        elif name == "--memPoolSize":
            for pool, _, size in (item.partition(":") for item in value.split(",")):
                if pool == "workspace":
                    result.append(_workspace(size))
                else:
                    unsupported.append(f"{name}={pool}: only the workspace pool can be set")
        elif name.startswith("--") and name not in native:
            unsupported.append(f"{name}: {_INSTEAD[name]}" if name in _INSTEAD else name)
        else:
            result.append(argument)
    if unsupported:
        raise InputError("\n  ".join(["unsupported trtexec flags:", *unsupported]))
    ranges = [f"--shape={tensor}={_range(tensor, given)}" for tensor, given in shapes.items()]
    return [*result, *ranges, *arguments[end:]]


def _workspace(size: str) -> str:
    """trtexec counts in MiB unless told otherwise."""
    return f"--workspace={size}{'' if size[-1:].isalpha() else 'MiB'}"


def _named_shapes(flag: str, text: str) -> Iterator[tuple[str, str]]:
    """`a:1x3,'b:0':1x4`"""
    for item in re.findall(r"(?:'[^']*'|[^,])+", text):
        name, _, shape = item.strip().rpartition(":")
        if not name:
            raise InputError(f"{flag}: '{item}' is not of the form NAME:1x3x224x224")
        yield name.strip("'\""), shape


def _range(tensor: str, given: dict[str, str]) -> str:
    low, usual, high, run_at = map(given.get, _SHAPES)
    if low and usual and high:
        return f"{low}:{usual}:{high}"
    if low or high:
        raise InputError(f"'{tensor}' needs all of --minShapes, --optShapes and --maxShapes")
    return usual or run_at or ""
