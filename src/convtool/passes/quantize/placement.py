"""Puts quantizers around fused layers, where TensorRT expects them.

x -> Q -> DQ ---------+
8-bit weights -> DQ --+-> Conv + bias + residual + activation -> the next layer's Q
skip -> Q -> DQ ------+
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from convtool.graph.composite import FUSED, PREVIOUS, Step, steps_of
from convtool.graph.emit import Emitter
from convtool.graph.ir import Constant, Graph, Node, Tensor
from convtool.graph.schemas import onnx_type
from convtool.passes.driver import rewrite
from convtool.passes.lower.weight_scales import split_weight_scales
from convtool.passes.quantize.calibration import Scales
from convtool.passes.quantize.formats import Format
from convtool.passes.quantize.layers import Layer
from convtool.passes.quantize.smoothing import Smoothing, along
from convtool.passes.rule import Target

Encoded = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # weights, their scales, the bias


class Quantizer:
    """Makes copies of one graph with some of its layers in 8 bits, and encodes weights once."""

    def __init__(
        self, graph: Graph, scales: Mapping[Layer, Scales], kind: Format, target: Target
    ) -> None:
        self.graph, self.scales, self.kind, self.target = graph, scales, kind, target
        self._encoded: dict[Layer, Encoded] = {}

    def __call__(self, chosen: Collection[Layer], twins: dict[Any, Any] | None = None) -> Graph:
        """`twins` is filled as by `Graph.clone`, and holds for the nodes that were not chosen."""
        twins = {} if twins is None else twins
        copy, layers = self.graph.clone(twins), {layer.node: layer for layer in chosen}
        nodes: list[Node] = []
        shared: dict[Any, Tensor] = {}
        for node in self.graph.nodes:
            if layer := layers.get(node):
                g = Emitter(f"{node.name}/{self.kind.name}", node.origin)
                self._quantize_inputs(g, layer, twins[node], shared)
                self._quantize_weights(g, layer, twins[node])
                nodes += g.nodes
            nodes.append(twins[node])
        copy.nodes = nodes
        rewrite(copy, [split_weight_scales], self.target)
        return copy

    def _quantize_inputs(self, g: Emitter, layer: Layer, twin: Node, shared: dict) -> None:
        scales = self.scales[layer]
        for slot, limit, smoothing in [
            (layer.head.operands[0], scales.limit, scales.smoothing),
            (layer.skip_slot, scales.skip_limit, Smoothing()),
        ]:
            if slot is None or limit is None:
                continue
            x = twin.inputs[slot]
            if (key := (x, limit, smoothing or None)) not in shared:
                for op, vector in ("Sub", smoothing.shift), ("Mul", smoothing.gain):
                    if vector is not None:
                        x = g.op(op, x, along(vector, layer.channel_axis, len(x.shape)))
                shared[key] = self._through_eight_bits(g, x, limit)
            twin.inputs[slot] = shared[key]

    def _through_eight_bits(self, g: Emitter, x: Tensor, limit: float) -> Tensor:
        scale = self.kind.scale_for(limit, x.dtype)
        if self.kind.is_integer:
            # Given a zero point, ONNX Runtime's optimizer retypes it to uint8 and fails to load.
            codes = g.QuantizeLinear(x, scale, output_dtype=onnx_type(self.kind.dtype))
            return g.DequantizeLinear(codes, scale)
        zero = np.zeros((), self.kind.dtype)
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)

    def _quantize_weights(self, g: Emitter, layer: Layer, twin: Node) -> None:
        if layer not in self._encoded:
            self._encoded[layer] = _encode(layer, self.scales[layer], self.kind)
        codes, steps, bias = self._encoded[layer]
        slot, zeros = layer.head.operands[1], np.zeros_like(steps, codes.dtype)
        weights = Constant(twin.inputs[slot].name, codes)
        twin.inputs[slot] = g.DequantizeLinear(weights, steps, zeros, axis=layer.output_axis)
        if bias is not None:
            _set_bias(twin, layer, along(bias, 1, codes.ndim) if layer.is_conv else bias)


def _set_bias(node: Node, layer: Layer, values: np.ndarray) -> None:
    """As an Add: ONNX Runtime's optimizer quantizes an operand, with a scale that underflows."""
    bias = Constant(f"{node.name}/bias", values.astype(layer.weights.dtype))
    (head, *rest), slot = steps_of(node), layer.bias_slot
    if slot is None:
        slot = len(node.inputs)
        node.inputs.append(bias)
    else:
        node.inputs[slot] = bias
    if not any(slot in step.operands for step in rest):
        head = Step(head.kind, head.attrs, tuple(i for i in head.operands if i != slot))
        node.domain, _, node.op = FUSED.rpartition(".")
        node.attrs = {"steps": [head, Step("Add", {}, (PREVIOUS, slot)), *rest]}


def _encode(layer: Layer, scales: Scales, kind: Format) -> Encoded:
    """The new bias keeps each output's mean: it undoes both the shift and the weights' rounding."""
    groups, smoothing, blocks = layer.groups, scales.smoothing, layer.blocks()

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
    bias = None if layer.bias_slot is None else layer.node.known(layer.bias_slot)
    if bias is None and smoothing.shift is not None:
        bias = np.zeros((), np.float32)
    # In a transposed convolution, each output pixel meets only some of the taps.
    if bias is not None and layer.head.kind != "ConvTranspose":
        rounded = response(codes.astype(np.float32), smoothing.apply(scales.mean, 0))
        bias = bias + layer.head.attrs.get("alpha", 1) * (exact - rounded * steps.reshape(-1))
    return layer.from_blocks(codes), steps.reshape(-1), bias
