"""Examples in ONNX Runtime's own operators, which it also computes the expected values of."""

from functools import partial

import numpy as np

from tests.helpers import weights
from tests.passes.lower.examples import between, example, integers

F, I32, I64, U8, I8 = np.float32, np.int32, np.int64, np.uint8, np.int8
TOKENS = (2, "t", 16)
COS, SIN = (f(np.arange(80)[:, None] * 0.7 ** np.arange(8)).astype(F) for f in (np.cos, np.sin))


def ms(g, op, *operands, outputs=1, **attrs):
    typed = [g.tensor(operand) for operand in operands]  # or they would all take the first's type
    return g.multi(f"com.microsoft.{op}", outputs, *typed, **attrs)


def padded_rows(noise):
    return np.arange(noise.shape[1]) < np.array([[noise.shape[1]], [2]])


def skip_norm(g, op, *operands):
    results = ms(g, op, *operands, outputs=4, epsilon=1e-5)
    results[1].name = results[2].name = ""
    return results[::3]


def attention(g, x, mask=None, past=None, bias=None, **attrs):
    packed = weights(16, 48, scale=0.3), weights(48)
    return ms(g, "Attention", x, *packed, mask, past, bias, num_heads=2, **attrs)


def grouped(g, q, k, v, past_k, past_v, last, total, **attrs):
    operands = q, k, v, past_k, past_v, np.array(last, I32), I32(total)
    tables = (COS, SIN) if attrs.get("do_rotary") else ()
    attrs |= {"num_heads": 4, "kv_num_heads": 2}
    return ms(g, "GroupQueryAttention", *operands, *tables, outputs=3, **attrs)


def four_bits(g, x, zero_points=None, bits=4):
    packed, scales = integers(U8, 6, 3, 4 * bits), weights(18, scale=0.05)
    return ms(g, "MatMulNBits", x, packed, scales, zero_points, K=80, N=6, bits=bits, block_size=32)


Q = F(0.02), U8(120)

# fmt: off
add = partial(example, "contrib_layers")
add("gelus", "expand_gelu",
    lambda g, x: [*ms(g, "Gelu", x), *ms(g, "BiasGelu", x, weights(16)), *ms(g, "FastGelu", x)],
    TOKENS)
add("quick_gelu", "expand_quick_gelu", lambda g, x: ms(g, "QuickGelu", x, alpha=1.3), TOKENS)
add("skip_norm", "expand_skip_layer_norm",
    lambda g, x, skip: skip_norm(
        g, "SkipLayerNormalization", x, skip, *(weights(16, seed=i) for i in range(3))),
    TOKENS, TOKENS)
add("skip_rms_norm", "expand_skip_rms_norm",
    lambda g, x, skip: skip_norm(
        g, "SkipSimplifiedLayerNormalization", x, skip, weights(16), weights(16, seed=1)),
    TOKENS, TOKENS)
add("rms_norm", "expand_rms_norm",
    lambda g, x: g.SimplifiedLayerNormalization(x, weights(16), axis=-1, epsilon=0.1), TOKENS)
add("embeddings", "expand_embeddings",
    lambda g, ids, kinds, mask: ms(
        g, "EmbedLayerNormalization", ids, kinds, weights(9, 8), weights(70, 8), weights(2, 8),
        weights(8), weights(8, seed=1), mask, outputs=3),
    *[(I32, (2, "t"))] * 3, ids=between(0, 9), mask=padded_rows)
add("quantized_embeddings", "dequantize_embeddings",
    lambda g, ids, mask: ms(
        g, "QEmbedLayerNormalization", ids, None, integers(U8, 9, 8), integers(U8, 70, 8), None,
        integers(U8, 8), integers(U8, 8, seed=1), mask, F(0.1), F(0.2), None, F(0.01), F(0.02),
        U8(100), U8(128), None, U8(3), U8(90), outputs=2),
    *[(I32, (2, "t"))] * 2, ids=between(0, 9), mask=padded_rows)
add("conv_clip", "expand_fused_conv",
    lambda g, x, skip: ms(g, "FusedConv", x, weights(2, 2, 3, 3), weights(2), skip, pads=[1] * 4,
                          activation="Clip", activation_params=[-1.0, 2.0]),
    ("n", 2, 4, 4), ("n", 2, 4, 4))
add("gemm_leaky", "expand_fused_gemm",
    lambda g, x: ms(g, "FusedGemm", x, weights(3, 4), weights(3), transB=1, activation="LeakyRelu",
                    activation_alpha=0.3), ("n", 4))
add("batch_inside", "expand_fused_matmul",
    lambda g, a, b: ms(g, "FusedMatMul", a, b, alpha=0.5, transBatchA=1, transB=1),
    (3, 2, 4), (2, 5, 4))
add("inverse", "eliminate_for_inverse",
    lambda g, x: ms(g, "Inverse", g.Add(x, 4 * np.eye(4, dtype=F)[::-1])), ("n", 4, 4))
