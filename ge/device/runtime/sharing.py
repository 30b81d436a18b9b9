"""Sharing a host task's calls among the pool's own threads.

Other threads would have to be woken, and would then find the cores taken by these, which spin between kernels.
"""

from __future__ import annotations

import contextvars
import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ge.device.runtime.pool import ThreadPool

_Lend = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
_jobs: dict[int, Callable[[], None]] = {}


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def _join(key: int) -> int:
    _jobs[key]()
    return 0


def for_each(pool: ThreadPool, function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Call `function` on each item. The caller takes part, and can finish alone."""
    pending, errors, context = iter(items), list[BaseException](), contextvars.copy_context()

    def work() -> None:
        for item in pending:
            function(item)

    def assist() -> None:
        try:
            context.copy().run(work)
        except BaseException as error:
            errors.append(error)

    if min(pool.threads, len(items)) <= 1:
        return work()
    lend, key = _Lend(pool.lend_address), id(assist)
    pool.start()
    _jobs[key] = assist
    try:
        lend(pool.address, _join, key)
        work()
    except BaseException:
        deque(pending, 0)
        raise
    finally:  # even after Ctrl-C, since the memory that the others write to may not outlive this call
        lend(pool.address, None, key)
        del _jobs[key]
    if errors:
        raise errors[0]
