"""Simplifying what loops do to single elements: stores that are read back, and branches that only choose a number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ge.graph import CONST, DATA, Graph, Node, Trait, Value, dims
from ge.graph.dtypes import I64
from ge.graph.index_maps import AXIS
from ge.graph.ir import map_operands
from ge.ops.core import Tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.core.scope import Site
from ge.ops.flow.assertions import verify
from ge.ops.flow.control import case, repeat
from ge.passes.engine import Match, Pattern, Rule, rule

_MOST_NODES = 40  # of a branch that is computed whether it is taken or not


def _is_plain_store(node: Node) -> bool:
    return node.op is p.scatter and len(node.inputs) == 2 and node.attrs["combine"] is None


@rule(Pattern(p.view, Pattern(p.scatter)))
def forward_store(match: Match) -> Tensor | None:
    """Read what has just been stored from where it came, if that is a register or lies closer together."""
    store, index, shape = match.node.inputs[0].node, match.node.attrs["index"], match.type.shape
    if not _is_plain_store(store) or (store.attrs["index"], store.inputs[1].type.shape) != (index, shape):
        return None
    is_in_rows = shape and dims.stride(index[-1], AXIS[len(shape) - 1]) == 1
    return None if is_in_rows else Tensor(match.scope, store.inputs[1])


RULES = (forward_store,)


def _is_cheap(branch: Graph) -> bool:
    """Whether it only computes scalars, and stores at most one in each array that it returns."""
    read = {value for node in branch.nodes for value in node.inputs}

    def suits(node: Node) -> bool:
        if node.op is p.scatter:
            base, update, *_ = node.inputs
            return (
                _is_plain_store(node) and base.node.op is DATA and update.type.size == 1 and node.outputs[0] not in read
            )
        is_safe = node.has(Trait.ELEMENTWISE | Trait.MOVES_DATA) or node.op in (p.iota, verify)
        return node.has(Trait.SOURCE) or (is_safe and node.outputs[0].type.size == 1)

    return sum(not node.has(Trait.SOURCE) for node in branch.nodes) <= _MOST_NODES and all(map(suits, branch.nodes))


def _array_position(branch: Graph, output: Value) -> int | None:
    base = output.node.inputs[0] if output.node.op is p.scatter else output
    return branch.inputs.index(base) if base.node.op is DATA else None


def _speculated(match: Match, branch: Graph, is_taken: Tensor) -> dict[Value, Tensor]:
    """The values of a cheap branch, but for its stores, computed in the scope around it."""
    scope, outer = match.scope, match.scope.site
    values = dict(zip(branch.inputs, match.node.inputs[1:], strict=True))
    for node in branch.nodes:
        scope.site = Site(node.name, node.source)
        if node.op is CONST:
            values[node.outputs[0]] = scope.add_constant(node.attrs["value"])
        elif node.op not in (DATA, p.scatter):
            operands = map_operands(values.__getitem__, node.operands)
            if node.op is verify:
                operands = (p.select(is_taken, Tensor(scope, operands[0]), 1).value,)
            (values[node.outputs[0]],) = op_of(node).bind(scope, operands, node.attrs)
    scope.site = outer
    return {old: Tensor(scope, new) for old, new in values.items()}


def _as_selection(match: Match) -> list[Tensor] | None:
    branches: Sequence[Graph] = match.node.attrs["branches"]
    if len(branches) != 2 or not all(map(_is_cheap, branches)):
        return None
    pairs = list(zip(branches[0].outputs, branches[1].outputs, strict=True))
    homes = [set(map(_array_position, branches, pair)) for pair in pairs]
    are_arrays = [pair[0].type.size != 1 or any(y.node.op is p.scatter for y in pair) for pair in pairs]
    if any(is_array and (len(home) > 1 or None in home) for home, is_array in zip(homes, are_arrays, strict=True)):
        return None
    selector = match.inputs[0].value
    is_cast = (
        selector.node.op is p.cast and selector.node.inputs[0].type.dtype.kind == "b" and selector.type.dtype == I64
    )
    is_first = p.invert(Tensor(match.scope, selector.node.inputs[0])) if is_cast else p.eq(match.inputs[0], 0)
    taken = is_first, p.invert(is_first)
    values = _speculated(match, branches[0], taken[0]) | _speculated(match, branches[1], taken[1])

    def stored(array: Tensor, pair: Sequence[Value]) -> Tensor:
        stores = [(y.node, flag) for y, flag in zip(pair, taken, strict=True) if y.node.op is p.scatter]
        places = {(node.attrs["index"], node.inputs[1].type.shape) for node, _ in stores}
        if len(places) < len(stores):
            update = p.select(is_first, *(values[node.inputs[1]] for node, _ in stores))
            return p.scatter(array, update, [], **stores[0][0].attrs)
        for node, flag in stores:
            update = values[node.inputs[1]]
            old = p.view(array, shape=update.dims, index=node.attrs["index"])
            array = p.scatter(array, p.select(flag, update, old), [], **node.attrs)
        return array

    return [
        stored(match.inputs[1 + min(home)], pair) if is_array else p.select(is_first, *map(values.get, pair))  # type: ignore[operator, type-var]
        for pair, home, is_array in zip(pairs, homes, are_arrays, strict=True)
    ]


def _branchings(graph: Graph, is_counted: bool) -> Iterator[Node]:
    for node in graph.nodes:
        if node.op is case and is_counted:
            yield node
        for subgraph in node.subgraphs():
            yield from _branchings(
                subgraph, is_counted if node.op is case else node.op is repeat and not node.attrs["stops"]
            )


def if_conversion(graph: Graph) -> list[Rule]:
    """The rule that turns the small branchings of counted loops into selections, so that those loops can use vectors.

    In a loop that may stop, the test of that would lengthen every step.
    """
    names = {node.name for node in _branchings(graph, is_counted=False)}

    @rule(Pattern(case))
    def select_instead(match: Match) -> list[Tensor] | None:
        return _as_selection(match) if match.node.name in names else None

    return [select_instead] if names else []
