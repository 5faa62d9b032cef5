"""Writing new nodes: `g.Relu(g.Add(x, 1.0))`. Converters and rewrites share this notation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from convtool.graph.infer import infer_node
from convtool.graph.ir import FLOAT_TYPES, Constant, Node, Tensor, Variable, absent
from convtool.graph.schemas import formal, onnx_type, type_variables
from convtool.graph.sizes import Dim, at_least

MOST_ORIGINS = 32  # keeps a long chain of merges linear
AnyTensor = TypeVar("AnyTensor", bound=Tensor)


class Emitter:
    """Collects new nodes in `nodes`; their outputs have types and shapes at once.

    An operand is a tensor, an array, None for an absent one, or Python numbers. Those take the type
    that the operator ties them to, and otherwise int64 or float32.
    """

    def __init__(self, name: str, origin: Sequence[str] = ()) -> None:
        self.name = name
        self.origin = tuple(origin)[:MOST_ORIGINS] or (name,)
        self.nodes: list[Node] = []

    def __getattr__(self, op: str) -> Callable[..., Variable]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.op, op)

    def op(self, kind: str, *operands: Any, **attrs: Any) -> Variable:
        """`kind` is `Conv`, or `domain.Op`. Attributes that are None are left out."""
        return self.multi(kind, 1, *operands, **attrs)[0]

    def multi(self, kind: str, outputs: int, *operands: Any, **attrs: Any) -> list[Variable]:
        domain, _, op = kind.rpartition(".")
        while operands and operands[-1] is None:
            operands = operands[:-1]
        variables = type_variables(op, domain)[0]
        bound = {
            formal(variables, index): operand.dtype
            for index, operand in enumerate(operands)
            if isinstance(operand, Tensor) and operand.dtype is not None
        }
        inputs = [self.tensor(x, bound.get(formal(variables, i))) for i, x in enumerate(operands)]
        results = [Variable(f"{self.name}/{op}") for _ in range(outputs)]
        present = {key: value for key, value in attrs.items() if value is not None}
        node = Node(op, self.name, present, inputs, results, domain, self.origin)
        infer_node(node)
        self.nodes.append(node)
        return results

    def like(self, node: Node, *operands: Any, **attrs: Any) -> Variable:
        """The same operator as `node` on other operands, with `attrs` overriding its own."""
        return self.op(node.kind, *operands, **{**node.attrs, **attrs})

    def tensor(self, operand: Any, dtype: Any = None) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        if operand is None:
            return absent()
        values = np.asarray(operand)
        if not isinstance(operand, np.ndarray | np.generic) and dtype is None:
            is_float = values.dtype in FLOAT_TYPES and values.size
            dtype = np.float32 if is_float else bool if values.dtype == bool else np.int64
        if dtype is not None and (values.dtype != dtype):
            values = values.astype(dtype)
        return Constant(f"{self.name}/constant", values)

    def cast(self, x: AnyTensor, dtype: Any) -> AnyTensor | Variable:
        same = x.dtype is not None and x.dtype == dtype
        return x if same else self.Cast(x, to=onnx_type(dtype))

    def size_of(self, x: Tensor, axis: int) -> int | Variable:
        """One size of `x`: a number if it is static, else a tensor of shape [1]."""
        if x.shape is not None and isinstance(x.shape[axis], int):
            return x.shape[axis]
        return self.Shape(x, start=axis, end=axis + 1 or None)

    def sizes(self, items: Sequence[int | Tensor]) -> Tensor:
        """A shape tensor from numbers and integer tensors of rank 0 or 1."""
        if not any(isinstance(item, Tensor) for item in items):
            return self.tensor(np.array(items, np.int64))
        parts = [
            self.cast(item if item.rank == 1 else self.Reshape(item, [-1]), np.int64)
            if isinstance(item, Tensor)
            else np.array([item], np.int64)
            for item in items
        ]
        return self.Concat(*parts, axis=0)


def reshape_target(source: Sequence[Dim] | None, shape: Sequence[Dim]) -> list[int] | None:
    """`shape` as a constant for Reshape, with 0 and -1 for run-time sizes; None if that fails."""
    target = []
    for axis, dim in enumerate(shape):
        if source is not None and axis < len(source) and source[axis] == dim:
            target.append(dim if isinstance(dim, int) else 0)
        elif dim == 0:
            return None
        else:
            target.append(dim if isinstance(dim, int) else -1)
    # -1 is undefined where another size is zero.
    others_positive = all(t == -1 or at_least(d, 1) for t, d in zip(target, shape, strict=True))
    return target if -1 not in target or (target.count(-1) == 1 and others_positive) else None
