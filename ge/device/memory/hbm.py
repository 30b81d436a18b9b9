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


def _changes(lifetimes: Sequence[Lifetime]) -> list[tuple[int, int]]:
    """Each buffer with 1 where it becomes live, and with -1 where it dies, in the order of time."""
    changes = []
    for item, (first, last, after, uses) in enumerate(lifetimes):
        end = (last, uses.bit_length()) if uses > 0 else (last + 1, 0)
        changes += [((first, after.bit_length()), 1, item), (end, -1, item)]
    return [(item, sign) for _, sign, item in sorted(changes)]


def _lower_bound(changes: Sequence[tuple[int, int]], nbytes: Sequence[int]) -> int:
    """The bytes of a large set of buffers that all conflict, which no plan can go below."""
    return max(itertools.accumulate([sign * nbytes[item] for item, sign in changes]), default=0)


class _Sizer:
    """Gives each buffer's size in whole cache lines. A model's layers repeat a few expressions."""

    def __init__(self, allocations: Sequence[Allocation]) -> None:
        self._distinct: dict[Dim, int] = {}
        self._kinds = [self._distinct.setdefault(item.nbytes, len(self._distinct)) for item in allocations]

    def __call__(self, sizes: Mapping[str, int]) -> list[int]:
        rounded = [-(-dims.evaluate(nbytes, sizes) // ALIGNMENT) * ALIGNMENT for nbytes in self._distinct]
        return [rounded[kind] for kind in self._kinds]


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
        offsets = place(nbytes, conflicts, _lower_bound(_changes(lifetimes), nbytes))
        order = sorted(range(len(offsets)), key=offsets.__getitem__)
        return cls(tuple(order), tuple(tuple(o for o in conflicts[i] if offsets[o] < offsets[i]) for i in order))

    def layout(self, nbytes: Sequence[int]) -> Layout:
        offsets, ends = [0] * len(nbytes), [0] * len(nbytes)
        for item, below in zip(self.order, self.below, strict=True):
            offset = 0
            for other in below:  # a few times quicker than max(), and a decoder comes here for every token
                if ends[other] > offset:
                    offset = ends[other]
            offsets[item], ends[item] = offset, offset + nbytes[item]
        return Layout(tuple(offsets), max(ends, default=0))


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
        stack = Stack.search(lifetimes, _Sizer(allocations)(typical))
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
    def _timeline(self) -> list[tuple[int, int]]:
        return _changes(self.lifetimes)

    @cached_property
    def _stacks(self) -> dict[tuple[int, ...], Stack]:
        return {}

    def layout(self, sizes: Mapping[str, int]) -> Layout:
        """The buffers' offsets. They depend on `sizes` alone, so that a report and a run agree."""
        nbytes = self._sizer(sizes)
        layout = self.stack.layout(nbytes)
        if (
            not self.lifetimes
            or layout.nbytes <= _lower_bound(self._timeline, nbytes) * _TOLERATED_RATIO + _NEGLIGIBLE_BYTES
        ):
            return layout
        coarse = tuple(_coarse(sizes[name]) for name in self._size_names)
        if coarse not in self._stacks:
            alike = self._sizer(dict(zip(self._size_names, coarse, strict=True)))
            self._stacks[coarse] = Stack.search(self.lifetimes, alike)
        return min(layout, self._stacks[coarse].layout(nbytes), key=lambda item: item.nbytes)
