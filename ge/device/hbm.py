"""Planning the HBM arena: buffers whose lifetimes do not overlap share addresses."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ge.graph import dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import Dim


class Allocation(NamedTuple):
    """A buffer that lives from task `start` up to, but not including, task `end`."""

    slot: int
    start: int
    end: int
    nbytes: Dim


def _overlaps(lifetimes: Sequence[tuple[int, int]]) -> list[list[int]]:
    """For each lifetime, the others that it overlaps."""
    neighbours: list[list[int]] = [[] for _ in lifetimes]
    alive: list[tuple[int, int]] = []
    for item in sorted(range(len(lifetimes)), key=lifetimes.__getitem__):
        start, end = lifetimes[item]
        while alive and alive[0][0] <= start:
            heapq.heappop(alive)
        for _, other in alive:
            neighbours[item].append(other)
            neighbours[other].append(item)
        heapq.heappush(alive, (end, item))
    return neighbours


def plan_offsets(buffers: Sequence[tuple[int, int, int]]) -> list[int]:
    """An offset for each (start, end, size): the largest buffer first, each into the lowest gap that holds it."""
    neighbours = _overlaps([(start, end) for start, end, _ in buffers])
    offsets: dict[int, int] = {}
    for item in sorted(range(len(buffers)), key=lambda item: -buffers[item][2]):
        offset = 0
        for low, size in sorted((offsets[other], buffers[other][2]) for other in neighbours[item] if other in offsets):
            if low - offset >= buffers[item][2]:
                break
            offset = max(offset, low + size)
        offsets[item] = offset
    return [offsets[item] for item in range(len(buffers))]


def _rounded_sizes(allocations: Sequence[Allocation], sizes: Mapping[str, int]) -> list[int]:
    rounded = {n: -(-dims.evaluate(n, sizes) // ALIGNMENT) * ALIGNMENT for n in {a.nbytes for a in allocations}}
    return [rounded[allocation.nbytes] for allocation in allocations]


@dataclass(frozen=True)
class Arena:
    """Buffers in a stacking order. It is chosen once, and gives valid offsets for any sizes."""

    allocations: tuple[Allocation, ...]  # lowest first
    below: tuple[tuple[int, ...], ...]  # for each, the earlier ones that it must lie above

    @classmethod
    def plan(cls, allocations: Sequence[Allocation], typical: Mapping[str, int]) -> Arena:
        nbytes = [max(size, 1) for size in _rounded_sizes(allocations, typical)]
        offsets = plan_offsets([(a.start, a.end, size) for a, size in zip(allocations, nbytes, strict=True)])
        stacked = [allocations[item] for item in sorted(range(len(allocations)), key=offsets.__getitem__)]
        neighbours = _overlaps([(a.start, a.end) for a in stacked])
        return cls(
            tuple(stacked), tuple(tuple(o for o in others if o < item) for item, others in enumerate(neighbours))
        )

    def layout(self, sizes: Mapping[str, int]) -> tuple[list[int], int]:
        """Each allocation's offset, and the arena's size."""
        offsets, ends = [], [0] * len(self.allocations)
        for item, nbytes in enumerate(_rounded_sizes(self.allocations, sizes)):
            offsets.append(max(map(ends.__getitem__, self.below[item]), default=0))
            ends[item] = offsets[item] + nbytes
        return offsets, max(ends, default=0)

    def demand(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        """The most bytes that are live at once, and the sum of all."""
        nbytes = _rounded_sizes(self.allocations, sizes)
        pairs = list(zip(self.allocations, nbytes, strict=True))
        live = peak = 0
        for _, change in sorted([(a.start, n) for a, n in pairs] + [(a.end, -n) for a, n in pairs]):
            live += change
            peak = max(peak, live)
        return peak, sum(nbytes)
