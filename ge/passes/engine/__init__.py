"""The matcher and the rewrite engine, on which the other passes are built."""

# The names that a rule is written with, for other rooms to import from here.
# ruff: noqa: F401
from ge.passes.engine.matching import Pattern
from ge.passes.engine.rewriting import Match, Rule, rewrite, rule
