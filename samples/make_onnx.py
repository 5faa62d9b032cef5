"""Makes the ONNX samples and their inputs, all from seeded noise: python samples/make_onnx.py"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

FOLDER = Path(__file__).parent
random = np.random.default_rng(0)

# A residual classifier, spelled as exporters spell it: BatchNorm, hard-swish and relu6 apart.
CONVNET = """
convnet (float[batch, 3, 32, 32] image) => (float[batch, 10] logits)
<float zero = {0}, float three = {3}, float six = {6}>
{
    [stem] a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, stem_w)
    [stem_norm] b = BatchNormalization(a, stem_scale, stem_shift, stem_mean, stem_var)
    [stem_relu] c = Relu(b)
    [block_conv1] d = Conv<pads = [1, 1, 1, 1]>(c, conv1_w, conv1_b)
    [swish_add] e = Add(d, three)
    [swish_clip] f = Clip(e, zero, six)
    [swish_mul] g = Mul(d, f)
    [swish_div] h = Div(g, six)
    [block_conv2] i = Conv<pads = [1, 1, 1, 1]>(h, conv2_w, conv2_b)
    [block_add] j = Add(i, c)
    [block_relu] k = Relu(j)
    [expand] l = Conv(k, expand_w, expand_b)
    [expand_prelu] m = PRelu(l, slope)
    [pool] n = GlobalAveragePool(m)
    [flatten] o = Flatten(n)
    [classifier] logits = Gemm<transB = 1>(o, classifier_w, classifier_b)
}"""

# One transformer block with a free batch size and length, a padding mask and a spelled-out GELU.
ENCODER = """
encoder (int64[batch, length] tokens, int64[batch, length] mask)
    => (float[batch, length, 32] hidden)
<int64[4] heads = {0, 0, 2, 16}, int64[3] merged = {0, 0, 32}, int64[2] axes = {1, 2},
 float one = {1}, float half = {0.5}, float root2 = {1.4142135}, float four = {4},
 float least = {-3.4028235e38}>
{
    [embed] x = Gather(embedding, tokens)
    [mask_cast] keep = Cast<to = 1>(mask)
    [mask_flip] drop = Sub(one, keep)
    [mask_scale] penalty = Mul(drop, least)
    [mask_expand] bias = Unsqueeze(penalty, axes)
    [query] q = MatMul(x, query_w)
    [query_split] q4 = Reshape(q, heads)
    [query_turn] qt = Transpose<perm = [0, 2, 1, 3]>(q4)
    [key] k = MatMul(x, key_w)
    [key_split] k4 = Reshape(k, heads)
    [key_turn] kt = Transpose<perm = [0, 2, 3, 1]>(k4)
    [value] v = MatMul(x, value_w)
    [value_split] v4 = Reshape(v, heads)
    [value_turn] vt = Transpose<perm = [0, 2, 1, 3]>(v4)
    [scores] raw = MatMul(qt, kt)
    [scores_scale] scaled = Div(raw, four)
    [scores_mask] masked = Add(scaled, bias)
    [softmax] attention = Softmax(masked)
    [context] mixed = MatMul(attention, vt)
    [context_turn] turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
    [context_merge] attended = Reshape(turned, merged)
    [attention_add] sum1 = Add(x, attended)
    [norm1] y = LayerNormalization(sum1, norm1_scale, norm1_shift)
    [up] up_product = MatMul(y, up_w)
    [up_bias] wide = Add(up_product, up_b)
    [gelu_div] g1 = Div(wide, root2)
    [gelu_erf] g2 = Erf(g1)
    [gelu_add] g3 = Add(g2, one)
    [gelu_mul] g4 = Mul(wide, g3)
    [gelu_half] active = Mul(g4, half)
    [down] narrow = MatMul(active, down_w)
    [down_add] sum2 = Add(y, narrow)
    [norm2] hidden = LayerNormalization(sum2, norm2_scale, norm2_shift)
}"""


def noise(*shape, scale=0.1, mean=0.0):
    return random.normal(mean, scale, shape).astype(np.float32)


def save(name, graph, weights, inputs):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]>{graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / f"{name}.onnx")
    np.savez(FOLDER / f"{name}.npz", **inputs)


def convnet():
    weights = {
        "stem_w": noise(16, 3, 3, 3, scale=0.3),
        **{f"stem_{part}": noise(16, mean=1) for part in ("scale", "var")},
        **{name: noise(16) for name in ("stem_shift", "stem_mean", "conv1_b", "conv2_b")},
        **{name: noise(16, 16, 3, 3) for name in ("conv1_w", "conv2_w")},
        "expand_w": noise(32, 16, 1, 1, scale=0.3),
        "expand_b": noise(32),
        "slope": noise(32, 1, 1, mean=0.25),
        "classifier_w": noise(10, 32, scale=0.3),
        "classifier_b": noise(10),
    }
    save("convnet", CONVNET, weights, {"image": noise(4, 3, 32, 32, scale=1)})


def encoder():
    weights = {
        "embedding": noise(64, 32, scale=1),
        **{f"{name}_w": noise(32, 32, scale=0.2) for name in ("query", "key", "value")},
        **{f"norm{index}_scale": noise(32, mean=1) for index in (1, 2)},
        **{f"norm{index}_shift": noise(32) for index in (1, 2)},
        "up_w": noise(32, 64, scale=0.2),
        "up_b": noise(64),
        "down_w": noise(64, 32),
    }
    mask = (np.arange(16) < np.array([[16], [9]])).astype(np.int64)
    save("encoder", ENCODER, weights, {"tokens": random.integers(0, 64, (2, 16)), "mask": mask})


if __name__ == "__main__":
    convnet()
    encoder()
