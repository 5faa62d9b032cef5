"""Half precision for all nodes but those that cannot bear it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convtool.accuracy.emulate import emulated
from convtool.accuracy.reference import Reference
from convtool.accuracy.samples import Sample
from convtool.graph.composite import label
from convtool.graph.cost import at_shapes, elements, flops
from convtool.graph.execute import CannotRunError
from convtool.graph.ir import BFLOAT16, FLOAT16, Graph, Node
from convtool.graph.profile import corner
from convtool.options import Profile
from convtool.passes.precision.casts import Narrower, candidates
from convtool.passes.precision.gpu_rounding import as_on_gpu
from convtool.passes.precision.hazards import find_hazards, has_weights
from convtool.passes.precision.ranges import Ranges, measure_ranges
from convtool.passes.precision.search import MOST_SPLITS, units_to_cut, units_to_raise
from convtool.record import Check

MARGIN = 0.8  # a search aims below the tolerance, since the GPU rounds in other places
ESTIMATE_MARGIN = 0.4  # and far below, if no GPU will confirm the estimate
TF32_SHARE = 0.5  # of the tolerance, in a model that a GPU has refused once
SEARCH_EFFORT = 1.5e12  # in node costs: a heavy model gets a coarser search
FEWEST_SPLITS = 5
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


@dataclass(frozen=True)
class Aim:
    """How near to the reference a graph must come."""

    tolerance: float
    # Whether the engine will be checked on a GPU. If not, the check allows for the GPU's sums; that
    # is an estimate, which keeps more layers in fp32 than a measurement would.
    measured_later: bool = False
    remaining: float = 1  # the share of the present error that may remain, after a GPU refused it


class MixedPrecision:
    def __init__(self, graph: Graph, precision: str, samples: Sequence[Sample]) -> None:
        self.graph, self.precision = graph, precision
        half = BFLOAT16 if precision == "bf16" else FLOAT16
        ranges = measure_ranges(graph, samples) if half == FLOAT16 and samples else Ranges()
        self.kept = find_hazards(graph, half, ranges)
        self.narrow = Narrower(graph, half, self.kept)
        self._too_coarse = f"in {precision} it adds too much error"

    def keep_like(self, other: Reduced) -> None:
        """Keeps in fp32 what `other`, another spelling of this graph, was measured to need."""
        # A hazard's nodes are known exactly, while an origin may be that of a whole attention.
        found = set(self.kept.values())
        notes = {n.origin[-1]: n.notes.get("fp32") for n in other.graph.nodes if "fp32" in n.notes}
        for node in candidates(self.graph):
            if (reason := notes.get(node.origin[-1])) and reason not in found:
                self.kept.setdefault(node, reason)

    def _free_nodes(self) -> list[Node]:
        return [node for node in candidates(self.graph) if node not in self.kept]

    def graph_as_it_stands(self) -> Graph:
        twins: dict = {}
        graph = self.narrow(self._free_nodes(), twins)
        for node in candidates(self.graph):
            if node in self.kept:
                twins[node].notes["fp32"] = self.kept[node]
        return graph

    def result(self, reference: Reference, aim: Aim | None) -> Reduced:
        """Checked, unless `aim` is None."""
        graph = self.graph_as_it_stands()
        namesakes = Counter(node.name for node in graph.nodes)
        kept = {
            node.name if namesakes[node.name] == 1 else f"{node.name}/{label(node)}": reason
            for node in graph.nodes
            if (reason := node.notes.get("fp32"))
        }
        result = Reduced(graph, self.precision, kept)
        if aim is None:
            return result

        def check(tf32: bool) -> Check:
            rounded = as_on_gpu(graph, not aim.measured_later, tf32)
            return reference.check(rounded, self.precision, aim.tolerance)

        # TF32 has fp16's digits, so it can undo what a layer gains from staying in fp32.
        at_risk = any(has_weights(n) and why == self._too_coarse for n, why in self.kept.items())
        is_off = at_risk and aim.remaining < 1 and not self._bears_tf32(reference, aim)
        result.check = check(tf32=at_risk and not is_off)
        if at_risk and not is_off and not result.check.passed:
            result.check, is_off = check(tf32=False), True
        if is_off:
            result.bears_tf32 = False
            result.notes.append("TF32 is off, since the fp32 layers need all their digits.")
        return result

    def _bears_tf32(self, reference: Reference, aim: Aim) -> bool:
        rounded = as_on_gpu(self.graph, tf32=True)
        return reference.check(rounded, "TF32", aim.tolerance * TF32_SHARE).passed

    def fit(self, reference: Reference, profile: Profile, aim: Aim) -> Reduced:
        """Moves nodes back to fp32 until the error is as aimed at, or none is left."""
        costs, everywhere = node_costs(self.graph, profile), range(len(reference.cases))
        effort = int(SEARCH_EFFORT / (sum(costs.values()) + 1))
        splits = min(max(effort, FEWEST_SPLITS), MOST_SPLITS)

        def raise_blamed(search: Callable, half_sums: bool, cases: list[int], goal: float) -> None:
            blamed = search(
                {node: costs[node] for node in self._free_nodes()},
                lambda narrow: max(self._errors(reference, narrow, cases, half_sums)),
                goal,
                splits,
            )
            self.kept.update(dict.fromkeys(blamed, self._too_coarse))

        def errors(half_sums: bool) -> list[float]:
            return self._errors(reference, self._free_nodes(), everywhere, half_sums)

        # Searching on the worst cases alone is many times quicker.
        if self._free_nodes() and (aim.remaining < 1 or not aim.measured_later):
            worst = max(found := errors(half_sums=True), default=0)
            is_estimate_over = not aim.measured_later and aim.tolerance < worst < math.inf
            share = aim.tolerance * ESTIMATE_MARGIN / worst if is_estimate_over else aim.remaining
            if found and share < 1:
                raise_blamed(units_to_cut, True, [found.index(worst)], share)
        hard: list[int] = []
        while self._free_nodes() and len(hard) < len(everywhere):
            if max(found := errors(not aim.measured_later)) <= aim.tolerance:
                break
            hard.append(found.index(max(found)))
            raise_blamed(units_to_raise, not aim.measured_later, hard, aim.tolerance * MARGIN)
        return self.result(reference, aim)

    def _errors(
        self, reference: Reference, narrow: Sequence[Node], indices: Sequence[int], half_sums: bool
    ) -> list[float]:
        run = emulated(as_on_gpu(self.narrow(narrow), half_sums))
        cases = [reference.cases[index] for index in indices]
        try:
            return [max(reference.errors(case, run(case.inputs))) for case in cases]
        except CannotRunError:  # an index that rounding pushed out of range
            return [math.inf] * len(cases)
