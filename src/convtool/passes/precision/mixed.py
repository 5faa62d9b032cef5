"""Half precision for all nodes but those that cannot bear it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from convtool.accuracy.emulate import emulated
from convtool.accuracy.reference import Reference
from convtool.graph.cost import at_shapes, elements, flops
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import BFLOAT16, FLOAT16, Graph, Node
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.precision.casts import Narrower, candidates
from convtool.passes.precision.hazards import find_hazards
from convtool.passes.precision.ranges import Ranges, measure_ranges
from convtool.passes.precision.search import units_to_raise
from convtool.record import Check

MARGIN = 0.8  # a search aims below the tolerance, since the GPU rounds in other places
FLOPS_PER_ELEMENT = 100  # what a GPU computes in the time that it takes to move one value


@dataclass
class Reduced:
    graph: Graph
    precision: str
    kept: dict[str, str] = field(default_factory=dict)  # layer: why it has more precision
    check: Check | None = None
    approximations: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    details: dict = field(default_factory=dict)  # of quantization


def node_costs(graph: Graph, profile: Profile) -> dict[Node, float]:
    """Roughly proportional to each node's time at the opt shape."""
    twins = at_shapes(graph, corner(profile, "opt"))
    return {n: flops(t) + FLOPS_PER_ELEMENT * (elements(t.output) + 1) for n, t in twins.items()}


class MixedPrecision:
    def __init__(self, graph: Graph, precision: str, reference: Reference) -> None:
        self.graph, self.precision, self.reference = graph, precision, reference
        half = BFLOAT16 if precision == "bf16" else FLOAT16
        ranges = measure_ranges(graph, reference.inputs) if half == FLOAT16 else Ranges()
        self.kept = find_hazards(graph, half, ranges)
        self.narrow = Narrower(graph, half, self.kept)

    def _free_nodes(self) -> list[Node]:
        return [node for node in candidates(self.graph) if node not in self.kept]

    def result(self, tolerance: float | None) -> Reduced:
        """The graph as it stands, checked unless `tolerance` is None."""
        twins: dict = {}
        graph = self.narrow(self._free_nodes(), twins)
        kept = {node: self.kept[node] for node in candidates(self.graph) if node in self.kept}
        for node, reason in kept.items():
            twins[node].notes["fp32"] = reason
        check = (
            None if tolerance is None else self.reference.check(graph, self.precision, tolerance)
        )
        return Reduced(graph, self.precision, {n.name: why for n, why in kept.items()}, check)

    def fit(self, profile: Profile, tolerance: float) -> Reduced:
        """Moves nodes back to fp32 until the error is within tolerance, or none is left."""
        costs = node_costs(self.graph, profile)
        cases = self.reference.cases
        hard: list[int] = []  # searching on the worst cases alone is many times quicker

        def errors(narrow: Sequence[Node], indices: Sequence[int]) -> list[float]:
            run = emulated(self.narrow(narrow))
            try:
                return [max(self.reference.errors(cases[i], run(cases[i].inputs))) for i in indices]
            except CannotRunError:  # an index that rounding pushed out of range
                return [float("inf")] * len(indices)

        while free := self._free_nodes():
            found = errors(free, range(len(cases)))
            if max(found) <= tolerance:
                break
            hard.append(found.index(max(found)))
            blamed = units_to_raise(
                {node: costs[node] for node in free},
                lambda narrow: max(errors(narrow, hard)),
                tolerance * MARGIN,
            )
            self.kept.update(dict.fromkeys(blamed, f"in {self.precision} it adds too much error"))
        return self.result(tolerance)
