"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convtool.converters.paddle.layer import (
    Layer,
    Value,
    element_type,
    integer,
    integers,
    operator,
)
from convtool.converters.paddle.operators.arithmetic import add_n
from convtool.graph.ir import Tensor


def _reduce(g: Layer, kind: str, x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    """No axes means all of them."""
    if not x.shape:
        return x
    return g.op(kind, x, axes or list(range(len(x.shape))), keepdims=int(keepdim))


def _reduction(kind: str) -> Callable[..., Tensor]:
    def reduction(
        g: Layer, x: Tensor, axis: Value = None, *, keepdim: bool = False, reduce_all: bool = False
    ) -> Tensor:
        numbers = g.cast(x, np.int32) if x.dtype == bool else x
        result = _reduce(g, kind, numbers, [] if reduce_all else integers(axis), keepdim)
        return g.cast(result, x.dtype)

    return reduction


for _names, _kind in {
    "mean reduce_mean mean_all": "ReduceMean",
    "max reduce_max amax reduce_amax": "ReduceMax",
    "min reduce_min amin reduce_amin": "ReduceMin",
    "prod reduce_prod": "ReduceProd",
    "any reduce_any": "ReduceMax",
    "all reduce_all": "ReduceMin",
    "logsumexp": "ReduceLogSumExp",
    "frobenius_norm": "ReduceL2",
}.items():
    operator(*_names.split())(_reduction(_kind))


@operator("sum", "reduce_sum")
def total(
    g: Layer,
    x: Value,
    axis: Value = None,
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: Any = None,
) -> Tensor:
    if g.source.type == "sum" and not g.pir_version:  # the legacy name of add_n
        return add_n(g, x)
    x = g.cast(x, element_type(dtype, np.int64 if x.dtype in (bool, np.int32) else x.dtype))
    return _reduce(g, "ReduceSum", x, [] if reduce_all else integers(axis), keepdim)


@operator("p_norm")
def p_norm(
    g: Layer,
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    axes = [] if asvector else [axis]
    if porder == 0:
        return _reduce(g, "ReduceSum", g.Abs(g.Sign(x)), axes, keepdim)
    if porder == 2:
        return _reduce(g, "ReduceL2", x, axes, keepdim)
    if kind := {1: "ReduceSum", math.inf: "ReduceMax", -math.inf: "ReduceMin"}.get(porder):
        return _reduce(g, kind, g.Abs(x), axes, keepdim)
    return g.Pow(_reduce(g, "ReduceSum", g.Pow(g.Abs(x), porder), axes, keepdim), 1 / porder)


@operator("dist")
def dist(g: Layer, x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    return p_norm(g, g.Sub(x, y), porder=p, asvector=True)


@operator("var")
def variance(
    g: Layer,
    x: Tensor,
    *,
    axis: Value = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float = 1.0,
) -> Tensor:
    axes = integers(axis) or list(range(len(x.shape)))
    centred = g.Sub(x, _reduce(g, "ReduceMean", x, axes, True))
    count = g.cast(g.ReduceProd(g.Gather(g.Shape(x), axes), keepdims=0), x.dtype)
    freedom = g.Sub(count, correction if unbiased else 0)
    return g.Div(_reduce(g, "ReduceSum", g.Mul(centred, centred), axes, keepdim), freedom)


def _position_of(kind: str) -> Callable[..., Tensor]:
    def position(
        g: Layer,
        x: Tensor,
        axis: Value = -1,
        *,
        keepdim: bool = False,
        flatten: bool = False,
        dtype: Any = None,
    ) -> Tensor:
        x = g.cast(x, np.int32) if x.dtype == bool else x
        if flatten:
            found = g.op(kind, g.Reshape(x, [-1]), axis=0, keepdims=0)
            found = g.Reshape(found, [1] * len(x.shape)) if keepdim else found
        else:
            found = g.op(kind, x, axis=integer(axis), keepdims=int(keepdim))
        return g.cast(found, element_type(dtype, np.int64))

    return position


operator("argmax", "arg_max")(_position_of("ArgMax"))
operator("argmin", "arg_min")(_position_of("ArgMin"))


@operator("topk", "top_k_v2", "top_k")
def topk(
    g: Layer, x: Tensor, k: Value = 1, *, axis: int = -1, largest: bool = True
) -> tuple[Tensor, ...]:
    return tuple(g.multi("TopK", 2, x, g.shape(k), axis=axis, largest=int(largest)))


@operator("argsort")
def argsort(g: Layer, x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, ...]:
    return topk(g, x, g.size_of(x, axis), axis=axis, largest=descending)


@operator("cumsum")
def cumsum(
    g: Layer,
    x: Tensor,
    axis: Value = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    x, axis = (g.Reshape(x, [-1]), 0) if flatten else (x, integer(axis))
    return g.CumSum(x, axis, exclusive=int(exclusive), reverse=int(reverse))
