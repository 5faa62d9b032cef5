"""Declaring a case, exporting it with real Paddle, and recording what Paddle computes for it."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paddle
from paddle import inference

IS_PIR = int(paddle.__version__.split(".")[0]) >= 3
CASES = {}


@dataclass
class Input:
    """A negative size is free in one export of the case and fixed in the other."""

    shape: tuple
    low: float = -3
    high: float = 3
    dtype: str = "float32"
    values: object = None

    def sample(self, random):
        shape = [abs(size) for size in self.shape]
        if self.values is not None:
            return np.array(self.values, self.dtype).reshape(shape)
        if self.dtype != "float32":
            return np.asarray(random.integers(self.low, self.high, shape)).astype(self.dtype)
        # Values on a grid compress well; odd multiples avoid zero and most thresholds.
        steps = random.integers(int(self.low * 32), int(self.high * 32), shape)
        return np.asarray((steps + 0.5) / 32, np.float32)


def floats(*shape, low=-3, high=3):
    return Input(shape, low, high)


def ints(*shape, low=0, high=3, dtype="int64"):
    return Input(shape, low, high, dtype)


def bools(*shape):
    return Input(shape, 0, 2, "bool")


def exactly(values, dtype="int64"):
    return Input(np.shape(values), dtype=dtype, values=values)


def case(*inputs, only=None):
    """`only` is "legacy", "pir" or "pir4". Legacy-only cases are also translated to PIR."""

    def register(function):
        CASES[function.__name__] = function, inputs, only
        return function

    return register


def weight(*shape, low=-1, high=1, values=None):
    if values is None:
        values = floats(*shape, low=low, high=high).sample(np.random.default_rng(shape))
    values = np.asarray(values, np.float32)
    start = paddle.nn.initializer.Assign(values)
    return paddle.create_parameter(values.shape, "float32", default_initializer=start)


def raw(kind, inputs, outputs="Out", stored=None, **attrs):
    """Appends a legacy operator that the Python API no longer writes. Returns its first result."""
    block = paddle.static.default_main_program().current_block()
    names = {slot: paddle.utils.unique_name.generate(kind) for slot in outputs.split()}
    results = {slot: block.create_var(name=name, dtype="float32") for slot, name in names.items()}
    block.append_op(type=kind, inputs=inputs, outputs=results | (stored or {}), attrs=attrs)
    return next(iter(results.values()))


def export(function, inputs, free, prefix):
    paddle.seed(0)
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        feeds = [
            paddle.static.data(
                f"x{index}", [-1 if free and n < 0 else abs(n) for n in spec.shape], spec.dtype
            )
            for index, spec in enumerate(inputs)
        ]
        results = [*function(*feeds), weight(1).abs()]  # Paddle loads no model without weights
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        paddle.static.save_inference_model(
            str(prefix), feeds, results, executor, program=main, clip_extra=False
        )
    if not IS_PIR:
        strip_call_stacks(prefix.with_suffix(".pdmodel"))


def strip_call_stacks(path):
    """They hold the exporter's file paths."""
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [a for a in op.attrs if a.name.startswith("op_")]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


def translate(legacy, prefix):
    """Writes a legacy graph as PIR. The weights file serves both."""
    with paddle.pir_utils.OldIrGuard():
        program = paddle.static.Program.parse_from_string(legacy.read_bytes())
    translated = paddle.pir.translate_to_pir(program.desc)
    paddle.base.core.serialize_pir_program(translated, str(prefix.with_suffix(".json")))


def predictor(graph):
    weights = graph.with_suffix(".pdiparams")
    config = inference.Config()
    config.set_prog_file(str(graph))
    config.set_params_file(str(weights))
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    config.disable_glog_info()
    if IS_PIR:
        config.set_optimization_level(0)
    return inference.create_predictor(config)


def run(graph, feed):
    """The outputs of Paddle's inference library, with none of its optimizations."""
    session = predictor(graph)
    for name in session.get_input_names():
        session.get_input_handle(name).copy_from_cpu(feed[name])
    session.run()
    return [session.get_output_handle(name).copy_to_cpu() for name in session.get_output_names()]


def samples(name, inputs):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return {f"x{index}": spec.sample(random) for index, spec in enumerate(inputs)}


def save_values(path: Path, feed, outputs):
    """Arrays back to back, which compresses better than a zip: names, inputs, outputs."""
    with path.open("wb") as file:
        for array in [np.array(list(feed)), *feed.values(), *outputs]:
            np.save(file, array)
