"""Moving work into loops and branches: constants, to be folded and packed there, and what can then be fused."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from ge.graph import CONST, Graph, Node, Trait, Value, dims
from ge.graph.dtypes import BOOL
from ge.graph.index_maps import AXIS
from ge.graph.ir import map_subgraphs
from ge.ops.core import Tensor, as_tensor, op_of
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import call
from ge.ops.flow import control
from ge.ops.flow.assertions import asserts
from ge.ops.flow.control import case, loop, repeat
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.simplify.folding import is_constant

_MOST_REMADE = 32  # values, for one operand
_CHEAP = (p.lt, p.le, p.eq, p.ne, p.bit_and, p.bit_or, p.invert, p.add, p.sub, p.cast)


def _made_again(value: Value, given: Mapping[Value, Tensor] = {}) -> Tensor:
    node = value.node
    if value in given or node.op is CONST:
        return given[value] if value in given else as_tensor(node.attrs["value"])
    return op_of(node)(*(_made_again(x, given) for x in node.inputs), **node.attrs)


def _ingredients(value: Value) -> list[Value]:
    """What a subgraph should take in order to have `value`: itself, unless it is better made there.

    A constant is, to be folded and packed. So is a broadcast, or a mask that is compared together from such, which
    would else be stored in full.
    """
    if is_constant(value):
        return []
    found, pending, count = [], [value], 0
    while pending and (count := count + 1) <= _MOST_REMADE:
        node = (item := pending.pop()).node
        is_spread = node.op is p.view and len(dims.symbols(*node.attrs["index"]) & {*AXIS}) < _rank(value)
        if is_constant(item):
            continue
        if _rank(item) < _rank(value):
            found.append(item)
        elif is_spread or (node.has(Trait.ELEMENTWISE) and value.type.dtype == BOOL and node.op in _CHEAP):
            pending += node.inputs
        else:
            return [value]
    return [value] if pending else found


def _rank(value: Value) -> int:
    """How many of its axes are longer than 1."""
    return sum(size != 1 for size in value.type.shape)


@rule(Pattern(loop), Pattern(repeat), Pattern(case))
def sink_invariants(match: Match) -> Sequence[Tensor] | None:
    node = match.node
    selector, inputs = (match.inputs[:1], node.inputs[1:]) if node.op is case else ([], node.inputs)
    carried = inputs[: 0 if node.op is case else len(node.outputs)]
    invariants = inputs[len(carried) :]
    parts = [[] if is_constant(x) else [x] if node.op is case else _ingredients(x) for x in invariants]
    if parts == [[x] for x in invariants]:
        return None
    kept = list(dict.fromkeys(itertools.chain(*parts)))

    def with_invariants(graph: Graph) -> Callable[..., list[Tensor]]:
        def apply(*arguments: Tensor) -> list[Tensor]:
            first, end = len(carried), len(carried) + len(kept)
            given = dict(zip(kept, arguments[first:end], strict=True))
            return call(
                graph, *arguments[:first], *(_made_again(x, given) for x in invariants), *arguments[end:], sizes={}
            )

        return apply

    operands = [Tensor(match.scope, value) for value in (*carried, *kept)]
    return op_of(node)(*selector, operands, **map_subgraphs(with_invariants, node.attrs))


def _branching_under(node: Node) -> Value | None:
    """The only operand that is not a constant, if it is the only result of a branching."""
    result, *others = [value for value in node.inputs if not is_constant(value)] or node.inputs
    return result if not others and result.node.op is case and len(result.node.outputs) == 1 else None


@rule()
def sink_elementwise(match: Match) -> Tensor | None:
    """Move an op of a branching's only result and of constants, such as a bias or a clamp, into each branch."""
    node = match.node
    if not node.has(Trait.ELEMENTWISE) or not (result := _branching_under(node)):
        return None
    if match.is_shared(result) or asserts(case := result.node):
        return None

    def extended(graph: Graph) -> Callable[..., Tensor]:
        def apply(*inputs: Tensor) -> Tensor:
            (y,) = call(graph, *inputs, sizes={})
            return op_of(node)(*(y if value is result else _made_again(value) for value in node.inputs), **node.attrs)

        return apply

    index, *inputs = (Tensor(match.scope, value) for value in case.inputs)
    return control.case(index, inputs, branches=tuple(map(extended, case.attrs["branches"])))[0]


RULES = (sink_invariants,)


def sink_into_branches(graph: Graph) -> Graph:
    """Apply `sink_elementwise` to a simplified graph. It is a sweep of its own, since it needs exact counts of uses."""
    users = (node for node in graph.walk() if node.has(Trait.ELEMENTWISE))
    has_work = any(_branching_under(node) for node in users)
    return rewrite(graph, [sink_elementwise]) if has_work else graph
