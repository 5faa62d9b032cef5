"""Rewrites that change the algebra, which TensorRT never does. Each is keyed on structure."""

from convtool.passes.speed import (
    approximations,
    attention,
    channels,
    channels_first,
    depthwise,
    long_sums,
    masks,
    merging,
    pooling,
    rows,
    squeeze_excite,
    stems,
    transposes,
    upsampling,
)

# Before attention, which gives a norm a bias again.
FOLD = [merging.fold_norm_into_weights]
# Less work, which folding can often take further.
SHRINK = [
    *masks.RULES,
    *attention.RULES,
    *merging.RULES,
    *squeeze_excite.EARLY,
    *upsampling.RULES,
    transposes.activate_before_moving,
]
# After attention, whose queries must still come straight from their norm.
PRUNE = rows.RULES
# The same work in a shape that suits the kernels.
RESHAPE = [*stems.RULES, *channels.RULES, attention.attend_sequence_first]
CANCEL = [*transposes.RULES, *channels_first.RULES]
# Last, since these hide layers from other rules, or would be undone by them.
RESPELL = [
    *squeeze_excite.LATE,
    transposes.activate_before_moving,
    merging.merge_siblings,
    *long_sums.RULES,
    *depthwise.RULES,
    *pooling.RULES,
]
APPROXIMATIONS = approximations.RULES
NAMES = frozenset(
    r.name for stage in (FOLD, SHRINK, PRUNE, RESHAPE, CANCEL, RESPELL) for r in stage
)
