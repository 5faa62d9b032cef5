"""Conv, ConvTranspose, Gemm and MatMul with constant weights, as one kind of layer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convtool.graph.ir import FLOAT16, FLOAT32, Constant, Node, Tensor
from convtool.passes.fuse.algebra import ENGINE_FLOATS, Affine, along, credit, made_by
from convtool.passes.rule import Site, require

LINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")
MOST_COPIED = 2**22  # elements of weights that other nodes go on using
_SMALLEST_HALF_WEIGHT = 2**-12  # below this, most of a layer's weights would be subnormal


def stored(values: Any, dtype: Any) -> np.ndarray:
    """The values in the type of the weights that they replace."""
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(dtype, order="C", copy=False)
        ends = np.array([values.min(), values.max()], np.float64)
    require(np.isfinite(ends).all(), "folding would give a value that is not finite")
    return values


def is_quantized(node: Node | None) -> bool:
    if node is None or node.kind not in LINEAR:
        return False
    transpose = made_by(node.inputs[1], "Transpose")
    return bool(made_by(transpose.inputs[0] if transpose else node.inputs[1], "DequantizeLinear"))


@dataclass(frozen=True)
class Layer:
    """Changes are collected, and `emit` makes the one copy of the weights."""

    node: Node
    x: Tensor
    weights: Constant
    bias: np.ndarray  # float64
    inputs_first: bool  # whether the weights' first axis counts input channels
    input_axis: int  # of the channels, from the end
    output_axis: int
    input_scale: np.ndarray | None = None
    output_scale: np.ndarray | None = None

    @property
    def blocks(self) -> np.ndarray:
        """The weights by group, first axis, second axis and kernel position."""
        values, groups = self.weights.values, self.node.attrs.get("group", 1)
        return values.reshape(groups, len(values) // groups, values.shape[1], -1)

    @property
    def channels(self) -> tuple[int, int]:
        """How many come in, and how many go out."""
        first, second = self.weights.shape[:2]
        second *= self.node.attrs.get("group", 1)
        return (first, second) if self.inputs_first else (second, first)

    @property
    def sees_zeros(self) -> bool:
        """Whether some weights meet zeros that are not in the input, and so miss a shift of it."""
        attrs = self.node.attrs
        pads_itself = attrs.get("auto_pad", "").startswith("SAME")
        has_window = max(self.weights.shape[2:], default=1) > 1
        is_padded = any(attrs.get("pads", ())) or (pads_itself and has_window)
        return is_padded or self.node.op == "ConvTranspose"

    @property
    def holds_bias(self) -> bool:
        """A MatMul does only if it can become a Gemm."""
        return self.node.op != "MatMul" or (self.inputs_first and self.x.rank == 2)

    def per_input(self, run: Affine) -> tuple[np.ndarray, np.ndarray] | None:
        return _per_channel(run, self.input_axis, self.channels[0])

    def per_output(self, run: Affine) -> tuple[np.ndarray, np.ndarray] | None:
        return _per_channel(run, self.output_axis, self.channels[1])

    def followed_by(self, scale: np.ndarray, shift: np.ndarray) -> "Layer":
        return replace(self, output_scale=scale, bias=self.bias * scale + shift)

    def preceded_by(self, x: Tensor, scale: np.ndarray, shift: np.ndarray) -> "Layer":
        bias = self.bias
        if shift.any():
            blocks = self.blocks.astype(FLOAT32, copy=False)
            formula = "giok,gi->go" if self.inputs_first else "goik,gi->go"
            # einsum widens piece by piece, so this sums in float64 without such a copy.
            added = np.einsum(formula, blocks, shift.reshape(len(blocks), -1), dtype=np.float64)
            bias = bias + added.reshape(-1) * self.node.attrs.get("alpha", 1)
        return replace(self, x=x, input_scale=scale, bias=bias)

    def emit(self, g: Site, *absorbed: Node) -> Tensor:
        node, weights = self.node, self._scaled_weights()
        bias = stored(self.bias, weights.dtype) if self.bias.any() else None
        credit(g, node, *absorbed)
        g.name = node.name
        if node.op != "MatMul":
            return g.like(node, self.x, weights, bias, beta=None)
        if not self.inputs_first:
            y = g.MatMul(weights, self.x)
            return y if bias is None else g.Add(y, bias[:, None])
        if bias is None:
            return g.MatMul(self.x, weights)
        if self.holds_bias:
            return g.Gemm(self.x, weights, bias)
        return g.Add(g.MatMul(self.x, weights), bias)

    def _scaled_weights(self) -> Constant:
        on_inputs = self.input_scale is not None
        scale = self.input_scale if on_inputs else self.output_scale
        if scale is None or (scale == 1).all():
            return self.weights
        old, blocks = self.weights.values, self.blocks
        is_shared = self.weights.sole_consumer is None
        require(not is_shared or old.size <= MOST_COPIED, "the weights are large and shared")
        shape = (-1, 1, 1) if on_inputs == self.inputs_first else (1, -1, 1)
        with np.errstate(all="ignore"):
            scaled = blocks * stored(scale, FLOAT32).reshape(len(blocks), *shape)
        if old.dtype == FLOAT16:
            floor = min(_SMALLEST_HALF_WEIGHT, np.abs(old).max())
            require(np.abs(scaled).max() >= floor, "the weights would be too small for fp16")
        return Constant(self.weights.name, stored(scaled, old.dtype).reshape(old.shape))


def _per_channel(run: Affine, axis: int, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    scale, shift = along(run.scale, axis, count), along(run.shift, axis, count)
    return None if scale is None or shift is None else (scale, shift)


def layer_of(node: Node | None) -> Layer | None:
    if node is None or node.kind not in LINEAR or node.problem:
        return None
    x, weights = node.inputs[:2]
    on_left = node.op == "MatMul" and isinstance(x, Constant) and (weights.rank or 0) >= 2
    if on_left:
        x, weights = weights, x
    bias = node.known(2, np.zeros(()))
    if not isinstance(weights, Constant) or weights.dtype not in ENGINE_FLOATS or bias is None:
        return None
    bias, rank = bias.astype(np.float64) * node.attrs.get("beta", 1), weights.values.ndim
    if not weights.values.size or (node.op == "MatMul" and rank != 2):
        return None
    if node.op.startswith("Conv"):
        return Layer(node, x, weights, bias, node.op == "ConvTranspose", 1 - rank, 1 - rank)
    if on_left:
        return Layer(node, x, weights, bias, False, -2, -2)
    input_axis = -2 if node.attrs.get("transA") else -1
    return Layer(node, x, weights, bias, not node.attrs.get("transB"), input_axis, -1)
