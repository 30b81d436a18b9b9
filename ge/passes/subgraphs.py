"""Moving constants into the loops and branches that use them, where they can be folded and packed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.graph.ir import Graph, Value
from ge.ops import control
from ge.ops.interpreter import call
from ge.ops.operands import OPS, as_tensor
from ge.ops.tensor import Tensor
from ge.passes.engine import Match, rule
from ge.passes.folding import is_constant
from ge.passes.matching import Pattern


def _made_again(value: Value) -> Tensor:
    node = value.node
    if node.type == "Const":
        return as_tensor(node.attrs["value"])
    return OPS[node.type](_made_again(node.inputs[0]), **node.attrs)


@rule(Pattern("loop"), Pattern("case"))
def sink_constants(match: Match) -> Sequence[Tensor] | None:
    node, is_loop = match.node, match.node.type == "loop"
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


RULES = (sink_constants,)
