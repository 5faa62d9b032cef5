"""Saves the model beside this file. Paddle 2.6.2 wrote legacy.*, and Paddle 3.3.1 wrote pir.*."""

from pathlib import Path

import paddle
from paddle import static

paddle.enable_static()
paddle.seed(0)
x = static.data("x", [-1, 4, 3, 5])


def weight(*shape):
    start = paddle.nn.initializer.Normal(0, 0.4)
    return paddle.create_parameter(shape, "float32", default_initializer=start)


def prelu(y, mode, *shape):
    slope = weight(*shape)
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.prelu(y, slope, "NCHW", mode)
    block, attrs = y.block, {"mode": mode, "data_format": "NCHW"}
    result = block.create_var(dtype="float32")
    block.append_op(
        type="prelu", inputs={"X": y, "Alpha": slope}, outputs={"Out": result}, attrs=attrs
    )
    return result


def linear(y):
    return paddle.matmul(y, weight(5, 5))


y = paddle.nn.functional.gelu(linear(x) + weight(5))
y = paddle.nn.functional.gelu(linear(y), approximate=True)
y = prelu(linear(y), "all", 1)
y = prelu(linear(y) + x, "channel", 4)
y = prelu(linear(y), "element", 1, 4, 3, 5)

executor = static.Executor(paddle.CPUPlace())
executor.run(static.default_startup_program())
name = "pir" if paddle.framework.in_pir_mode() else "legacy"
prefix = str(Path(__file__).with_name(name))
static.save_inference_model(prefix, [x], [y], executor, clip_extra=True)

if name == "legacy":  # its call stacks hold the paths of the machine that saved it
    model = Path(f"{prefix}.pdmodel")
    program = static.deserialize_program(model.read_bytes())
    for op in program.global_block().ops:
        op._remove_attr("op_callstack")
    model.write_bytes(program.desc.serialize_to_string())
