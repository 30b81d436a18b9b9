"""Putting a graph's nodes in the order that its control edges ask for."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ge.errors import ArgumentError
from ge.graph import dims
from ge.graph.dims import Expr, Symbol
from ge.graph.ir import ControlEdge, Graph, Node


def with_control_edges(graph: Graph, edges: Sequence[ControlEdge]) -> Graph:
    """`graph` with these edges. A node keeps its place, or if it has to wait, runs as soon as it can."""
    if not edges:
        return graph
    sorter = TopologicalSorter(dict(_needs(graph)))
    for edge in edges:
        sorter.add(edge.after, edge.before)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(node.name for node in error.args[1])
        raise ArgumentError(
            f"the control edges of graph {graph.name} make a cycle: {cycle}", "Remove one of them."
        ) from None
    places = {node: place for place, node in enumerate(graph.nodes)}
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, places[node])
        ordered.append(graph.nodes[heapq.heappop(ready)])
        sorter.done(ordered[-1])
    return replace(graph, nodes=tuple(ordered), control_edges=tuple(dict.fromkeys(edges)))


def _needs(graph: Graph) -> Iterator[tuple[Node, list[Node]]]:
    """Each node, with those that give it an operand, or a size that depends on data."""
    given = dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape))
    origins: dict[Symbol, Node] = {}
    for node in graph.nodes:
        sizes = [origins.setdefault(symbol, node) for symbol in _symbols(node) if symbol not in given]
        yield node, [*(value.node for value in node.inputs), *(origin for origin in sizes if origin is not node)]


def _symbols(item: Any) -> Iterator[Symbol]:
    """The symbols that a node mentions, in its types, its attributes or its subgraphs."""
    if isinstance(item, Expr):
        yield from item.symbols
    elif isinstance(item, Node):
        yield from _symbols((*(value.type.shape for value in item.outputs), *item.attrs.values()))
    elif isinstance(item, tuple | Graph):
        for part in item.nodes if isinstance(item, Graph) else item:
            yield from _symbols(part)
