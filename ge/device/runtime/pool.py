"""The process's worker threads, and the native executor that they share with calling threads."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Sequence

import numpy as np

from ge.device import abi, host
from ge.device.runtime.loader import Library, ObjectCode
from ge.graph.constants import aligned_empty
from ge.graph.dtypes import I64, U8
from ge.support import locks
from ge.support.log import log

_NativeFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


class ThreadPool:
    """The native executor and its threads, which start with the first parallel task and wait in native code."""

    def __init__(self, executor: Sequence[ObjectCode], threads: int) -> None:
        self._library = Library(executor)
        run, serve, fork, lend = (code.name for code in executor)
        self.run, self._serve = (self._library.function(name, _NativeFunction) for name in (run, serve))
        self.fork_address, self.lend_address = self._library.addresses[fork], self._library.addresses[lend]
        self.threads = threads
        self._words = aligned_empty((abi.Pool.WORKERS + self.threads * abi.Worker.WORDS,), I64)
        self._scratch = aligned_empty((self.threads - 1, abi.SCRATCH_BYTES), U8)
        self.address = self._words.ctypes.data
        self._starting = locks.new()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the threads
        # Workers may still be spinning in this code and memory while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _reset(self) -> None:
        self._words[:] = 0
        self._words[abi.Pool.THREADS] = self.threads

    def start(self) -> None:
        with self._starting:
            if self._words[abi.Pool.IS_STARTED]:
                return
            workers: np.ndarray = self._words[abi.Pool.WORKERS :].reshape(self.threads, -1)
            try:
                for number in range(1, self.threads):
                    lock = _new_lock()
                    _acquire(lock, 1)
                    workers[number, abi.Worker.LOCK] = lock
                    workers[number, abi.Worker.SCRATCH] = self._scratch[number - 1].ctypes.data
                    threading.Thread(None, self._serve, f"ge-{number}", (self.address, number), daemon=True).start()
            except RuntimeError as error:  # the others take over the missing threads' blocks
                log.warning("not every worker thread started: %s", error)
            finally:
                self._words[abi.Pool.IS_STARTED] = 1


class Workers:
    """Owns a thread pool for each number of threads. It is made from the executor of the first program to ask."""

    def __init__(self) -> None:
        self._pools: dict[int, ThreadPool] = {}  # two threads that race may each make one, but only the first is used
        self._default = 0

    def pool(self, executor: Sequence[ObjectCode], threads: int = 0) -> ThreadPool:
        """The pool of `threads` threads. With 0, the process's own number, which is settled at the first call."""
        if not threads:
            threads = self._default = self._default or host.thread_count()
        return self._pools.get(threads) or self._pools.setdefault(threads, ThreadPool(executor, threads))


shared = Workers()
