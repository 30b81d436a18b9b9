"""Splitting a graph between ge and PyTorch.

Stages alternate: a segment that ge compiles, then the ops that PyTorch keeps. Each op goes to the earliest stage that
it can, so there are few segments, and usually one.

Views and arithmetic on sizes belong to no stage, and are repeated on whichever side needs them. So a segment never
returns a view: PyTorch makes it from its base, which gives it the strides and the aliasing that eager mode would.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ge.frontends.torch import internals
from ge.frontends.torch.conditions import is_assertion
from ge.frontends.torch.sizes import lone_symbol, symbols_in
from ge.frontends.torch.support import describe, objections
from ge.frontends.torch.tensors import is_dense
from ge.frontends.torch.translation import is_number
from ge.options import Options
from ge.torch_backend.segment import Segment

aten = torch.ops.aten

_OFFSETS = {aten.as_strided.default: 3, aten.as_strided_copy.default: 3, aten.as_strided_scatter.default: 4}


def partitioned(module: GraphModule, weights: Collection[Node], options: Options) -> GraphModule:
    """A module that does what `module` does. `weights` are those of its inputs that are expected not to change."""
    module.graph.eliminate_dead_code(lambda node: node.is_impure() or is_assertion(node))
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    kept = {node: reason for node in calls if (reason := _reason_to_keep(node))}
    kept |= objections(node for node in calls if node not in kept)
    if named := {node: reason for node, reason in kept.items() if not _costs_nothing(node)}:
        warnings.warn(f"ge leaves these ops to PyTorch: {describe(named)}", stacklevel=2)
    return GraphModule(module, _Partition(module.graph, kept).graph(weights, options))


def _is_view(node: Node) -> bool:
    return _is_view(node.args[0]) if node.target is operator.getitem else getattr(node.target, "is_view", False)


def _base(node: Node) -> Node:
    return _base(node.args[0]) if _is_view(node) else node


def _costs_nothing(node: Node) -> bool:
    """Whether leaving `node` to PyTorch splits no segment, as for a view of an input or one that is only returned.

    Nor does the mask of a dropout, which is drawn before all else.
    """
    if node.target is aten.bernoulli.p:
        return node.args[0].target is aten.empty.memory_format
    is_returned = (user.op == "output" or _costs_nothing(user) for user in node.users)
    return _is_view(node) and (_base(node).op == "placeholder" or all(is_returned))


def _reason_to_keep(node: Node) -> str | None:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if is_random and "scaled_dot_product" not in str(node.target):  # its translator refuses a dropout
        return "it draws from PyTorch's generator"
    has_offset = node.target in _OFFSETS and any(x is not None for x in node.args[_OFFSETS[node.target] :])
    if has_offset and _base(node.args[0]).op == "placeholder":  # Dynamo does not guard where an input starts
        return "its offset is into an input's storage"
    example = node.meta.get("val")
    if isinstance(example, torch.Tensor) and not _is_view(node) and _shows_memory(node):
        is_plain = is_dense(example) and not symbols_in(example.storage_offset()) and example.storage_offset() == 0
        return None if is_plain else "as_strided reads the gaps in its result"
    return None


def _shows_memory(node: Node) -> bool:
    return any("as_strided" in str(user.target) or (_is_view(user) and _shows_memory(user)) for user in node.users)


class _Partition:
    def __init__(self, graph: Graph, kept: Collection[Node]) -> None:
        self._original = graph
        self._origins: dict[Any, tuple[Node, int | None]] = {}  # the first node, and axis, that each symbol shows in
        self._stages: dict[Node, int] = {}  # ge has the even ones; for a free node, the first that could have it
        self._free: set[Node] = set()
        latest = -1  # PyTorch's ops keep their order, since they may have effects
        for node in graph.nodes:
            self._note_symbols(node)
            ready = max((self._stages[item] for item in self._needs(node)), default=-1)
            if node.op in ("placeholder", "output") or (node.target is operator.getitem and node.args[0] in kept):
                self._stages[node] = ready
            elif node in kept or is_assertion(node) or node.target in internals.READS_NUMBER:
                self._stages[node] = latest = max(ready if ready % 2 else ready + 1, latest)
            elif node.target is operator.getitem and node.args[0] not in self._free:
                self._stages[node] = self._stages[node.args[0]]
            elif node.op == "get_attr" or is_number(node) or _is_view(node):
                self._stages[node] = ready
                self._free.add(node)
            else:
                self._stages[node] = ready + ready % 2

    def _note_symbols(self, node: Node) -> None:
        example = node.meta.get("val")
        for axis, number in enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]:
            if (symbol := lone_symbol(number)) is not None:
                self._origins.setdefault(symbol, (node, axis))

    def _symbols(self, nodes: Iterable[Node]) -> list[Any]:
        return [symbol for symbol in symbols_in([node.meta.get("val") for node in nodes]) if symbol in self._origins]

    def _needs(self, node: Node) -> list[Node]:
        origins = (self._origins[symbol][0] for symbol in self._symbols([node]))
        return [*node.all_input_nodes, *(origin for origin in origins if origin is not node)]

    def _through_free(self, nodes: Iterable[Node], onward: Callable[[Node], Iterable[Node]]) -> set[Node]:
        """`nodes`, and what the free ones among them lead to."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += onward(node) if node in self._free else ()
        return found

    def _in_order(self, nodes: Collection[Node]) -> list[Node]:
        return [node for node in self._original.nodes if node in nodes]

    def graph(self, weights: Collection[Node], options: Options) -> Graph:
        members: dict[int, list[Node]] = {}
        for node in self._original.nodes:
            if node not in self._free and node.op != "output":
                members.setdefault(self._stages[node], []).append(node)
        # From the last stage back, so that each segment knows which of its results the later ones take.
        wanted = self._through_free(self._original.output_node().all_input_nodes, self._needs)
        segments: dict[int, tuple[Segment, list[Node]]] = {}
        for stage in sorted(members, reverse=True):
            if stage % 2:
                wanted |= self._through_free((x for node in members[stage] for x in self._needs(node)), self._needs)
            elif outputs := [node for node in members[stage] if node in wanted]:
                segments[stage] = self._segment(members[stage], outputs, weights, options)
                wanted |= self._through_free(segments[stage][1], self._needs)

        graph, copies = Graph(), {}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for stage in sorted(members):
            if stage in segments:
                segment, arguments = segments[stage]
                results = graph.call_function(segment.function(), tuple(map(copy, arguments)))
                copies |= {
                    x: graph.call_function(operator.getitem, (results, k)) for k, x in enumerate(segment.outputs)
                }
            elif stage % 2:
                for node in members[stage]:
                    copy(node)
        copy(self._original.output_node())
        return graph

    def _segment(
        self, members: list[Node], outputs: list[Node], weights: Collection[Node], options: Options
    ) -> tuple[Segment, list[Node]]:
        """A segment, and the nodes that it is called with."""
        operands = (item for node in members for item in node.all_input_nodes)
        reached = self._through_free(operands, lambda node: () if is_number(node) else node.all_input_nodes)
        inside = {*members, *(reached & self._free)}
        tensors = self._in_order({node for node in reached - inside if not is_number(node)})
        shown = {lone_symbol(size) for node in tensors for size in node.meta["val"].shape}
        symbols = [s for s in self._symbols(inside | reached) if s not in shown and self._origins[s][0] not in inside]
        calls = [node for node in self._in_order(inside) if node.op == "call_function"]
        origins = {symbol: self._origins[symbol] for symbol in symbols}
        segment = Segment(calls, tensors, origins, outputs, weights, options)
        return segment, [*segment.weights, *segment.tensors, *(node for node, _ in origins.values())]
