"""Object code, cached on disk under a hash of everything that decides it. Only a miss imports Numba."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from ge.codegen.llvm import ir
from ge.device import host
from ge.device.host import Target
from ge.device.runtime.loader import ObjectCode
from ge.support import disk_cache, fingerprints, locks
from ge.support.log import log

Emit = Callable[[str, Target], ir.Module]

# All that decides the code of a kernel, given its description.
KERNEL_SOURCES = (
    *("codegen", "graph", "ops/core", "ops/nn/trees", "passes/host/zero_points"),
    *("device/abi", "device/host", "support/llvmlite_internals"),
)

_MAX_THREADS = 8  # one thread emits IR, and cannot feed more


def _read(path: Path) -> ObjectCode | None:
    if (payload := disk_cache.read_checked(path)) is None:
        return None
    imports, _, data = payload.partition(b"\n")
    return ObjectCode(path.stem, data, tuple(imports.decode().split()))


class Batch:
    """Gets the code of functions for one target. Misses compile on other threads, while the caller emits more.

    The caller compiles the last miss itself, so a lone kernel needs no thread. The threads end with its `with` block,
    which a fork waits for. Ctrl-C takes effect between functions.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._codes: dict[str, Callable[[], ObjectCode]] = {}  # each waits for the code, or makes it
        self._latest: str | None = None  # a miss that no thread has taken yet
        self._threads = min(host.thread_count(), _MAX_THREADS)
        self._workers = ThreadPoolExecutor(self._threads, "ge-compile")
        self._pending: set[Future[ObjectCode]] = set()
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Batch:
        self._exit.enter_context(locks.delaying_fork())  # LLVM and Numba have locks of their own
        self._handle_signals = self._exit.enter_context(locks.uninterrupted())
        self._exit.callback(self._workers.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def request(self, description: str, emit: Emit, linked: bytes = b"") -> str:
        """Ask for `emit(name, target)` with `linked`, and return its name. `description` must determine both."""
        deciding = "\n".join([fingerprints.of(KERNEL_SOURCES), self.target.tag, str(self.target.caches), description])
        key = hashlib.sha256(deciding.encode()).hexdigest()
        path = disk_cache.path_of(disk_cache.KERNELS, f"{key[:40]}.kernel")
        if path.stem not in self._codes:
            self._handle_signals()
            if found := _read(path):
                self._codes[path.stem] = lambda: found
            else:
                self._hand_over()
                self._codes[path.stem] = self._prepared(emit(path.stem, self.target), linked, path)
                self._latest = path.stem
        return path.stem

    def _prepared(self, module: ir.Module, linked: bytes, path: Path) -> Callable[[], ObjectCode]:
        from ge.codegen.llvm.jit import Compilation

        if len(self._pending) >= 2 * self._threads:  # each holds a target machine
            self._pending = wait(self._pending, return_when=FIRST_COMPLETED).not_done
        return functools.cache(functools.partial(self._compile, Compilation(module, self.target, linked).run, path))

    def _hand_over(self) -> None:
        """Give the latest miss to another thread, if there is one."""
        if self._latest and self._threads > 1:
            try:
                self._pending.add(future := self._workers.submit(self._codes[self._latest]))
                self._codes[self._latest], self._latest = future.result, None
            except RuntimeError:  # Python is shutting down, or the system has no more threads
                self._threads = 1
                self._workers.shutdown()  # the job may be queued all the same, and must not run on two threads
        self._compile_latest()

    def _compile_latest(self) -> None:
        if name := self._latest:
            self._latest = None
            self._codes[name]()

    def _compile(self, run: Callable[[], ObjectCode], path: Path) -> ObjectCode:
        start = time.perf_counter()
        code = run()
        log.info("compiled kernel %s in %.0f ms", code.name, (time.perf_counter() - start) * 1e3)
        disk_cache.shared.write_checked(path, " ".join(code.imports).encode() + b"\n" + code.data)
        return code

    def code(self, name: str) -> ObjectCode:
        """The code that `request` named, once it is compiled."""
        self._handle_signals()
        self._compile_latest()
        return self._codes[name]()


def object_code(description: str, target: Target, emit: Emit, linked: bytes = b"") -> ObjectCode:
    """The code of one function, from the cache or compiled now."""
    with Batch(target) as batch:
        return batch.code(batch.request(description, emit, linked))
