"""Nodes that the runtime builds, and whose engines then give other values. faults.py lists them."""

import numpy as np

from convtool.graph.ir import FLOAT32, Tensor
from convtool.passes.lower.lowering import lowering
from convtool.passes.lower.notation import values_of
from convtool.passes.rule import Replacement, Site


@lowering("Trilu")
def state_upper(g: Site, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Replacement:
    """Trilu -> Trilu that says which triangle it keeps"""
    return None if "upper" in g.node.attrs else g.Trilu(x, k, upper=upper)


@lowering("LogSoftmax")
def subtract_log_sum(g: Site, x: Tensor, *, axis: int = -1) -> Replacement:
    """LogSoftmax -> x - max - Log(ReduceSum(Exp(x - max)))"""
    wide = g.cast(x, FLOAT32)
    gap = g.Sub(wide, g.ReduceMax(wide, [axis]))
    return g.cast(g.Sub(gap, g.Log(g.ReduceSum(g.Exp(gap), [axis]))), x.dtype)


@lowering("ReduceLogSumExp")
def sum_below_the_peak(
    g: Site, x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, **attrs: int
) -> Replacement:
    """ReduceLogSumExp -> max + Log(ReduceSum(Exp(x - max)))"""
    wide, limit = g.cast(x, FLOAT32), np.finfo(np.float32).max
    peak = g.Clip(g.ReduceMax(wide, axes, **attrs), -limit, limit)  # inf - inf would be NaN
    y = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(wide, peak)), axes, **attrs)), peak)
    return g.cast(y if keepdims else g.ReduceSum(y, axes, keepdims=0, **attrs), x.dtype)


@lowering("Clip")
def clamp_in_order(
    g: Site, x: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Replacement:
    """Clip whose bounds may cross -> Max, then Min"""
    return g.Min(g.Max(x, low), high) if low and high else None


@lowering("Pad")
def crop_before_padding(
    g: Site,
    x: Tensor,
    pads: Tensor,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Replacement:
    """Pad that crops and wraps or reflects -> one that crops, then one that pads"""
    amounts = values_of(pads)
    if mode == "constant" or not amounts.min() < 0:
        return None
    cropped = g.Pad(x, np.minimum(amounts, 0), None, axes)
    return g.Pad(cropped, np.maximum(amounts, 0), None, axes, mode=mode)


RULES = [state_upper, subtract_log_sum, sum_below_the_peak, clamp_in_order, crop_before_padding]
