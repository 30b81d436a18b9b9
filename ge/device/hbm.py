"""Planning the HBM arena: two buffers may share addresses if streams and events order all their uses."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ge.device.placement import place
from ge.graph import dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import Dim


class Allocation(NamedTuple):
    slot: int
    nbytes: Dim


class Lifetime(NamedTuple):
    """`first` and `last` are rows of the task table. A whole fork counts as its own row, and its tasks as bits."""

    first: int
    last: int
    after: int = 0  # the tasks of `first` that precede every use
    uses: int = -1  # the tasks of `last` that use the buffer

    def extended(self, use: Lifetime) -> Lifetime:
        after = self.after & use.after if use.first == self.first else self.after
        return Lifetime(self.first, use.last, after, self.uses | use.uses if use.last == self.last else use.uses)

    def precedes(self, other: Lifetime) -> bool:
        return self.last < other.first or (self.last == other.first and not self.uses & ~other.after)


def _conflicts(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """`lifetimes` are in order of their first rows."""
    conflicts: list[list[int]] = [[] for _ in lifetimes]
    alive: list[int] = []
    for item, lifetime in enumerate(lifetimes):
        alive = [other for other in alive if lifetimes[other].last >= lifetime.first]
        for other in alive:
            if not lifetimes[other].precedes(lifetime) and not lifetime.precedes(lifetimes[other]):
                conflicts[item].append(other)
                conflicts[other].append(item)
        alive.append(item)
    return conflicts


def _floor(lifetimes: Sequence[Lifetime], nbytes: Sequence[int]) -> int:
    """The weight of a heavy set of buffers that all conflict, which no plan can go below."""
    changes = []
    for (first, last, after, uses), size in zip(lifetimes, nbytes, strict=True):
        end = (last, uses.bit_length()) if uses > 0 else (last + 1, 0)
        changes += [((first, after.bit_length()), size), (end, -size)]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def rounded_sizes(allocations: Sequence[Allocation], sizes: Mapping[str, int]) -> list[int]:
    rounded = {n: -(-dims.evaluate(n, sizes) // ALIGNMENT) * ALIGNMENT for n in {a.nbytes for a in allocations}}
    return [rounded[allocation.nbytes] for allocation in allocations]


@dataclass(frozen=True)
class Arena:
    """Buffers in a stacking order. It is chosen once, and gives valid offsets for any sizes."""

    allocations: tuple[Allocation, ...]  # lowest first
    below: tuple[tuple[int, ...], ...]  # for each, the earlier ones that it must lie above

    @classmethod
    def plan(cls, buffers: Mapping[Allocation, Lifetime], typical: Mapping[str, int]) -> Arena:
        allocations = sorted(buffers, key=lambda allocation: buffers[allocation].first)
        lifetimes = [buffers[allocation] for allocation in allocations]
        nbytes, conflicts = [max(size, 1) for size in rounded_sizes(allocations, typical)], _conflicts(lifetimes)
        offsets = place(nbytes, conflicts, _floor(lifetimes, nbytes))
        rank = {item: level for level, item in enumerate(sorted(range(len(offsets)), key=offsets.__getitem__))}
        below = (tuple(rank[other] for other in conflicts[item] if rank[other] < rank[item]) for item in rank)
        return cls(tuple(allocations[item] for item in rank), tuple(below))

    @classmethod
    def without_reuse(cls, allocations: Sequence[Allocation]) -> Arena:
        return cls(tuple(allocations), tuple((item - 1,) if item else () for item in range(len(allocations))))

    def layout(self, sizes: Mapping[str, int]) -> tuple[list[int], int]:
        """Each allocation's offset, and the arena's size."""
        offsets, ends = [], [0] * len(self.allocations)
        for item, nbytes in enumerate(rounded_sizes(self.allocations, sizes)):
            offsets.append(max(map(ends.__getitem__, self.below[item]), default=0))
            ends[item] = offsets[item] + nbytes
        return offsets, max(ends, default=0)
