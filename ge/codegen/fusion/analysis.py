"""What fusion knows of each value before it starts: what it costs to compute again, and what it is made from."""

from __future__ import annotations

import math

from ge.codegen.fusion.elements import owner_of
from ge.codegen.maths import elementwise
from ge.graph import CONST, Graph, Node, Trait, Value
from ge.graph.dims import nominal
from ge.graph.dtypes import BYTES
from ge.graph.ir import origin
from ge.ops.core import primitives as p
from ge.ops.flow.control import updated_operands

_MAX_SEARCHED = 384  # values
_POINTWISE = Trait.MOVES_DATA | Trait.ELEMENTWISE  # each element comes from one of each operand
_STORED = Trait.SOURCE | Trait.CHECKS | Trait.SCAN


def is_always_stored(node: Node) -> bool:
    return node.has(_STORED) or node.op in (p.concat, p.scatter, p.reduce_chunks)


def is_fold(node: Node) -> bool:
    """Whether each element of its result takes a loop to compute: it is a reduction or a product."""
    return node.op is p.reduce or node.has(Trait.PRODUCT)


def anchors(value: Value) -> frozenset[Value]:
    """The nearest products and reductions that `value` is computed from."""
    seen, pending = {value}, [value]
    while pending and len(seen) < _MAX_SEARCHED:
        node = pending.pop().node
        if node.has(_POINTWISE):
            pending += (fresh := [operand for operand in dict.fromkeys(node.inputs) if operand not in seen])
            seen.update(fresh)
    return frozenset(item for item in seen if is_fold(item.node)).union(pending)


def recomputation_costs(graph: Graph) -> dict[Value, float]:
    """The cost of computing an element from values that are stored in any case, as a product's factors are."""
    costs: dict[Value, float] = {}
    factors = {origin(value) for node in graph.nodes if node.op is p.matmul for value in node.inputs}
    for node in graph.nodes:
        if is_always_stored(node) or node.has(Trait.OPAQUE) or node.op is p.iota:
            cost: float = 0 if node.op is CONST and node.outputs[0].type.size == 1 else 1
        elif node.op is p.cast and node.inputs[0].type.dtype in BYTES:
            cost = 1 + min(costs[node.inputs[0]], 1)  # costly bytes are stored, rather than what they are widened to
        elif node.has(_POINTWISE):
            own = elementwise.cost(node.type) if node.has(Trait.ELEMENTWISE) else 0
            cost = own + sum(min(costs[value], 1) if value in factors else costs[value] for value in node.inputs)
        else:
            cost = math.inf
        costs.update(dict.fromkeys(node.outputs, cost))
    return costs


def footprints(graph: Graph) -> dict[Value, int]:
    """The size of the largest stored value that each is recomputed from."""
    sizes: dict[Value, int] = {}
    for node in graph.nodes:
        is_recomputed = node.op is p.iota or node.has(_POINTWISE)
        for value in node.outputs:
            sizes[value] = (
                max(map(sizes.__getitem__, node.inputs), default=1) if is_recomputed else nominal(value.type.size)
            )
    return sizes


def pinned(graph: Graph) -> set[Value]:
    """The values that need a buffer of their own."""
    whole = [node for node in graph.nodes if node.has(Trait.SOURCE | Trait.OPAQUE) or node.op is p.scatter]
    return set(map(owner_of, [*graph.outputs, *(value for node in whole for value in (*node.inputs, *node.outputs))]))


def deadlines(graph: Graph) -> dict[Value, int]:
    """For a value that is recomputed from an array which is later updated in place: the position of that update.

    To compute the value after that would take a copy of the whole array.
    """
    last_readers = {owner_of(value): turn for turn, node in enumerate(graph.nodes) for value in node.inputs}
    updates = {
        owner_of(value): turn
        for turn, node in enumerate(graph.nodes)
        for value in updated_operands(node).values()
        if last_readers[owner_of(value)] == turn
    }
    found: dict[Value, int] = {}
    for turn, node in enumerate(graph.nodes) if updates else ():
        if not is_always_stored(node) and not node.has(Trait.OPAQUE):
            turns = (table.get(value, 0) for value in node.inputs for table in (updates, found))
            if later := [other for other in turns if other > turn]:
                found[node.outputs[0]] = min(later)
    return found
