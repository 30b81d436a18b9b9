"""Sharing calls that release the GIL among Python's threads."""

from __future__ import annotations

import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


@functools.cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """A child process has none of its parent's threads, and so gets its own."""
    return ThreadPoolExecutor(count, "ge-host")


def for_each(function: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Call `function` on each item, on up to `threads` threads. The caller is one of them, and can finish alone."""
    pending = iter(items)

    def work() -> None:
        for item in pending:
            function(item)

    if min(threads, len(items)) <= 1:
        return work()
    jobs = []
    try:
        with suppress(RuntimeError):  # no thread can start, as when Python is shutting down
            for _ in range(min(threads, len(items)) - 1):
                jobs.append(_helpers(threads - 1, os.getpid()).submit(contextvars.copy_context().run, work))
        work()
    finally:  # even after Ctrl-C, since the memory that they write to may not outlive this call
        deque(pending, 0)
        wait(started := [job for job in jobs if not job.cancel()])
    for job in started:
        job.result()
