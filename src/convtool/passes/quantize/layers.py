"""The layers that could run in 8 bits, and why some of them should not."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from convtool.graph.composite import PREVIOUS, Step, steps_of
from convtool.graph.cost import elements
from convtool.graph.ir import FLOAT_TYPES, Constant, Graph, Node, Tensor
from convtool.passes.fuse.linear import LINEAR
from convtool.passes.lower.weight_scales import output_axis
from convtool.passes.quantize.formats import Format

LEAST_CHANNELS = 16  # one row of a tensor core's tile; narrower layers are mostly padding
MOST_FP8_TAPS = 32


@dataclass(frozen=True, eq=False)
class Layer:
    """A node, fused or not, that starts by multiplying an activation with constant weights."""

    key: str  # the node's name, made unique
    node: Node
    head: Step
    bias_slot: int | None  # slots are indices into the node's inputs
    skip_slot: int | None  # a convolution's residual input

    @property
    def is_conv(self) -> bool:
        return self.head.kind.startswith("Conv")

    @property
    def source(self) -> Tensor:
        return self.node.inputs[self.head.operands[0]]

    @property
    def skip(self) -> Tensor | None:
        return None if self.skip_slot is None else self.node.inputs[self.skip_slot]

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(self.node.known(self.head.operands[1]))

    @property
    def groups(self) -> int:
        return self.head.attrs.get("group", 1)

    @property
    def channel_axis(self) -> int:
        """Of the source."""
        return 1 if self.is_conv else 0 if self.head.attrs.get("transA") else -1

    @property
    def output_axis(self) -> int:
        """Of the weights."""
        return output_axis(self.head)

    @property
    def channels(self) -> int:
        return self.weights.shape[1 - self.output_axis] * self.groups

    @property
    def can_absorb_shift(self) -> bool:
        """Whether a constant added to each input channel only changes the bias."""
        same = self.head.attrs.get("auto_pad", "").startswith("SAME")
        padded = any(self.head.attrs.get("pads", ())) or (same and self.weights[0, 0].size > 1)
        return not padded and self.head.kind != "ConvTranspose"

    def blocks(self) -> np.ndarray:
        """The weights in fp32, as [groups, outputs, inputs, taps]."""
        rows = self.weights.swapaxes(0, self.output_axis).astype(np.float32, order="C")
        return rows.reshape(self.groups, len(rows) // self.groups, rows.shape[1], -1)

    def from_blocks(self, blocks: np.ndarray) -> np.ndarray:
        rows = blocks.reshape(self.weights.swapaxes(0, self.output_axis).shape)
        return np.ascontiguousarray(rows.swapaxes(0, self.output_axis))


def find_layers(graph: Graph) -> tuple[list[Layer], dict[Node, str]]:
    """The layers, and for each other product the reason that it is none."""
    layers, others, seen = [], {}, Counter[str]()
    for node in graph.nodes:
        head = steps_of(node)[0]
        if reason := _unsuited(node, head):
            others[node] = reason
        elif head.kind in LINEAR:
            seen[node.name] += 1
            key = node.name if seen[node.name] == 1 else f"{node.name}#{seen[node.name]}"
            layers.append(Layer(key, node, head, _bias_slot(node, head), _skip_slot(node, head)))
    return layers, others


def _unsuited(node: Node, head: Step) -> str | None:
    if any(steps_of(inner)[0].kind in LINEAR for body in node.bodies for inner in body.walk()):
        return "layers inside a loop or a branch are not calibrated"
    if head.kind in ("Attention", "Einsum", "LSTM", "GRU", "RNN"):
        return f"{head.kind} is not quantized"
    if head.kind not in LINEAR:
        return None
    source, weights = (node.inputs[slot] for slot in head.operands[:2])
    if weights.producer and weights.producer.op == "DequantizeLinear":
        return "its weights have scales of their own"
    if not isinstance(weights, Constant):
        is_attention = not isinstance(source, Constant) and head.kind == "MatMul"
        why = "it multiplies two activations, and attention is fused in fp16"
        return why if is_attention else "its second operand is no constant"
    if weights.dtype not in FLOAT_TYPES or weights.dtype == np.float64 or not weights.values.size:
        return "its weights are not in half or single precision"
    if source.rank is None or (head.kind == "MatMul" and weights.values.ndim != 2):
        return "it is no plain product with a matrix"
    if head.kind == "ConvTranspose" and head.attrs.get("group", 1) > 1:
        return "it is a grouped transposed convolution"
    return None


def _bias_slot(node: Node, head: Step) -> int | None:
    scaled = head.attrs.get("alpha", 1) != 1 or head.attrs.get("beta", 1) != 1
    if scaled:
        return None
    slots = head.operands[2:]
    if head.kind == "MatMul":
        slots = tuple(
            i for step in steps_of(node)[1:2] if step.kind == "Add" for i in step.operands
        )
    return next((i for i in slots if i != PREVIOUS and isinstance(node.inputs[i], Constant)), None)


def _skip_slot(node: Node, head: Step) -> int | None:
    """A MatMul's kernel adds a float residual at no cost, so only convolutions have one."""
    adds = [step for step in steps_of(node)[1:] if step.kind == "Add" and head.kind == "Conv"]
    slots = [i for step in adds for i in step.operands if i != PREVIOUS]
    return next((i for i in slots if not isinstance(node.inputs[i], Constant)), None)


def why_no_gain(layer: Layer, kind: Format, at_opt: Mapping[Node, Node]) -> str | None:
    """`at_opt` holds each node's twin at the profile's opt shape."""
    shape, output = layer.weights.shape, at_opt[layer.node].output
    outputs = shape[layer.output_axis]
    narrowest = min(layer.channels, outputs) // layer.groups
    if layer.groups > 1 and narrowest == 1:
        return "depthwise convolutions are slower in 8 bits"
    if narrowest < LEAST_CHANNELS:
        return f"with under {LEAST_CHANNELS} channels, it is too narrow to gain from 8 bits"
    is_known = output.shape is not None and all(isinstance(dim, int) for dim in output.shape)
    if (
        is_known
        and (math.prod(output.shape[2:]) if layer.is_conv else elements(output) // outputs) == 1
    ):
        return "it works on a single row or pixel, too little to gain from 8 bits"
    if layer.is_conv and not kind.is_integer:
        if layer.head.kind != "Conv" or layer.groups > 1 or len(shape) > 4:
            return "grouped, transposed and 3-D convolutions have no fast FP8 kernel"
        if narrowest == LEAST_CHANNELS or math.prod(shape[2:]) > MOST_FP8_TAPS:
            return "convolutions of 16 channels, or of over 32 taps, have no fast FP8 kernel"
    return None
