"""Stand-ins for lists, dicts and their like: real containers of the same kind, which hold stand-ins.

A list, a deque or a dict starts empty, and is filled when code needs all of it. Until then, reading one item guards
only that, and appending guards nothing, so a history may grow without compiling again.
"""

from __future__ import annotations

import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from ge.errors import Source, TraceError, user_source
from ge.ops.core import Size, active
from ge.trace.state.merged import Rows
from ge.trace.state.recording import Change, Recording, stand_in
from ge.trace.state.scalars import Deferred, Number
from ge.trace.state.tape import Ref, Role
from ge.trace.state.values import ABSENT, is_constant

BLIND_STORES = object()  # a key for the stores whose own keys are not known yet

_NEED_NO_ITEMS = ("__new__", "__init__", "__getattribute__", "__sizeof__")
_LONGEST_TRACED_TUPLE = 16  # a longer one of constants is one constant


class _Contents:
    """What the trace knows of one real container, and has done to it."""

    def __init__(self, recording: Recording, ref: Ref, shadow: Any, base: Any) -> None:
        self.recording, self.ref, self.shadow = recording, ref, shadow
        self.base = base  # the built-in class, whose methods reach the shadow's own storage
        self.is_open = False
        self.source: Source | None = None  # of the last write that was seen
        recording.tape.guard("type({}) is {}", ref, type(ref.value))
        recording.register(ref, shadow, base)
        recording.watchers.append(self.changes)
        recording.holders.append(self)

    def load(self, template: str, *operands: Any, step: object) -> Any:
        ref = self.recording.tape.compute(template, *operands, path=self.ref.part(step), role=self.ref.role)
        return self.recording.load(ref)

    def open(self) -> None:
        self.source = user_source()
        if not self.is_open:
            self.is_open = True
            self._fill()

    def _fill(self) -> None:
        raise NotImplementedError

    def changes(self) -> Iterator[Change]:
        raise NotImplementedError

    def _change(self, template: str, *values: Any, step: object = None, old: Any = ABSENT) -> Change:
        return Change(
            template, self.ref, values, self.ref.path if step is None else self.ref.part(step), old, self.source
        )


