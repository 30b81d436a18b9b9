"""Cache keys for static arguments: a snapshot of types and bits, so that 1, 1.0 and True differ, and NaN is NaN."""

from __future__ import annotations

import array
import enum
import logging
import struct
import types
import weakref
from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.ops.core import Handle

_BY_IDENTITY = (type, types.FunctionType, types.ModuleType, enum.Enum, logging.Logger)
_MAX_DEPTH = 50
_SMALL_ARRAY = 64  # elements


class _Same:
    """A key that is equal only for one object, which it need not keep alive."""

    __slots__ = ("_id", "_reference")

    def __init__(self, x: object) -> None:
        self._id = id(x)
        try:
            self._reference: Any = weakref.ref(x)
        except TypeError:
            self._reference = lambda: x

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._id == other._id and self._reference() is other._reference()


def _attributes(x: object) -> dict[str, Any]:
    slots = (name for kind in type(x).__mro__ for name in np.atleast_1d(vars(kind).get("__slots__", ())).tolist())
    return {**{name: getattr(x, name, None) for name in slots if name[:2] != "__"}, **getattr(x, "__dict__", {})}


def static_key(x: Any) -> Hashable:
    """The cache key of a static argument. Containers and objects count by their contents.

    An array that an object holds counts by identity: it is captured as first seen, like one that the function closes
    over.
    """
    return _key(x, (), {})


def _key(x: Any, within: tuple[int, ...], visited: dict[int, tuple[int, object]]) -> Hashable:
    """The key of `x`. `visited` numbers the objects met so far and keeps their ids taken, so each is read once."""
    kind: Any = type(x)
    if x is None or kind in (bool, int, str, bytes):
        return kind, x
    if isinstance(x, np.generic) or (isinstance(x, np.ndarray) and (not within or x.size <= _SMALL_ARRAY)):
        return kind, x.dtype, x.shape, x.tobytes()
    if isinstance(x, float | complex):
        return kind, struct.pack("dd", x.real, x.imag)
    if isinstance(x, Handle):
        raise x.escaped()
    if isinstance(x, bytearray | array.array):
        return kind, memoryview(x).format, bytes(x)
    if id(x) in within:
        return within.index(id(x))
    if id(x) in visited:
        return "again", visited[id(x)][0]
    if isinstance(x, (*_BY_IDENTITY, np.ndarray)) or hasattr(kind, "cache_info") or len(within) > _MAX_DEPTH:
        return _Same(x)
    within = (*within, id(x))
    if isinstance(x, Mapping):
        return kind, tuple((_key(key, within, visited), _key(item, within, visited)) for key, item in x.items())
    if isinstance(x, list | tuple | set | frozenset | deque):
        return kind, tuple(_key(item, within, visited) for item in x)
    if isinstance(x, slice):
        return kind, _key((x.start, x.stop, x.step), within, visited)
    if isinstance(x, types.MethodType):
        return x.__func__, _key(x.__self__, within, visited)
    visited[id(x)] = (len(visited), x)
    contents = tuple((name, _key(item, within, visited)) for name, item in _attributes(x).items())
    if kind.__eq__ is object.__eq__:
        return _Same(x), contents
    if isinstance(x, Hashable) and not (contents and hasattr(x, "__dataclass_fields__")):
        return kind, x, contents
    if not contents:
        raise ArgumentError(
            f"a static {kind.__name__} can be neither hashed nor inspected", "Pass a tuple or a dataclass."
        )
    return kind, contents
