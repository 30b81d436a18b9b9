"""The search that gives buffers their offsets, so that no two that conflict share an address."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Iterable, Sequence

from ge.errors import ArgumentError

STEPS = 200_000


def place(sizes: Sequence[int], conflicts: Sequence[Sequence[int]], floor: int, steps: int = STEPS) -> list[int]:
    """An offset for each buffer. `conflicts[a]` lists the buffers that `a` may not overlap, and is symmetric."""
    offsets: dict[int, int] = {}
    for item in sorted(range(len(sizes)), key=lambda item: -sizes[item]):
        offset = 0
        for low, size in sorted((offsets[other], sizes[other]) for other in conflicts[item] if other in offsets):
            if low - offset >= sizes[item]:
                break
            offset = max(offset, low + size)
        offsets[item] = offset
    return [offsets[item] for item in range(len(sizes))]


def plan_offsets(buffers: Iterable[Sequence[int]], seconds: float | None = None) -> list[int]:
    """An offset for each (start, end, size), where a buffer lives from `start` up to, but not including, `end`."""
    try:
        triples = [(operator.index(a), operator.index(b), operator.index(size)) for a, b, size in buffers]
    except (TypeError, ValueError):
        raise ArgumentError("each buffer must be three integers: (start, end, size)") from None
    conflicts: list[list[int]] = [[] for _ in triples]
    alive: list[tuple[int, int]] = []
    for item in sorted(range(len(triples)), key=triples.__getitem__):
        start, end, _ = triples[item]
        while alive and alive[0][0] <= start:
            heapq.heappop(alive)
        for _, other in alive:
            conflicts[item].append(other)
            conflicts[other].append(item)
        heapq.heappush(alive, (end, item))
    return place([size for _, _, size in triples], conflicts, 0)
