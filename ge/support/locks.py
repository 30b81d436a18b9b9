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

from ge.support.llvmlite_internals import lock as _llvm_lock  # any thread may take it, to free a library

_RETRY_SECONDS = 0.1

T = TypeVar("T")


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


def uninterrupted(run: Callable[[], T]) -> T:
    """Call `run` where Ctrl-C cannot interrupt it: off the main thread, in which Python calls signal handlers."""
    if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
        return run()
    while _llvm_lock._is_owned():  # an earlier Ctrl-C, in a finalizer or in other code, has left it held
        _llvm_lock.release()
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(run())
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=work, name="ge-uninterrupted")
    try:
        try:
            thread.start()
        except RuntimeError:  # Python is shutting down, or the system has no more threads
            work()
        return future.result()
    finally:
        if not future.cancel() and thread.ident:
            thread.join()  # Ctrl-C takes effect when the work is over


def _property_locks() -> list[Any]:
    """The locks of ge's cached properties. Python 3.11 computes each under one that all instances share."""
    modules = [module for name, module in sys.modules.items() if name.startswith("ge.") and module]
    kinds = {item for module in modules for item in vars(module).values() if issubclass(type(item), type)}
    items = (item for kind in kinds for item in vars(kind).values())
    return [vars(item)["lock"] for item in items if type(item) is functools.cached_property]
