"""Leaving out the rows that nothing reads, as where a classifier takes one token of a transformer's last layer.

Fusion does as much for elementwise ops and reductions, but a product is computed whole. So the choice of one position
moves back through all that has no other use, as far as that keeps its positions along the axis apart.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ge.graph import Dim, Graph, Node, Trait, Value, dims
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.core import Tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.core.scope import Site
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.simplify.builtin import simplify

Axes = Sequence[int | None]  # for each operand, the axis of which one position is wanted, or None for all of it


def _operand_axes(node: Node, axis: int) -> Axes | None:
    """What one position along `axis` of the result needs of the operands, unless that cannot be told."""
    if node.has(Trait.CHECKS | Trait.ASSERTS):
        return None
    if node.has(Trait.ELEMENTWISE):
        return [axis if value.type.shape else None for value in node.inputs]
    if node.op not in (p.matmul, p.reduce, p.reshape, p.view):
        return None
    before, shape = node.inputs[0].type.shape, node.outputs[0].type.shape
    if node.op is p.matmul:
        return None if axis == len(shape) - 1 else [axis, axis if axis < len(shape) - 2 else None]
    if node.op is p.reduce:
        return [[k for k in range(len(before)) if k not in node.attrs["axes"]][axis]]
    alike = [k for k, size in enumerate(before) if size == shape[axis]]
    if node.op is p.reshape:
        return next(([k] for k in alike if dims.product(before[:k]) == dims.product(shape[:axis])), None)
    users = [k for k, at in enumerate(node.attrs["index"]) if AXIS[axis] in dims.symbols(at)]
    is_plain = len(users) == 1 and users[0] in alike and node.attrs["index"][users[0]] == AXIS[axis]
    return users if is_plain else None if users else [None]


def _narrowable(source: Value, axis: int, uses: Mapping[Value, int]) -> list[tuple[Value, int, Axes]]:
    """The values of which one position is enough if it is of `source`, each with its axis. Users come first."""
    found, wanted = [], defaultdict[Value, list[int | None]](list)
    pending: list[tuple[Value, int | None]] = [(source, axis)]
    while pending:
        value, along = pending.pop()
        wanted[value].append(along)
        is_settled = len(wanted[value]) == uses[value] and len(set(wanted[value])) == 1
        if is_settled and along is not None and (axes := _operand_axes(value.node, along)):
            found.append((value, along, axes))
            pending += zip(value.node.inputs, axes, strict=True)
    return found


def _choice(node: Node, uses: Mapping[Value, int]) -> tuple[int, list[tuple[Value, int, Axes]]] | None:
    """The axis of which a view or a gather takes one position, and what that narrows, if that has a product."""
    source, *lookups = node.inputs
    for axis, at in enumerate(node.attrs["index"] if not any(value.type.shape for value in lookups) else ()):
        if source.type.shape[axis] != 1 and dims.symbols(at).isdisjoint(AXIS):
            values = _narrowable(source, axis, uses)
            if any(value.node.op is p.matmul for value, _, _ in values):
                return axis, values
    return None


@rule(Pattern(p.view), Pattern(p.gather))
def choose_first(match: Match) -> Tensor | None:
    if not (choice := _choice(match.node, match.uses)):
        return None
    (chosen, values), index, (_, *lookups) = choice, match.node.attrs["index"], match.inputs
    narrowed: dict[Value, Tensor] = {}

    def taken(x: Tensor, shape: Sequence[Dim], at: Sequence[Dim]) -> Tensor:
        if dims.symbols(*at).isdisjoint(LOOKUP):
            return p.remap(x, shape, at)
        return p.gather(x, lookups, shape=tuple(shape), index=tuple(at))

    def operand(value: Value, axis: int | None) -> Tensor:
        x = Tensor(match.scope, value)
        if axis is not None and value not in narrowed:
            return taken(x, p.replaced(x.dims, axis, 1), p.replaced(AXIS[: x.ndim], axis, index[chosen]))
        return x if axis is None else narrowed[value]

    for value, axis, axes in reversed(values):
        node, shape = value.node, p.replaced(value.type.shape, axis, 1)
        match.scope.site = Site(node.name, node.source)
        operands = list(map(operand, node.inputs, axes))
        if node.op is p.view:
            narrowed[value] = p.remap(operands[0], shape, node.attrs["index"])
        else:
            narrowed[value] = op_of(node)(*operands, **({"shape": shape} if node.op is p.reshape else node.attrs))
    match.scope.site = Site(match.node.name, match.node.source)
    return taken(narrowed[values[0][0]], match.type.shape, p.replaced(index, chosen, 0))


def apply(graph: Graph) -> Graph:
    """Narrow the products of a simplified graph of primitives. It is a sweep of its own, for exact counts of uses."""
    uses = Counter([*(value for node in graph.nodes for value in node.inputs), *graph.outputs])
    has_work = any(node.op in (p.view, p.gather) and _choice(node, uses) for node in graph.nodes)
    return simplify(rewrite(graph, [choose_first])) if has_work else graph
