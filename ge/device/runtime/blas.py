"""Keeping OpenBLAS's idle threads from spinning on the cores that the next kernel needs.

After each call they spin for about 0.1 s. OpenBLAS reads that time from the environment when its threads start, so they
are stopped once, and start again by themselves with a shorter one. It does the same around a fork.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

_SETTING = "OPENBLAS_THREAD_TIMEOUT"
_LOG_CYCLES = "20"  # about 0.3 ms, which keeps them awake between calls that follow each other
_WAITS = ("wait", "select", "accept", "_worker", "_wait_for_tstate_lock", "join")  # functions that a thread sleeps in
_done: set[str] = set()


def _is_alone() -> bool:
    """Whether no other thread can be within OpenBLAS, where it would wait for ever for the threads that are stopped."""
    own = {thread.ident for thread in threading.enumerate() if re.fullmatch(r"ge-\d+", thread.name)}
    frames = sys._current_frames().items()  # noqa: SLF001 (it is documented)
    return all(ident in own or ident == threading.get_ident() or x.f_code.co_name in _WAITS for ident, x in frames)


def shorten_spinning() -> None:
    """Do so for each OpenBLAS that this Linux process has loaded, unless the user has chosen the time."""
    if _SETTING in os.environ:
        return
    with suppress(OSError, AttributeError):  # another system, or a build without these functions
        for path in set(re.findall(r"/\S*openblas[^/\s]*\.so\S*", Path("/proc/self/maps").read_text())) - _done:
            library = ctypes.PyDLL(path)  # its calls keep the GIL, so no thread that sleeps now can get in between
            read_settings, stop = library.openblas_read_env, library.blas_thread_shutdown_
            os.putenv(_SETTING, _LOG_CYCLES)
            read_settings()
            os.unsetenv(_SETTING)
            if _is_alone():
                stop()
                _done.add(path)
