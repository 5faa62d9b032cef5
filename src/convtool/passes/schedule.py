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
    [*cleanup.RULES, *fuse.FOLD, *speed.FOLD],
    [*cleanup.RULES, *fuse.FOLD, *speed.SHRINK],
    [*cleanup.RULES, *speed.PRUNE],
    [*cleanup.RULES, *speed.RESHAPE],
    [*cleanup.RULES, *speed.CANCEL],
    [*cleanup.RULES, *speed.RESPELL],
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
    # By rule name, in place of its default: 0 for off, 1 for on, or one of the rule's settings.
    choices: Mapping[str, int] = field(default_factory=dict)

    def choice(self, rule: Rule) -> int:
        target = self.target
        wins = (
            target.runtime in (rule.wins_on or ())
            and target.precision in ("fp16", "bf16")  # such kernels are what was measured
        )
        by_default = (rule.settings or [1])[0] if rule.wins_on is None or wins else 0
        return 1 if rule.required else self.choices.get(rule.name, by_default)

    def is_on(self, rule: Rule) -> bool:
        return bool(self.choice(rule))

    def with_choices(self, choices: Mapping[str, int]) -> "Schedule":
        return Schedule(self.target, {**self.choices, **choices})

    def without(self, *names: str) -> "Schedule":
        return self.with_choices(dict.fromkeys(names, 0))

    def run(self, graph: Graph, stages: Stages) -> tuple[Graph, Counter[str]]:
        """A rewritten copy of the graph, and how often each rule applied."""
        graph = graph.clone()
        counts: Counter[str] = Counter()
        for stage in stages:
            rules = [r.set_to(self.choice(r)) if r.settings else r for r in stage if self.is_on(r)]
            counts += rewrite(graph, rules, self.target)
        if stages is FINISH:
            share_weights(graph)
        return graph, counts
