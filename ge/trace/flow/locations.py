"""Where NumPy would have each array, as numbers that a run works out.

Whether two results share memory can depend on the way that a run takes, as after `if better: best = x`. A trace that
has such results carries a location, as `Memories` reads it, beside each array that leaves a branch or a step.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ge.graph import Dim, Shape, dims
from ge.graph.dtypes import I64
from ge.ops.core import Tensor, active
from ge.ops.library.basics import broadcast, filled, int64, positions
from ge.trace.state.memories import HEAD
from ge.trace.state.recording import Recording

_TICK = 1 << 24  # more than the arrays of one trace


class UnknownLayout(Exception):
    """An array may be a view of another, in a way that no offset and strides are sure to describe."""


class Locations:
    """An array's number at run time is the sum of its number in the trace and of a clock, which tells steps apart."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._numbers = recording, itertools.count()
        self._clock: Tensor | None = None
        self._held: defaultdict[int, dict[int, Tensor]] = defaultdict(dict)  # by the ids of the root and the array
        self._births: dict[int, tuple[Tensor, int]] = {}  # by id: the time when an array was made, and its number
        self._given: dict[int, tuple[Tensor, Tensor]] = {}  # by id: an array that a construct gives, and its location

    @property
    def are_carried(self) -> bool:
        return self._recording.plan.carries_locations and not self._recording.transformations

    def _time(self) -> Tensor:
        if self._clock is None:
            with self._recording:
                self._clock = filled((), 0, I64).detached()
                self._clock.is_0d_array = True
        return self._clock

    def tick(self) -> None:
        """Give other numbers to arrays that are made from now on. It follows whatever lets one outlast its step."""
        self._time()[...] += _TICK

    def meet(self, objects: Iterable[Any]) -> None:
        """Note that the user's code holds the arrays among `objects`, which have thus been made by now."""
        live = set(active().lineage())
        for x in (x for x in objects if isinstance(x, Tensor)):
            self._held[id(x.root)][id(x)] = x
            for array in x.lineage():
                if id(array) not in self._births or self._births[id(array)][0].scope not in live:
                    self._births[id(array)] = self._time().detached(), next(self._numbers)

    def assign(self, x: Tensor, location: Tensor) -> None:
        self._given[id(x)] = x, location

    def unshared(self, shape: Shape) -> Tensor:
        """The location of an array that nothing else refers to."""
        return _whole(self._time() + next(self._numbers), shape)

    def of(self, x: Tensor) -> Tensor:
        self.meet([x])
        return self._location(x)

    def _location(self, x: Tensor) -> Tensor:
        if id(x) in self._given:
            return self._given[id(x)][1]
        time, number = self._births[id(x)]
        if (view := x.view_of) and view.read and view.base.dtype == x.dtype:
            base = self._location(view.base)
            return _stacked([time + number, base[1], base[2], *_layout(view.read(_offsets(base, view.base.dims)))])
        if view and not all(any(y is x for y in held.lineage()) for held in self._held[id(x.root)].values()):
            raise UnknownLayout
        return _whole(time + number, x.dims, x.order)


def _stacked(numbers: Sequence[Any]) -> Tensor:
    stacked: Any = np.stack([int64(x) for x in numbers])
    return stacked


def _whole(number: Any, shape: Shape, order: Sequence[int] | None = None) -> Tensor:
    """The location of an array that fills its block, with its axes in `order`."""
    axes = list(order or range(len(shape)))
    strides: list[Dim] = [dims.product(shape[k] for k in axes[axes.index(axis) + 1 :]) for axis in range(len(shape))]
    return _stacked([number, number, dims.product(shape), 0, *strides])


def _offsets(location: Tensor, shape: Shape) -> Tensor:
    """The offset of each element of an array at `location`."""
    steps = (positions(size, axis, len(shape)) * location[HEAD + axis] for axis, size in enumerate(shape))
    return broadcast(sum(steps, location[HEAD - 1]), shape)


def _layout(offsets: Tensor) -> list[Tensor]:
    """The offset and the strides of an array whose elements have `offsets`. An axis of one element has stride 0."""

    def corner(axis: int | None) -> Tensor:
        total: Tensor = offsets[tuple(slice(2 if k == axis else 1) for k in range(offsets.ndim))].sum()
        return total

    first = corner(None)
    return [first, *(corner(axis) - first * int64(dims.minimum(size, 2)) for axis, size in enumerate(offsets.dims))]