add("four_bits", "unpack_weights", four_bits, ("n", 80))
add("four_bits_offset", "unpack_weights", lambda g, x: four_bits(g, x, integers(U8, 12)), (2, 80))
add("eight_bits", "unpack_weights", lambda g, x: four_bits(g, x, bits=8), (2, 80))
add("packed_table", "unpack_table",
    lambda g, ids: ms(g, "GatherBlockQuantized", integers(U8, 5, 16), ids, weights(5, 2),
                      block_size=16), (I64, ("n",)), ids=between(0, 5))
add("dynamic_product", "expand_dynamic_product",
    lambda g, x: ms(g, "DynamicQuantizeMatMul", x, integers(U8, 16, 4), *Q, weights(4)), TOKENS)
add("integer_product", "expand_integer_product",
    lambda g, x: ms(g, "MatMulIntegerToFloat", x, integers(U8, 8, 4), F(0.1), np.abs(weights(4)),
                    U8(7), integers(U8, 4)), (U8, (3, 8)))
add("quantized_gemm", "expand_quantized_gemm",
    lambda g, x: ms(g, "QGemm", x, *Q, integers(U8, 4, 8), *Q, np.arange(4, dtype=I32) * 900,
                    transB=1, alpha=0.5), (U8, (3, 8)))
add("quantized_add", "compute_dequantized",
    lambda g, a, b: ms(g, "QLinearAdd", a, *Q, b, F(0.013), U8(9), F(0.0371), U8(100)),
    (U8, (3, 8)), (U8, (8,)))
add("quantized_concat", "compute_dequantized",
    lambda g, a: ms(g, "QLinearConcat", F(0.0371), U8(100), a, *Q, a, F(0.013), U8(9), axis=1),
    (U8, (3, 8)))
add("quantized_pool", "compute_dequantized",
    lambda g, x: ms(g, "QLinearGlobalAveragePool", x, *Q, F(0.0113), U8(128), channels_last=1),
    (U8, (2, 3, 3, 4)))

add = partial(example, "contrib_attention")
add("flags", "expand_attention", lambda g, x, mask: attention(g, x, mask),
    TOKENS, (I32, (2, "t")), mask=padded_rows)
add("lengths", "expand_attention", lambda g, x, mask: attention(g, x, mask, scale=0.2),
    TOKENS, (I32, (2,)), mask=lambda _: [3, 2])
add("ends_and_starts", "expand_attention", lambda g, x, mask: attention(g, x, mask),
    TOKENS, (I32, (4,)), mask=lambda _: [3, 2, 1, 0])
add("causal_with_past", "expand_attention",
    lambda g, x, past: attention(g, x, None, past, unidirectional=1, outputs=2),
    (2, 3, 16), (2, 2, 2, "p", 8))
add("uneven_widths", "expand_attention",
    lambda g, x, bias: attention(g, x, bias=bias, qkv_hidden_sizes=[12, 12, 24]),
    (2, 3, 16), (1, 2, 3, 3))
add("quantized", "expand_quantized_attention",
    lambda g, x, mask: ms(g, "QAttention", x, integers(U8, 16, 48), weights(48), F(0.01), F(0.004),
                          mask, U8(128), U8(128), num_heads=2),
    (U8, TOKENS), (I32, (2, "t")), mask=padded_rows)
add("cross", "expand_multi_head_attention",
    lambda g, q, k, v, mask: ms(g, "MultiHeadAttention", q, k, v, weights(40), mask, num_heads=4),
    (2, 3, 16), TOKENS, (2, "t", 8), (I32, (2, "t")), mask=padded_rows)
add("decoding", "expand_multi_head_attention",
    lambda g, x, k, v: ms(g, "MultiHeadAttention", x, x, x, None, None, None, k, v, num_heads=2,
                          unidirectional=1, outputs=3),
    (2, 2, 16), (2, 2, "p", 8), (2, 2, "p", 8))
add("rotary", "expand_rotary_embedding",
    lambda g, x, at: ms(g, "RotaryEmbedding", x, at, COS[:, :4], SIN[:, :4], interleaved=1),
    TOKENS, (I64, (2, "t")), at=between(0, 50))
add("partly_rotary", "expand_rotary_embedding",
    lambda g, x: ms(g, "RotaryEmbedding", x, np.array([5]), COS[:, :2], SIN[:, :2], num_heads=2,
                    rotary_embedding_dim=4), (2, 2, "t", 8))
add("grouped_step", "expand_group_query_attention",
    lambda g, q, k, v, pk, pv: grouped(g, q, k, v, pk, pv, [4, 2], 5, do_rotary=1),
    (2, 1, 64), (2, 1, 32), (2, 1, 32), (2, 2, 4, 16), (2, 2, 4, 16))
add("grouped_packed_window", "expand_group_query_attention",
    lambda g, x, k, v: grouped(g, x, None, None, k, v, [6], 7, local_window_size=3, softcap=2.0),
    (1, 3, 128), (1, 2, 4, 16), (1, 2, 4, 16))
# fmt: on
