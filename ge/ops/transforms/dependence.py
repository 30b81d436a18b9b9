"""Which inputs each value of a graph depends on, through its branches and loops. A set of inputs is a mask of bits."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator

from ge.graph import Expr, Graph, Node, Symbol, Trait, Value, dims
from ge.ops.core.operands import leaves
from ge.ops.flow.control import case, loop


def mask_of(flags: Iterable[object]) -> int:
    return sum(1 << position for position, flag in enumerate(flags) if flag)


def members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def new_sizes(node: Node) -> frozenset[Symbol]:
    """The sizes that a node reads from data."""
    if node.has(Trait.CONTROL_FLOW | Trait.SOURCE):
        return frozenset()
    given = [*(x.type.shape for x in node.inputs), *node.attrs.values()]
    found = dims.symbols(*(size for y in node.outputs for size in y.type.shape))
    return found - dims.symbols(*(x for x in leaves(given) if isinstance(x, Expr))) if found else found


class Dependence:
    """`passes(node, input, output)` says what counts. `with_control` adds what decides a path, a count or a size."""

    def __init__(self, passes: Callable[[Node, Value, Value], bool], with_control: bool) -> None:
        self._passes, self._with_control = passes, with_control
        self.of_node = functools.cache(self._of_node)

    def of_values(self, graph: Graph) -> dict[Value, int]:
        masks = {value: 1 << position for position, value in enumerate(graph.inputs)}
        for node in graph.nodes:
            given = [masks[value] for value in node.inputs]
            for output, own in zip(node.outputs, self.of_node(node), strict=True):
                masks.setdefault(output, union(given[position] for position in members(own)))
        return masks

    def of_outputs(self, graph: Graph) -> list[int]:
        masks = self.of_values(graph)
        sizes = union(masks[node.outputs[0]] for node in graph.nodes if self._with_control and new_sizes(node))
        return [masks[value] | sizes for value in graph.outputs]

    def _of_node(self, node: Node) -> list[int]:
        """For each output, the node's own inputs that it depends on."""
        if not node.has(Trait.CONTROL_FLOW):
            return [mask_of(self._passes(node, x, y) for x in node.inputs) for y in node.outputs]
        if node.op is case:
            branches = zip(*map(self.of_outputs, node.attrs["branches"]), strict=True)
            return [union(masks) << 1 | self._with_control for masks in branches]
        inputs = (1 << len(node.inputs)) - 1  # a counter comes after them
        control = self.of_outputs(node.attrs["cond"])[0] if node.op is loop else int(node.attrs["stops"])
        masks = [
            mask & inputs | 1 << position | control * self._with_control
            for position, mask in enumerate(self.of_outputs(node.attrs["body"]))
        ]
        while True:
            carried = ([masks[k] for k in members(mask) if k < len(masks)] for mask in masks)
            closed = [mask | union(more) for mask, more in zip(masks, carried, strict=True)]
            if closed == masks:
                return masks
            masks = closed
