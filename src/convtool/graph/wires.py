"""The lists that tie nodes to tensors.

GraphSurgeon's own take over a kilobyte a node, and removing the readers of a tensor one by one is
quadratic in them. Change a node's lists; the tensors' lists follow.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

_CROWDED = 64


class Crowd:
    """Stands in for the list of a tensor's readers once they are many."""

    def __init__(self, nodes: Iterable[Any]) -> None:
        self._counts: OrderedDict[Any, int] = OrderedDict()
        self._length = 0
        for node in nodes:
            self.append(node)

    def append(self, node: Any) -> None:
        self._counts[node] = self._counts.get(node, 0) + 1
        self._length += 1

    def remove(self, node: Any) -> None:
        self._counts[node] -= 1
        self._length -= 1
        if not self._counts[node]:
            del self._counts[node]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (node for node, count in self._counts.items() for _ in range(count))

    def __getitem__(self, index: int) -> Any:
        return next(islice(self, range(self._length)[index], None))


class Wires(list):
    """A node's inputs or outputs."""

    __slots__ = ("node",)

    def __init__(self, node: Any, tensors: Iterable[Any]) -> None:
        super().__init__(tensors)
        self.node = node
        for tensor in self:
            self._connect(tensor)

    def _connect(self, tensor: Any) -> None:
        raise NotImplementedError

    def _disconnect(self, tensor: Any) -> None:
        raise NotImplementedError

    def __setitem__(self, index: Any, given: Any) -> None:
        is_slice = isinstance(index, slice)
        old, new = (self[index], list(given)) if is_slice else ([self[index]], [given])
        super().__setitem__(index, new if is_slice else given)
        for tensor in old:
            self._disconnect(tensor)
        for tensor in new:
            self._connect(tensor)

    def __delitem__(self, index: Any) -> None:
        self[index if isinstance(index, slice) else slice(index, index + 1 or None)] = ()

    def __iadd__(self, tensors: Iterable[Any]) -> "Wires":  # type: ignore[misc]
        self.extend(tensors)
        return self

    def insert(self, index: Any, tensor: Any) -> None:
        self[index:index] = [tensor]

    def append(self, tensor: Any) -> None:
        self.insert(len(self), tensor)

    def extend(self, tensors: Iterable[Any]) -> None:
        self[len(self) :] = tensors

    def pop(self, index: Any = -1) -> Any:
        tensor = self[index]
        del self[index]
        return tensor

    def remove(self, tensor: Any) -> None:
        del self[self.index(tensor)]

    def clear(self) -> None:
        for tensor in self:
            self._disconnect(tensor)
        super().clear()


def wires_property(slot: str) -> Any:
    """Assigning to it replaces the tensors, and keeps the list."""
    get = attrgetter(slot)
    return property(get, lambda node, tensors: get(node).__setitem__(slice(None), tensors))


class Inputs(Wires):
    __slots__ = ()

    def _connect(self, tensor: Any) -> None:
        if len(tensor.outputs) == _CROWDED and isinstance(tensor.outputs, list):
            tensor.outputs = Crowd(tensor.outputs)
        tensor.outputs.append(self.node)

    def _disconnect(self, tensor: Any) -> None:
        tensor.outputs.remove(self.node)


class Outputs(Wires):
    __slots__ = ()

    def _connect(self, tensor: Any) -> None:
        tensor.producer = self.node

    def _disconnect(self, tensor: Any) -> None:
        if tensor.producer is self.node:
            tensor.producer = None
