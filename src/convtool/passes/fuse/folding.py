"""Moving constant scales and shifts into the weights before or after them."""

from dataclasses import replace

import numpy as np

from convtool.graph.ir import FLOAT_TYPES, Node, Tensor
from convtool.graph.schemas import LOGIC
from convtool.passes.cleanup.chains import permutation
from convtool.passes.fuse.algebra import (
    AFFINE,
    Affine,
    affine_step,
    claim,
    credit,
    longest_run,
    made_by,
    root,
    untransposed,
)
from convtool.passes.fuse.gated import HARD_SWISH, SWISH
from convtool.passes.fuse.linear import Layer, is_quantized, layer_of, stored
from convtool.passes.rule import Replacement, Site, require, rule

# A larger shift, in units of x, cancels against x: moving it would cost digits or unmake a mask.
LARGEST_MOVED_SHIFT = 2**10
_STEEPEST = 16  # how far an activation's own scale may be changed, in either direction
_ARITHMETIC = tuple(kind for kind in AFFINE if kind != "BatchNormalization")
_JUMPS = LOGIC | {"Floor", "Ceil", "Round", "Sign", "Mod"}


def _source(node: Node) -> Node | None:
    return next((tensor.producer for tensor in node.inputs if tensor.producer), None)


def _fold_backwards(g: Site, node: Node) -> Replacement:
    require(not is_quantized(_source(node)), "the weights are quantized")
    layer = layer_of(_source(node))
    if layer is None or longest_run(node, lambda run: len(run.nodes) == 1) is None:
        return None
    run = longest_run(node, layer.per_output)
    require(run, "the constant varies along another axis than the channels")
    assert run is not None
    if not layer.holds_bias and not run.scales and len(run.nodes) == 1:
        return None  # this is how a MatMul has its bias
    require(run.x.sole_consumer, f"'{run.x.name}' is also needed elsewhere")
    # Unscaled, 8-bit weights are whole numbers, which even TF32 multiplies exactly.
    is_rounded = any(user.op == "Round" for user in run.result.outputs)
    require(not is_rounded, "the result is rounded, so its last digit counts")
    return {run.result: _followed_by(layer, run).emit(g, *run.nodes)}


def _followed_by(layer: Layer, run: Affine) -> Layer:
    vectors = layer.per_output(run)
    assert vectors is not None
    return layer.followed_by(*vectors)


@rule(root("BatchNormalization"))
def fold_batch_norm(g: Site, node: Node) -> Replacement:
    """BatchNormalization(Conv(x)) -> Conv(x), for ConvTranspose, Gemm and MatMul too"""
    return _fold_backwards(g, node)


@rule(root(*_ARITHMETIC))
def fold_scale_and_shift(g: Site, node: Node) -> Replacement:
    """Conv(x) * scale + shift -> Conv(x), for ConvTranspose, Gemm and MatMul too"""
    return _fold_backwards(g, node)


@rule(root("Mul", "Div"))
def fold_through_transpose(g: Site, node: Node) -> Replacement:
    """Transpose(MatMul(x, w) + bias) * scale -> Transpose(MatMul(x, w) + bias), for Conv too"""
    transpose = _source(node)
    if transpose is None or transpose.kind != "Transpose" or not (order := permutation(transpose)):
        return None
    inner = transpose.inputs[0]
    bias = affine_step(made_by(inner, "Add")) or Affine(inner, inner)
    layer, step = layer_of(bias.x.producer), affine_step(node)
    if layer is None or step is None:
        return None
    run = bias.then(replace(step, scale=untransposed(step.scale, order)))
    require(layer.per_output(run), "the constant varies along another axis than the channels")
    claim(g, node.output, *layer.node.inputs)
    y = _followed_by(layer, run).emit(g, *run.nodes)
    credit(g, transpose)
    g.name = transpose.name
    return g.like(transpose, y)


def _is_moderate(run: Affine) -> bool:
    return bool((np.abs(run.shift) <= LARGEST_MOVED_SHIFT * np.abs(run.scale)).all())


