"""Rewrites that change the algebra, which TensorRT never does."""

from convtool.passes.rule import Rule

RULES: list[Rule] = []
APPROXIMATIONS: list[Rule] = []
