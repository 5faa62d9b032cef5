"""Hands layers over to convtool's TensorRT plugins."""

from convtool.errors import InputError
from convtool.graph.ir import Graph
from convtool.options import Options


def use_plugins(graph: Graph, options: Options) -> tuple[Graph, Graph, list[str]]:
    """The graph with plugin nodes, the same with their definitions in their place, and notes."""
    raise InputError("--plugins is not built yet")
