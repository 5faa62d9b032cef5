"""Random graphs made of the blocks that the speed rewrites look for, among the ordinary steps."""

from convtool.graph.sizes import at_least, is_static
from tests.passes.speed.attentions import BATCH_FIRST, multihead, unmasked
from tests.passes.speed.support import HUGE, conv, layer_norm, linear
from tests.random_graphs import activation, arithmetic, binary, random_graph, transpose


def is_image(x):
    return x.rank == 4 and is_static(x.shape[1:])


def is_sequence(x):
    return x.rank == 3 and is_static(x.shape[1:]) and x.shape[2] > 3


def stem(r, g, x):
    if not is_image(x) or min(x.shape[2:]) < 4:
        return None
    size, pad = r.choice([(2, 0), (3, 1), (7, 3)])
    return conv(
        g, x, r.choice([4, 6, 8]), size, strides=[2, 2], pads=[pad] * 4, seed=r.getrandbits(16)
    )


def pointwise(r, g, x):
    return conv(g, x, r.choice([3, 4, 6, 8]), seed=r.getrandbits(16)) if is_image(x) else None


def branches(r, g, x):
    if not is_image(x):
        return None
    channels, size = x.shape[1], r.choice([3, 7])
    group = r.choice([1, channels])
    wide = conv(g, x, channels, size, group=group, pads=[size // 2] * 4, seed=r.getrandbits(16))
    return g.Add(
        wide, r.choice([x, g.Relu(x), conv(g, x, channels, group=group, seed=r.getrandbits(16))])
    )


def squeeze_excite(r, g, x):
    if not is_image(x):
        return None
    hidden = g.Relu(conv(g, g.GlobalAveragePool(x), 3, seed=r.getrandbits(16)))
    gated = g.Mul(x, g.Sigmoid(conv(g, hidden, x.shape[1], seed=r.getrandbits(16))))
    return r.choice([gated, g.Add(x, gated)])


def upsample(r, g, x):
    if not is_image(x) or max(x.shape[2:]) > 16:
        return None
    pad = r.choice([0, 0, 1])
    filters = r.kernel(x.shape[1], r.randint(1, 4), 2 + 2 * pad, 2 + 2 * pad)
    return g.ConvTranspose(x, filters, strides=[2, 2], pads=[pad] * 4)


def channels_last(r, g, x):
    if not is_image(x) or x.shape[1] < 4:
        return None
    y = linear(
        g, layer_norm(g, g.Transpose(x, perm=[0, 2, 3, 1])), x.shape[1], seed=r.getrandbits(16)
    )
    return g.Transpose(y, perm=[0, 3, 1, 2])


def tokens(r, g, x):
    if not is_image(x) or x.shape[2] * x.shape[3] > 128:
        return None
    y = g.Transpose(g.Reshape(x, [0, x.shape[1], -1]), perm=[0, 2, 1])
    return linear(g, y, r.choice([6, 8, 16]), seed=r.getrandbits(16))


def attention(r, g, x):
    if not is_sequence(x):
        return None
    width = x.shape[2]
    bias = r.array(x.shape[1])
    y = r.choice([*BATCH_FIRST, multihead])(
        g,
        layer_norm(g, x) if r.random() < 0.6 else x,
        heads=r.choice([n for n in (1, 2) if width % n == 0]),
        mask=r.choice([unmasked, lambda g, scores: g.Add(scores, bias)]),
    )
    y = g.Add(x, linear(g, y, width, seed=r.getrandbits(16)))
    return layer_norm(g, y) if r.random() < 0.4 else y


def feed_forward(r, g, x):
    if not is_sequence(x):
        return None
    hidden = g.Gelu(linear(g, layer_norm(g, x), r.choice([10, 16]), seed=r.getrandbits(16)))
    return g.Add(x, linear(g, hidden, x.shape[2], seed=r.getrandbits(16)))


def few_rows(r, g, x):
    axis = r.randrange(1, x.rank)
    start = r.choice([0, 0, 1])
    return g.Slice(x, [start], [start + 2], [axis]) if at_least(x.shape[axis], 6) else None


STEPS = [
    *(stem, pointwise, branches, squeeze_excite, upsample, channels_last),
    *(tokens, attention, attention, attention, feed_forward, few_rows),
    *(activation, arithmetic, binary, transpose),
]


def random_network(seed):
    return random_graph(seed, 10, STEPS, ((1, 2, HUGE), (3, 4), (4, 8), (8, 16)))
