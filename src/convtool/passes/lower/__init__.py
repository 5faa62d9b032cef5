"""Rewriting what the runtime does not take into what it does."""

from convtool.errors import Obstacle
from convtool.graph.ir import Graph
from convtool.options import Options
from convtool.passes.rule import Rule, Target

EXPAND: list[Rule] = []
RULES: list[Rule] = []


def adapt(graph: Graph, options: Options) -> list[str]:
    """Applies the options that change what the model computes. Returns notes for the summary."""
    return []


def adapt_interface(graph: Graph, target: Target) -> list[str]:
    """Makes the upgraded graph's inputs and outputs fit an engine. Returns notes."""
    return []


def obstacles(graph: Graph, target: Target) -> list[Obstacle]:
    """The nodes that the runtime still refuses."""
    return []
