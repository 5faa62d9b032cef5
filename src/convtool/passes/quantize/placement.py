"""Puts quantizers around fused layers, where TensorRT expects them.

x -> Q -> DQ ---------+
8-bit weights -> DQ --+-> Conv + bias + residual + activation -> the next layer's Q
skip -> Q -> DQ ------+
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.ir import Constant, Graph, Node, Tensor
from convtool.graph.order import tidy
from convtool.passes.quantize.calibrate import Scales
from convtool.passes.quantize.formats import Format
from convtool.passes.quantize.layers import Layer
from convtool.passes.quantize.smoothing import Smoothing, along

Encoded = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # weights, their scales, the bias


class Quantizer:
    """Makes copies of one graph with some of its layers in 8 bits, and encodes weights once."""

    def __init__(self, graph: Graph, scales: Mapping[Layer, Scales], kind: Format) -> None:
        self.graph, self.scales, self.kind = graph, scales, kind
        self._layers = {layer.node: layer for layer in scales}
        self._encoded: dict[Layer, Encoded] = {}

    def __call__(self, chosen: Collection[Layer], twins: dict[Any, Any] | None = None) -> Graph:
        """`twins` is filled as by `Graph.clone`."""
        twins = {} if twins is None else twins
        copy = self.graph.clone(twins)
        in_eight_bits, nodes = set(chosen), []
        shared: dict[Any, Tensor] = {}
        for node in self.graph.nodes:
            layer, twin = self._layers.get(node), twins[node]
            if layer in in_eight_bits:
                g = Emitter(f"{node.name}/{self.kind.name}", node.origin)
                self._quantize(g, layer, twin, shared)
                nodes += g.nodes
            nodes.append(twin)
        copy.nodes = nodes
        tidy(copy)
        return copy

    def _quantize(self, g: Emitter, layer: Layer, twin: Node, shared: dict[Any, Tensor]) -> None:
        def through_eight_bits(slot: int, limit: float, how: Smoothing | None) -> None:
            x = twin.inputs[slot]
            if (key := (x, limit, how)) not in shared:
                for op, vector in (("Sub", how.shift), ("Mul", how.gain)) if how else ():
                    if vector is not None:
                        x = g.op(op, x, along(vector, layer.channel_axis, len(x.shape)))
                scale, zero = self.kind.scale_for(limit, x.dtype), np.zeros((), self.kind.dtype)
                shared[key] = g.DequantizeLinear(g.QuantizeLinear(x, scale, output_dtype=3 if self.kind.is_integer else 17), scale)
            twin.inputs[slot] = shared[key]

        scales, (source_slot, weight_slot) = self.scales[layer], layer.head.operands[:2]
        through_eight_bits(source_slot, scales.limit, scales.smoothing or None)
        if layer.skip_slot is not None and scales.skip_limit is not None:
            through_eight_bits(layer.skip_slot, scales.skip_limit, None)
        if layer not in self._encoded:
            self._encoded[layer] = _encode(layer, scales, self.kind)
        codes, steps, bias = self._encoded[layer]
        weights, zeros = (
            Constant(twin.inputs[weight_slot].name, codes),
            np.zeros_like(steps, codes.dtype),
        )
        twin.inputs[weight_slot] = g.DequantizeLinear(weights, steps, axis=layer.output_axis)
        if layer.bias_slot is not None and bias is not None:
            old = twin.inputs[layer.bias_slot]
            twin.inputs[layer.bias_slot] = Constant(old.name, bias.astype(old.dtype))


def _encode(layer: Layer, scales: Scales, kind: Format) -> Encoded:
    """The new bias keeps each output's mean: it undoes both the shift and the weights' rounding."""
    groups, smoothing = layer.groups, scales.smoothing
    blocks, bias = (
        layer.blocks(),
        None if layer.bias_slot is None else layer.node.known(layer.bias_slot),
    )

    def response(weights: np.ndarray, mean: np.ndarray) -> np.ndarray:
        spread = np.repeat(mean.reshape(groups, -1), weights.shape[3], axis=1)
        return (weights.reshape(*weights.shape[:2], -1) @ spread[:, :, None]).reshape(-1)

    exact = response(blocks, scales.mean)
    if smoothing.gain is not None:
        blocks /= smoothing.gain.reshape(groups, 1, -1, 1)
    limits = np.maximum(blocks.max((2, 3), keepdims=True), -blocks.min((2, 3), keepdims=True))
    steps = kind.scale_for(limits, layer.weights.dtype)
    blocks /= steps.astype(np.float32)
    codes = kind.encode(blocks)
    if bias is not None:
        rounded = response(codes.astype(np.float32), smoothing.apply(scales.mean, 0))
        bias = bias + (exact - rounded * steps.reshape(-1))
    return layer.from_blocks(codes), steps.reshape(-1), bias