class Items(_Contents):
    """Of a list, a deque or a set."""

    nesting = 0  # the staged branches and loops around the place that made it

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.appended: list[Any] = []  # in which one `Rows` stands for many
        self.before: list[Any] = []
        self.first_items: list[Any] = []  # all that it had when it was opened

    def _earlier_items(self) -> list[Any]:
        tape, real = self.recording.tape, self.ref
        items = real if self.base is list else tape.compute("list({}.__iter__({}))", self.base, real)
        count = self.recording.pin(tape.compute("list.__len__({})", items, path=f"len({real.path})"))
        return [self.load(f"list.__getitem__({{}}, {k})", items, step=k) for k in range(count)]

    def _earlier_count(self) -> Any:
        return self.recording.load(self.recording.tape.compute("len({})", self.ref, path=f"len({self.ref.path})"))

    def _fill(self) -> None:
        if self.recording.stager.stack_of(self):
            raise TraceError("a loop reads all of a list that it appends to", "Fill an array that is made beforehand.")
        self.before = self._earlier_items()
        runs = (map(x.item, range(x.length)) if type(x) is Rows else [x] for x in self.appended)
        with self.recording.stager.outside(self.nesting):
            self.first_items, self.appended = self.before + [item for run in runs for item in run], []
        (set.update if self.base is set else self.base.extend)(self.shadow, self.first_items)

    def append(self, items: list[Any]) -> None:
        self.source = user_source()
        if self.is_open:
            self.base.extend(self.shadow, items)
        elif not self.recording.stager.appends(self, items):
            self.appended += items

    @property
    def has_rows(self) -> bool:
        return any(type(item) is Rows for item in self.appended)

    def length(self) -> Any:
        stack = self.recording.stager.stack_of(self)
        if (self.appended or stack) and self.base is deque:
            self.open()
        if self.is_open:
            return self.base.__len__(self.shadow)
        counts = [x.length if type(x) is Rows else 1 for x in self.appended]
        return sum([*counts, stack.length] if stack else counts, self._earlier_count())

    def item(self, index: Any) -> Any:
        if stack := self.recording.stager.stack_of(self):
            return stack.recent_item(index, self._last_item)
        return self._settled_item(index)

    def _last_item(self, index: int) -> Any:
        """The item at a negative index among those from before the loop that is being staged, or ABSENT."""
        count = sum(x.length if type(x) is Rows else 1 for x in self.appended)
        if count >= -index:
            return self._settled_item(index)
        if self.has_rows or self._earlier_count() < -index - count:
            return ABSENT
        return self.load("{}[{}]", self.ref, index + count, step=index + count)

    def _settled_item(self, index: Any) -> Any:
        """An item, if no loop that is being staged had appended any."""
        if self.has_rows:
            last = self.appended[-1]
            if type(index) is int and index < 0 and type(last) is Rows and last.length >= -index:
                return last.item(last.length + index)
            if index != -1 or type(last) is Rows:
                self.open()
        if not self.is_open and type(index) is int and -len(self.appended) <= index < 0 and self.base is list:
            return self.appended[index]
        is_tail = (
            type(index) is slice and type(index.start) is int and index.start < 0 and index == slice(index.start, None)
        )
        if not self.is_open and self.appended and is_tail and self.base is list:
            rest = index.start + len(self.appended)
            return (self._slice(self.recording.tape.constant(slice(rest, None))) if rest < 0 else []) + self.appended[
                index
            ]
        key = None if self.is_open or self.appended else self.recording.hooks.early(index)
        if key is not None and isinstance(key.value, int | slice):
            try:
                if isinstance(key.value, slice):
                    return self._slice(key)
                return self.load("{}[{}]", self.ref, key, step=index if type(index) is int else "*")
            except (IndexError, TypeError):
                pass
        self.open()
        return self.base.__getitem__(self.shadow, index)

    def _slice(self, key: Ref) -> list[Any]:
        part = self.recording.tape.compute("{}[{}]", self.ref, key)
        count = self.recording.pin(self.recording.tape.compute("len({})", part))
        return [self.load(f"{{}}[{k}]", part, step=f"*{k}") for k in range(count)]

    def changes(self) -> Iterator[Change]:
        before = self.before
        now = list(self.base.__iter__(self.shadow)) if self.is_open else self.appended
        if self.base is set:
            old, new = set(map(id, before)), set(map(id, now))
            if old != new:
                gone, added = [x for x in before if id(x) not in new], [x for x in now if id(x) not in old]
                yield self._change("{1}.difference_update({0}, {2}); {1}.update({0}, {3})", set, gone, added)
        elif len(now) >= len(before):
            for k, (first, item) in enumerate(zip(before, now, strict=False)):
                if first is not item:
                    yield self._change(
                        "{1}.__setitem__({0}, {2}, {3})",
                        self.base,
                        k,
                        item,
                        step=k,
                        old=self.base.__getitem__(self.ref.value, k),
                    )
            if added := now[len(before) :]:
                yield self._change("{1}.extend({0}, {2})", self.base, added)
        else:
            yield self._change("{1}.clear({0}); {1}.extend({0}, {2})", self.base, now)


class OwnItems(Items):
    """Of a list that the trace has made, and that a staged loop appends to."""

    def __init__(self, recording: Recording, items: list[Any]) -> None:
        self.recording, self.ref, self.base = recording, Ref("[]", [], "a list"), list
        self.is_open, self.source, self.nesting = False, None, active().nesting
        self.appended, self.before, self.first_items = list(items), [], []
        self.shadow = list.__new__(LazyList)
        self.shadow._contents = self

    def _earlier_items(self) -> list[Any]:
        return []

    def _earlier_count(self) -> int:
        return 0


