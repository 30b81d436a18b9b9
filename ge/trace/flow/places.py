"""The places that Python code can store to, and snapshots of them.

Staged code is traced once but runs any number of times, so nothing that it changes may go unnoticed. A snapshot has all
that the code could reach, and comparing with it afterwards gives the stores.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, KeysView, ValuesView
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ge.ops.core import Handle
from ge.ops.core.handle import HOOKS
from ge.trace.digests import digest
from ge.trace.state.containers import BLIND_STORES, Entries, Items, Lazy
from ge.trace.state.exports import Wrapper
from ge.trace.state.functions import cell_contents
from ge.trace.state.merged import UNBOUND, Rows
from ge.trace.state.modules import Namespace
from ge.trace.state.objects import StandIn, state_of
from ge.trace.state.recording import Recording
from ge.trace.state.streams import Stream
from ge.trace.state.values import ABSENT, is_compiled, is_constant, package_of

SHAPE = object()  # a key for all about a holder that cannot be stored to: its length, its order, or an array's contents
_ATOMS = frozenset([int, float, bool, str, types.NoneType])


@dataclass(eq=False)
class Holder:
    """Something with places. `original` gives what a key held before it was first among `items`."""

    owner: Any
    items: Callable[[], dict[Any, Any]]
    store: Callable[[Any, Any], object] = lambda key, value: None
    original: Callable[[Any], Any] = lambda key: ABSENT
    name: str = ""


@dataclass(frozen=True)
class Place:
    owner_id: int
    key: Hashable
    holder: Holder = field(compare=False)

    @property
    def is_variable(self) -> bool:
        return type(self.holder.owner) is types.FrameType

    @property
    def is_fixed(self) -> bool:
        """Whether a change to it cannot be undone."""
        return self.key is SHAPE or self.key is BLIND_STORES

    def set(self, value: Any) -> None:
        self.holder.store(self.key, value)

    def __str__(self) -> str:
        whole = self.holder.name or f"a {self.holder.owner.__class__.__name__}"
        if self.is_fixed:
            return whole
        return str(self.key) if self.is_variable or type(self.holder.owner) is Namespace else f"{self.key!r} of {whole}"


class Change(NamedTuple):
    old: Any
    new: Any


class Opaque(Exception):
    """Staged code could reach an object whose changes cannot be seen."""


def _set_variable(frame: types.FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = UNBOUND if value is ABSENT else value
    if sys.version_info < (3, 13):  # from then on, f_locals writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def variables(frame: types.FrameType) -> Holder:
    def items() -> dict[Any, Any]:
        return {name: x for name, x in frame.f_locals.items() if x is not UNBOUND and name.isidentifier()}

    return Holder(frame, items, functools.partial(_set_variable, frame))


def _set_item(mapping: Any, key: Any, value: Any) -> None:
    dict.pop(mapping, key, None) if value is ABSENT else dict.__setitem__(mapping, key, value)


def of_dict(mapping: dict[Any, Any], name: str = "") -> Holder:
    """Those of classes that track an order of their own have only places that are there already."""
    store = functools.partial(_set_item, mapping)
    if type(mapping) is dict:
        return Holder(mapping, mapping.copy, store, name=name)
    return Holder(mapping, lambda: {**dict(dict.items(mapping)), SHAPE: tuple(mapping)}, store)


def _of_cell(cell: types.CellType, first: Any = ABSENT) -> Holder:
    def store(key: Any, value: Any) -> None:
        delattr(cell, "cell_contents") if value is ABSENT else setattr(cell, "cell_contents", value)

    return Holder(cell, lambda: {"the contents": cell_contents(cell)}, store, lambda key: first, "a closure's variable")


def _of_sequence(x: Any, base: Any) -> Holder:
    if base is set:
        return Holder(x, lambda: {SHAPE: tuple(set.__iter__(x))})
    return Holder(
        x, lambda: {**dict(enumerate(base.__iter__(x))), SHAPE: base.__len__(x)}, functools.partial(base.__setitem__, x)
    )


def _of_items(contents: Items) -> Holder:
    whole = _of_sequence(contents.shadow, contents.base)

    def original(key: Any) -> Any:
        first = contents.first_items
        if key is SHAPE:
            return tuple(set(first)) if contents.base is set else len(first)
        return first[key] if key < len(first) else ABSENT

    return Holder(contents, lambda: whole.items() if contents.is_open else {}, whole.store, original, contents.ref.path)


def _of_attributes(x: Any, names: Iterable[str], read: Callable[[str], Any]) -> Holder:
    base: Any = type if isinstance(x, type) else object

    def store(name: str, value: Any) -> None:
        base.__delattr__(x, name) if value is ABSENT else base.__setattr__(x, name, value)

    return Holder(x, lambda: {name: read(name) for name in names}, store)


def _of_stand_in(held: Any) -> Holder:
    """The holder for one of a recording's `holders`."""
    if type(held) is tuple:
        return _of_cell(*held)
    if type(held) is dict:
        return of_dict(held)
    if isinstance(held, Items):
        return _of_items(held)
    return Holder(held, held.known, held.set, held.original, held.ref.path if isinstance(held, Entries) else "")


