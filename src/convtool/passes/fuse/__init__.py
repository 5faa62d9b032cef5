"""Recognising spelled-out operators, folding constants into weights, and forming fused nodes."""

from convtool.passes.fuse import folding, gated, groups, norms, padding, rectifiers

RECOGNISE = [*rectifiers.RULES, *gated.RULES, *norms.RULES]
FOLD = [*padding.RULES, norms.fold_into_norm, *folding.RULES]
GROUP = groups.RULES
