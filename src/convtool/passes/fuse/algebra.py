"""Reading arithmetic as a formula, so that one rule covers every way to bracket and order it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import ml_dtypes
import numpy as np
from numpy.polynomial import polynomial as poly

from convtool.graph.emit import MOST_ORIGINS
from convtool.graph.ir import FLOAT32, HALF_TYPES, Constant, Node, Tensor
from convtool.graph.pattern import LITERAL_TOLERANCE, Pattern, op, scalar_value
from convtool.passes.rule import Site, require

DEPTH = 8  # no formula is followed further, which keeps a sweep linear
ENGINE_FLOATS = frozenset([FLOAT32, *HALF_TYPES])


def root(*kinds: str) -> Pattern:
    """For a rule that reads the operands itself."""
    return op(kinds, name="node")


def made_by(tensor: Tensor | None, *kinds: str) -> Node | None:
    node = tensor and tensor.producer
    return node if node and node.kind in kinds and node.output is tensor else None


def close(found: Any, wanted: Any, dtype: Any) -> bool:
    """Whether the numbers agree as nearly as exporters write them in that type."""
    slack = max(LITERAL_TOLERANCE, 2 * float(ml_dtypes.finfo(dtype).eps))
    return bool(np.all(np.abs(found - np.asarray(wanted)) <= slack * np.abs(wanted)))


def claim(g: Site, result: Tensor, *sources: Tensor) -> None:
    """Takes over the nodes from `sources` to `result`, or declines if one of them must stay."""
    nodes: dict[Node, None] = {}
    pending = [result]
    while pending:
        tensor = pending.pop()
        if tensor not in sources and tensor.producer and tensor.producer not in nodes:
            nodes[tensor.producer] = None
            pending += tensor.producer.inputs
    for node, tensor in ((n, t) for n in nodes for t in n.outputs if t is not result):
        is_private = not tensor.is_output and all(user in nodes for user in tensor.outputs)
        require(node.is_beside(g.node), f"'{tensor.name}' comes from an outer graph")
        require(is_private, f"'{tensor.name}' is also needed elsewhere")
    credit(g, *reversed(nodes))


def credit(g: Site, *nodes: Node) -> None:
    """Names the layers of the model that the next new nodes stand for."""
    g.origin = tuple(dict.fromkeys(name for node in nodes for name in node.origin))[:MOST_ORIGINS]


def times(g: Site, x: Tensor, factor: float) -> Tensor:
    return x if close(factor, 1, x.dtype) else g.Mul(x, float(factor))


@dataclass(frozen=True)
class Affine:
    """`result = x * scale + shift`, as computed by `nodes`. The constants are float64."""

    x: Tensor
    result: Tensor
    scale: Any = field(default_factory=lambda: np.ones(()))
    shift: Any = field(default_factory=lambda: np.zeros(()))
    nodes: tuple[Node, ...] = ()

    def then(self, later: "Affine") -> "Affine":
        scale, shift = self.scale * later.scale, later.shift
        if self.shifts:
            shift = self.shift * later.scale + shift
        return Affine(self.x, later.result, scale, shift, self.nodes + later.nodes)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def is_scalar(self) -> bool:
        return self.scale.size == self.shift.size == 1

    @property
    def numbers(self) -> tuple[float, float]:
        return self.scale.item(), self.shift.item()


AFFINE = ("Mul", "Div", "Add", "Sub", "Neg", "BatchNormalization")
_LARGEST_TABLE = 2**16  # elements of a constant that varies along several axes


def affine_step(node: Node | None) -> Affine | None:
    """The node as a scale and a shift by finite constants that leave the shape alone."""
    if node is None or node.kind not in AFFINE or node.output.dtype not in ENGINE_FLOATS:
        return None
    variables = [tensor for tensor in node.inputs if not isinstance(tensor, Constant)]
    if len(variables) != 1 or node.problem:
        return None
    x, given = variables[0], [t.values for t in node.inputs if isinstance(t, Constant)]
    if any(c.size > max(_LARGEST_TABLE, *c.shape, 0) or not c.size for c in given):
        return None
    with np.errstate(all="ignore"):
        found = _scale_and_shift(node, x, [c.astype(np.float64) for c in given])
    if found is None or not all(np.isfinite(c).all() and fits(c, x) for c in found):
        return None
    return Affine(x, node.output, np.asarray(found[0]), np.asarray(found[1]), (node,))


def _scale_and_shift(node: Node, x: Tensor, given: list[np.ndarray]) -> tuple[Any, Any] | None:
    is_first = x is node.inputs[0]
    match node.op:
        case "Neg":
            return -1.0, 0.0
        case "Mul":
            return given[0], 0.0
        case "Add":
            return 1.0, given[0]
        case "Sub":
            return (1.0, -given[0]) if is_first else (-1.0, given[0])
        case "Div":
            return (1 / given[0], 0.0) if is_first else None
    trains = node.attrs.get("training_mode") or any(t.name for t in node.outputs[1:])
    if trains or not is_first or x.rank is None:
        return None
    gamma, beta, mean, variance = (c.reshape(c.shape + (1,) * (x.rank - 1 - c.ndim)) for c in given)
    scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return scale, beta - mean * scale


def fits(values: Any, x: Tensor) -> bool:
    """Whether broadcasting with these values keeps the shape of x, in every run that works."""
    shape = np.shape(values)
    if x.shape is None or len(shape) > len(x.shape):
        return not shape
    return all(size in (1, dim) for size, dim in zip(shape[::-1], x.shape[::-1], strict=False))


def along(values: np.ndarray, axis: int, count: int) -> np.ndarray | None:
    """`count` values, if they vary along no other axis than this one, counted from the end."""
    size = values.shape[axis] if values.ndim >= -axis else 1
    is_vector = values.size == size and size in (1, count)
    return np.broadcast_to(values.reshape(-1), count) if is_vector else None


def untransposed(values: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """What broadcasts before a Transpose as `values` do after it."""
    padded = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
    return padded.transpose(np.argsort(order))


def _growing(total: Affine) -> Iterator[Affine]:
    """`total`, then with ever more of the steps that follow, while no constant has to grow."""
    yield total
    while len(total.nodes) < DEPTH and (step := affine_step(total.result.sole_consumer)):
        parts = (total.scale, total.shift, step.scale, step.shift)
        if np.broadcast(*parts).size > max(part.size for part in parts):
            return
        total = total.then(step)
        yield total


def longest_run(node: Node, accept: Callable[[Affine], Any]) -> Affine | None:
    """The node with as many of the following steps as are accepted."""
    first = affine_step(node)
    return first and [None, *takewhile(accept, _growing(first))][-1]


def affines_after(x: Tensor) -> Iterator[Affine]:
    """x, then ever later tensors, as a scalar scale and shift of x."""
    return takewhile(lambda run: run.is_scalar, _growing(Affine(x, x)))


def affines_before(result: Tensor) -> Iterator[Affine]:
    """`result` as a scalar scale and shift of itself, then of ever earlier tensors."""
    total = Affine(result, result)
    yield total
    while len(total.nodes) < DEPTH and (step := affine_step(total.x.producer)) and step.is_scalar:
        total = step.then(total)
        yield total


def private_affine_before(result: Tensor) -> Affine:
    """The scalar steps before `result` that serve nothing else."""
    for total in affines_before(result):
        if total.x.sole_consumer is None:
            break
    return total


@dataclass
class Product:
    coefficient: float = 1.0
    factors: list[Tensor] = field(default_factory=list)
    divisors: list[Tensor] = field(default_factory=list)

    def include(self, tensor: Tensor, inverted: bool = False, depth: int = DEPTH // 2) -> None:
        number = scalar_value(tensor)
        node = made_by(tensor, "Mul", "Div", "Reciprocal")
        if number and math.isfinite(number):
            self.coefficient *= 1 / number if inverted else number
        elif node and depth and tensor.sole_consumer:
            self.expand(node, inverted, depth - 1)
        else:
            (self.divisors if inverted else self.factors).append(tensor)

    def expand(self, node: Node, inverted: bool = False, depth: int = DEPTH // 2) -> "Product":
        for tensor in node.inputs[:-1]:
            self.include(tensor, inverted, depth)
        self.include(node.inputs[-1], inverted ^ (node.op != "Mul"), depth)
        return self

    def without(self, *used: Tensor) -> "Product":
        rest = Product(self.coefficient, list(self.factors), list(self.divisors))
        for tensor in used:
            (rest.factors if tensor in rest.factors else rest.divisors).remove(tensor)
        return rest

    def applied(self, g: Site, x: Tensor) -> Tensor:
        x = times(g, x, self.coefficient)
        for kind, operands in (("Mul", self.factors), ("Div", self.divisors)):
            for operand in operands:
                x = g.op(kind, x, operand)
        return x


def polynomial(tensor: Tensor, x: Tensor, depth: int = DEPTH) -> np.ndarray | None:
    """The coefficients of the tensor as a polynomial in x, the constant one first."""
    if tensor is x:
        return np.array([0.0, 1.0])
    if (number := scalar_value(tensor)) is not None:
        return np.array([float(number)]) if math.isfinite(number) else None
    node = made_by(tensor, "Add", "Sub", "Mul", "Div", "Pow", "Neg")
    if node is None or not depth or (a := polynomial(node.inputs[0], x, depth - 1)) is None:
        return None
    if node.op == "Neg":
        return -a
    if (b := polynomial(node.inputs[1], x, depth - 1)) is None:
        return None
    if node.op == "Div":
        return a / b if len(b) == 1 and b[0] else None
    if node.op == "Pow":
        return poly.polypow(a, int(b[0])) if b.tolist() in ([2], [3]) else None
    combine: Any = {"Add": poly.polyadd, "Sub": poly.polysub, "Mul": poly.polymul}[node.op]
    return combine(a, b)
