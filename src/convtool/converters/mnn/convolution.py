"""Convolutions, and the matrix products and grouped convolutions that MNN spells with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convtool.converters.emitting import onnx_pads, same_pads
from convtool.converters.mnn import tables
from convtool.converters.mnn.rows import as_matrix
from convtool.converters.mnn.step import OPERATORS, Step, check_window, made_by, require
from convtool.graph.emit import MOST_ORIGINS
from convtool.graph.ir import Constant, Tensor
from convtool.graph.sizes import is_static


class _Filter:
    """A convolution's window and weights. Pairs are (height, width)."""

    def __init__(self, g: Step, x: Tensor, given: Sequence[Tensor], is_transposed: bool) -> None:
        self.window = w = g.parameters(tables.Convolution).window
        self.strides, self.dilations = [w.stride_y, w.stride_x], [w.dilation_y, w.dilation_x]
        top, left, bottom, right = w.pads or [w.pad_y, w.pad_x] * 2
        self.pads = [(top, bottom), (left, right)]
        check_window(*self.strides, *self.dilations, pads=[*onnx_pads(self.pads), *w.output_pads])
        if w.padding not in ("explicit", "valid", "same") or x.rank != 4:
            raise ValueError(f"it has the padding mode {w.padding} and {x.rank} axes")
        self.groups = w.filters if g.layer.kind.endswith("Depthwise") else w.groups
        if self.groups < 1:
            raise ValueError(f"it has {self.groups} groups")
        if given:
            self.weights, self.bias = given[0], given[1] if given[1:] else None
            require(is_static(self.weights.shape), "its filters must have a fixed shape")
        else:
            self.weights, self.bias = self._stored(g, is_transposed)
        kernel = self.weights.shape[2:]
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.attrs = {"strides": self.strides, "dilations": self.dilations, "group": self.groups}

    def _stored(self, g: Step, is_transposed: bool) -> tuple[Tensor, Tensor | None]:
        w = self.window
        values, bias = g.weights.convolution(g.layer)
        check_window(w.kernel_y, w.kernel_x, pads=[0])
        if min(w.filters, len(values)) < 1:
            raise ValueError("it has no filters")
        if w.filters % self.groups or len(bias) not in (0, w.filters):
            raise ValueError(f"its {w.filters} filters do not match its groups or its bias")
        counts = (-1, w.filters // self.groups) if is_transposed else (w.filters, -1)
        weights = Constant(f"{g.name}/weights", values.reshape(*counts, w.kernel_y, w.kernel_x))
        return weights, Constant(f"{g.name}/bias", bias) if bias.any() else None

    def activated(self, g: Step, y: Tensor) -> Tensor:
        return g.Clip(y, 0.0, 6.0) if self.window.relu6 else g.Relu(y) if self.window.relu else y


@OPERATORS("Convolution", "ConvolutionDepthwise")
def convolution(g: Step, x: Tensor, *given: Tensor) -> Tensor:
    return g.on_image(x, lambda image: _convolve(g, image, _Filter(g, image, given, False)))


def _convolve(g: Step, x: Tensor, f: _Filter) -> Tensor:
    padding: dict[str, Any] = {"pads": onnx_pads(f.pads)}
    if f.window.padding == "valid":
        padding = {"pads": [0] * 4}
    elif f.window.padding == "same":
        x, padding = _padded_to_same(g, x, f)
    is_dense = f.spans == [1, 1] and f.groups == 1 and not any(padding["pads"])
    is_dense = is_dense and isinstance(f.weights, Constant) and x.shape[2:] == (1, 1)
    if is_dense and (rows := as_matrix(g, x)) is not None:
        return g.Reshape(f.activated(g, _product(g, rows, f)), [-1, f.weights.shape[0], 1, 1])
    kernel = list(f.weights.shape[2:])
    return f.activated(g, g.Conv(x, f.weights, f.bias, kernel_shape=kernel, **f.attrs, **padding))


def _padded_to_same(g: Step, x: Tensor, f: _Filter) -> tuple[Tensor, dict[str, Any]]:
    axes = list(zip(x.shape[2:], f.spans, f.strides, strict=True))
    if all(isinstance(size, int) or stride == 1 or span == 1 for size, span, stride in axes):
        pairs = [
            same_pads(n if isinstance(n, int) else 1, span, stride) for n, span, stride in axes
        ]
        return x, {"pads": onnx_pads(pairs)}
    # ONNX Runtime has no SAME with dilation, and here the padding depends on the size.
    sizes, spans, strides = g.Shape(x, start=2), np.array(f.spans), np.array(f.strides)
    covered = g.Add(g.Mul(g.Div(g.Sub(sizes, 1), strides), strides), spans)
    total = g.Max(g.Sub(covered, sizes), 0)
    before = g.Div(total, 2)
    padded = g.Pad(x, g.Concat([0, 0], before, [0, 0], g.Sub(total, before), axis=0))
    return padded, {"pads": [0] * 4}


def _product(g: Step, rows: Tensor, f: _Filter) -> Tensor:
    matrix = f.weights.known[:, :, 0, 0]  # type: ignore[index]
    if rows.rank == 2:
        return g.Gemm(rows, Constant(f.weights.name, matrix), f.bias, transB=1)
    product = g.MatMul(rows, Constant(f.weights.name, matrix.T))
    return product if f.bias is None else g.Add(product, f.bias)


@OPERATORS("Deconvolution", "DeconvolutionDepthwise")
def deconvolution(g: Step, x: Tensor, *given: Tensor) -> Tensor:
    target = None
    if g.parameters(tables.Convolution).window.has_output_shape:
        given, target = given[:-1], g.vector(given[-1]).contents
        require(target is not None, "its output size must be constant")
        target = target[1:3].tolist()  # type: ignore[index]
    return g.on_image(x, lambda image: _spread(g, image, _Filter(g, image, given, True), target))


def _spread(g: Step, x: Tensor, f: _Filter, target: Any) -> Tensor:
    pads, extras = [], []
    for i, size in enumerate(x.shape[2:]):
        stride, is_same = f.strides[i], f.window.padding == "same"
        full = (size - 1) * stride + f.spans[i]
        cut = sum(f.pads[i]) - (f.window.output_pads or [0, 0])[i]
        if target or is_same:
            cut = full - (target[i] if target else size * stride)
        require(isinstance(cut, int), "its output size must follow from its input's")
        # MNN centres the kernel as if it were not dilated.
        before = int((cut - f.spans[i] + f.weights.shape[2 + i]) / 2) if is_same else f.pads[i][0]
        require(
            before >= 0 and before - cut < stride, "its output is larger than its filters reach"
        )
        pads.append((before, max(cut - before, 0)))
        extras.append(max(before - cut, 0))
    kernel = list(f.weights.shape[2:])
    attrs = {"kernel_shape": kernel, "pads": onnx_pads(pads), "output_padding": extras}
    return f.activated(g, g.ConvTranspose(x, f.weights, f.bias, **f.attrs, **attrs))


def regrouped(g: Step, parts: Sequence[Tensor]) -> Tensor | None:
    """The one grouped convolution that MNN's converter split into `parts`, joined on axis 1."""
    tails = [made_by(part, "Relu", "Clip") for part in parts]
    forms = {
        t and (t.op, *(b.known is None or b.known.item() for b in t.inputs[1:])) for t in tails
    }
    sums = [tail.inputs[0] if tail else part for tail, part in zip(tails, parts, strict=True)]
    convs = [node for y in sums if (node := made_by(y, "Conv", "ConvTranspose"))]
    if len(forms) > 1 or len(convs) != len(parts):
        return None
    first, split = convs[0], made_by(convs[0].inputs[0], "Split")
    if not split or split.attrs["axis"] != 1 or [c.inputs[0] for c in convs] != split.outputs[:]:
        return None
    if not all(
        (c.op, c.attrs, c.inputs[1].shape) == (first.op, first.attrs, first.inputs[1].shape)
        and all(isinstance(tensor, Constant) for tensor in c.inputs[1:])
        for c in convs
    ):
        return None
    g.origin = (*g.origin, *(conv.name for conv in convs))[:MOST_ORIGINS]
    zeros = np.zeros(first.output.shape[1], np.float32)
    weights = np.concatenate([conv.known(1) for conv in convs])
    bias = np.concatenate([conv.known(2, zeros) for conv in convs])
    groups = first.attrs["group"] * len(convs)
    y = g.like(first, split.inputs[0], weights, bias if bias.any() else None, group=groups)
    return g.like(tails[0], y, *tails[0].inputs[1:]) if tails[0] else y
