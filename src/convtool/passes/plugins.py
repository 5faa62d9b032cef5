"""Hands layers over to convtool's TensorRT plugins.

[Add ->] Gelu   ->  ConvtoolGelu
[Add ->] PRelu  ->  ConvtoolPrelu
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from convtool.graph.composite import spell_in_place, steps_of
from convtool.graph.emit import Emitter
from convtool.graph.ir import FLOAT32, HALF_TYPES, Constant, Graph, Node, Tensor, Variable
from convtool.graph.order import tidy
from convtool.graph.schemas import onnx_type
from convtool.options import Options
from convtool.passes import fuse
from convtool.passes.driver import rewrite
from convtool.passes.rule import Declined, require
from convtool.plugins.spec import FIELDS, GELU, PRELU, Axes, Spec

DOMAIN = "trt.plugins"
_OPERATORS = {"gelu": "Gelu", "prelu": "PRelu"}


def use_plugins(graph: Graph, options: Options) -> tuple[Graph, Graph, list[str]]:
    """The graph with plugin nodes, the same with their definitions in their place, and notes."""
    wanted = {_OPERATORS[name]: name for name in options.plugins}
    graph = graph.clone()
    graph.nodes = [part for node in graph.nodes for part in _taken_apart(node, wanted)]
    present = {step.kind for node in graph.walk() for step in steps_of(node)}
    native = defaultdict(list)
    for node in list(graph.nodes):
        for inner in (inner for body in node.bodies for inner in body.walk()):
            if _holds(inner, wanted):
                native["it is inside an If, Loop or Scan"].append(inner.name)
        try:
            if node.kind in wanted:
                graph.nodes += _hand_over(node, options.plugins_fp32)
        except Declined as refusal:
            node.notes["plugins"] = str(refusal)
            native[str(refusal)].append(node.name)
    rewrite(graph, fuse.GROUP)  # what is left of the nodes that were taken apart
    notes = [
        f"--plugins {name} changed nothing: the optimized model has no {kind} layer."
        for kind, name in wanted.items()
        if kind not in present
    ]
    for reason, (first, *others) in native.items():
        more = f" (and {len(others)} more)" if others else ""
        notes.append(f"'{first}'{more} stays a native layer: {reason}.")
    return graph, with_definitions(graph), notes


def _holds(node: Node, kinds: Collection[str]) -> bool:
    return any(step.kind in kinds for step in steps_of(node))


def _taken_apart(node: Node, wanted: Collection[str]) -> list[Node]:
    if not _holds(node, wanted):
        return [node]
    alone = Graph([node])
    spell_in_place(alone)
    return alone.nodes


def _hand_over(node: Node, in_fp32: bool) -> list[Node]:
    """The nodes that now produce the activation's result."""
    (x, *slope), result = node.inputs, node.output
    require(x.dtype in {FLOAT32, *HALF_TYPES}, "the plugins take fp32, fp16 and bf16")
    if slope:
        slope_axes = _axes_under(x, slope[0], is_one_way=True)
        require(slope_axes, "its slopes do not span one run of neighbouring axes")
        spec = Spec(PRELU, slope_axes=slope_axes)
    else:
        spec = Spec(GELU, tanh=node.attrs.get("approximate") == "tanh")
    operands, origin = [x], node.origin
    if (add := x.producer) and add.kind == "Add" and x.sole_consumer is node:
        for main, addend in (add.inputs, add.inputs[::-1]):
            if axes := _axes_under(main, addend):
                spec, operands = replace(spec, addend_axes=axes), [main, addend]
                origin = tuple(dict.fromkeys(add.origin + origin))
                break
    g, operands = Emitter(node.name, origin), operands + slope
    node.detach()
    if in_fp32 and result.dtype != FLOAT32:
        operands, result = [_widened(g, tensor) for tensor in operands], _wide_source(g, result)
    return [*g.nodes, Node(spec.name, g.name, spec.to_fields(), operands, [result], DOMAIN, origin)]


def _axes_under(x: Tensor, operand: Tensor, is_one_way: bool = False) -> Axes:
    """Where the operand has the sizes of x, if it is sure to have size 1 on every other axis."""
    if x.shape is None or operand.shape is None or len(operand.shape) > len(x.shape):
        return ()
    shape = (1,) * (len(x.shape) - len(operand.shape)) + tuple(operand.shape)
    varying = [axis for axis, size in enumerate(shape) if size != 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    fits = all(
        # Where x itself is never broadcast, a fixed size above 1 can only be that of x.
        size == whole or (is_one_way and isinstance(size, int) and size > 1)
        for size, whole in zip(shape[first:end], x.shape[first:end], strict=True)
    )
    return (first, end) if fits else ()


def _widened(g: Emitter, tensor: Tensor) -> Tensor:
    if isinstance(tensor, Constant):
        return Constant(tensor.name, tensor.values.astype(FLOAT32))
    if (cast := tensor.producer) and cast.kind == "Cast" and cast.inputs[0].dtype in {FLOAT32}:
        return cast.inputs[0]
    return g.cast(tensor, FLOAT32)


def _wide_source(g: Emitter, result: Variable) -> Variable:
    """An fp32 tensor from which `result` is rounded. Nodes that want fp32 skip that rounding."""
    wide = Variable(f"{result.name}/fp32", FLOAT32, result.shape)
    for cast in result.consumers:
        if cast.kind == "Cast" and cast.output.dtype == FLOAT32:
            wide = cast.output
            cast.detach()
            break
    to = {"to": onnx_type(result.dtype)}
    g.nodes.append(Node("Cast", f"{g.name}/Cast", to, [wide], [result], "", g.origin))
    return wide


def with_definitions(graph: Graph) -> Graph:
    """A copy in which each plugin node is what its fields tell the kernel to compute."""
    graph = graph.clone()
    for node in [node for node in graph.nodes if node.domain == DOMAIN and node.op in FIELDS]:
        g, result = Emitter(node.name, node.origin), node.output
        spec = Spec.from_fields(node.op, node.attrs)
        x, *others = (g.cast(tensor, FLOAT32) for tensor in node.inputs)
        laid = [_laid_under(g, x, *pair) for pair in zip(others, spec.operand_axes, strict=True)]
        if spec.addend_axes:
            x = g.Add(x, laid[0])
        if spec.name == PRELU:
            x = g.PRelu(x, laid[-1])
        else:
            x = g.Gelu(x, approximate="tanh" if spec.tanh else "none")
        g.cast(x, result.dtype)
        node.detach()
        g.nodes[-1].outputs = [result]
        graph.nodes += g.nodes
    tidy(graph)
    return graph


def _laid_under(g: Emitter, x: Tensor, operand: Tensor, axes: Axes) -> Tensor:
    """The kernel goes by the axes alone, never by the operand's own shape."""
    first, end = axes
    ones = np.ones(len(x.shape) - end, np.int64)
    shape = g.Concat(g.Shape(x, start=first, end=end), ones, axis=0)
    return g.Reshape(operand, shape, allowzero=1)
