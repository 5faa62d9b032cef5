"""Brings every node to the spelling of OPSET, so that rules need to know only one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convtool.graph.emit import Emitter
from convtool.graph.infer import infer_node
from convtool.graph.ir import OPSET, Constant, Graph, Node, Variable, absent
from convtool.graph.schemas import REDUCTIONS

# operator: the opset from which these attributes are inputs, in this order
_NOW_INPUTS: dict[str, tuple[int, list[str]]] = {
    "Clip": (11, ["min", "max"]),
    "DFT": (20, ["", "axis"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
    "Squeeze": (13, ["axes"]),
    "TopK": (10, ["k"]),
    "Unsqueeze": (13, ["axes"]),
    "Upsample": (9, ["scales"]),
    **dict.fromkeys(REDUCTIONS, (18, ["axes"])),
    "ReduceSum": (13, ["axes"]),
}


def upgrade(graph: Graph) -> None:
    """Changes the graph in place, and infers its types and shapes on the way."""
    nodes = []
    for node in graph.nodes:
        for body in node.bodies:
            upgrade(body)
        g = Emitter(node.name, node.origin)
        result = None
        if not node.domain and graph.opset < OPSET:
            _move_attributes(node, graph.opset)
            since, change = _CHANGES.get(node.op, (0, None))
            result = change(g, node) if change and graph.opset < since else None
        nodes += g.nodes
        if result is None:
            nodes.append(node)
        else:
            output = node.output
            node.detach()
            nodes[-1].outputs, nodes[-1].inferred_from = [output], None
        infer_node(nodes[-1])
    graph.nodes, graph.opset = nodes, max(graph.opset, OPSET)


def _move_attributes(node: Node, opset: int) -> None:
    since, names = _NOW_INPUTS.get(node.op, (0, []))
    if opset >= since:
        return
    if node.op == "DFT":
        node.attrs.setdefault("axis", 1)
    for index, name in enumerate(names, 1):
        if name not in node.attrs:
            continue
        is_value = name in ("min", "max", "value") and node.inputs[0].dtype is not None
        dtype = np.float32 if name in ("scales", "min", "max", "value") else np.int64
        with np.errstate(over="ignore"):
            values = np.array(node.attrs.pop(name), node.inputs[0].dtype if is_value else dtype)
        node.inputs.extend([absent() for _ in range(index - len(node.inputs))])
        node.inputs.append(Constant(f"{node.name}/{name}", values[None] if name == "k" else values))


def _softmax(g: Emitter, node: Node) -> Variable | None:
    """It used to work on everything from `axis` on."""
    x, axis = node.inputs[0], node.attrs.get("axis", 1)
    if axis == -1 or (x.shape is not None and all(dim == 1 for dim in x.shape[axis:][1:])):
        node.attrs["axis"] = axis
        return None
    return g.Reshape(g.op(node.op, g.Flatten(x, axis=axis), axis=1), g.Shape(x))


def _resize(g: Emitter, node: Node) -> None:
    if len(node.inputs) == 2:  # opset 10, and Upsample
        node.op, scales = "Resize", node.known(1)
        node.inputs.insert(1, absent())
        shrinks = scales is not None and (scales < 1).any()
        node.attrs["coordinate_transformation_mode"] = "asymmetric"
        node.attrs["nearest_mode"] = "ceil" if shrinks else "floor"
        node.attrs["mode"] = node.attrs.get("mode", "nearest").replace("bilinear", "linear")
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if len(node.inputs) > 1 and not crops:
        node.inputs[1] = absent()
    if (target := node.input(3)) and target.shape == (0,):
        del node.inputs[3]
    elif target:
        node.inputs[2] = absent()


def _split(g: Emitter, node: Node) -> None:
    if not node.input(1):
        node.attrs["num_outputs"] = len(node.outputs)


def _scatter(g: Emitter, node: Node) -> None:
    node.op = "ScatterElements"


def _grid_sample(g: Emitter, node: Node) -> None:
    node.attrs["mode"] = node.attrs.get("mode", "bilinear").removeprefix("bi")


def _roi_align(g: Emitter, node: Node) -> None:
    node.attrs.setdefault("coordinate_transformation_mode", "output_half_pixel")


def _group_norm(g: Emitter, node: Node) -> None:
    """Scale and bias used to have one value per group."""
    x, groups = node.inputs[0], node.attrs["num_groups"]
    per_group = g.sizes([1, g.Div(g.Shape(x, start=1, end=2), [groups])])
    for index in (1, 2):
        spread = g.Expand(g.Reshape(node.inputs[index], [-1, 1]), per_group)
        node.inputs[index] = g.Reshape(spread, [-1])


def _dropout(g: Emitter, node: Node) -> None:
    node.attrs.pop("ratio", None)


def _batch_norm(g: Emitter, node: Node) -> Variable | None:
    """It used to have more outputs, and with `spatial=0` parameters for every position."""
    if not any(tensor.is_used for tensor in node.outputs[1:]):
        del node.outputs[1:]
    x, *parameters = node.inputs
    if node.attrs.pop("spatial", 1) or parameters[0].rank == 1:
        return None
    flat = g.like(node, g.Flatten(x), *(g.Reshape(tensor, [-1]) for tensor in parameters))
    return g.Reshape(flat, g.Shape(x))


_CHANGES: dict[str, tuple[int, Callable[[Emitter, Node], Any]]] = {
    "BatchNormalization": (14, _batch_norm),
    "Dropout": (12, _dropout),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _group_norm),
    "Hardmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "Resize": (OPSET, _resize),
    "RoiAlign": (16, _roi_align),
    "Scatter": (OPSET, _scatter),
    "Softmax": (13, _softmax),
    "Split": (18, _split),
    "Upsample": (OPSET, _resize),
}
