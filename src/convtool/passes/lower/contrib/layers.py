"""Fused activations, norms and linear layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Tensor
from convtool.passes.lower.lowering import contrib, is_wanted, lowering
from convtool.passes.lower.notation import (
    move_axis,
    plus,
    positions,
    rank,
    size,
)
from convtool.passes.rule import Replacement, Site, require

# Activation: the names of its parameters.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@contrib("Gelu", "BiasGelu", "FastGelu")
def expand_gelu(g: Site, x: Tensor, bias: Tensor | None = None) -> Replacement:
    """Gelu, BiasGelu or FastGelu -> Add and Gelu"""
    return g.Gelu(plus(g, x, bias), approximate="tanh" if g.node.op == "FastGelu" else None)


@contrib("GemmFastGelu")
def expand_gemm_gelu(g: Site, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Replacement:
    """GemmFastGelu -> MatMul, Add and Gelu"""
    return g.Gelu(plus(g, g.MatMul(x, w), bias), approximate="tanh")


@contrib("QuickGelu")
def expand_quick_gelu(g: Site, x: Tensor, *, alpha: float = 1.702) -> Replacement:
    """QuickGelu -> x * Sigmoid(alpha * x)"""
    return g.Mul(x, g.Sigmoid(g.Mul(x, alpha)))


@contrib("BiasSplitGelu")
def expand_gated_gelu(g: Site, x: Tensor, bias: Tensor) -> Replacement:
    """BiasSplitGelu -> one half times the Gelu of the other"""
    values, gates = g.multi("Split", 2, g.Add(x, bias), axis=-1, num_outputs=2)
    return g.Mul(values, g.Gelu(gates))


@contrib("BiasAdd")
def expand_bias_add(g: Site, x: Tensor, bias: Tensor, skip: Tensor) -> Replacement:
    """BiasAdd -> Add, Add"""
    return plus(g, x, bias, skip)


@contrib("SkipLayerNormalization")
def expand_skip_layer_norm(
    g: Site,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Replacement:
    """SkipLayerNormalization -> Add and LayerNormalization"""
    total = plus(g, x, bias, skip)
    return [g.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total]


@contrib("SkipSimplifiedLayerNormalization")
def expand_skip_rms_norm(
    g: Site,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Replacement:
    """SkipSimplifiedLayerNormalization -> Add and RMSNormalization"""
    total = plus(g, x, bias, skip)
    return [g.RMSNormalization(total, scale, epsilon=epsilon), None, None, total]


@lowering("SimplifiedLayerNormalization", always=True)  # ONNX Runtime put it in ONNX's domain
def expand_rms_norm(g: Site, x: Tensor, scale: Tensor, **attrs: Any) -> Replacement:
    """SimplifiedLayerNormalization -> RMSNormalization"""
    return g.RMSNormalization(x, scale, **attrs)


@contrib("EmbedLayerNormalization")
def expand_embeddings(
    g: Site,
    ids: Tensor,
    segments: Tensor | None = None,
    words: Tensor | None = None,
    places: Tensor | None = None,
    kinds: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mask: Tensor | None = None,
    place_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Replacement:
    """EmbedLayerNormalization -> Gathers, Adds and LayerNormalization"""
    require(words and places and scale, "it lacks a table or its scale")
    by_place = g.Gather(places, place_ids or positions(g, size(g, ids, 1)))
    total = plus(
        g, g.Gather(words, ids), by_place, segments and kinds and g.Gather(kinds, segments)
    )
    lengths = None
    if is_wanted(g.node, 1):
        is_token = g.Equal(mask, 1) if mask else g.Expand(np.array(False), g.Shape(ids))
        lengths = g.ReduceSum(g.cast(is_token, np.int32), [1], keepdims=0)
    return [g.LayerNormalization(total, scale, shift, epsilon=epsilon), lengths, total]


@contrib("GroupNorm")
def expand_group_norm(
    g: Site,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Replacement:
    """GroupNorm -> GroupNormalization, and Swish if it has one"""
    planes = move_axis(g, x, -1, 1) if channels_last else x
    weights = (g.cast(t, x.dtype) for t in (scale, shift))
    y = g.GroupNormalization(planes, *weights, num_groups=groups, epsilon=epsilon)
    y = g.Mul(y, g.Sigmoid(y)) if activation else y
    return move_axis(g, y, 1, -1) if channels_last else y


def _activated(g: Emitter, x: Tensor, activation: str, numbers: Sequence[Any]) -> Tensor:
    if activation == "Clip":
        return g.Clip(x, *numbers)
    require(activation in _ACTIVATIONS or not activation, f"it ends in {activation}")
    names = _ACTIVATIONS.get(activation, ())
    return g.op(activation or "Identity", x, **dict(zip(names, numbers, strict=False)))


@contrib("FusedConv")
def expand_fused_conv(
    g: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Replacement:
    """FusedConv -> Conv, Add and the activation"""
    return _activated(g, plus(g, g.Conv(x, w, bias, **attrs), skip), activation, activation_params)


@contrib("NhwcConv")
def expand_channels_last_conv(
    g: Site, x: Tensor, w: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Replacement:
    """NhwcConv -> Conv between Transposes"""
    y = g.Conv(move_axis(g, x, -1, 1), move_axis(g, w, -1, 1), bias, **attrs)
    return move_axis(g, y, 1, -1)


@contrib("FusedGemm")
def expand_fused_gemm(
    g: Site, *inputs: Tensor | None, activation: str = "", **attrs: Any
) -> Replacement:
    """FusedGemm -> Gemm and the activation"""
    names = [f"activation_{name}" for name in _ACTIVATIONS.get(activation, ())]
    plain = {name: value for name, value in attrs.items() if not name.startswith("activation_")}
    return _activated(g, g.Gemm(*inputs, **plain), activation, [attrs.get(n) for n in names])


@contrib("FusedMatMul", "TransposeMatMul")
def expand_fused_matmul(
    g: Site,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Replacement:
    """FusedMatMul -> Transposes, MatMul and Mul"""

    def arranged(x: Tensor, batch_is_inside: int, is_transposed: int) -> Tensor:
        x = move_axis(g, x, 0, -2) if batch_is_inside else x
        return move_axis(g, x, -1, -2) if is_transposed and rank(x) > 1 else x

    return g.Mul(
        g.MatMul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)), alpha
    )


@contrib("GridSample", "Trilu", "Range")
def use_standard_twin(g: Site, *inputs: Tensor | None, **attrs: Any) -> Replacement:
    """An operator that ONNX has since adopted -> ONNX's"""
    if g.node.op == "GridSample":
        attrs["mode"] = attrs.get("mode", "linear").removeprefix("bi")
    step = [1] if g.node.op == "Range" and len(inputs) == 2 else []
    return g.op(g.node.op, *inputs, *step, **attrs)


RULES = [
    expand_gelu,
    expand_gemm_gelu,
    expand_quick_gelu,
    expand_gated_gelu,
    expand_bias_add,
    expand_skip_layer_norm,
    expand_skip_rms_norm,
    expand_rms_norm,
    expand_embeddings,
    expand_group_norm,
    expand_fused_conv,
    expand_channels_last_conv,
    expand_fused_gemm,
    expand_fused_matmul,
    use_standard_twin,
]
