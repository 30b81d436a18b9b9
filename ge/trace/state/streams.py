"""Stand-ins for what gives or takes a sequence of values: random generators, iterators, files, loggers and locks.

A call may be offered to several compiled forms, and traced too, before one serves it. Its *journal* sees to it that it
has drawn each number and taken each item once in the end.
"""

from __future__ import annotations

import functools
import io
import logging
import pickle
import random
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ge.errors import TraceError
from ge.ops.core.tensor import Method
from ge.trace.state.recording import OUTCOMES, Recording, refusal
from ge.trace.state.tape import Ref
from ge.trace.state.values import ABSENT, is_compiled

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_WRITES = frozenset(
    ["write", "writelines", "flush", "debug", "info", "warning", "error", "critical", "exception", "log"]
)
_QUESTIONS = frozenset({"isEnabledFor", "getEffectiveLevel", "isatty"})


_HELD = "held"  # a key of the journal. An int is that of a generator, and a tuple that of a step.
_PATIENCE = 10  # seconds; calls that draw from two generators in opposite orders would else wait for ever
_turns: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # a lock for each generator in use


def noted(journal: dict[Any, Any], generator: Any) -> None:
    """Put the state of `generator` in the journal, so that `roll_back` can undo the draws that follow.

    Other threads' calls that draw from it wait until this one is over, since that would undo their draws too.
    """
    if (key := id(generator)) in journal or isinstance(generator, random.SystemRandom):
        return
    if (turn := _turns.setdefault(key, threading.RLock())).acquire(timeout=_PATIENCE):
        journal.setdefault(_HELD, []).append(turn)
    if isinstance(generator, np.random.Generator):
        journal[key] = functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    elif isinstance(generator, random.Random):
        journal[key] = functools.partial(generator.setstate, generator.getstate())
    else:
        journal[key] = functools.partial(generator.set_state, generator.get_state(legacy=False))


def has_drawn(journal: dict[Any, Any]) -> bool:
    return int in map(type, journal)


def has_taken_items(journal: dict[Any, Any]) -> bool:
    """Whether this call has advanced an iterator, which cannot be undone."""
    return any(type(key) is tuple and key != OUTCOMES and step[0][0] is next for key, step in journal.items())


def _hold(journal: dict[Any, Any], lock: Any) -> None:
    lock.acquire()
    journal.setdefault(_HELD, []).append(lock)


def release(journal: dict[Any, Any]) -> None:
    """Release the locks that this call holds."""
    for lock in reversed(journal.pop(_HELD, ())):
        lock.release()


def roll_back(journal: dict[Any, Any]) -> None:
    """Undo this call's draws."""
    for key in [key for key in reversed(journal) if type(key) is int]:
        journal.pop(key)()
    release(journal)


def pickled(x: Any) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(x)
    return None


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, Iterator) and (pickled(a) or 0) == pickled(b))


def once(journal: dict[Any, Any], step: tuple[Any, ...], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` for a `step` that cannot be undone, unless this call has already taken that step."""
    call = (function, *args, *kwargs.values())
    # Another form may number its steps otherwise, since it traces into other functions.
    if step not in journal or len(call) != len(journal[step][0]) or not all(map(_is_same, call, journal[step][0])):
        try:
            journal[step] = call, function(*args, **kwargs), None
        except Exception as error:
            journal[step] = call, None, error
    _, result, failure = journal[step]
    if failure is not None:
        raise failure
    return result


class Stream:
    """The base of these stand-ins."""

    def __init__(self, recording: Recording, ref: Ref) -> None:
        self._recording, self._ref, self._kind = recording, ref, type(ref.value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind


class Generator(Stream):
    """A source of random numbers."""

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(self._ref.value, name)) or name in ("spawn", "__deepcopy__"):
            raise refusal(getattr(self._ref.value, name), self._ref.part(name))
        return functools.partial(self._recording.hooks.draw, self, name)


class _Sink(Stream):
    def __getattr__(self, name: str) -> Any:
        recording, method = self._recording, getattr(self._kind, name, None)
        if name in _WRITES and method:
            return functools.partial(recording.hooks.effect, f"writes to {self._ref.path}", Method(name), self)
        if name in _QUESTIONS and method:
            return functools.partial(recording.hooks.on_tape, Method(name), self)
        getattr(self._ref.value, name)
        raise TraceError(f"{self._ref.part(name)} cannot be traced", "Only write to it within the function.")


class _Iterator(Stream):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        recording, path = self._recording, self._ref.path
        recording.require_effects(f"takes items from {path}")
        if has_drawn(recording.tape.journal.value):
            raise TraceError(
                f"{path} is advanced after a random draw", "Take its items before the draw, or pass a list."
            )
        _require_independent(recording, self._ref)
        item = recording.hooks.once(next, self._ref, ABSENT, path=self._ref.part("*"), role=self._ref.role)
        if isinstance(item.value, np.ndarray):
            if recording.is_loaded(item.value):
                raise TraceError(f"{path} gives one array twice, maybe with new contents", "Yield copies.")
            recording.keep_distinct(item, Iterator)
        if (found := recording.load(item)) is ABSENT:
            raise StopIteration
        return found


def _require_independent(recording: Recording, ref: Ref) -> None:
    """Refuse an iterator that would notice that it is advanced before the function's own writes and prints."""
    used = [iterator := ref.value]
    if isinstance(iterator, types.GeneratorType):
        recording.tape.guard("{}.gi_code is {}", ref, code := iterator.gi_code)
        if "print" in code.co_names and "prints" in recording.effects:
            raise TraceError(f"{ref.path} prints in turn with the function", "Pass a list of its items.")
        used += [iterator.gi_frame.f_globals.get(name) for name in code.co_names] if iterator.gi_frame else []
    recording.hooks.require_unwritten(ref.path, used, but_within=ref.path)


class _Lock(Stream):
    """A call holds it from its first use to the end, since that is when its stores are made."""

    def acquire(self) -> bool:
        recording = self._recording
        if recording.lock is None:
            recording.lock = self._ref
            recording.tape.before("{}({}, {})", _hold, recording.tape.journal, self._ref)
        elif recording.lock is not self._ref:  # to hold both to the end could deadlock
            raise TraceError(f"{self._ref.path} is a second lock", "Take it around the call.")
        return True

    def release(self, *exception: object) -> None:
        pass

    __enter__, __exit__ = acquire, release


def stream(real: Any, recording: Recording, ref: Ref) -> Stream | None:
    """The stand-in for `real`, if it is of these kinds."""
    kind: Callable[..., Stream]
    if type(real) in weakref.ProxyTypes:  # it has every special method
        return None
    if isinstance(real, GENERATORS):
        kind = Generator
        if not isinstance(real, random.Random):  # the order of draws is kept for each generator apart
            bits = recording.tape.compute("{}._bit_generator", ref)
            if id(bits.value) in recording.bit_generators:
                raise TraceError(f"{ref.path} shares its bits with another generator", "Draw from only one of them.")
            recording.bit_generators.add(id(bits.value))
            recording.keep_distinct(bits, np.random.BitGenerator)
    elif isinstance(real, io.IOBase | logging.Logger | logging.LoggerAdapter):
        kind = _Sink
    elif isinstance(real, _LOCKS):
        kind = _Lock
    elif isinstance(real, Iterator) and (is_compiled(type(real)) or type(real).__module__ == "builtins"):
        kind = _Iterator
    else:
        return None
    recording.tape.guard("type({}) is {}", ref, type(real))
    return recording.register(ref, kind(recording, ref), type(real))
