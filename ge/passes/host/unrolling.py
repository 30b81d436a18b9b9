"""Unrolling a loop over small products that do not wait for each other, such as one over heads or experts.

Such a product cannot keep all threads busy, and a loop runs one step at a time. Unrolled, its steps lie on several
streams, and each one's constant weights are packed.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ge.graph import Graph, Node, Trait, dims
from ge.graph.dims import nominal
from ge.ops.core import Tensor
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import call
from ge.ops.flow.control import repeat
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.simplify.builtin import simplify

_MOST_NODES = 1024  # of all the loops of a graph once they are unrolled, which bounds the time to compile
_MOST_ELEMENTS = 1 << 16  # of a result. Those of all steps may be live at once.
_WORK = range(1 << 14, 1 << 21)  # of a step's largest product: enough to hand to a thread, too little to share


def _gains(loop: Node) -> bool:
    body: Graph = loop.attrs["body"]
    after_state, work = set(body.inputs[: len(loop.outputs)]), [0]
    for node in body.nodes:
        if node.has(Trait.SOURCE):
            continue
        if node.subgraphs() or any(dims.local_sizes(*value.type.shape) for value in node.outputs):
            return False
        if not after_state.isdisjoint(node.inputs):
            after_state.update(node.outputs)
        elements = sum(nominal(value.type.size) for value in node.outputs)
        if elements > _MOST_ELEMENTS and not node.has(Trait.MOVES_DATA) and node.op is not p.scatter:
            return False
        if node.op is p.matmul:
            if node.outputs[0] in after_state:
                return False
            work.append(elements * nominal(node.inputs[0].type.shape[-1]))
    return max(work) in _WORK


def _chosen(graph: Graph) -> Iterator[Node]:
    room = _MOST_NODES
    for node in graph.nodes:
        if node.op is not repeat or node.attrs["stops"] or not isinstance(count := node.attrs["count"], int):
            continue
        if 0 < (nodes := count * len(node.attrs["body"].nodes)) <= room and _gains(node):
            room -= nodes
            yield node


def apply(graph: Graph) -> Graph:
    """Unroll those outermost loops of a simplified graph that gain from it."""
    names = {node.name for node in _chosen(graph)}

    @rule(Pattern(repeat))
    def unroll(match: Match) -> list[Tensor] | None:
        loop, state = match.node, match.inputs
        if loop.name not in names or match.scope.nesting:
            return None
        for step in range(loop.attrs["count"]):
            state[: len(loop.outputs)] = call(loop.attrs["body"], *state, np.empty((step, 0), bool), sizes={})
        return state[: len(loop.outputs)]

    return simplify(rewrite(graph, [unroll])) if names else graph
