"""The order in which a model's nodes are translated."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable

from ge.errors import FormatError


def producers_first(
    wanted: Iterable[int], sources: Callable[[int], Iterable[int]], name_of: Callable[[int], str]
) -> list[int]:
    """The nodes that `wanted` need, each after its `sources` and otherwise ascending. A node is its position."""
    awaited: dict[int, set[int]] = {}
    readers: dict[int, list[int]] = {}
    pending = list(wanted)
    while pending:
        if (position := pending.pop()) not in awaited:
            awaited[position] = set(sources(position))
            pending += awaited[position]
            for source in awaited[position]:
                readers.setdefault(source, []).append(position)
    ready = sorted(position for position, rest in awaited.items() if not rest)
    order = []
    while ready:
        order.append(position := heapq.heappop(ready))
        for reader in readers.get(position, ()):
            awaited[reader].remove(position)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(awaited):
        position, seen = next(position for position, rest in awaited.items() if rest), set()
        while position not in seen:
            seen.add(position)
            position = min(awaited[position])
        raise FormatError(f"the graph has a cycle through node {name_of(position)}", "Export it again.")
    return order
