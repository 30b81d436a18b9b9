"""Object code, cached on disk under a hash of everything that decides it. Only a miss imports Numba."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path

import llvmlite
from llvmlite import ir

from ge.device import host
from ge.device.host import Target
from ge.device.runtime.loader import ObjectCode
from ge.errors import ArgumentError
from ge.support import folders, locks
from ge.support.log import log

Emit = Callable[[str, Target], ir.Module]

_DIGEST_BYTES = hashlib.sha256().digest_size
_MAX_THREADS = 8  # one thread emits IR, and cannot feed more

_DEFAULT_MIB = 256
_BLOCK_BYTES = 4096  # files are counted in whole blocks, as a disk stores them
_PREFIX = "ge_"
_TALLY = "tally"


def folder() -> Path:
    return folders.cache() / "kernels"


def _capacity() -> int:
    """In blocks."""
    setting = os.environ.get("GE_CACHE_MAX_MB", "").strip() or str(_DEFAULT_MIB)
    if not setting.isdecimal():
        raise ArgumentError(f"GE_CACHE_MAX_MB={setting} is not a size", "Use a whole number of MiB.")
    return (int(setting) << 20) // _BLOCK_BYTES


@functools.cache
def fingerprint(parts: tuple[str, ...] = ("codegen", "device/abi", "device/host", "graph")) -> str:
    """Changes with the code in `parts`, which are modules or packages of ge: by default, all that makes a kernel."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {version('numba')} {sys.implementation.cache_tag}".encode())
    package = Path(__file__).parents[2]
    patterns = [pattern for part in parts for pattern in (f"{part}.py", f"{part}/**/*.py")]
    for path in sorted(path for pattern in patterns for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _read(path: Path) -> ObjectCode | None:
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    checksum, payload = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    if checksum != _checksum(path.stem, payload):
        log.warning("the cached kernel %s is damaged, and will be compiled again", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of its last use, which few file systems record themselves
    imports, _, data = payload.partition(b"\n")
    return ObjectCode(path.stem, data, tuple(imports.decode().split()))


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_BYTES)


def _evict(where: Path, room: int) -> int:
    """Delete the least recently used files, killed writers' too, until the rest fit in `room`. Gives their size."""
    files = []
    for path in where.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # another process may be evicting too
            status = path.stat()
            files.append((status.st_mtime_ns, _blocks(status.st_size), path))
    used = sum(blocks for _, blocks, _ in files)
    for _, blocks, path in sorted(files):
        if used <= room:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        used -= blocks
    return used


def _make_room(where: Path, blocks: int, capacity: int) -> None:
    """The tally has a byte for each block in the cache, so the folder is listed only when it is new or full.

    Appending is atomic, so processes need no lock. What they miscount in a race, the next listing puts right.
    """
    with open(where / _TALLY, "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        if (counted := tally.tell()) > capacity or counted == blocks:
            used = _evict(where, capacity * 3 // 4 - blocks) + blocks
            tally.truncate(used + max(tally.seek(0, os.SEEK_END) - counted, 0))


def _write(path: Path, code: ObjectCode, capacity: int) -> None:
    payload = " ".join(code.imports).encode() + b"\n" + code.data
    if (blocks := _blocks(_DIGEST_BYTES + len(payload))) > capacity:
        return
    temporary = None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # what is in it gets run
        _make_room(path.parent, blocks, capacity)
        descriptor, temporary = tempfile.mkstemp(".tmp", _PREFIX, path.parent)
        with open(descriptor, "wb") as file:
            file.write(_checksum(code.name, payload) + payload)
        os.replace(temporary, path)
    except OSError as error:
        _warn_unwritable(path.parent, error.strerror)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary or "")


@functools.cache
def _warn_unwritable(where: Path, reason: str | None) -> None:
    log.warning("kernels cannot be cached in %s (%s); set GE_CACHE_DIR to a writable folder", where, reason)


def _compile(run: Callable[[], ObjectCode], path: Path, capacity: int) -> ObjectCode:
    start = time.perf_counter()
    code = run()
    log.info("compiled kernel %s in %.0f ms", code.name, (time.perf_counter() - start) * 1e3)
    _write(path, code, capacity)
    return code


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """IR is thousands of objects in cycles. Kept young until they die, they set off no collection of the whole heap."""
    with contextlib.ExitStack() as pause:
        if gc.isenabled():
            pause.callback(gc.enable)
            gc.disable()
        yield


class Batch:
    """Functions for one target. Those that are not cached compile on other threads, while the caller emits more.

    Its threads end with its `with` block, which a fork waits for.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._folder, self._capacity = folder(), _capacity()
        self._codes: dict[str, ObjectCode | Future[ObjectCode]] = {}
        self._threads = min(host.thread_count(), _MAX_THREADS)
        self._workers = ThreadPoolExecutor(self._threads, "ge-compile")
        self._pending: set[Future[ObjectCode]] = set()
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Batch:
        self._exit.enter_context(locks.delaying_fork())  # LLVM and Numba have locks of their own
        self._exit.callback(self._workers.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def request(self, description: str, emit: Emit, linked: bytes = b"") -> str:
        """The name of the code that `emit(name, target)` gives, with `linked`. `description` must determine both."""
        key = hashlib.sha256("\n".join([fingerprint(), self.target.tag, description]).encode()).hexdigest()
        path = self._folder / f"{_PREFIX}{key[:40]}.kernel"
        if path.stem not in self._codes:
            # An interruption within llvmlite or Numba would leave their locks held, or an object half freed.
            with _collector_paused():
                self._codes[path.stem] = _read(path) or locks.shielded(
                    functools.partial(self._start, emit(path.stem, self.target), linked, path)
                )
        return path.stem

    def _start(self, module: ir.Module, linked: bytes, path: Path) -> ObjectCode | Future[ObjectCode]:
        from ge.codegen.llvm.jit import Compilation

        if len(self._pending) >= 2 * self._threads:  # each holds a target machine
            self._pending = wait(self._pending, return_when=FIRST_COMPLETED).not_done
        run = Compilation(module, self.target, linked).run
        if self._threads > 1:
            try:
                future = self._workers.submit(_compile, run, path, self._capacity)
            except RuntimeError:  # Python is shutting down, or the system has no more threads
                self._threads = 1
                self._workers.shutdown()  # the job may be queued all the same, and must not run twice
                return self._start(module, linked, path)
            self._pending.add(future)
            return future
        return _compile(run, path, self._capacity)

    def code(self, name: str) -> ObjectCode:
        """Waits for it."""
        found = self._codes[name]
        return found.result() if isinstance(found, Future) else found


def object_code(description: str, target: Target, emit: Emit, linked: bytes = b"") -> ObjectCode:
    with Batch(target) as batch:
        return batch.code(batch.request(description, emit, linked))
