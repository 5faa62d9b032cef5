"""GraphSurgeon's nodes, tensors and graph, made hashable by identity and given what passes need.

Names need not be unique: export makes them so. Arrays are shared between graphs and never changed
in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_graphsurgeon as gs

from convtool.graph.sizes import Shape
from convtool.graph.wires import Inputs, Outputs, wires_property

DOMAIN = "convtool"  # of the nodes that export spells out in standard operators
OPSET = 21  # passes see every operator with the inputs and attributes of this opset, or later

FLOAT32, FLOAT16, BFLOAT16 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16))
HALF_TYPES = frozenset([FLOAT16, BFLOAT16])  # sets, because in a tuple None would equal float64
FLOAT_TYPES = frozenset([FLOAT32, *HALF_TYPES, np.dtype(np.float64)])


class _ByIdentity:
    __slots__ = ()
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = object.__setattr__  # GraphSurgeon's is slow, and serves its own lists


class _Tensor(_ByIdentity):
    __slots__ = ("is_output", "name", "outputs", "producer")
    name: str
    producer: Node | None
    outputs: list[Node]  # the readers, once for each use
    shape: Any
    is_output: bool  # of its graph; `tidy` keeps this up to date

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.producer,) if self.producer else ()

    @property
    def consumers(self) -> list[Node]:
        return list(dict.fromkeys(self.outputs))

    @property
    def is_used(self) -> bool:
        return self.is_output or bool(self.outputs)

    @property
    def sole_consumer(self) -> Node | None:
        """The one node that reads this tensor, if nothing else does and no subgraph is entered."""
        if self.is_output or not self.outputs:
            return None
        first = self.outputs[0]
        is_near = self.producer is None or self.producer.is_beside(first)
        return first if is_near and all(node is first for node in self.outputs) else None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


class Variable(_Tensor, gs.Variable):
    """A tensor computed at run time. The empty name marks an absent optional input or output."""

    __slots__ = ("contents", "declared", "dtype", "shape")
    dtype: Any  # a NumPy dtype; None if unknown, or if this is a sequence or an optional
    shape: Any  # a Shape; None if even the rank is unknown
    # The values of a small tensor that follows from shapes alone. Sizes make it an object array.
    contents: np.ndarray | None
    declared: Any  # the TypeProto that the file gives, for use where inference fails
    type = "tensor_type"

    def __init__(self, name: str, dtype: Any = None, shape: Shape | None = None) -> None:
        self.name, self.producer, self.outputs, self.is_output = name, None, [], False
        self.contents = self.declared = None
        self.dtype, self.shape = None if dtype is None else np.dtype(dtype), shape

    @property
    def known(self) -> np.ndarray | None:
        """The values, if they are the same for every input."""
        return None if self.contents is None or self.contents.dtype == object else self.contents


class Constant(_Tensor, gs.Constant):
    __slots__ = ("grown_from", "values")
    values: np.ndarray
    data_location = _export_dtype = None
    # If it was computed: the elements of the largest stored constant behind it.
    grown_from: int | None

    def __init__(self, name: str, values: Any, grown_from: int | None = None) -> None:
        self.name, self.producer, self.outputs, self.is_output = name, None, [], False
        self.values, self.grown_from = np.asarray(values), grown_from

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def known(self) -> np.ndarray:
        return self.values

    contents = known


Tensor = Variable | Constant


class Node(_ByIdentity, gs.Node):
    """Attributes are numbers, strings, lists, arrays or Graphs."""

    __slots__ = (
        *("op", "name", "domain", "attrs", "_inputs", "_outputs"),
        *("origin", "_notes", "inferred_from", "problem", "scope"),
    )
    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Tensor] = wires_property("_inputs")
    outputs: list[Variable] = wires_property("_outputs")
    origin: tuple[str, ...]  # the layers of the model as read behind this node
    _notes: dict[str, str] | None
    inferred_from: Any  # lets `infer` skip a node whose inputs have not changed
    problem: str | None  # why `infer` found that this node cannot run
    scope: Graph | None  # the graph that holds it, as of the last `tidy` or rewrite

    def __init__(
        self,
        op: str,
        name: str = "",
        attrs: dict[str, Any] | None = None,
        inputs: Sequence[Tensor] = (),
        outputs: Sequence[Variable] = (),
        domain: str = "",
        origin: Sequence[str] = (),
    ) -> None:
        self.op, self.name, self.domain, self.attrs = op, name, domain, attrs or {}
        self.origin, self._notes = tuple(origin) or (name,), None
        self.inferred_from = self.problem = self.scope = None
        self._inputs, self._outputs = Inputs(self, inputs), Outputs(self, outputs)

    @property
    def notes(self) -> dict[str, str]:
        """By rule: why it left this node alone."""
        if self._notes is None:
            self._notes = {}
        return self._notes

    @notes.setter
    def notes(self, notes: dict[str, str]) -> None:
        self._notes = notes

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def is_beside(self, other: Node) -> bool:
        """Whether the two are in one graph; a node that is in none yet is beside any."""
        return self.scope is other.scope or self.scope is None or other.scope is None

    @property
    def kind(self) -> str:
        """`Conv` for a standard operator, `convtool.Swish` for one of another domain."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def output(self) -> Variable:
        return self.outputs[0]

    def input(self, index: int) -> Tensor | None:
        """An optional input."""
        present = index < len(self.inputs) and self.inputs[index].name
        return self.inputs[index] if present else None

    def known(self, index: int, default: Any = None) -> Any:
        """An input's values: `default` if it is absent, None if they vary at run time."""
        tensor = self.input(index)
        return default if tensor is None else tensor.known

    @property
    def bodies(self) -> list[Graph]:
        return [v for v in self.attrs.values() if isinstance(v, Graph)] if self.attrs else []

    @property
    def reads(self) -> list[Tensor]:
        """The inputs, and the tensors that subgraphs take from outside."""
        if not self.attrs:
            return list(self.inputs)
        return [*self.inputs, *(tensor for body in self.bodies for tensor in body.captured())]

    def detach(self) -> None:
        """Disconnects the node; `tidy` then drops it from its graph."""
        for body in self.bodies:
            for node in body.nodes:
                node.detach()
        self.inputs.clear()
        self.outputs.clear()


