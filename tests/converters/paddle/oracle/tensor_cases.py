"""Creating, reshaping and indexing tensors, and control flow."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.static import nn as control
from paddle.static import setitem
from recording import IS_PIR, bools, case, exactly, floats, ints, weight


@case(floats(-2, -3), exactly([1, 3, 0]))
def creation(x, lengths):
    rows, columns = paddle.shape(x)[0], paddle.shape(x)[1]
    yield from (paddle.full([rows, 2], 1.5), paddle.full([2], x[0, 0]), paddle.ones([70]))
    yield from (
        paddle.full_like(x, 3, "int32"),
        paddle.zeros_like(x),
        paddle.full([1], 2**40 + 1, "int64"),
    )
    yield from (paddle.arange(columns), paddle.arange(0.5, 2, 0.25, "float32"), paddle.numel(x))
    yield from (paddle.linspace(-1, 2, 5), paddle.eye(2, 3), paddle.eye(2, dtype="int64"))
    yield from (paddle.shape(x), paddle.shape(paddle.empty([rows, 4])), paddle.assign(x))
    yield paddle.shape(paddle.empty_like(x))
    yield paddle.assign(np.array([[1.5, 2, 3]], np.float32)) + x
    yield paddle.assign(np.array([4, 5, 6], np.int64)) + lengths
    yield from (F.one_hot(lengths, 4), F.sequence_mask(lengths, 4, "float32"))


@case(floats(-2, 3, 1, -4))
def reshaping(x):
    last = paddle.shape(x)[3]
    yield from (x.reshape([0, -1]), x.reshape([-1, last]), x.reshape(paddle.shape(x)[::-1]))
    yield from (x.transpose([3, 0, 2, 1]), x.flatten(), x.flatten(1), x.flatten(0, 1), x.flatten(2))
    yield from (x.squeeze([1, 2]), x.squeeze(-2), x.unsqueeze([0, -1]), x.unsqueeze([1, 1]))
    yield from (x.expand([2, -1, -1, 2, last])[1], x[:1, :, :, :1].expand_as(x), x.tile([2, 1]))
    yield from (x[0, 0].tile([2, 1, last]), x.flip([1, 3]), x.roll([1, -1], [1, 3]), x.roll(5))
    yield from (x.repeat_interleave(2, 1), x[:, :, 0].tril(), x[:, :, 0].triu(1))
    yield from paddle.broadcast_tensors([x[0, :, :, :1], x[0, :1, :, :]])


@case(floats(-2, 6), floats(-3))
def joining_and_splitting(x, line):
    yield from (paddle.concat([x, x * 2], -1), paddle.concat([x]), paddle.stack([x, x + 1], -1))
    yield from (*x.split(3, 1), *x.split([1, -1, 2], 1), *x.split([paddle.shape(x)[0], -1], -1))
    yield from (*x.split(2, 0), *paddle.unstack(x[:, :2], 1), *paddle.unbind(x[:, :3], 1))
    yield from paddle.meshgrid(line, x[0])


@case(floats(1, 2, -3, -3))
def padding(x):
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield F.pad(x, [1, 0, 2, 1], mode, 1.5)
    yield F.pad(x, [1, 0, 0, 1], data_format="NHWC")
    yield F.pad(x, [0, 0, 1, 0, 0, 0, 0, 2], value=-1.0)
    yield F.pad(x.unsqueeze(0), [0, 1, 1, 0, 1, 0], data_format="NCDHW")
    yield F.pad(x, paddle.shape(x).astype("int32") // 2)


@case(floats(-3, 4, -5), exactly(-1, "int32"))
def slicing(x, index):
    half = paddle.shape(x)[2] // 2
    yield from (x[1], x[:, -1], x[1:, :-1, 2], x[0, 1, 2], x[..., half:], x[index], x[:, None, 1])
    yield from (
        x[::2, 1::2],
        x[::-1, 0],
        x[0, 3:0:-2],
        x[0, 2::-1],
        x[0, :, -2:-5:-1],
        x[:, 1:99, 0],
    )
    yield paddle.crop(x, [1, 2, 2], [1, 1, 2])


@case(floats(4, 3), exactly([2, 0, 3]), ints(4, 2))
def gathering(x, rows, columns):
    yield from (paddle.gather(x, rows), paddle.gather(x, columns[:, :1], 1), x.index_select(rows))
    yield from (
        paddle.gather_nd(x, columns),
        x.index_sample(columns),
        x.take_along_axis(columns, 1),
    )
    yield from (F.embedding(columns, weight(3, 2)), F.embedding(rows, x, padding_idx=2))


@case(floats(-3, 4), bools(-3, 4))
def data_dependent_sizes(x, mask):
    yield from (paddle.nonzero(mask), paddle.masked_select(x, mask))


@case(floats(4, 3), exactly([2, 0, 3]), floats(3, 3), exactly([[1], [1], [0]]))
def scattering(x, rows, updates, repeated):
    yield from (paddle.scatter(x, rows, updates), paddle.scatter(x, repeated[:, 0], updates, False))
    yield paddle.scatter_nd_add(x, repeated, updates)
    yield paddle.put_along_axis(updates, repeated, paddle.full([1], 5.0), 1)
    yield paddle.put_along_axis(updates, repeated, updates[:, :1], 1, "add")
    yield paddle.index_put(x, (rows, repeated[:, 0]), updates[0])
    yield paddle.index_put(x, (x > 0,), paddle.full([1], 9.0))


@case(floats(-2, 3, 4), floats(4))
def assigning_to_slices(x, row):
    for place, value in [
        (np.s_[0], 7.0),
        (np.s_[:, 1], row),
        (np.s_[:, :, ::2], row[:2]),
        (np.s_[1, 1:, 3], row[:2]),
        (np.s_[:, -1, None], row),
    ]:
        yield setitem(x * 1, place, value)


@case(floats(-2, 3), exactly([1.0], "float32"))
def branches(x, sign):
    for condition in (sign > 0, sign < 0):
        yield from control.cond(condition, lambda: (x * 2, x.exp()), lambda: (x - 1, x.abs()))
    matrix = weight(3, 3)
    inner = lambda: control.cond(x.sum() > 99, lambda: x + 1, lambda: x @ matrix)  # noqa: E731
    yield control.cond(sign > 0, inner, lambda: x * x)
    yield control.cond(paddle.shape(x)[0] > 1, lambda: x.tanh(), lambda: x.sin())


@case(floats(-2, 3), exactly([3]))
def loops(x, trips):
    start, matrix = paddle.zeros([1], "int64"), weight(3, 3)
    step = lambda i, y: [i + 1, (y @ matrix).tanh() + x]  # noqa: E731
    yield from control.while_loop(lambda i, y: i < trips, step, [start, x * 1])
    if not IS_PIR:  # Paddle 3 fails on a loop of no trips
        yield control.while_loop(lambda i, y: i > trips, step, [start * 1, x * 2])[1]


@case(floats(-2, 3), exactly([3]))
def branch_in_a_loop(x, trips):
    def step(i, y):
        return [i + 1, control.cond(i > 0, lambda: y * 2, lambda: y - 5)]

    yield control.while_loop(lambda i, y: i < trips, step, [paddle.zeros([1], "int64"), x * 1])[1]


@case(floats(-2, 3))
def tensor_arrays(x):
    array = paddle.tensor.create_array("float32")
    for index in range(2):
        paddle.tensor.array_write(x + index, paddle.full([1], index, "int64"), array)
    yield paddle.tensor.array_read(array, paddle.full([1], 1, "int64"))
    yield paddle.tensor.array_length(array).reshape([1])
    yield paddle.tensor.manipulation.tensor_array_to_tensor(array, 1, use_stack=not IS_PIR)[0]
