"""Planning the HBM arena: two buffers may share addresses if streams and events order all their uses."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ge.device.memory.placement import place
from ge.graph import Dim, dims
from ge.graph.constants import ALIGNMENT

_TOLERATED_RATIO = 1.02
_NEGLIGIBLE_BYTES = 4096


class Layout(NamedTuple):
    offsets: tuple[int, ...]
    nbytes: int


class Allocation(NamedTuple):
    slot: int
    nbytes: Dim


class Lifetime(NamedTuple):
    """The rows of the task table in which a buffer is live. A fork counts as one row, and its tasks as bits."""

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
    """For each buffer, those that may be live with it. `lifetimes` are in order of their first rows."""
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


def _changes(lifetimes: Sequence[Lifetime], kinds: Sequence[int]) -> list[int]:
    """The kind of each buffer where it becomes live, and `~kind` where it dies, in the order of time."""
    changes = []
    for kind, (first, last, after, uses) in zip(kinds, lifetimes, strict=True):
        end = (last, uses.bit_length()) if uses > 0 else (last + 1, 0)
        changes += [((first, after.bit_length()), kind), (end, ~kind)]
    return [change for _, change in sorted(changes)]


def _lower_bound(changes: Sequence[int], nbytes: Sequence[int]) -> int:
    """The bytes of a large set of buffers that all conflict, which no plan can go below."""
    signed = [*nbytes, *(-size for size in reversed(nbytes))]
    return max(itertools.accumulate(map(signed.__getitem__, changes)), default=0)


class _Sizer:
    """Numbers the distinct sizes of buffers, their *kinds*. A model's layers repeat a few expressions."""

    def __init__(self, allocations: Sequence[Allocation]) -> None:
        self._distinct: dict[Dim, int] = {}
        self.kinds = [self._distinct.setdefault(item.nbytes, len(self._distinct)) for item in allocations]

    def __call__(self, sizes: Mapping[str, int]) -> list[int]:
        """The bytes of each kind, in whole cache lines."""
        return [-(-dims.evaluate(nbytes, sizes) // ALIGNMENT) * ALIGNMENT for nbytes in self._distinct]

    def of_buffers(self, sizes: Mapping[str, int]) -> list[int]:
        return list(map(self(sizes).__getitem__, self.kinds))


def _coarse(size: int) -> int:
    """The size with only its two leading bits: 1, 2, 3, 4, 6, 8, 12 and so on."""
    dropped = max(size.bit_length() - 2, 0)
    return size >> dropped << dropped


class Stack(NamedTuple):
    """An order of buffers from the lowest up. It gives valid offsets for any sizes."""

    order: tuple[int, ...]
    below: tuple[tuple[int, ...], ...]  # for each in that order, the buffers that it must lie above

    @classmethod
    def search(cls, lifetimes: Sequence[Lifetime], nbytes: Sequence[int]) -> Stack:
        nbytes, conflicts = [max(size, 1) for size in nbytes], _conflicts(lifetimes)
        offsets = place(nbytes, conflicts, _lower_bound(_changes(lifetimes, range(len(nbytes))), nbytes))
        order = sorted(range(len(offsets)), key=offsets.__getitem__)
        return cls(tuple(order), tuple(tuple(o for o in conflicts[i] if offsets[o] < offsets[i]) for i in order))


class _Levels:
    """A stack without its repeats: buffers of one kind that lie on the same levels are one level."""

    def __init__(self, stack: Stack, kinds: Sequence[int]) -> None:
        levels: dict[tuple[int, frozenset[int]], int] = {}
        self._of_buffers = of_buffers = [0] * len(kinds)
        for item, below in zip(*stack, strict=True):
            of_buffers[item] = levels.setdefault((kinds[item], frozenset(of_buffers[o] for o in below)), len(levels))
        self._levels = list(levels)

    def layout(self, nbytes: Sequence[int]) -> Layout:
        """`nbytes` are those of each kind."""
        offsets, ends = [], list[int]()
        for kind, below in self._levels:
            offset = 0
            for other in below:  # a few times quicker than max(), and a decoder comes here for every token
                if ends[other] > offset:
                    offset = ends[other]
            offsets.append(offset)
            ends.append(offset + nbytes[kind])
        return Layout(tuple(map(offsets.__getitem__, self._of_buffers)), max(ends, default=0))


@dataclass(frozen=True)
class Arena:
    """A memory plan: a `stack` for typical sizes, and another for each magnitude at which that wastes room."""

    allocations: tuple[Allocation, ...]
    lifetimes: tuple[Lifetime, ...]  # none if there is no other stack to look for
    stack: Stack

    @classmethod
    def plan(cls, buffers: Mapping[Allocation, Lifetime], typical: Mapping[str, int]) -> Arena:
        allocations = tuple(sorted(buffers, key=lambda allocation: buffers[allocation].first))
        lifetimes = tuple(buffers[allocation] for allocation in allocations)
        stack = Stack.search(lifetimes, _Sizer(allocations).of_buffers(typical))
        return cls(allocations, lifetimes if typical else (), stack)

    @classmethod
    def without_reuse(cls, allocations: Sequence[Allocation]) -> Arena:
        order = tuple(range(len(allocations)))
        return cls(tuple(allocations), (), Stack(order, tuple((item - 1,) if item else () for item in order)))

    @cached_property
    def _size_names(self) -> list[str]:
        return sorted(symbol.name for symbol in dims.symbols(*(item.nbytes for item in self.allocations)))

    @cached_property
    def _sizer(self) -> _Sizer:
        return _Sizer(self.allocations)

    @cached_property
    def _timeline(self) -> list[int]:
        return _changes(self.lifetimes, self._sizer.kinds)

    @cached_property
    def _levels(self) -> _Levels:
        return _Levels(self.stack, self._sizer.kinds)

    @cached_property
    def _stacks(self) -> dict[tuple[int, ...], _Levels]:
        return {}

    def layout(self, sizes: Mapping[str, int]) -> Layout:
        """The buffers' offsets. They depend on `sizes` alone, so that a report and a run agree."""
        nbytes = self._sizer(sizes)
        layout = self._levels.layout(nbytes)
        if (
            not self.lifetimes
            or layout.nbytes <= _lower_bound(self._timeline, nbytes) * _TOLERATED_RATIO + _NEGLIGIBLE_BYTES
        ):
            return layout
        coarse = tuple(_coarse(sizes[name]) for name in self._size_names)
        if coarse not in self._stacks:
            alike = self._sizer.of_buffers(dict(zip(self._size_names, coarse, strict=True)))
            self._stacks[coarse] = _Levels(Stack.search(self.lifetimes, alike), self._sizer.kinds)
        return min(layout, self._stacks[coarse].layout(nbytes), key=lambda item: item.nbytes)
