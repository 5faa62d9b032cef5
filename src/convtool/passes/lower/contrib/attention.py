"""The attention operators, in the MatMul, Softmax, MatMul form that TensorRT fuses."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Tensor
from convtool.passes.lower.contrib.quantized import integer_product
from convtool.passes.lower.lowering import contrib
from convtool.passes.lower.notation import (
    fixed_size,
    padded,
    part,
    plus,
    positions,
    rank,
    size,
    stack,
    with_trailing_axes,
)
from convtool.passes.rule import Replacement, Site, require

_SWAP = [0, 2, 1, 3]


def _split_heads(g: Emitter, x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, width] -> [batch, heads, tokens, width / heads]"""
    return g.Transpose(g.Reshape(x, [0, 0, heads, fixed_size(x, 2) // heads]), perm=_SWAP)


def _join_heads(g: Emitter, x: Tensor) -> Tensor:
    return g.Reshape(g.Transpose(x, perm=_SWAP), [0, 0, fixed_size(x, 1) * fixed_size(x, 3)])


def _attend(
    g: Emitter, qkv: Sequence[Tensor], scale: float, *biases: Tensor | None, softcap: float = 0
) -> Tensor:
    q, k, v = qkv
    scaled = g.Mul(q, scale or 1 / math.sqrt(fixed_size(q, 3)))
    scores = g.MatMul(scaled, g.Transpose(k, perm=[0, 1, 3, 2]))
    if softcap:
        scores = g.Mul(g.Tanh(g.Div(scores, softcap)), softcap)
    present = [bias for bias in biases if bias is not None]
    scores = g.Add(scores, plus(g, *present)) if present else scores
    return _join_heads(g, g.MatMul(g.Softmax(scores, axis=-1), v))


def _as_bias(g: Emitter, is_open: Tensor, closed: float, dtype: Any) -> Tensor:
    if math.isfinite(closed):  # it stays so, with room for a score to be added
        closed = max(closed, float(ml_dtypes.finfo(dtype).min) / 2)
    return g.Where(is_open, np.zeros((), dtype), np.array(closed, dtype))


def _causal_bias(g: Emitter, q: Tensor, k: Tensor) -> Tensor:
    """The last query sees the last key."""
    own = g.Add(positions(g, size(g, q, 2)), g.Sub(size(g, k, 2), size(g, q, 2)))
    is_open = g.LessOrEqual(positions(g, size(g, k, 2)), g.Unsqueeze(own, [1]))
    return _as_bias(g, is_open, -math.inf, q.dtype)


def _padding_bias(g: Emitter, mask: Tensor | None, k: Tensor, closed: float) -> Tensor | None:
    """The mask holds lengths, ends and starts, or a flag for each key or each pair."""
    if mask is None:
        return None
    require(rank(mask) < 4, "its mask has the four axes of Megatron")
    if rank(mask) > 1:
        is_open = g.Greater(mask, 0)
    else:
        batch, keys = size(g, k, 0), positions(g, size(g, k, 2))
        edges = g.Unsqueeze(padded(g, g.cast(mask, np.int64), 0, 0, batch, 0), [1])
        ends, starts = part(g, edges, 0, 0, batch), part(g, edges, 0, batch, g.Mul(batch, 2))
        is_open = g.And(g.Less(keys, ends), g.GreaterOrEqual(keys, starts))
    return _as_bias(g, g.Unsqueeze(is_open, [1, 2][: 4 - rank(is_open)]), closed, k.dtype)


def _self_attention(
    g: Emitter,
    projected: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = -10_000,
    **switches: Any,
) -> list[Tensor | None]:
    require(not any(switches.values()), f"it uses {', '.join(filter(switches.get, switches))}")
    q, k, v = (_split_heads(g, x, num_heads) for x in projected)
    if past is not None:
        k, v = (g.Concat(g.Gather(past, i), new, axis=2) for i, new in enumerate((k, v)))
    biases = _padding_bias(g, mask, k, mask_filter_value), bias
    y = _attend(g, (q, k, v), scale, *biases, _causal_bias(g, q, k) if unidirectional else None)
    return [y, stack(g, [k, v], 0) if k.shape[3] == v.shape[3] else None]


def _spans(widths: Sequence[int]) -> list[tuple[int, int]]:
    return [(sum(widths[:i]), sum(widths[: i + 1])) for i in range(len(widths))]


@contrib("Attention")
def expand_attention(
    g: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attrs: Any,
) -> Replacement:
    """Attention -> three projections, MatMul, Softmax, MatMul"""
    projected = [
        plus(g, g.MatMul(x, part(g, w, 1, *span)), bias and part(g, bias, 0, *span))
        for span in _spans(qkv_hidden_sizes or [fixed_size(w, 1) // 3] * 3)
    ]
    return _self_attention(g, projected, mask, past, score_bias, **attrs)


@contrib("QAttention")
def expand_quantized_attention(
    g: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attrs: Any,
) -> Replacement:
    """QAttention -> a projection of floats, MatMul, Softmax, MatMul"""
    packed = g.Add(integer_product(g, x, x_scale, x_zero, w, w_scale, w_zero), bias)
    projected = g.multi("Split", 3, packed, axis=2, num_outputs=3)
    return _self_attention(g, projected, mask, past, None, **attrs)


@contrib("MultiHeadAttention")
def expand_multi_head_attention(
    g: Site,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10_000,
) -> Replacement:
    """MultiHeadAttention -> MatMul, Softmax, MatMul"""

    def unpacked(packed: Tensor) -> list[Tensor]:
        width = num_heads * fixed_size(packed, 4)
        slots = range(fixed_size(packed, 3))
        return [g.Reshape(g.Gather(packed, slot, axis=3), [0, 0, width]) for slot in slots]

    given = unpacked(query) if key is None else [query, *([key, value] if value else unpacked(key))]
    widths = [fixed_size(x, -1) * (num_heads if rank(x) == 4 else 1) for x in given]
    q, k, v = (
        x if rank(x) == 4 else _split_heads(g, plus(g, x, bias and part(g, bias, 0, *s)), num_heads)
        for x, s in zip(given, _spans(widths), strict=True)
    )
    if past_key is not None:
        k, v = g.Concat(past_key, k, axis=2), g.Concat(past_value, v, axis=2)
    biases = _padding_bias(g, mask, k, mask_filter_value), score_bias
    y = _attend(g, (q, k, v), scale, *biases, _causal_bias(g, q, k) if unidirectional else None)
    return [y, k, v]


def _rotated(g: Emitter, x: Tensor, cos: Any, sin: Any, places: Tensor, interleaved: int) -> Tensor:
    width = 2 * fixed_size(cos, 1)
    return g.RotaryEmbedding(
        x,
        cos,
        sin,
        g.Expand(places, g.sizes([size(g, x, 0), size(g, x, 2)])),
        interleaved=interleaved,
        rotary_embedding_dim=width if width < fixed_size(x, 3) else None,
    )


@contrib("RotaryEmbedding")
def expand_rotary_embedding(
    g: Site,
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Replacement:
    """ONNX Runtime's RotaryEmbedding -> ONNX's"""
    require(scale == 1 and not is_packed_batching, "it has a scale or packed batches")
    if rotary_embedding_dim:
        cos, sin = (part(g, t, 1, 0, rotary_embedding_dim // 2) for t in (cos, sin))
    if rank(places) < 2:  # only the first place is given
        places = g.Add(places, positions(g, size(g, x, -2)))
    if rank(x) == 4:
        return _rotated(g, x, cos, sin, places, interleaved)
    heads = _split_heads(g, x, num_heads or fixed_size(x, 2) // (2 * fixed_size(cos, 1)))
    return _join_heads(g, _rotated(g, heads, cos, sin, places, interleaved))


def _extended(
    g: Emitter, past: Tensor | None, new: Tensor, start: Tensor, length: Tensor
) -> Tensor:
    """The cache, with `new` written at each row's own start."""
    if past is None:
        return new
    cache = padded(g, past, 2, 0, g.Sub(length, size(g, past, 2)), 0)
    is_kept = g.Less(g.Unsqueeze(positions(g, length), [1]), with_trailing_axes(g, start, 3))
    return g.TensorScatter(g.Where(is_kept, cache, 0), new, start)


@contrib("GroupQueryAttention")
def expand_group_query_attention(
    g: Site,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_places: Tensor | None = None,
    total: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    place_ids: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    **switches: Any,
) -> Replacement:
    """GroupQueryAttention -> a cache update, MatMul, Softmax, MatMul"""
    require(not any(v > 0 for v in switches.values() if isinstance(v, int)), "it has a rare mode")
    if last_places is None or total is None:
        raise ValueError("it lacks its lengths")
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        q, k, v = g.multi("Split", 3, _split_heads(g, query, sum(counts)), counts, axis=1)
    else:
        q, k, v = (_split_heads(g, x, n) for x, n in zip((query, key, value), counts, strict=True))
    tokens, total = size(g, q, 2), g.sizes([total])
    start = g.Max(g.Sub(g.Add(g.sizes([last_places]), 1), tokens), 0)  # 0 for a padded prompt
    places = g.Add(g.Unsqueeze(start, [1]), positions(g, tokens))
    if do_rotary:
        q, k = (_rotated(g, x, cos, sin, place_ids or places, rotary_interleaved) for x in (q, k))
    length = g.Max(total, size(g, past_key, 2)) if past_key else tokens
    caches = [_extended(g, past, x, start, length) for past, x in ((past_key, k), (past_value, v))]
    age = g.Sub(g.Unsqueeze(places, [1, 3]), positions(g, length))
    is_open = g.GreaterOrEqual(age, 0)
    if local_window_size >= 0:
        is_open = g.And(is_open, g.Less(age, local_window_size))
    owners = np.arange(num_heads) // (num_heads // kv_num_heads)
    shared = [g.Gather(cache, owners, axis=1) for cache in caches]
    causal = _as_bias(g, is_open, -math.inf, q.dtype)
    return [_attend(g, (q, *shared), scale, causal, score_bias, softcap=softcap), *caches]


RULES = [
    expand_attention,
    expand_quantized_attention,
    expand_multi_head_attention,
    expand_rotary_embedding,
    expand_group_query_attention,
]
