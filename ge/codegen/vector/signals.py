"""Letting Ctrl-C stop native code that may not return for long."""

from __future__ import annotations

import time

from ge.codegen.llvm import Function, Ptr, ir, when
from ge.device.abi import INTERRUPTED, Slot
from ge.device.host import Target
from ge.graph.dtypes import I32, I64

_INTERVAL = 50_000_000  # nanoseconds. Taking the GIL means waiting for other threads, so it is done rarely.


def poll(f: Function, slots: Ptr, since: Ptr) -> None:
    """Run Python's signal handlers, if it is time. If one raises, the run fails. `since` is a word that starts as 0."""
    clock = f.stack(I64, 2)
    f.call("clock_gettime", f.value(time.CLOCK_MONOTONIC, I32), clock)
    now = clock[0] * 10**9 + clock[1]
    with when(since[0].eq(0)):
        since[0] = now
    with when((now - since[0] > _INTERVAL) & f.acquire(slots + Slot.FAULT).ne(INTERRUPTED), likely=False):
        since[0] = now
        state = f.call("PyGILState_Ensure").to(I32)
        with when(f.call("PyErr_CheckSignals").to(I32).ne(0)):
            f.call("PyErr_Fetch", *(slots + (Slot.RAISED + word) for word in range(3)))
            f.update("xchg", slots + Slot.FAULT, INTERRUPTED)
        f.call("PyGILState_Release", state)


def emit_poll(name: str, target: Target) -> ir.Module:
    """`poll(slots, since)`, which returns whether the run has failed, on any thread."""
    f = Function(name, [I64, I64], target)
    poll(f, *f.parameters)
    f.leave(f.acquire(f.parameters[0] + Slot.FAULT))
    return f.finish()
