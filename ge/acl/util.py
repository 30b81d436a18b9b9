"""`acl.util`: between Python's objects and addresses, and threads for callbacks."""

from __future__ import annotations

import contextlib
import logging
import math
import sys
import threading
from functools import partial
from typing import Any

import numpy as np

from ge.acl import memory, streams
from ge.acl.calls import Address, Sizes, Unsigned, not_provided, returns_code, returns_value, returns_with_code
from ge.acl.codes import AclError
from ge.graph import Array
from ge.graph.dtypes import BF16, U8

__getattr__ = partial(not_provided, "acl.util")

_DTYPES = {dtype.num: dtype for dtype in (*map(np.dtype, "?bBhHiIlLqQefdFD"), BF16)}


@returns_value(0)
def bytes_to_ptr(data: Any) -> int:
    try:
        return memory.loans.lend(np.frombuffer(data, U8), is_whole=isinstance(data, bytes | bytearray))
    except (TypeError, ValueError, BufferError):
        raise AclError(f"the argument must be contiguous bytes, not a {type(data).__name__}") from None


def _lend(array: Any) -> tuple[int, Array]:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
        raise AclError(f"the argument must be a NumPy array of numbers, not this {type(array).__name__}")
    contiguous = np.asarray(array, order="C")
    return memory.loans.lend(contiguous, is_whole=contiguous.flags.owndata), contiguous


@returns_value(0)
def numpy_to_ptr(array: Any) -> int:
    """The address of the array, or of a copy if it is not contiguous."""
    return _lend(array)[0]


@returns_value((0, None))
def numpy_contiguous_to_ptr(array: Any) -> tuple[int, Array]:
    return _lend(array)


@returns_value(b"", logging.WARNING)
def ptr_to_bytes(pointer: Address, size: Unsigned) -> bytes:
    return memory.read_on_host(pointer, size, "the source").tobytes()


@returns_value(None, logging.WARNING)
def ptr_to_numpy(pointer: Address, shape: Sizes, type_num: int) -> Array:
    """A writable view. Taking it counts as reading the bytes. `type_num` is NumPy's `dtype.num`."""
    if type_num not in _DTYPES:
        raise AclError(f"{type_num} is not the `num` of a numeric NumPy dtype, such as 11 for float32")
    if -1 in shape:
        raise AclError(f"the shape {list(shape)} has an unknown size")
    dtype = _DTYPES[type_num]
    return memory.read_on_host(pointer, math.prod(shape) * dtype.itemsize, "the array").view(dtype).reshape(shape)


@returns_with_code(0)
def start_thread(function: Any, arguments: Any) -> int:
    """Run `function(arguments)` on a thread that does not keep the process alive."""
    if not callable(function):
        raise AclError(f"a thread must run a function, not a {type(function).__name__}")

    def run() -> None:
        with contextlib.suppress(SystemExit):
            function(arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread_id = thread.ident or 0
    streams.threads.started.setdefault(thread_id, []).append(thread)
    return thread_id


@returns_code
def stop_thread(thread_id: Unsigned) -> None:
    """Give the thread a moment to leave its loop and clean up, and then raise SystemExit in it."""
    if not streams.threads.started.get(thread_id):
        raise AclError(f"thread {thread_id} is not from start_thread, or was already stopped")
    thread = streams.threads.started[thread_id].pop(0)
    if thread is threading.current_thread():
        raise SystemExit
    if sys.is_finalizing():  # the interpreter has stopped it
        return
    streams.threads.wake(thread)
    streams.end(thread)
