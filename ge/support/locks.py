"""Keeping shared state whole through `fork` and Ctrl-C.

A child has only the thread that forked, so no other could ever release a lock there.
"""

from __future__ import annotations

# Hooks run before a fork in reverse order. These modules' hooks take locks that a compilation needs, so ours, which
# waits for compilations, must be registered later.
import concurrent.futures.thread  # noqa: F401
import functools
import itertools
import logging  # noqa: F401
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from ge.support.llvmlite_internals import lock as _llvm_lock  # any thread may take it, to free a library

_RETRY_SECONDS = 0.1
_SIGNALS = tuple(signal.valid_signals())


class ForkGuard:
    """Makes a fork wait for the work that delays it, and frees in the child the locks that other threads held."""

    def __init__(self) -> None:
        self.locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self._delays: weakref.WeakSet[Any] = weakref.WeakSet()  # a lock for each thread, held while it delays forks
        self._forking = threading.RLock()
        self._thread = threading.local()
        os.register_at_fork(before=self._before, after_in_parent=self._after, after_in_child=self._after_in_child)

    def delay_lock(self) -> threading.RLock:
        if not hasattr(self._thread, "delay"):
            with self._forking:
                self._delays.add(lock := threading.RLock())
                self._thread.delay = lock
        return self._thread.delay

    def _before(self) -> None:
        """Take every delay lock. A thread that we block may hold what another needs, so on a timeout, start again."""
        self._thread.held = held = ExitStack()
        for attempt in itertools.count():
            held.enter_context(self._forking)
            for lock in list(self._delays):
                if not lock.acquire(timeout=_RETRY_SECONDS * 2**attempt):
                    break
                held.callback(lock.release)
            else:
                break
            held.close()
            time.sleep(_RETRY_SECONDS)
        held.enter_context(_llvm_lock)  # it is only ever held briefly, or while a fork is delayed

    def _after(self) -> None:
        self._thread.held.close()

    def _after_in_child(self) -> None:
        self._after()
        for lock in (*self.locks, *(_property_locks() if sys.version_info < (3, 12) else ())):
            if not lock._is_owned():
                lock._at_fork_reinit()


shared = ForkGuard()


def new() -> threading.RLock:
    """A reentrant lock, which is free in a child if another thread held it. What it guards must bear that."""
    shared.locks.add(lock := threading.RLock())
    return lock


def delaying_fork() -> threading.RLock:
    """A context for work that a child must not find half done. It must end by itself, and wait for no user's code."""
    return shared.delay_lock()


_importing = new()


@contextmanager
def importing() -> Iterator[None]:
    """A context for importing a part of ge that is loaded only when it is needed.

    Threads that import one package from different ends would see half-made modules, and a child would wait for ever.
    """
    with delaying_fork(), _importing:
        yield


@contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """Put off Python's signal handlers, such as Ctrl-C's, until the end, or until the function that it gives is called.

    An exception at an arbitrary line, of a finalizer too, can leave a lock of llvmlite or of `threading` held for ever.
    """
    if threading.current_thread() is not threading.main_thread():  # where Python calls the handlers
        yield lambda: None
        return
    handlers: dict[int, Any] = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    pending: dict[int, FrameType | None] = {}
    holder: int | None = os.getpid()

    def hold(number: int, frame: FrameType | None) -> None:
        if holder == os.getpid():
            pending[number] = frame
        else:  # a fork or an exception has kept the handler from being put back
            handlers[number](number, frame)

    def deliver() -> None:
        while pending:
            number, frame = pending.popitem()
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        while _llvm_lock._is_owned():  # an earlier Ctrl-C, in a finalizer or in other code, has left it held
            _llvm_lock.release()
        yield deliver
    finally:
        holder = None
        for number, handler in handlers.items():
            signal.signal(number, handler)
        deliver()


def _property_locks() -> list[Any]:
    """The locks of ge's cached properties. Python 3.11 computes each under one that all instances share."""
    modules = [module for name, module in sys.modules.items() if name.startswith("ge.") and module]
    kinds = {item for module in modules for item in vars(module).values() if issubclass(type(item), type)}
    items = (item for kind in kinds for item in vars(kind).values())
    return [vars(item)["lock"] for item in items if type(item) is functools.cached_property]
