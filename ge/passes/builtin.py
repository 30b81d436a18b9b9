"""The built-in passes over primitives, as one sweep of the rewrite engine."""

from __future__ import annotations

from ge.graph.ir import Graph
from ge.passes import algebra, folding, layout, views
from ge.passes.engine import Rule, rewrite


def simplify(graph: Graph, *more: Rule) -> Graph:
    # Duplicates come last, so that only a node in its final form is remembered.
    rules = (folding.fold_constants, *algebra.RULES, *views.RULES, *layout.RULES, *more, folding.merge_duplicates)
    return rewrite(graph, rules)