def _slot(x: Any, name: str) -> Any:
    try:
        return object.__getattribute__(x, name)
    except AttributeError:
        return ABSENT


def _contents_key(array: Any) -> Any:
    return array.shape, array.dtype.num, tuple(array.flat) if array.dtype.hasobject else digest(array)


class Snapshot:
    """The contents of all places that `roots` and the recording's stand-ins lead to."""

    def __init__(self, recording: Recording, roots: Iterable[Holder]) -> None:
        self._recording, self._stand_ins = recording, len(recording.holders)
        self.holders: dict[int, tuple[Holder, dict[Any, Any]]] = {}
        self.objects: dict[int, Any] = {}  # all that were met, by id
        self._pending: list[Any] = []
        for holder in (*roots, *map(_of_stand_in, recording.holders)):
            self._add(holder)
        while self._pending:
            if type(x := self._pending.pop()) not in _ATOMS and id(x) not in self.objects:
                self.objects[id(x)] = x
                self._visit(x)

    def _add(self, holder: Holder) -> None:
        if id(holder.owner) not in self.holders:
            self.holders[id(holder.owner)] = holder, (items := holder.items())
            self._pending += (*items, *items.values())
            self._pending += holder.owner.appended if isinstance(holder.owner, Items) else ()

    def _visit(self, x: Any) -> None:
        kind, recording = type(x), self._recording
        if issubclass(kind, Handle | Stream | Wrapper | Namespace | types.ModuleType | Rows):
            return
        if issubclass(kind, tuple | frozenset):
            self._pending += x
        elif issubclass(kind, np.ndarray):
            if x.flags.writeable:
                self._add(Holder(x, lambda: {SHAPE: _contents_key(x)}, name="an array"))
        elif issubclass(kind, Lazy):
            self._add(_of_stand_in(x._contents))
        elif issubclass(kind, StandIn):
            self._pending += [] if state_of(x).ref else [state_of(x).real]
        elif issubclass(kind, type):
            if x in recording.local_classes:
                self._add(_of_attributes(x, vars(x), vars(x).get))
        elif kind is types.CellType:
            self._add(_of_cell(x))
        elif parts := _parts(x):
            self._pending += parts
        elif not is_constant(x) and package_of(kind) != "ge":
            self._visit_object(x)

    def _visit_object(self, x: Any) -> None:
        kind, is_stand_in = type(x), self._recording.origin(x)
        if base := next((base for base in (list, deque, set, dict) if issubclass(kind, base)), None):
            if not is_stand_in:
                self._add(of_dict(x) if base is dict else _of_sequence(x, base))
        elif is_compiled(kind) and not (callable(x) or _is_finished(x) or issubclass(kind, _PLAIN_OBJECTS)):
            raise Opaque(f"a {kind.__name__} is within its reach")
        if kind.__dictoffset__:
            self._pending.append(_slot(x, "__dict__"))
        slots = [n for k in kind.__mro__ if "__slots__" in vars(k) for n, v in vars(k).items() if type(v) is _SLOT]
        if slots:
            self._add(_of_attributes(x, slots, functools.partial(_slot, x)))

    def changes(self) -> dict[Place, Change]:
        """The places whose contents are no longer the same objects."""
        later = map(_of_stand_in, self._recording.holders[self._stand_ins :])
        found: dict[Place, Change] = {}
        for holder, before in (*self.holders.values(), *((holder, {}) for holder in later)):
            found.update((Place(id(holder.owner), key, holder), change) for key, change in _changes(holder, before))
        return found


_SLOT = types.MemberDescriptorType
_PLAIN_OBJECTS = (types.SimpleNamespace, BaseException, types.MappingProxyType, KeysView, ValuesView)


def _is_finished(x: Any) -> bool:
    return type(x) is types.GeneratorType and x.gi_frame is None


def _parts(x: Any) -> list[Any]:
    """What a function or the like holds."""
    kind = type(x)
    if kind is types.FunctionType:
        return [x.__closure__, x.__defaults__, x.__kwdefaults__, vars(x)] if HOOKS in x.__globals__ else [None]
    if kind is functools.partial:
        return [x.func, x.args, x.keywords]
    if kind is slice:
        return [x.start, x.stop, x.step]
    is_method = kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
    return [x.__self__, getattr(x, "__func__", None)] if is_method else []


def _is_same_shape(old: Any, new: Any) -> bool:
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(map(_is_same_shape, old, new))
    return old is new or (type(old) in (int, bytes) and type(new) is type(old) and old == new)


def _changes(holder: Holder, before: dict[Any, Any]) -> Iterator[tuple[Any, Change]]:
    now = holder.items()
    for key in (*now, *(key for key in before if key not in now and key is not BLIND_STORES)):
        old, new = before[key] if key in before else holder.original(key), now.get(key, ABSENT)
        if not (_is_same_shape(old, new) if key is SHAPE or key is BLIND_STORES else old is new):
            yield key, Change(old, new)
    if type(holder.owner) is dict and [key for key in now if key in before] != [key for key in before if key in now]:
        yield SHAPE, Change(None, None)
