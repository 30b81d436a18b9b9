"""Moving work into loops and branches: constants, to be folded and packed there, and what can then be fused."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.graph import CONST, Graph, Node, Trait, Value
from ge.ops.core import Tensor, as_tensor, op_of
from ge.ops.core.interpreter import call
from ge.ops.flow import control
from ge.ops.flow.assertions import asserts
from ge.ops.flow.control import case, loop
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.simplify.folding import is_constant


def _made_again(value: Value) -> Tensor:
    node = value.node
    if node.op is CONST:
        return as_tensor(node.attrs["value"])
    return op_of(node)(_made_again(node.inputs[0]), **node.attrs)


@rule(Pattern(loop), Pattern(case))
def sink_constants(match: Match) -> Sequence[Tensor] | None:
    node, is_loop = match.node, match.node.op is loop
    inputs, carried = (match.inputs, len(node.outputs)) if is_loop else (match.inputs[1:], 0)
    sunk = [k >= carried and is_constant(x.value) for k, x in enumerate(inputs)]
    if not any(sunk):
        return None

    def with_constants(graph: Graph) -> Callable[..., list[Tensor]]:
        def apply(*others: Tensor) -> list[Tensor]:
            rest = iter(others)
            arguments = (
                _made_again(x.value) if is_sunk else next(rest) for x, is_sunk in zip(inputs, sunk, strict=True)
            )
            return call(graph, *arguments, sizes={})

        return apply

    kept = [x for x, is_sunk in zip(inputs, sunk, strict=True) if not is_sunk]
    if is_loop:
        return control.loop(kept, cond=with_constants(node.attrs["cond"]), body=with_constants(node.attrs["body"]))
    return control.case(match.inputs[0], kept, branches=tuple(map(with_constants, node.attrs["branches"])))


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
