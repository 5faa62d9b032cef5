"""Computing now what does not depend on the inputs."""

from convtool.graph.cost import elements
from convtool.graph.emit import reshape_target
from convtool.graph.evaluate import evaluate
from convtool.graph.ir import Constant, Node, Tensor
from convtool.graph.pattern import ANY, constant, op, value
from convtool.graph.schemas import onnx_type
from convtool.graph.sizes import is_static
from convtool.passes.rule import Replacement, Site, require, rule

FREE_ELEMENTS = 2**18  # a constant up to this size may be made from a smaller one
MOST_GROWTH = 2  # in one step, over all operands
MOST_TOTAL_GROWTH = 16  # in any number of steps, over the largest stored constant
# TensorRT reads a model's quantization from these nodes, so they must stay.
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


@rule(op(ANY, name="node"))
def fold_constants(g: Site, node: Node) -> Replacement:
    """Op(constants) -> constant, for sizes that the profile fixes too"""
    if len(node.outputs) == 1 and node.output.known is not None:
        return Constant(node.output.name, node.output.known)
    given = [tensor for tensor in node.inputs if isinstance(tensor, Constant)]
    if not given or node.op in QUANTIZERS or len(given) < sum(bool(t.name) for t in node.inputs):
        return None
    stored = max(tensor.grown_from or tensor.values.size for tensor in given)
    grown = min(MOST_GROWTH * sum(map(elements, given)), MOST_TOTAL_GROWTH * stored)
    allowed = max(FREE_ELEMENTS, grown)
    require(sum(map(elements, node.outputs)) <= allowed, "the constant would be too large")
    results = evaluate(node)
    if results is None:
        return None
    require(sum(values.size for values in results) <= allowed, "the constant would be too large")
    return [
        Constant(t.name, values, stored) for t, values in zip(node.outputs, results, strict=True)
    ]


@rule(op("Reshape", value("x"), value("shape"), name="node"))
def fix_reshape_target(g: Site, node: Node, x: Tensor, shape: Tensor) -> Replacement:
    """Reshape(x, computed shape) -> Reshape(x, constant with 0 and -1)"""
    if isinstance(shape, Constant) and not node.attrs.get("allowzero"):
        return None
    if shape.contents is None or node.problem:
        return None
    target = reshape_target(x.shape, node.output.shape)
    return None if target is None else g.Reshape(x, target)


@rule(op("Shape", value("x"), name="node"))
def take_shape_early(g: Site, node: Node, x: Tensor) -> Replacement:
    """Shape(Op(x)) -> Shape(x) where both have the same shape, which frees Op for fusion"""
    if x.shape is None or is_static(x.shape):
        return None
    earliest = g.memory.setdefault(take_shape_early, {})  # keeps a long chain linear
    path = [x]
    while producer := path[-1].producer:
        if (known := earliest.get(path[-1])) and known.is_used and known is not path[-1]:
            path.append(known)
        elif source := next((t for t in producer.inputs if t.name and t.shape == x.shape), None):
            path.append(source)
        else:
            break
    earliest.update(dict.fromkeys(path, path[-1]))
    return None if path[-1] is x else g.like(node, path[-1])


_ON_SIZES = "Gather Slice Concat Unsqueeze Squeeze Cast Mul Div Add Sub Where Reshape".split()


@rule(op(_ON_SIZES, name="node"))
def reuse_sizes(g: Site, node: Node) -> Replacement:
    """Sizes computed twice, by whatever route -> computed once"""
    contents = node.output.contents
    if contents is None or contents.dtype != object:
        return None
    key = (reuse_sizes, node.output.dtype, contents.shape, *contents.flat)
    first = g.memory.setdefault(key, node.output)
    return first if first is not node.output and first.producer else None


@rule(op("CastLike", value("x"), value("like"), name="node"))
def resolve_cast_like(g: Site, node: Node, x: Tensor, like: Tensor) -> Replacement:
    """CastLike(x, y) -> Cast(x)"""
    return None if like.dtype is None else g.Cast(x, to=onnx_type(like.dtype), **node.attrs)


@rule(op("If", constant("condition"), name="node"))
def inline_if(g: Site, node: Node, condition: Constant) -> Replacement:
    """If(constant) -> the branch taken"""
    branch = node.attrs["then_branch" if condition.values.all() else "else_branch"]
    copy = branch.clone_body()
    for tensor in copy.outputs:
        tensor.is_output = tensor.is_output and tensor.producer not in copy.nodes
    g.nodes += copy.nodes
    return copy.outputs


RULES = [
    fold_constants,
    inline_if,
    resolve_cast_like,
    fix_reshape_target,
    take_shape_early,
    reuse_sizes,
]
