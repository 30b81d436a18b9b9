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
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, TypeVar

_PATIENCE_SECONDS = 0.1

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_delays: weakref.WeakSet[Any] = weakref.WeakSet()  # one for each thread
_foreign: list[Any] = []
_forking = threading.RLock()


def new() -> threading.RLock:
    """A reentrant lock, which is free in a child if another thread held it. What it guards must bear that."""
    _locks.add(lock := threading.RLock())
    return lock


class _Thread(threading.local):
    delay: threading.RLock | None = None
    held: ExitStack


_thread = _Thread()


def delaying_fork() -> threading.RLock:
    """A context for work that a child must not find half done. It must end by itself, and wait for no user's code."""
    if _thread.delay is None:
        with _forking:
            _delays.add(lock := threading.RLock())
            _thread.delay = lock
    return _thread.delay


def hold_across_fork(lock: Any) -> None:
    """For a library's lock, which is only ever held briefly or while a fork is delayed."""
    _foreign.append(lock)


def shielded(run: Callable[[], T]) -> T:
    """`run()`, where no signal's handler can raise within it. Python calls those in the main thread alone."""
    if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
        return run()
    for lock in _foreign:
        while lock._is_owned():  # an earlier Ctrl-C, in a finalizer or in other code, has left it held
            lock.release()
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(run())
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=work, name="ge-shielded")
    try:
        try:
            thread.start()
        except RuntimeError:  # Python is shutting down, or the system has no more threads
            work()
        return future.result()
    finally:
        if not future.cancel() and thread.ident:
            thread.join()  # Ctrl-C takes effect when the work is over


def _before() -> None:
    """A thread that we hold up may have a lock that one we wait for needs. So now and then all are let go."""
    _thread.held = held = ExitStack()
    for attempt in itertools.count():
        held.enter_context(_forking)
        for lock in list(_delays):
            if not lock.acquire(timeout=_PATIENCE_SECONDS * 2**attempt):
                break
            held.callback(lock.release)
        else:
            break
        held.close()
        time.sleep(_PATIENCE_SECONDS)
    for lock in _foreign:
        held.enter_context(lock)


def _after() -> None:
    _thread.held.close()


def _property_locks() -> list[Any]:
    """Python 3.11 computes each `cached_property` under a lock that all instances share."""
    modules = [module for name, module in sys.modules.items() if name.startswith("ge.") and module]
    kinds = {item for module in modules for item in vars(module).values() if issubclass(type(item), type)}
    items = (item for kind in kinds for item in vars(kind).values())
    return [vars(item)["lock"] for item in items if type(item) is functools.cached_property]


def _after_in_child() -> None:
    _after()
    for lock in (*_locks, *(_property_locks() if sys.version_info < (3, 12) else ())):
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
