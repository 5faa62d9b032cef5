"""Undoes the reshapes with which MNN turns a tensor into rows for a convolution or a softmax.

An operation on such rows is done on the tensor behind them and reshaped afterwards. MNN's reshape
back to the original form then finds that form waiting, and both reshapes are left unused.
"""

from collections.abc import Callable, Iterator

from convtool.converters.mnn.step import Step, made_by
from convtool.graph.emit import reshape_target
from convtool.graph.ir import Tensor
from convtool.graph.sizes import volume

LONGEST_CHAIN = 4


def earlier_forms(x: Tensor) -> Iterator[Tensor]:
    """The tensors of which `x` is a reshape, the nearest first."""
    for _ in range(LONGEST_CHAIN):
        if not (node := made_by(x, "Reshape", "Flatten")):
            return
        x = node.inputs[0]
        yield x


def row_length(x: Tensor) -> int | None:
    """K, if the shape is [rows, K, 1, 1] or [rows, 1, 1, K]."""
    if x.rank != 4 or not (x.shape[2:] == (1, 1) or x.shape[1:3] == (1, 1)):
        return None
    length = volume(x.shape[1:])
    return length if isinstance(length, int) and length else None


def behind_rows(x: Tensor) -> Tensor | None:
    """The tensor [..., K] that was reshaped to the rows `x`."""
    if (length := row_length(x)) is None:
        return None
    forms = (form for form in earlier_forms(x) if row_length(form) is None)
    return next((form for form in forms if form.shape[-1:] == (length,)), None)


def as_matrix(g: Step, x: Tensor) -> Tensor | None:
    """Like `behind_rows`, but also where MNN merged the reshape that made [..., K] with its own."""
    if (rows := behind_rows(x)) is not None:
        return rows
    length, forms = row_length(x), list(earlier_forms(x))
    if length is None or not forms:
        return None
    shape = forms[-1].shape
    kept = next((n for n in range(1, len(shape)) if volume(shape[n:]) == length), None)
    return g.Reshape(forms[-1], [-1, length] if kept is None else [0] * kept + [length])


def pointwise(g: Step, operation: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Applies an elementwise operation, to the tensors behind the inputs if they are all rows."""
    rows = [behind_rows(x) for x in inputs]
    shapes = {(x.shape, None if r is None else r.shape) for x, r in zip(inputs, rows, strict=True)}
    if len(shapes) > 1 or rows[0] is None:
        return operation(*inputs)
    return g.Reshape(operation(*rows), [-1, *inputs[0].shape[1:]])


def along_last_axis(g: Step, operation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies an operation on the last axis, before a Flatten that merged only the others."""
    flatten = made_by(x, "Flatten")
    if flatten and flatten.inputs[0].shape[-1:] == x.shape[-1:]:
        return g.like(flatten, operation(flatten.inputs[0]))
    return operation(x)


def reshape(g: Step, x: Tensor, target: Tensor) -> Tensor:
    y = g.Reshape(x, target)
    if target.contents is None or y.contents is not None:
        return y
    makes_rows = row_length(y) is not None and row_length(x) is None
    forms = [x] if makes_rows else [x, *earlier_forms(x)]
    same = next((form for form in reversed(forms) if form.shape == y.shape), None)
    if same is not None:
        return same
    # A constant target lets the size arithmetic go unused.
    for form in reversed(forms):
        if (constant := reshape_target(form.shape, y.shape)) is not None:
            return g.Reshape(form, constant)
    return y
