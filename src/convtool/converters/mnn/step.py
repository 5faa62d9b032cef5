"""What a converter works with. It takes a Step and the layer's inputs, and returns its outputs.

Tensors have the shapes that MNN reports. NC4HW4 is only a way to store NCHW, so it needs no nodes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from convtool.converters.emitting import channels_first, channels_last
from convtool.converters.mnn import tables
from convtool.converters.mnn.flat import Table
from convtool.converters.mnn.weights import Weights
from convtool.converters.registry import Registry
from convtool.graph.emit import Emitter
from convtool.graph.ir import Constant, Node, Tensor, Variable
from convtool.graph.sizes import Size

T = TypeVar("T", bound=Table)
MOST_AXES = 16  # MNN itself stops at 9
LARGEST_WINDOW = 2**15
OPERATORS: Registry[Callable[..., Any]] = Registry(
    "MNN", "give convtool the model that this file was converted from, as ONNX"
)


class UnsupportedError(Exception):
    """The layer is valid, but this form of it has no converter."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def made_by(tensor: Tensor, *ops: str) -> Node | None:
    node = tensor.producer
    return node if node is not None and node.op in ops else None


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"it names axis {axis} of {rank}")
    return axis % rank


def check_window(*sizes: int, pads: Sequence[int]) -> None:
    if min(sizes) < 1 or min(pads) < 0 or max(*sizes, *pads) > LARGEST_WINDOW:
        raise ValueError(f"its window or its padding is negative, empty or over {LARGEST_WINDOW:,}")


class Step(Emitter):
    def __init__(self, name: str, layer: tables.Layer, layout: str, weights: Weights) -> None:
        super().__init__(name)
        self.layer, self.weights = layer, weights
        self.layout = layout  # of the inputs; a converter sets it if the outputs have another

    def parameters(self, kind: type[T]) -> T:
        return self.layer.parameters(kind)

    def multi(self, kind: str, outputs: int, *operands: Any, **attrs: Any) -> list[Variable]:
        """Converters rely on every tensor having a type and a rank."""
        results = super().multi(kind, outputs, *operands, **attrs)
        problem = self.nodes[-1].problem
        if problem or any(tensor.dtype is None or tensor.shape is None for tensor in results):
            raise ValueError(problem or "its inputs have the wrong types or shapes")
        return results

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if isinstance(x, Constant) and x.dtype != dtype:
            return Constant(x.name, x.values.astype(dtype))
        return super().cast(x, dtype)

    def int64(self, x: Tensor) -> Tensor:
        """Sizes or indices, in the type that ONNX wants."""
        if x.dtype.kind not in "iu":
            raise ValueError(f"it takes {x.dtype} values as sizes or indices")
        return self.cast(x, np.int64)

    def vector(self, x: Tensor) -> Tensor:
        return self.int64(x if x.rank == 1 else self.Reshape(x, [-1]))

    def scalar(self, x: Tensor) -> Tensor:
        return x if x.rank == 0 else self.Reshape(x, [])

    def numbers(self, x: Tensor, what: str) -> list[int]:
        require(x.known is not None, f"its {what} must be constant")
        return self.int64(Constant("", x.known)).known.reshape(-1).tolist()  # type: ignore[union-attr]

    def items(self, x: Tensor) -> list[Any]:
        """A short list of integers: numbers where they are known, else tensors of shape [1]."""
        x = self.vector(x)
        require(isinstance(x.shape[0], int), "the length of its list of sizes must be fixed")
        if x.shape[0] > 2 * MOST_AXES:
            raise ValueError(f"it has a list of {x.shape[0]} sizes")
        values = [None] * x.shape[0] if x.contents is None else x.contents.tolist()
        return [
            self.Slice(x, [i], [i + 1]) if value is None or isinstance(value, Size) else value
            for i, value in enumerate(values)
        ]

    def alike(self, *tensors: Tensor) -> list[Tensor]:
        """MNN has one integer type, where this graph has int32 for data and int64 for sizes."""
        if len({tensor.dtype.kind == "f" for tensor in tensors}) != 1:
            raise ValueError("it mixes floats and integers")
        computed = [tensor for tensor in tensors if not isinstance(tensor, Constant)]
        dtype = np.result_type(*(tensor.dtype for tensor in computed or tensors))
        return [self.cast(tensor, dtype) for tensor in tensors]

    def truth(self, x: Tensor) -> Tensor:
        """MNN's booleans are integers; this undoes the Cast that made them so."""
        return boolean_behind(x) or self.cast(x, np.bool_)

    def on_image(self, x: Tensor, operation: Callable[[Tensor], Tensor], rank: int = 4) -> Tensor:
        """Gives `operation` the tensor with channels first and at least `rank` axes."""
        if x.dtype != np.float32 or len(x.shape) < 2:
            raise ValueError(f"it takes images of floats, not {x.dtype} with {x.rank} axes")
        is_last, missing = self.layout == "NHWC", list(range(len(x.shape), rank))
        x = channels_first(self, x) if is_last else x
        y = operation(self.Unsqueeze(x, missing) if missing else x)
        y = self.Squeeze(y, missing) if missing else y
        return channels_last(self, y) if is_last else y


def boolean_behind(x: Tensor) -> Tensor | None:
    cast = made_by(x, "Cast")
    return cast.inputs[0] if cast and cast.inputs[0].dtype == np.bool_ else None
