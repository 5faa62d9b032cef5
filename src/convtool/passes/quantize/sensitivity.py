"""Which layers must leave 8 bits for the error to fit."""

import math
from collections.abc import Sequence

from convtool.accuracy.emulate import emulated
from convtool.accuracy.reference import Reference
from convtool.graph.execute import CannotRunError
from convtool.options import Profile
from convtool.passes.precision.mixed import MARGIN, node_costs
from convtool.passes.precision.search import units_to_raise
from convtool.passes.quantize.layers import Layer
from convtool.passes.quantize.placement import Quantizer

# On a GPU, other values round up and down, so the error there is a new draw of the same noise.
ACCEPTED = 0.9  # of the tolerance
WRONG = 1e6  # stands for an infinite error, which JSON cannot hold


def too_sensitive(
    quantizer: Quantizer,
    layers: Sequence[Layer],
    reference: Reference,
    profile: Profile,
    tolerance: float,
) -> dict[Layer, float]:
    """Each of these layers with the error that it makes alone, the worst first."""
    costs, cases = node_costs(quantizer.graph, profile), reference.cases
    known: dict[tuple[frozenset[Layer], int], float] = {}

    def errors(chosen: Sequence[Layer], indices: Sequence[int]) -> list[float]:
        key = frozenset(chosen)
        if missing := [index for index in indices if (key, index) not in known]:
            run = emulated(quantizer(chosen))
            for index in missing:
                try:
                    known[key, index] = max(
                        reference.errors(cases[index], run(cases[index].inputs))
                    )
                except CannotRunError:  # an index that rounding pushed out of range
                    known[key, index] = math.inf
        return [known[key, index] for index in indices]

    free = list(layers)
    hard: list[int] = []  # searching on the worst cases alone is many times quicker
    while free and max(found := errors(free, range(len(cases)))) > tolerance * ACCEPTED:
        hard.append(found.index(max(found)))
        blamed = units_to_raise(
            {layer: costs[layer.node] for layer in free},
            lambda chosen: max(errors(chosen, hard[-1:])),
            tolerance * MARGIN,
        )
        free = [layer for layer in free if layer not in blamed]
    alone = {
        layer: min(errors([layer], hard[:1])[0], WRONG) for layer in layers if layer not in free
    }
    return dict(sorted(alone.items(), key=lambda item: -item[1]))