class Graph(_ByIdentity, gs.Graph):
    __setattr__ = gs.Graph.__setattr__
    nodes: list[Node]
    inputs: list[Variable]
    outputs: list[Tensor]
    name: str
    opset: int

    def __init__(
        self,
        nodes: Sequence[Node] = (),
        inputs: Sequence[Variable] = (),
        outputs: Sequence[Tensor] = (),
        name: str = "main",
        opset: int = OPSET,
    ) -> None:
        super().__init__(list(nodes), inputs, outputs, name, opset=opset)
        self.header: Any = None  # a ModelProto with no nodes: producer, metadata, other domains
        # Serialized doc strings and metadata, by "node" or "tensor" and the name as read.
        self.annotations: dict[tuple[str, str], bytes] = {}

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def captured(self) -> list[Tensor]:
        """The variables that this subgraph reads from the graphs around it."""
        own = {*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)}
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.reads)
        return [t for t in read if isinstance(t, Variable) and t.name and t not in own]

    def clone(self, twins: dict[Any, Any] | None = None) -> Graph:
        """A copy that shares only arrays.

        `twins` is filled with each tensor's and node's copy. Tensors already in it are replaced.
        """
        copies = {} if twins is None else twins

        def twin(tensor: Tensor) -> Any:
            if tensor not in copies:
                if isinstance(tensor, Constant):
                    copies[tensor] = Constant(tensor.name, tensor.values, tensor.grown_from)
                else:
                    copy = copies[tensor] = Variable(tensor.name, tensor.dtype, tensor.shape)
                    copy.contents, copy.declared = tensor.contents, tensor.declared
                copies[tensor].is_output = tensor.is_output
            return copies[tensor]

        graph = Graph([], [twin(tensor) for tensor in self.inputs], [], self.name, self.opset)
        for node in self.nodes:
            attrs = {
                k: v.clone(copies) if isinstance(v, Graph) else v for k, v in node.attrs.items()
            }
            inputs, outputs = [twin(t) for t in node.inputs], [twin(t) for t in node.outputs]
            copies[node] = Node(
                node.op, node.name, attrs, inputs, outputs, node.domain, node.origin
            )
            if node.has_notes:
                copies[node].notes = dict(node.notes)
            copies[node].inferred_from = node.inferred_from
            copies[node].scope, copies[node].problem = graph, node.problem
            graph.nodes.append(copies[node])
        graph.outputs = [twin(tensor) for tensor in self.outputs]
        graph.header, graph.doc_string = self.header, self.doc_string
        graph.annotations = self.annotations
        return graph

    def clone_body(self, twins: dict[Any, Any] | None = None) -> Graph:
        """As `clone`, for a subgraph: the copy reads the same tensors from around it."""
        copies = {} if twins is None else twins
        copies.update((tensor, tensor) for tensor in self.captured())
        return self.clone(copies)


def absent() -> Variable:
    return Variable("")


def rewire(old: Tensor, new: Tensor) -> None:
    """Makes every node that reads `old` read `new`."""
    for node in old.consumers:
        for index, tensor in enumerate(node.inputs):
            if tensor is old:
                node.inputs[index] = new
