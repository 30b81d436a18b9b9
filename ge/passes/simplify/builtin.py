"""The built-in passes over primitives, as one sweep of the rewrite engine."""

from __future__ import annotations

from ge.graph import Graph
from ge.passes.engine import Rule, rewrite
from ge.passes.simplify import algebra, folding, layout, ranges, subgraphs, updates, views


def simplify(graph: Graph, *more: Rule) -> Graph:
    # Duplicates come last, so that only a node in its final form is remembered.
    rules = (*algebra.RULES, *views.RULES, *layout.RULES, *subgraphs.RULES, *updates.RULES, *ranges.RULES, *more)
    return rewrite(graph, (folding.fold_constants, *rules, *updates.if_conversion(graph), folding.merge_duplicates))
