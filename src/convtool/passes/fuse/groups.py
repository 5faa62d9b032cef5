"""Forming the fused nodes, each of which TensorRT compiles into one kernel."""

from convtool.graph.composite import FUSED, fuse, label
from convtool.graph.ir import Constant, Node
from convtool.graph.pattern import constant, op, value
from convtool.passes.fuse.algebra import ENGINE_FLOATS, fits
from convtool.passes.fuse.gated import HARD_SWISH, SWISH
from convtool.passes.fuse.linear import LINEAR
from convtool.passes.rule import Replacement, Site, require, rule

ACTIVATIONS = frozenset(
    "Celu Clip Elu Gelu HardSigmoid LeakyRelu Mish PRelu Relu Selu Sigmoid Softplus Softsign Tanh"
    f" ThresholdedRelu {SWISH} {HARD_SWISH}".split()
)
ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum")
_OPEN = frozenset([*LINEAR, *(f"{kind}+Add" for kind in LINEAR)])  # with no activation yet
_LAYER = op([*LINEAR, FUSED], name="layer")


def _fuse(g: Site, *chain: Node) -> Replacement:
    return fuse(g, chain) if chain[0].output.dtype in ENGINE_FLOATS else None


@rule(op("Add", op(LINEAR, name="layer"), constant("bias"), name="add"))
def fuse_bias(g: Site, layer: Node, bias: Constant, add: Node) -> Replacement:
    """MatMul(x, w) + bias -> one node"""
    is_vector = bias.values.size == max(bias.shape, default=1)
    return _fuse(g, layer, add) if is_vector and fits(bias.values, layer.output) else None


@rule(op(ACTIVATIONS, op("Add", _LAYER, value(), name="add"), name="activation"))
def fuse_residual(g: Site, layer: Node, add: Node, activation: Node) -> Replacement:
    """Act(Conv(x) + y) -> one node, for ConvTranspose, Gemm and MatMul too"""
    if label(layer) not in _OPEN:
        return None
    before, after = layer.output.shape or (), add.output.shape or ()
    grows = any(a == 1 != b for a, b in zip(before, after, strict=False))
    require(len(before) == len(after) and not grows, "the sum is larger than the layer's result")
    return _fuse(g, layer, add, activation)


@rule(op(ACTIVATIONS, _LAYER, name="activation"))
def fuse_layer_activation(g: Site, layer: Node, activation: Node) -> Replacement:
    """Act(Conv(x)) -> one node, for ConvTranspose, Gemm and MatMul too"""
    return _fuse(g, layer, activation) if label(layer) in _OPEN else None


@rule(op(ACTIVATIONS, op(ELEMENTWISE, name="step"), name="activation"))
def fuse_elementwise_activation(g: Site, step: Node, activation: Node) -> Replacement:
    """Act(x + y) -> one node, for Sub, Mul, Div, Max and Min too"""
    return _fuse(g, step, activation)


RULES = [fuse_bias, fuse_residual, fuse_layer_activation, fuse_elementwise_activation]
