"""Recognising spelled-out operators, folding constants into weights, and forming fused nodes."""

from convtool.passes.rule import Rule

RECOGNISE: list[Rule] = []
FOLD: list[Rule] = []
GROUP: list[Rule] = []