class Entries(_Contents):
    """Of a dict, or of another mapping that is built on the tape."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._read: dict[Any, Any] = {}  # the stand-ins of real values, and ABSENT
        self._written: dict[Any, Any] = {}  # before it is opened; ABSENT for what is deleted
        self._blind: list[tuple[Any, Any]] = []  # later stores, from the first whose key is not known yet
        self._real_keys: dict[Any, Any] = {}

    def _original(self, key: Any, ref: Any = None) -> Any:
        if key not in self._read:
            step = key if isinstance(key, str | int) else f"#{len(self._read)}"
            getter = "{}.get({}, {})" if type(self.ref.value) is dict or self.base is None else "dict.get({}, {}, {})"
            self._real_keys[key] = key if ref is None else ref.value
            self._read[key] = self.load(getter, self.ref, key if ref is None else ref, ABSENT, step=step)
        return self._read[key]

    def _fill(self) -> None:
        tape = self.recording.tape
        keys = tape.compute("tuple({}.keys({}))", self.base, self.ref, path=f"the keys of {self.ref.path}")
        pairs: list[tuple[Any, Ref | None]]
        if is_constant(keys.value):
            pairs = [(key, None) for key in self.recording.pin(keys)]
        else:
            self.recording.pin(tape.compute("len({})", keys))
            refs = [tape.compute(f"{{}}[{k}]", keys, role=Role.STATIC) for k in range(len(keys.value))]
            pairs = [(self.recording.load(ref), ref) for ref in refs]
        self._before = {key: self._original(key, ref) for key, ref in pairs}
        for key, value in [*self._before.items(), *self._written.items(), *self._blind]:
            self.base.__setitem__(self.shadow, key, value)
        self._written, self._blind = {}, []

    def get(self, key: Any) -> Any:
        """The value at `key`, or ABSENT."""
        is_changing = isinstance(key, Number | Size | Deferred)
        if not self.is_open and not self._blind:
            if is_changing and not self._written and (ref := self.recording.hooks.early(key)):
                return self.load("{}.get({}, {})", self.ref, ref, ABSENT, step="*")
            if is_changing:
                key = key.contents("a key of a dict")
            if key in self._written:
                return self._written[key]
            if is_constant(key):
                return self._original(key)
            if ref := self.recording.origin(key):
                return self._original(key, ref)
        self.open()
        return dict.get(self.shadow, key, ABSENT)

    def known(self) -> dict[Any, Any]:
        """What the trace has read or written, as it is now. What is not there is ABSENT."""
        if self.is_open:
            return dict.fromkeys(self._read, ABSENT) | dict(dict.items(self.shadow))
        return self._read | self._written | {BLIND_STORES: tuple(self._blind) or None}

    def original(self, key: Any) -> Any:
        """The value at `key` before the call."""
        if key is BLIND_STORES:
            return None
        return self._original(key) if is_constant(key) or key in self._read else ABSENT

    def set(self, key: Any, value: Any) -> None:
        self.source = user_source()
        if self.is_open and value is ABSENT:
            self.base.__delitem__(self.shadow, key)
        elif self.is_open:
            self.base.__setitem__(self.shadow, key, value)
        elif self._blind or not (is_constant(key) or self.recording.origin(key)):
            self._blind.append((key, value))
        else:
            self._written[key] = value

    def changes(self) -> Iterator[Change]:
        written = self._written
        if self.is_open:
            now = dict(self.base.items(self.shadow))
            kept = [key for key in self._before if key in now]
            if any(old != new for old, new in zip(kept, now, strict=False)):  # the order has changed
                yield self._change("{1}.clear({0})", self.base)
                written = now
            else:
                gone = (key for key in self._before if key not in now)
                yield from (self._change("{1}.__delitem__({0}, {2})", self.base, key, step=key) for key in gone)
                written = {key: value for key, value in now.items() if value is not self._before.get(key, ABSENT)}
        elif written:
            written = {key: value for key, value in written.items() if value is not self._read.get(key, ABSENT)}
            written.update((key, ABSENT) for key, value in self._written.items() if value is ABSENT)
        for key, value in written.items():
            old = self.ref.value.get(self._real_keys[key], ABSENT) if key in self._read else ABSENT
            yield self._store(key, value, old)
        yield from (self._store(key, value, ABSENT) for key, value in self._blind)

    def _store(self, key: Any, value: Any, old: Any) -> Change:
        step = key if isinstance(key, str | int) else "*"
        if value is ABSENT:
            return self._change("{0}.pop({1}, None)", key, step=step)
        if self.base is None or type(self.ref.value) is dict:
            return self._change("{0}[{1}] = {2}", key, value, step=step, old=old)
        return self._change("{1}.__setitem__({0}, {2}, {3})", self.base, key, value, step=step, old=old)


class Lazy:
    """The base of the stand-ins that are filled on demand."""

    _contents: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._contents.base

    def _as_tree(self) -> Any:
        return self.copy()  # type: ignore[attr-defined]

    def __radd__(self, other: Any) -> Any:
        self._contents.open()  # the left operand reads the storage directly
        return NotImplemented


def opened(x: Any) -> Any:
    """`x`, filled if it is a lazy container, so that code written in C can read it."""
    if issubclass(type(x), Lazy):
        x._contents.open()
    return x


def stored_items(x: Any, base: Any) -> list[Any]:
    """The items of a container, or its keys. Those of a list that the trace has made may include `Rows`."""
    if type(x) is LazyList and type(x._contents) is OwnItems and not x._contents.is_open:
        return x._contents.appended
    return list(base.__iter__(opened(x)))


def _opening(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: method(*map(opened, args), **kwargs)


def _filled_on_demand(kind: Any) -> Any:
    """Make each method that `kind` takes from its built-in base fill the container first."""
    base = kind.__bases__[-1]
    for name, method in vars(base).items():
        if callable(method) and getattr(kind, name) is method and name not in _NEED_NO_ITEMS:
            setattr(kind, name, _opening(method))
    return kind


class _LazySequence(Lazy):
    _contents: Items

    def append(self, item: Any) -> None:
        self.extend([item])

    def extend(self, items: Any) -> None:
        self._contents.append(list(items))

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def __getitem__(self, index: Any) -> Any:
        return self._contents.item(index)

    def __len__(self) -> int:
        return self._contents.length()

    def __bool__(self) -> bool:
        contents = self._contents
        if contents.has_rows or contents.recording.stager.stack_of(contents):
            return bool(contents.length() > 0)
        if contents.is_open or contents.appended:
            return bool(contents.base.__len__(self) or contents.appended)
        return bool(contents.recording.pin(contents.recording.tape.compute("bool({})", contents.ref)))


@_filled_on_demand
class LazyList(_LazySequence, list[Any]):
    pass


@_filled_on_demand
class _LazyDeque(_LazySequence, deque[Any]):
    def copy(self) -> Any:
        return deque(self, self.maxlen)

    __copy__ = copy


@_filled_on_demand
class LazyDict(Lazy, dict[Any, Any]):
    _contents: Entries

    def get(self, key: Any, default: Any = None) -> Any:
        return default if (value := self._contents.get(key)) is ABSENT else value

    def __getitem__(self, key: Any) -> Any:
        if (value := self._contents.get(key)) is ABSENT:
            raise KeyError(key)
        return value

    def __contains__(self, key: Any) -> bool:
        return self._contents.get(key) is not ABSENT

    def __setitem__(self, key: Any, value: Any) -> None:
        self._contents.set(key, value)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


@_filled_on_demand
class _LazySet(Lazy, set[Any]):
    """It goes through its items in the order of the real set, which depends on how that was built."""

    def __iter__(self) -> Iterator[Any]:
        now = list(set.__iter__(opened(self)))
        return iter(dict.fromkeys([*(item for item in self._contents.before if item in self), *now]))

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        raise KeyError("pop from an empty set")


_LAZY: dict[type, type] = {set: _LazySet, list: LazyList, deque: _LazyDeque, dict: LazyDict}


def _built_in(kind: type, choices: tuple[type, ...]) -> Any:
    return next(base for base in choices if issubclass(kind, base))


@stand_in.register(list)
@stand_in.register(deque)
@stand_in.register(set)
@stand_in.register(dict)
def _container(real: Any, recording: Recording, ref: Ref) -> Any:
    kind, tape = type(real), recording.tape
    base = _built_in(kind, (list, deque, set, OrderedDict, dict))
    shadow = base.__new__(_LAZY.get(kind, kind))
    contents = (Entries if isinstance(real, dict) else Items)(recording, ref, shadow, base)
    if base is deque:
        deque.__init__(shadow, (), recording.pin(tape.compute("{}.maxlen", ref)))
    if isinstance(real, defaultdict):
        shadow.default_factory = contents.load("{}.default_factory", ref, step="default_factory")
    if issubclass(type(shadow), Lazy):
        shadow._contents = contents
        return shadow
    contents.open()
    if hasattr(real, "__dict__"):
        object.__setattr__(shadow, "__dict__", opened(recording.load(tape.compute("vars({})", ref, path=ref.path))))
    return shadow


@stand_in.register(tuple)
def _tuple(real: tuple[Any, ...], recording: Recording, ref: Ref) -> Any:
    tape = recording.tape
    has_numbers = len(real) <= _LONGEST_TRACED_TUPLE and any(isinstance(x, int | float) for x in real)
    if is_constant(real) and ref.role is not Role.ARGUMENT and not has_numbers:
        return recording.pin(ref)
    tape.guard("type({0}) is {1} and len({0}) == {2}", ref, type(real), len(real))
    steps = getattr(real, "_fields", range(len(real)))
    refs = [tape.compute(f"{{}}[{k}]", ref, path=ref.part(step), role=ref.role) for k, step in enumerate(steps)]
    items = [recording.load(item) for item in refs]
    if all(x is item.value for x, item in zip(items, refs, strict=True)):
        return real
    shadow = tuple.__new__(type(real), items)
    return shadow if is_constant(real) else recording.register(ref, shadow)


@stand_in.register(slice)
def _slice(real: slice, recording: Recording, ref: Ref) -> slice:
    recording.tape.guard("type({}) is slice", ref)
    return slice(*recording.load(recording.tape.compute("{0}.start, {0}.stop, {0}.step", ref, path=ref.path)))


@stand_in.register(types.MappingProxyType)
def _mapping_proxy(real: Any, recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("type({}) is {}", ref, type(real))
    return types.MappingProxyType(recording.load(recording.tape.compute("dict({})", ref, path=ref.path, role=ref.role)))
