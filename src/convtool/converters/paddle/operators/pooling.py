"""Pooling."""

from convtool.converters import emitting
from convtool.converters.paddle.layer import Layer, UnsupportedError, Value, operator
from convtool.converters.paddle.operators.convolution import padding_pairs, per_axis, same_pairs
from convtool.graph.ir import Tensor


@operator("pool2d")
@operator("pool3d")
def pool(
    g: Layer,
    x: Tensor,
    kernel_size: Value,
    *,
    pooling_type: str = "max",
    strides: Value = None,
    paddings: Value = None,
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    if pooling_type not in ("max", "avg"):
        raise UnsupportedError(f"convtool does not know its pooling type '{pooling_type}'")

    def emit(x: Tensor) -> Tensor:
        count = len(x.shape) - 2
        if global_pooling:
            return emitting.global_pool(g, x, pooling_type)
        if adaptive:
            # Python's None, which keeps a size, is written as -1 where that size is free.
            wanted = g.extents(kernel_size)
            counts = [g.size_of(x, 2 + i) if n == -1 else n for i, n in enumerate(wanted)]
            return emitting.adaptive_pool(g, x, pooling_type, counts)
        kernel, steps = per_axis(kernel_size, count), per_axis(strides, count)
        pairs = padding_pairs(paddings, padding_algorithm, count)
        if padding_algorithm == "SAME" and not (pairs := same_pairs(x, kernel, steps) or []):
            window = {"kernel_shape": kernel, "strides": steps, "auto_pad": "SAME_UPPER"}
            if pooling_type == "max":
                return g.MaxPool(x, **window)
            return g.AveragePool(x, count_include_pad=int(not exclusive), **window)
        return emitting.pool(g, x, pooling_type, kernel, steps, pairs, ceil_mode, not exclusive)

    return g.in_layout(data_format, x, emit)


@operator("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    g: Layer,
    x: Tensor,
    *,
    kernel_size: Value,
    strides: Value = None,
    paddings: Value = None,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    """Adaptive max pooling is exported as this, with indices that nothing reads."""
    settings = {"global_pooling": global_pooling, "adaptive": adaptive, "ceil_mode": ceil_mode}
    return pool(g, x, kernel_size, strides=strides, paddings=paddings, **settings)
