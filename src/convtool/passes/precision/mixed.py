"""Half precision for all nodes but those that cannot bear it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from convtool.accuracy.emulate import emulated
from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Sample
from convtool.graph.cost import at_shapes, elements, flops
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import BFLOAT16, FLOAT16, Graph, Node
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.precision.casts import Narrower, candidates
from convtool.passes.precision.hazards import find_hazards, has_weights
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
    bears_tf32: bool = True


def node_costs(graph: Graph, profile: Profile) -> dict[Node, float]:
    """Roughly proportional to each node's time at the opt shape."""
    twins = at_shapes(graph, corner(profile, "opt"))
    return {n: flops(t) + FLOPS_PER_ELEMENT * (elements(t.output) + 1) for n, t in twins.items()}


class MixedPrecision:
    def __init__(self, graph: Graph, precision: str, samples: Sequence[Sample]) -> None:
        self.graph, self.precision = graph, precision
        half = BFLOAT16 if precision == "bf16" else FLOAT16
        ranges = measure_ranges(graph, samples) if half == FLOAT16 and samples else Ranges()
        self.kept = find_hazards(graph, half, ranges)
        self.narrow = Narrower(graph, half, self.kept)
        self._blamed: list[Node] = []

    def _free_nodes(self) -> list[Node]:
        return [node for node in candidates(self.graph) if node not in self.kept]

    def graph_as_it_stands(self) -> Graph:
        twins: dict = {}
        graph = self.narrow(self._free_nodes(), twins)
        for node in candidates(self.graph):
            if node in self.kept:
                twins[node].notes["fp32"] = self.kept[node]
        return graph

    def result(self, reference: Reference, tolerance: float | None) -> Reduced:
        """Checked, unless `tolerance` is None."""
        graph = self.graph_as_it_stands()
        kept = {node.name: node.notes["fp32"] for node in graph.nodes if "fp32" in node.notes}
        check = None if tolerance is None else reference.check(graph, self.precision, tolerance)
        result = Reduced(graph, self.precision, kept, check)
        if self.precision == "fp16" and any(map(has_weights, self._blamed)):
            result.bears_tf32 = False
            result.notes.append("TF32 is off, since it would round the fp32 layers as fp16 does.")
        return result

    def fit(self, reference: Reference, profile: Profile, tolerance: float) -> Reduced:
        """Moves nodes back to fp32 until the error is within tolerance, or none is left."""
        costs = node_costs(self.graph, profile)
        cases = reference.cases
        hard: list[int] = []  # searching on the worst cases alone is many times quicker

        def errors(narrow: Sequence[Node], indices: Sequence[int]) -> list[float]:
            run = emulated(self.narrow(narrow))
            try:
                return [max(reference.errors(cases[i], run(cases[i].inputs))) for i in indices]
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
            self._blamed += blamed
            self.kept.update(dict.fromkeys(blamed, f"in {self.precision} it adds too much error"))
        return self.result(reference, tolerance)
