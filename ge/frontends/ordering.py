"""The order in which a model's nodes are translated."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Callable, Iterable

from ge.errors import FormatError


def producers_first(
    wanted: Iterable[int], sources: Callable[[int], Iterable[int]], name_of: Callable[[int], str]
) -> list[int]:
    """The nodes that `wanted` need, each after its `sources` and otherwise ascending. A node is its position."""
    awaited: dict[int, set[int]] = {}
    pending = list(wanted)
    while pending:
        if (position := pending.pop()) not in awaited:
            awaited[position] = set(sources(position))
            pending += awaited[position]
    sorter = graphlib.TopologicalSorter(awaited)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cause = f"the graph has a cycle through node {name_of(min(error.args[1]))}"
        raise FormatError(cause, "Export it again.") from None
    ready: list[int] = []
    order: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
