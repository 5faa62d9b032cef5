"""Recurrent layers."""

import numpy as np

from convtool.converters.paddle.layer import Layer, Value, listed, operator, static_size
from convtool.graph.ir import Tensor

# The ONNX operator, where its gates lie among Paddle's, and the activation of a plain cell.
_CELLS = {
    "LSTM": ("LSTM", [0, 3, 1, 2], None),
    "GRU": ("GRU", [1, 0, 2], None),
    "RNN_TANH": ("RNN", [0], "Tanh"),
    "RNN_RELU": ("RNN", [0], "Relu"),
}


@operator("rnn")
def rnn(
    g: Layer,
    x: Tensor,
    pre_state: Value,
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    mode: str,
    is_bidirec: bool = False,
) -> tuple[Tensor, None, list[Tensor]]:
    """The list holds each cell's input and hidden weights, then their biases in the same order."""
    kind, gates, activation = _CELLS[mode]
    directions, half = 1 + bool(is_bidirec), len(weight_list) // 2
    hidden = static_size(weight_list[1], 1)
    order = np.arange(len(gates) * hidden).reshape(-1, hidden)[gates].ravel()
    lengths = None if sequence_length is None else g.cast(sequence_length, np.int32)

    def stacked(first: int) -> Tensor:
        cells = weight_list[first : first + 2 * directions : 2]
        return g.Concat(*(g.Gather(cell, order[None], axis=0) for cell in cells), axis=0)

    finals = []
    for layer, first in enumerate(range(0, half, 2 * directions)):
        own = [layer * directions], [(layer + 1) * directions], [0]
        states = [g.Slice(state, *own) for state in listed(pre_state)]
        biases = g.Concat(stacked(half + first), stacked(half + first + 1), axis=1)
        y, *last = g.multi(
            kind,
            1 + len(states),
            *(x, stacked(first), stacked(first + 1), biases, lengths, *states),
            hidden_size=hidden,
            direction="bidirectional" if is_bidirec else "forward",
            activations=activation and [activation] * directions,
            linear_before_reset=1 if kind == "GRU" else None,
        )
        x = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, directions * hidden])
        finals.append(last)
    return x, None, [g.Concat(*layers, axis=0) for layers in zip(*finals, strict=True)]
