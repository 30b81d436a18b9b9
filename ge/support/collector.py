"""Pausing Python's garbage collector."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausers: set[threading.Thread] = set()


@contextmanager
def paused() -> Iterator[None]:
    """For work that makes many objects and keeps most of them, which collections would only go over again and again."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausers.add(threading.current_thread())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.discard(threading.current_thread())


def collect_young() -> None:
    """Within a pause, free the cycles that have died since it began. Its end then need not visit the survivors."""
    if _pausers:
        gc.collect(0)


def _resume_in_child() -> None:
    """A thread that had paused the collector does not live on to resume it."""
    if lost := _pausers - {threading.current_thread()}:
        _pausers.difference_update(lost)
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