@rule(root(*AFFINE))
def fold_into_next_layer(g: Site, node: Node) -> Replacement:
    """Conv(x * scale + shift) -> Conv(x), or Conv(x + shift / scale) where it pads"""
    run = longest_run(node, lambda run: True)
    if run is None or run.result.is_output:
        return None
    layers = [layer_of(user) for user in run.result.consumers]
    if not any(layers):
        return None
    readers = [layer for layer in layers if layer is not None]
    require(len(readers) == len(layers), f"'{run.result.name}' is also needed elsewhere")
    is_per_channel = all(layer.per_input(run) for layer in readers)
    require(is_per_channel, "the constant varies along another axis than the channels")
    require(_is_moderate(run), "the shift is too large beside the scale")
    x = run.x
    if run.shifts and any(layer.sees_zeros for layer in readers):
        require(run.scales, "the next layer pads with zeros, which a shift would miss")
        credit(g, *run.nodes)
        x = g.Add(x, stored(run.shift / np.where(run.scale, run.scale, 1), x.dtype))
        run = replace(run, shift=np.zeros(()))
    results = {}
    for layer in readers:
        vectors = layer.per_input(run)
        assert vectors is not None
        results[layer.node.output] = layer.preceded_by(x, *vectors).emit(g, *run.nodes)
    return results


@rule(root("Mul", "Div"))
def fold_through_activation(g: Site, node: Node) -> Replacement:
    """Act(Conv(x)) * scale -> Act(Conv(x)), for ReLU, leaky ReLU, swish and hard-swish"""
    activation = _source(node)
    if activation is None or activation.kind not in ("Relu", "LeakyRelu", SWISH, HARD_SWISH):
        return None
    layer = layer_of(made_by(activation.inputs[0], "Conv", "ConvTranspose", "Gemm"))
    run = layer and longest_run(node, lambda run: not run.shifts and layer.per_output(run))
    if not layer or not run:
        return None
    for tensor in (layer.node.output, activation.output):
        require(tensor.sole_consumer, f"'{tensor.name}' is also needed elsewhere")
    attrs = {}
    if activation.domain:
        require(run.is_scalar, "the scale differs between channels")
        require(1 / _STEEPEST <= abs(run.scale.item()) <= _STEEPEST, "the scale is far from 1")
        attrs["alpha"] = activation.attrs["alpha"] / run.scale.item()
    else:
        require((run.scale > 0).all(), "the scale is not positive")
    y = _followed_by(layer, run).emit(g, *run.nodes)
    credit(g, activation)
    g.name = activation.name
    return {run.result: g.like(activation, y, **attrs)}


def _scale_then_shift(g: Site, run: Affine) -> Tensor:
    credit(g, *run.nodes)
    x, dtype = run.x, run.x.dtype
    scale = stored(run.scale, dtype)
    is_kept = np.abs(scale.astype(float) - run.scale) <= 2**-7 * np.abs(run.scale)
    require(is_kept.all(), "the scale would be too small for its type")
    x = g.Mul(x, scale) if (scale != 1).any() else x
    return g.Add(x, stored(run.shift, dtype)) if run.shifts else x


def _jumps(node: Node) -> bool:
    return node.op in _JUMPS or (node.op == "Cast" and node.output.dtype not in FLOAT_TYPES)


@rule(root(*_ARITHMETIC))
def merge_scales_and_shifts(g: Site, node: Node) -> Replacement:
    """((x * a + b) * c - d) / e -> x * scale + shift"""
    user = node.output.sole_consumer
    run = longest_run(node, _is_moderate) if user and user.kind in AFFINE else None
    if run is None or len(run.nodes) <= max(run.scales + run.shifts, 1):
        return None
    is_rounded = any(map(_jumps, run.result.outputs))
    require(not is_rounded, "the result is rounded or compared, so its last digit counts")
    return {run.result: _scale_then_shift(g, run)}


@rule(root("BatchNormalization"))
def split_batch_norm(g: Site, node: Node) -> Replacement:
    """BatchNormalization(x) -> x * scale + shift"""
    run = longest_run(node, lambda run: len(run.nodes) == 1)
    if run is None or is_quantized(_source(node)):
        return None
    require(_is_moderate(run) or not run.scale.all(), "the shift is too large beside the scale")
    return _scale_then_shift(g, run)


RULES = [
    fold_batch_norm,
    fold_scale_and_shift,
    fold_through_transpose,
    fold_into_next_layer,
    fold_through_activation,
    merge_scales_and_shifts,
    split_batch_norm,
]
