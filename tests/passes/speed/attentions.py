"""Attention as several exporters spell it. Each takes [batch, tokens, width] and returns that."""

import numpy as np

from tests.helpers import weights
from tests.passes.speed.support import kernel, linear


def split_heads(g, x, heads, perm=(0, 2, 1, 3)):
    return g.Transpose(g.Reshape(x, [0, 0, heads, x.shape[-1] // heads]), perm=list(perm))


def merge_heads(g, y):
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, y.shape[1] * y.shape[3]])


def unmasked(g, scores):
    return scores


def projections(g, x, memory=None, bias=True):
    sources = [x, memory or x, memory or x]
    return [linear(g, t, x.shape[-1], bias=bias, seed=seed) for seed, t in enumerate(sources)]


def attend(g, q, k, v, heads=2, mask=unmasked):
    """Up to the weighted values, as [batch, heads, tokens, head size]."""
    scores = g.MatMul(split_heads(g, q, heads), split_heads(g, k, heads, (0, 2, 3, 1)))
    scores = g.Div(scores, (q.shape[-1] // heads) ** 0.5)
    return g.MatMul(g.Softmax(mask(g, scores), axis=-1), split_heads(g, v, heads))


def bert(g, x, heads=2, mask=unmasked, memory=None, bias=True):
    return merge_heads(g, attend(g, *projections(g, x, memory, bias), heads, mask))


def _scaled_dot_product(g, q, k, v, mask):
    """PyTorch's, which puts the root of the scale on both sides."""
    root = q.shape[-1] ** -0.25
    scores = g.MatMul(g.Mul(q, root), g.Mul(g.Transpose(k, perm=[0, 1, 3, 2]), root))
    return merge_heads(g, g.MatMul(g.Softmax(mask(g, scores), axis=3), v))


def sdpa(g, x, heads=2, mask=unmasked):
    return _scaled_dot_product(g, *(split_heads(g, t, heads) for t in projections(g, x)), mask)


def _packed(g, x, heads):
    qkv = g.Reshape(linear(g, x, 3 * x.shape[-1]), [0, 0, 3, heads, x.shape[-1] // heads])
    return g.Transpose(qkv, perm=[2, 0, 3, 1, 4])


def timm(g, x, heads=2, mask=unmasked):
    parts = g.multi("Split", 3, _packed(g, x, heads), axis=0, num_outputs=3)
    return _scaled_dot_product(g, *(g.Squeeze(part, [0]) for part in parts), mask)


def indexed(g, x, heads=2, mask=unmasked):
    qkv = _packed(g, x, heads)
    return _scaled_dot_product(g, *(g.Gather(qkv, i, axis=0) for i in (0, 1, -1)), mask)


def paddle(g, x, heads=2, mask=unmasked):
    qkv = _packed(g, x, heads)
    q, k, v = (g.Squeeze(g.Slice(qkv, [i], [i + 1], [0]), [0]) for i in range(3))
    scores = g.MatMul(g.Mul(q, np.float32([0.4])), g.Transpose(k, perm=[0, 1, 3, 2]))
    return merge_heads(g, g.MatMul(g.Softmax(mask(g, scores)), v))


def gpt2(g, x, heads=2, mask=unmasked):
    qkv = g.multi("Split", 3, linear(g, x, 3 * x.shape[-1]), [x.shape[-1]] * 3, axis=2)
    return merge_heads(g, attend(g, *qkv, heads, mask))


def neox(g, x, heads=2, mask=unmasked):
    """Each head's Q, K and V lie side by side."""
    size = x.shape[-1] // heads
    qkv = split_heads(g, linear(g, x, 3 * x.shape[-1]), heads)
    parts = (g.Slice(qkv, [i * size], [(i + 1) * size], [-1]) for i in range(3))
    return _scaled_dot_product(g, *parts, mask)


def multihead(g, x, heads=2, mask=unmasked):
    """torch.nn.MultiheadAttention: sequence first, Gemms, and the heads folded into the batch."""
    _, tokens, width = x.shape
    size = width // heads
    flat = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [-1, width])
    q, k, v = (
        g.Reshape(
            g.Gemm(flat, kernel(width, width, seed=i), weights(width, seed=i), transB=1),
            [tokens, -1, size],
        )
        for i in range(3)
    )
    scores = g.MatMul(g.Mul(g.Transpose(q, perm=[1, 0, 2]), 0.3), g.Transpose(k, perm=[1, 2, 0]))
    if mask is not unmasked:
        scores = mask(g, g.Reshape(scores, [-1, heads, tokens, tokens]))
        scores = g.Reshape(scores, [-1, tokens, tokens])
    y = g.MatMul(g.Softmax(scores), g.Transpose(v, perm=[1, 0, 2]))
    y = g.Reshape(g.Transpose(y, perm=[1, 0, 2]), [tokens, -1, width])
    return g.Transpose(y, perm=[1, 0, 2])


BATCH_FIRST = [bert, sdpa, timm, indexed, paddle, gpt2, neox]
