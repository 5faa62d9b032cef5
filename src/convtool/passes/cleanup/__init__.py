"""Rewrites that only remove work: constants, no-ops, duplicates and chains."""

from convtool.passes.cleanup import chains, constants, duplicates, no_ops

RULES = [*no_ops.RULES, *constants.RULES, *chains.RULES, *duplicates.RULES]
