"""The order in which rules run, and which of them are on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from convtool.graph.ir import Graph
from convtool.passes import cleanup, fuse, lower, speed
from convtool.passes.cleanup.duplicates import share_weights
from convtool.passes.driver import rewrite
from convtool.passes.precision import masks
from convtool.passes.rule import Rule, Target

Stages = Sequence[Sequence[Rule]]

# Each stage runs until nothing changes.
SIMPLIFY: Stages = [
    [*cleanup.RULES, *lower.EXPAND],
    # Before folding, which would move the constants that these patterns look for.
    fuse.RECOGNISE,
    [*cleanup.RULES, *fuse.FOLD],
    [*cleanup.RULES, *fuse.FOLD, *speed.RULES],
]
APPROXIMATE: Stages = [[*cleanup.RULES, *masks.RULES, *speed.APPROXIMATIONS]]
FINISH: Stages = [
    [*cleanup.RULES, *lower.EXPAND, *lower.RULES],
    # Last, because other rules do not look inside a fused node.
    fuse.GROUP,
]
ALL_RULES = {r.name: r for stage in (*SIMPLIFY, *APPROXIMATE, *FINISH) for r in stage}


@dataclass
class Schedule:
    target: Target
    choices: Mapping[str, bool] = field(default_factory=dict)  # by rule name; overrides the default

    def is_on(self, rule: Rule) -> bool:
        by_default = rule.wins_on is None or self.target.runtime in rule.wins_on
        return rule.required or self.choices.get(rule.name, by_default)

    def without(self, *names: str) -> "Schedule":
        return Schedule(self.target, {**self.choices, **dict.fromkeys(names, False)})

    def run(self, graph: Graph, stages: Stages) -> tuple[Graph, Counter[str]]:
        """A rewritten copy of the graph, and how often each rule applied."""
        graph = graph.clone()
        counts: Counter[str] = Counter()
        for stage in stages:
            counts += rewrite(graph, filter(self.is_on, stage), self.target)
        if stages is FINISH:
            share_weights(graph)
        return graph, counts
