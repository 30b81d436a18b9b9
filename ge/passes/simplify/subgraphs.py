"""Moving work into loops and branches: constants, to be folded and packed there, and what can then be fused."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.graph import CONST, Graph, Node, Trait, Value
from ge.graph.ir import map_subgraphs
from ge.ops.core import Tensor, as_tensor, op_of
from ge.ops.core.interpreter import call
from ge.ops.flow import control
from ge.ops.flow.assertions import asserts
from ge.ops.flow.control import case, loop, repeat
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.simplify.folding import is_constant


def _made_again(value: Value) -> Tensor:
    node = value.node
    if node.op is CONST:
        return as_tensor(node.attrs["value"])
    return op_of(node)(_made_again(node.inputs[0]), **node.attrs)


@rule(Pattern(loop), Pattern(repeat), Pattern(case))
def sink_constants(match: Match) -> Sequence[Tensor] | None:
    node = match.node
    selector, inputs = (match.inputs[:1], match.inputs[1:]) if node.op is case else ([], match.inputs)
    carried = 0 if node.op is case else len(node.outputs)
    sunk = [k >= carried and is_constant(x.value) for k, x in enumerate(inputs)]
    if not any(sunk):
        return None

    def with_constants(graph: Graph) -> Callable[..., list[Tensor]]:
        def apply(*others: Tensor) -> list[Tensor]:
            rest = iter(others)
            arguments = [
                _made_again(x.value) if is_sunk else next(rest) for x, is_sunk in zip(inputs, sunk, strict=True)
            ]
            return call(graph, *arguments, *rest, sizes={})

        return apply

    kept = [x for x, is_sunk in zip(inputs, sunk, strict=True) if not is_sunk]
    return op_of(node)(*selector, kept, **map_subgraphs(with_constants, node.attrs))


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


RULES = (sink_constants,)


def sink_into_branches(graph: Graph) -> Graph:
    """Apply `sink_elementwise` to a simplified graph. It is a sweep of its own, since it needs exact counts of uses."""
    users = (node for node in graph.walk() if node.has(Trait.ELEMENTWISE))
    has_work = any(_branching_under(node) for node in users)
    return rewrite(graph, [sink_elementwise]) if has_work else graph
