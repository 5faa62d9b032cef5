"""The operator converters of one foreign format, registered by a decorator."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from convtool.errors import Obstacle, UnbuildableError

Converter = TypeVar("Converter", bound=Callable[..., object])


class Registry(Generic[Converter]):
    def __init__(self, format_name: str, way_out: str) -> None:
        self.format_name, self.way_out = format_name, way_out
        self.converters: dict[str, Converter] = {}
        self.aliases: dict[str, tuple[str, ...]] = {}  # by each operator's first name

    def __call__(self, name: str, *aliases: str) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self.aliases[name] = aliases
            self.converters.update(dict.fromkeys((name, *aliases), converter))
            return converter

        return register

    def refuse_unknown(self, nodes: Iterable[tuple[str, str]]) -> None:
        """Takes each node's name and operator, and lists all that have no converter."""
        obstacles = [
            Obstacle(name, op, "convtool has no converter for it", self.way_out)
            for name, op in nodes
            if op not in self.converters
        ]
        if obstacles:
            raise UnbuildableError(f"unsupported {self.format_name} operators:", obstacles)
