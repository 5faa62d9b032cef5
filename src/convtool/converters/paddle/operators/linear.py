"""Matrix products."""

from convtool.converters.paddle.layer import Layer, Value, listed, operator
from convtool.converters.paddle.operators.activations import fused_activation
from convtool.converters.paddle.operators.quantization import lite_operands, lite_result
from convtool.graph.ir import Tensor


def _transposed(g: Layer, x: Tensor, wanted: bool) -> Tensor:
    rank = len(x.shape)
    if not wanted or rank < 2:
        return x
    return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


@operator("matmul", "matmul_v2", "bmm", "mv", "legacy_matmul")
def matmul(
    g: Layer,
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> Tensor:
    x, y = lite_operands(g, x, y, -2 if transpose_y else -1)
    product = g.MatMul(_transposed(g, x, transpose_x), _transposed(g, y, transpose_y))
    return lite_result(g, product if alpha == 1 else g.Mul(product, alpha))


def _flat_product(g: Layer, x: Tensor, y: Tensor, x_axes: int, y_axes: int = 1) -> Tensor:
    """The first `x_axes` of x are rows, and the first `y_axes` of y are summed over."""
    if len(x.shape) != x_axes + 1:
        x = g.Reshape(x, [0] * x_axes + [-1])
    if (len(y.shape), y_axes) == (2, 1):
        return g.MatMul(x, y)
    product = g.MatMul(x, g.Flatten(y, axis=y_axes))
    return g.Reshape(product, g.sizes([0] * x_axes + [g.Shape(y, start=y_axes)]))


def _leading(x: Tensor, count: int) -> int:
    if not 0 < count < len(x.shape):
        raise ValueError(f"a tensor of rank {len(x.shape)} cannot be split after {count} axes")
    return count


@operator("mul", "matmul_with_flatten")
def mul(
    g: Layer, x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    x, y = lite_operands(g, x, y, -1)
    product = _flat_product(g, x, y, _leading(x, x_num_col_dims), _leading(y, y_num_col_dims))
    return lite_result(g, product)


@operator("fc", "onednn_op.fc")
def fc(
    g: Layer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
    alpha: Value = None,
    op_type: str = "",
) -> Tensor:
    if padding_weights:
        weight = g.Slice(weight, [0, 0], [-4, -4])
    if op_type.startswith("matmul"):  # Paddle-Lite's count is stale for these
        in_num_col_dims = len(x.shape) - 1
    x, weight = lite_operands(g, x, weight, -1)
    y = _flat_product(g, x, weight, _leading(x, in_num_col_dims))
    if bias is not None:
        y = g.Add(y, bias if bias.rank == 1 else g.Reshape(bias, [-1]))
    return lite_result(g, fused_activation(g, y, activation_type, alpha))


@operator("linear_v2")
def linear(
    g: Layer, x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False
) -> Tensor:
    return g.Add(g.MatMul(x, _transposed(g, weight, transpose_weight)), bias)


@operator("addmm")
def addmm(
    g: Layer, input: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    return g.Gemm(x, y, input, alpha=alpha, beta=beta)


@operator("dot")
def dot(g: Layer, x: Tensor, y: Tensor) -> Tensor:
    return g.ReduceSum(g.Mul(x, y), [-1], keepdims=0)


@operator("einsum")
def einsum(g: Layer, x: Value, *, equation: str) -> Tensor:
    return g.Einsum(*listed(x), equation=equation.replace(" ", ""))
