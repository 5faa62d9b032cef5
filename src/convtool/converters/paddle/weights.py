"""Weights, as views of the mapped file. Records have no names, so every field is checked."""

import math
import struct
from pathlib import Path

import numpy as np

from convtool.converters.model_files import companion, mapped, refuse_impostor
from convtool.converters.paddle.messages import TensorDesc
from convtool.converters.paddle.program import MALFORMED, Program, TensorType
from convtool.errors import InputError
from convtool.model_paths import ModelPaths
from convtool.options import format_shape


def read_weights(paths: ModelPaths, program: Program) -> tuple[dict[str, np.ndarray], list[Path]]:
    """The weights by name, and the files that hold them."""
    declared = program.weights
    if program.is_from_lite:  # it merges filters, and leaves their declared sizes as they were
        declared = {name: t._replace(dims=(-1,) * len(t.dims)) for name, t in declared.items()}
    names = sorted(declared)
    if paths.weights:
        files = {paths.weights: names}
    elif paths.graph.suffix and names:
        expected = paths.graph.with_suffix(".pdiparams")
        raise InputError(f"{paths.graph} needs the weights file {expected}, which is missing")
    else:
        files = {companion(paths.graph, name): [name] for name in names}
    weights: dict[str, np.ndarray] = {}
    for path, held in files.items():
        try:
            weights |= _read_file(path, {name: declared[name] for name in held})
        except (*MALFORMED, struct.error) as error:
            refuse_impostor(path)
            raise InputError(
                f"{path} is cut off, or belongs to another model than {paths.graph}: {error}"
            ) from error
    return weights, list(files)


def _read_file(path: Path, declared: dict[str, TensorType]) -> dict[str, np.ndarray]:
    rest = mapped(path)
    weights = {}
    for name, expected in declared.items():
        if not rest.size:
            raise ValueError(f"it ends before the weight '{name}'")
        found, rest = _read_header(rest)
        if found.dtype is None or not _fits(found, expected):
            raise ValueError(f"'{name}' should be {_describe(expected)}, not {_describe(found)}")
        length = math.prod(found.dims) * found.dtype.itemsize
        if length > rest.size:
            raise ValueError(f"it ends within the weight '{name}'")
        weights[name], rest = rest[:length].view(found.dtype).reshape(found.dims), rest[length:]
    if rest.size:
        raise ValueError(f"{rest.size:,} bytes follow the last weight")
    return weights


def _read_header(rest: np.ndarray) -> tuple[TensorType, np.ndarray]:
    version, levels = struct.unpack_from("<IQ", rest.data)
    if version or levels > 8:
        raise ValueError("a record does not start as Paddle's do")
    offset = 12
    for _ in range(levels):  # sequence offsets, which no weight needs
        offset += 8 + struct.unpack_from("<Q", rest.data, offset)[0]
    _, length = struct.unpack_from("<II", rest.data, offset)
    end = offset + 8 + length
    tensor = TensorDesc.FromString(rest[offset + 8 : end][:1024].tobytes())
    return TensorType.of(tensor.dtype, tensor.dims), rest[end:]


def _fits(found: TensorType, expected: TensorType) -> bool:
    # Quantizers store integers without retyping the variable.
    same_type = found.dtype == expected.dtype or found.dtype in (np.int8, np.int16)
    if {found.dims, expected.dims} == {(), (1,)}:
        return same_type
    pairs = zip(found.dims, expected.dims, strict=False)
    same_sizes = all(have >= 0 and (have == want or want < 0) for have, want in pairs)
    return same_type and len(found.dims) == len(expected.dims) and same_sizes


def _describe(tensor: TensorType) -> str:
    return f"{tensor.dtype or 'an unsupported type'} {format_shape(tensor.dims)}"
