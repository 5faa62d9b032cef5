"""Rewriting what the runtime does not take into what it does."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from convtool.errors import Obstacle
from convtool.graph.ir import Graph
from convtool.options import Options
from convtool.passes import cleanup
from convtool.passes.driver import rewrite
from convtool.passes.lower import (
    algebra,
    bits,
    changes,
    classical,
    contrib,
    control,
    corrections,
    diagnosis,
    elementary,
    fourier,
    functions,
    interface,
    loop_states,
    nms,
    padding,
    pooling,
    quantized,
    ranks,
    recurrences,
    resize,
    sampling,
    scatter,
    selection,
    sequences,
    short_sums,
    types,
    weight_scales,
)
from convtool.passes.lower.support import refusal
from convtool.passes.rule import Replacement, Rule, Site, Target

# With the first clean-up, so that shapes are inferred through the results and fusion sees them.
EXPAND: list[Rule] = [
    *control.RULES,
    *sequences.RULES,
    *contrib.RULES,
    algebra.eliminate_for_inverse,
    *classical.RULES,
    *selection.EXPAND,
    *nms.RULES,
    # These two read a narrow type's width, so they come before widening.
    *quantized.RULES,
    *bits.TYPED,
    *types.RULES,
    *elementary.RULES,
    *recurrences.RULES,
    *functions.RULES,
]
# Last, when no other rewrite can make them needless any more.
RULES: list[Rule] = [
    *algebra.RULES,
    *bits.RULES,
    *corrections.RULES,
    *fourier.RULES,
    *loop_states.RULES,
    *pooling.RULES,
    *resize.RULES,
    *sampling.RULES,
    *scatter.RULES,
    *selection.RULES,
    *short_sums.RULES,
    *ranks.RULES,
    weight_scales.split_weight_scales,
]


def adapt(graph: Graph, options: Options) -> list[str]:
    """Applies the options that change what the model computes. Returns notes for the summary."""
    notes = changes.state_window_coefficients(graph)
    notes += changes.pin(graph, options.pin) if options.pin else []
    notes += changes.cut(graph, options.outputs) if options.outputs else []
    notes += changes.leave_training_mode(graph)
    notes += interface.cast_inputs(graph) if options.allow_io_cast else []
    notes += [] if options.pad_nms is None else padding.pad_nms(graph, options.pad_nms)
    return notes


def adapt_interface(graph: Graph, target: Target) -> list[str]:
    """Makes the upgraded graph's inputs and outputs fit an engine. Returns notes."""
    notes = interface.fit_outputs(graph, target.options.allow_io_cast)
    return notes + quantized.describe_emulation(graph)


def obstacles(graph: Graph, target: Target) -> list[Obstacle]:
    """The nodes that the runtime still refuses."""
    found = diagnosis.find_obstacles(graph, target, EXPAND + RULES)
    return list(dict.fromkeys(obstacle for obstacle, _ in found))


@dataclass(frozen=True)
class Standing:
    status: Literal["native", "lowered", "unsupported"] = "native"
    detail: str = ""


def standings(graph: Graph, target: Target) -> dict[str, Standing]:
    """What becomes of each layer of an upgraded graph, by the names in its nodes' origins.

    Layers that are not listed are native. The graph is rewritten in place.
    """
    refused = [name for node in graph.walk() if refusal(node, target) for name in node.origin]
    found: dict[str, Standing] = {}

    def watched(rule: Rule) -> Rule:
        def apply(g: Site, *captures: Any) -> Replacement:
            if (result := rule.function(g, *captures)) is not None:
                for name in g.origin:
                    found.setdefault(name, Standing("lowered", rule.summary))
            return result

        return replace(rule, function=apply)

    for stage in (EXPAND, EXPAND + RULES):
        rewrite(graph, [*cleanup.RULES, *map(watched, stage)], target)
    for obstacle, node in diagnosis.find_obstacles(graph, target, EXPAND + RULES):
        standing = Standing("unsupported", f"{obstacle.reason}; way out: {obstacle.way_out}")
        found.update(dict.fromkeys(node.origin if node else (), standing))
    return dict.fromkeys(refused, Standing("lowered", "clean-up makes it fit")) | found
