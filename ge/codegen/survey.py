"""What fusion knows of each value before it starts: what it costs to compute again, and what it is made from."""

from __future__ import annotations

import math

from ge.codegen import elementwise
from ge.codegen.elements import owner_of
from ge.codegen.loops import nominal
from ge.graph.ir import Graph, Value
from ge.ops import primitives as p
from ge.ops.primitives import MOVES

PRODUCTS = ("matmul", "attend")
CHECKS = ("check", "verify")
ALWAYS_STORED = frozenset({"Data", "Const", "concat", "scatter", *CHECKS, "cumulate", "argsort", "reduce_chunks"})

_MAX_SEARCHED = 384  # values


def anchors(value: Value) -> frozenset[Value]:
    """The nearest products and reductions that `value` is computed from."""
    seen, pending = {value}, [value]
    while pending and len(seen) < _MAX_SEARCHED:
        node = pending.pop().node
        if node.type in MOVES or p.is_elementwise(node.type):
            pending += (fresh := [operand for operand in dict.fromkeys(node.inputs) if operand not in seen])
            seen.update(fresh)
    return frozenset(item for item in seen if item.node.type in ("reduce", *PRODUCTS)).union(pending)


def recomputation_costs(graph: Graph) -> dict[Value, float]:
    """The cost of computing an element from values that are stored in any case."""
    costs: dict[Value, float] = {}
    for node in graph.nodes:
        if node.type in ALWAYS_STORED | p.OPAQUE or node.type == "iota":
            cost: float = 0 if node.type == "Const" and node.outputs[0].type.size == 1 else 1
        elif node.type in MOVES or p.is_elementwise(node.type):
            cost = sum(costs[value] for value in node.inputs) + (
                0 if node.type in MOVES else elementwise.cost(node.type)
            )
        else:
            cost = math.inf
        costs.update(dict.fromkeys(node.outputs, cost))
    return costs


def footprints(graph: Graph) -> dict[Value, int]:
    """The size of the largest stored value that each is recomputed from."""
    sizes: dict[Value, int] = {}
    for node in graph.nodes:
        is_recomputed = node.type in ("iota", *MOVES) or p.is_elementwise(node.type)
        for value in node.outputs:
            sizes[value] = (
                max(map(sizes.__getitem__, node.inputs), default=1) if is_recomputed else nominal(value.type.size)
            )
    return sizes


def pinned(graph: Graph) -> set[Value]:
    """The values that need a buffer of their own."""
    whole = [node for node in graph.nodes if node.type in {"Data", "Const", "scatter", *p.OPAQUE}]
    return set(map(owner_of, [*graph.outputs, *(value for node in whole for value in (*node.inputs, *node.outputs))]))
