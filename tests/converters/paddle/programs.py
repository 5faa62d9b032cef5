"""Writing small legacy models by hand, for what no Paddle that runs on a CPU can export."""

import struct

import numpy as np

from convtool.converters import read_model
from convtool.converters.paddle.messages import ProgramDesc, TensorDesc
from convtool.graph.execute import Executable

DTYPES = {"int32": 2, "int64": 3, "float32": 5, "int8": 21}
KINDS = {bool: (6, 7, "bool"), int: (0, 3, "int"), float: (1, 4, "float"), str: (2, 5, "string")}


def op(kind, inputs, output="y", **attrs):
    """`op("relu", "X=x")`. A slot may be named several times."""
    return kind, [pair.split("=") for pair in inputs.split()], output, attrs


def record(values):
    tensor = TensorDesc(dtype=DTYPES[values.dtype.name], dims=values.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(tensor)) + tensor + values.tobytes()


def program(ops, inputs, weights, bodies=()):
    """`inputs` maps names to shapes. The output is y. `bodies` are the blocks from 1 on."""
    proto = ProgramDesc()
    block = proto.blocks.add()
    for name, value in {**inputs, **weights}.items():
        variable = block.variables.add(name=name.encode(), persistable=name in weights)
        variable.type.kind, tensor = 7, variable.type.dense.tensor
        tensor.dtype = DTYPES[value.dtype.name if name in weights else "float32"]
        tensor.dims.extend(value.shape if name in weights else value)
    feeds = [op("feed", "X=feed", name, col=index) for index, name in enumerate(inputs)]
    _add(block, [*feeds, *ops, op("fetch", "X=y", "fetch", col=0)])
    for body in bodies:
        _add(proto.blocks.add(), body)
    return proto.SerializeToString()


def _add(block, ops):
    for kind, slots, output, attrs in ops:
        entry = block.ops.add(type=kind.encode())
        for slot in dict(slots):
            names = [name.encode() for key, name in slots if key == slot]
            entry.inputs.add(name=slot.encode(), variables=names)
        entry.outputs.add(name=b"Out", variables=output.encode().split())
        for name, value in attrs.items():
            items = value if isinstance(value, list) else [value]
            one, many, field = KINDS[type(items[0])]
            items = [item.encode() if isinstance(item, str) else item for item in items]
            content = {f"{field}s": items} if isinstance(value, list) else {field: items[0]}
            entry.attributes.add(
                name=name.encode(), kind=many if isinstance(value, list) else one, **content
            )


def save(folder, ops, inputs, **weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pdmodel").write_bytes(program(ops, inputs, weights))
    (folder / "model.pdiparams").write_bytes(b"".join(record(weights[n]) for n in sorted(weights)))
    return folder


def result(folder, ops, inputs, **weights):
    """`inputs` maps names to arrays."""
    save(folder, ops, {name: np.shape(values) for name, values in inputs.items()}, **weights)
    return Executable(read_model(folder).graph)(inputs)[0]
