"""Arrays that a traced function closes over. They become constants, with the contents that were first seen."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from ge.graph import Array
from ge.graph.constants import content_key, freeze, owner
from ge.graph.subclasses import plain_array
from ge.ops.core import Handle, Mode, Scope, Tensor, as_tensor, current

# For each stretch of memory, its frozen contents; None if one trace saw them change, as in a scratch array.
Snapshots = dict[Hashable, Array | None]


class TraceScope(Scope):
    """Records one call of a function. `earlier` holds what its other signatures captured."""

    def __init__(self, hints: Mapping[str, int], earlier: Snapshots) -> None:
        super().__init__(Mode.RECORD, hints=hints)
        self._earlier = earlier
        self._seen: Snapshots = {}
        self._owners: dict[Hashable, Any] = {}

    def snapshot(self, array: Array) -> Array:
        place = (id(owner(array)), array.ctypes.data, array.shape, array.strides, array.dtype)
        if (first := self._earlier.get(place)) is not None:
            return first
        frozen = freeze(array)
        if frozen is not array:
            if place not in self._seen or self._owners[place]() is None:
                self._seen[place], self._owners[place] = frozen, _reference(owner(array))
            elif (before := self._seen[place]) is not None and content_key(before) != content_key(frozen):
                self._seen[place] = None
        return frozen

    def keep_snapshots(self) -> None:
        """Add what this trace captured, and what still exists, to `earlier`, for as long as it goes on existing."""
        for place, reference in self._owners.items():
            if (source := reference()) is not None and place not in self._earlier:
                self._earlier[place] = self._seen[place]
                forget = weakref.finalize(source, _forget, weakref.ref(self._earlier), place)
                forget.atexit = weakref.finalize(self._earlier, forget.detach).atexit = False  # either may go first


class SnapshotTable(Snapshots):
    """A dict that can be referred to weakly."""


def _forget(table: weakref.ref[Snapshots], place: Hashable) -> None:
    if (snapshots := table()) is not None:
        snapshots.pop(place, None)


def _reference(x: object) -> Any:
    try:
        return weakref.ref(x)
    except TypeError:  # bytes, say, which cannot change anyway
        return lambda: None


def constant(array: Any) -> Any:
    """`array` as a traced constant, so that traced values can index it. Outside a trace, the array itself."""
    if isinstance(array, Handle):
        return array
    array = plain_array(array, "the argument of ge.constant")
    if current() is None:
        return array
    tensor: Tensor = as_tensor(array)
    tensor.read_only = "it is a constant"
    return tensor
