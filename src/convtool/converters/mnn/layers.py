"""Matrix products, attention, normalization and reductions."""

import math
from functools import partial
from typing import Any

import numpy as np

from convtool.converters.mnn import tables
from convtool.converters.mnn.rows import along_last_axis
from convtool.converters.mnn.step import OPERATORS, Step, axis_of, require
from convtool.graph.ir import Tensor
from convtool.graph.sizes import is_static, volume


@OPERATORS("MatMul", "BatchMatMul")
def matmul(g: Step, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    p: Any = g.parameters(tables.MatMul if g.layer.kind == "MatMul" else tables.BatchMatMul)
    require(a.dtype == b.dtype == np.float32, "it takes floats only")
    y = g.MatMul(_swapped(g, a) if p.transposes_a else a, _swapped(g, b) if p.transposes_b else b)
    return y if bias is None else g.Add(*g.alike(y, bias))


def _swapped(g: Step, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x if rank < 2 else g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


@OPERATORS("Attention")
def attention(g: Step, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
    """Takes [batch, length, heads, size] and gives [batch, length, heads * size]."""
    p = g.parameters(tables.Attention)
    require(
        len(masks) < 2 and not p.has_packed_output, "sinks and packed results are not supported"
    )
    require(
        all(x.rank == 4 and is_static(x.shape[2:]) for x in (q, k, v)), "its heads must be fixed"
    )
    # MNN's converter means full attention by this, and its CPU kernel causal attention.
    require(masks, "without a mask its meaning is ambiguous; convert without --transformerFuse")
    require((mask := masks[0]).dtype == np.float32, "its mask must be of floats")
    heads, size = q.shape[2:]
    scale = 1 / math.sqrt(size)
    require(math.isclose(p.scale or scale, scale, rel_tol=1e-6), "it has a scale of its own")
    if k.shape[2] != heads:
        shared = np.arange(heads) // (heads // k.shape[2])
        k, v = g.Gather(k, shared, axis=2), g.Gather(v, shared, axis=2)
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    scores = g.Mul(scores, scale)
    if mask.rank == 0:  # stands for the mask with which no token sees a later one
        rows, columns = (g.Range(0, g.scalar(g.sizes([g.size_of(x, 1)])), 1) for x in (q, k))
        scores = g.Where(g.GreaterOrEqual(g.Unsqueeze(rows, [1]), columns), scores, -math.inf)
    else:
        scores = g.Add(scores, mask)
    mixed = g.MatMul(g.Softmax(scores, axis=-1), g.Transpose(v, perm=[0, 2, 1, 3]))
    return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, heads * v.shape[3]])


@OPERATORS("Softmax")
def softmax(g: Step, x: Tensor) -> Tensor:
    axis = axis_of(g.parameters(tables.Axis).axis, len(x.shape))
    require(x.dtype == np.float32, "it takes floats only")
    if axis == len(x.shape) - 1:
        return along_last_axis(g, partial(g.Softmax, axis=-1), x)
    return g.Softmax(x, axis=axis)


@OPERATORS("LayerNorm")
def layer_norm(g: Step, x: Tensor, *residuals: Tensor) -> Tensor:
    p, rank = g.parameters(tables.LayerNorm), len(x.shape)
    is_packed = "NC4HW4" in (g.layout, g.layer.layout)
    require(not (residuals or is_packed), "the form for language models is not supported")
    require(x.dtype == np.float32 and p.axes, "it must have floats and name its axes")
    scale, bias = g.weights.scale_and_bias(g.layer, p)
    if p.groups > 1:
        rows = g.Reshape(x, [0, p.groups, -1])
        return g.Reshape(_normalize(g, rows, 1, scale, bias), g.Shape(x))
    axes = [axis_of(axis, rank) for axis in p.axes]
    if axes[-1] == rank - 1:
        return _normalize(g, x, len(axes), scale, bias)
    order = [axis for axis in range(rank) if axis not in axes] + axes
    y = _normalize(g, g.Transpose(x, perm=order), len(axes), scale, bias)
    return g.Transpose(y, perm=np.argsort(order).tolist())


def _normalize(g: Step, x: Tensor, count: int, scale: np.ndarray, bias: np.ndarray) -> Tensor:
    """Over the last `count` axes."""
    p, shape, axes = g.parameters(tables.LayerNorm), x.shape[-count:], list(range(-count, 0))
    affine = []
    if len(scale) and len(bias):  # MNN ignores one without the other
        if not is_static(shape) and count == 1:
            shape = scale.shape
        require(is_static(shape), "the axes that it normalizes must have fixed sizes")
        affine = [scale.reshape(shape), bias.reshape(shape)]
    if not p.is_rms and (affine or (is_static(shape) and volume(shape) <= 2**16)):  # type: ignore[operator]
        affine = affine or [np.ones(shape, np.float32)]
        return g.LayerNormalization(x, *affine, axis=-count, epsilon=p.epsilon)
    if not p.is_rms:
        x = g.Sub(x, g.ReduceMean(x, axes))
    y = g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes), p.epsilon)))
    return g.Add(g.Mul(y, affine[0]), affine[1]) if affine else y


_REDUCTIONS = {
    "SUM": "ReduceSum",
    "MEAN": "ReduceMean",
    "MAXIMUM": "ReduceMax",
    "MINIMUM": "ReduceMin",
    "PROD": "ReduceProd",
    "ANY": "ReduceMax",
    "ALL": "ReduceMin",
}


def _reduce(op: str, g: Step, x: Tensor, given: Tensor | None = None) -> Tensor:
    p = g.parameters(tables.Reduction)
    listed = p.axes if given is None else g.numbers(given, "axes")
    axes = sorted({axis_of(axis, len(x.shape)) for axis in listed})
    if p.operation in ("ANY", "ALL"):
        x = g.cast(g.truth(x), np.int32)
    return g.op(op, x, axes or None, keepdims=int(p.keeps_axes))


for _name, _op in _REDUCTIONS.items():
    OPERATORS(f"Reduction.{_name}")(partial(_reduce, _op))


@OPERATORS("ArgMax", "ArgMin")
def arg_extreme(g: Step, x: Tensor) -> Tensor:
    require(g.layout != "NC4HW4", "Caffe's form of it is not supported")
    axis = axis_of(g.parameters(tables.ArgMax).axis, len(x.shape))
    return g.op(g.layer.kind, x, axis=axis, keepdims=0)


@OPERATORS("TopKV2")
def top_k(g: Step, x: Tensor, count: Tensor, given: Tensor | None = None) -> list[Any]:
    axis = axis_of(-1 if given is None else g.numbers(given, "axis")[0], len(x.shape))
    largest = int(g.parameters(tables.TopK).largest)
    return g.multi("TopK", 2, x, g.vector(count), axis=axis, largest=largest)


@OPERATORS("CumSum")
def cumulative_sum(g: Step, x: Tensor, given: Tensor) -> Tensor:
    p, axis = g.parameters(tables.CumSum), axis_of(g.numbers(given, "axis")[0], len(x.shape))
    return g.CumSum(x, axis, exclusive=int(p.exclusive), reverse=int(p.reverse))
