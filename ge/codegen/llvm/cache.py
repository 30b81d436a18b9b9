"""Object code, cached on disk under a hash of everything that decides it. Only a miss imports Numba."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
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

# All that decides the code of a kernel, given its description.
KERNEL_SOURCES = (
    *("codegen", "graph", "ops/core", "passes/host/zero_points"),
    *("device/abi", "device/host", "support/llvmlite_internals"),
)

_DIGEST_BYTES = hashlib.sha256().digest_size
_MAX_THREADS = 8  # one thread emits IR, and cannot feed more

_DEFAULT_MIB = 256
_BLOCK_BYTES = 4096  # files are counted in whole blocks, as a disk stores them
_PREFIX = "ge_"
_TALLY = "tally"


def folder() -> Path:
    return folders.cache() / "kernels"


def _capacity() -> int:
    """How many disk blocks the cache may take."""
    setting = os.environ.get("GE_CACHE_MAX_MB", "").strip() or str(_DEFAULT_MIB)
    if not setting.isdecimal():
        raise ArgumentError(f"GE_CACHE_MAX_MB={setting} is not a size", "Use a whole number of MiB.")
    return (int(setting) << 20) // _BLOCK_BYTES


def source_files(parts: Iterable[str]) -> list[Path]:
    """The files of some modules and packages, which are given by their paths within ge."""
    package = Path(__file__).parents[2]
    patterns = [pattern for part in parts for pattern in (f"{part}.py", f"{part}/**/*.py")]
    return sorted({path for pattern in patterns for path in package.glob(pattern)})


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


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
    """Count `blocks` more as used, and evict old files if the cache is then too large.

    The tally file has a byte for each block in the cache, so the folder is listed only when it is new or full.
    Appending is atomic, so processes need no lock. What they miscount in a race, the next listing puts right.
    """
    with open(where / _TALLY, "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        if (counted := tally.tell()) > capacity or counted == blocks:
            used = _evict(where, capacity * 3 // 4 - blocks) + blocks
            tally.truncate(used + max(tally.seek(0, os.SEEK_END) - counted, 0))


class KernelCache:
    """Reads and writes cache files, and remembers the hashes of ge's source."""

    def __init__(self) -> None:
        self._fingerprints: dict[tuple[str, ...], str] = {}
        self._warned: set[tuple[Path, str | None]] = set()

    def fingerprint(self, more: tuple[str, ...] = ()) -> str:
        """A hash of the libraries and the source that make a kernel, and of `more` modules and packages of ge."""
        if more not in self._fingerprints:
            versions = f"{llvmlite.__version__} {version('numba')} {sys.implementation.cache_tag}"
            digest = hashlib.sha256(versions.encode())
            for path in source_files(KERNEL_SOURCES + more):
                digest.update(path.read_bytes())
            self._fingerprints[more] = digest.hexdigest()
        return self._fingerprints[more]

    def read(self, path: Path) -> ObjectCode | None:
        """The code in a cache file, unless that is missing or damaged."""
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

    def write(self, path: Path, code: ObjectCode, capacity: int) -> None:
        """Store `code` by an atomic rename, in a folder of at most `capacity` blocks. A failure only warns."""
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
            if (failure := (path.parent, error.strerror)) not in self._warned:
                self._warned.add(failure)
                log.warning("kernels cannot be cached in %s (%s); set GE_CACHE_DIR to a writable folder", *failure)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary or "")


shared = KernelCache()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector. IR is thousands of objects in cycles, which would set off full collections."""
    with contextlib.ExitStack() as pause:
        if gc.isenabled():
            pause.callback(gc.enable)
            gc.disable()
        yield


class Batch:
    """Gets the code of functions for one target. Misses compile on other threads, while the caller emits more.

    Its threads end with its `with` block, which a fork waits for. Ctrl-C takes effect between functions.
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
        self._handle_signals = self._exit.enter_context(locks.uninterrupted())
        self._exit.callback(self._workers.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def request(self, description: str, emit: Emit, linked: bytes = b"") -> str:
        """Ask for `emit(name, target)` with `linked`, and return its name. `description` must determine both."""
        key = hashlib.sha256("\n".join([shared.fingerprint(), self.target.tag, description]).encode()).hexdigest()
        path = self._folder / f"{_PREFIX}{key[:40]}.kernel"
        if path.stem not in self._codes:
            self._handle_signals()
            with _collector_paused():
                self._codes[path.stem] = shared.read(path) or self._start(emit(path.stem, self.target), linked, path)
        return path.stem

    def _start(self, module: ir.Module, linked: bytes, path: Path) -> ObjectCode | Future[ObjectCode]:
        from ge.codegen.llvm.jit import Compilation

        if len(self._pending) >= 2 * self._threads:  # each holds a target machine
            self._pending = wait(self._pending, return_when=FIRST_COMPLETED).not_done
        run = Compilation(module, self.target, linked).run
        if self._threads > 1:
            try:
                future = self._workers.submit(self._compile, run, path)
            except RuntimeError:  # Python is shutting down, or the system has no more threads
                self._threads = 1
                self._workers.shutdown()  # the job may be queued all the same, and must not run twice
                return self._start(module, linked, path)
            self._pending.add(future)
            return future
        return self._compile(run, path)

    def _compile(self, run: Callable[[], ObjectCode], path: Path) -> ObjectCode:
        start = time.perf_counter()
        code = run()
        log.info("compiled kernel %s in %.0f ms", code.name, (time.perf_counter() - start) * 1e3)
        shared.write(path, code, self._capacity)
        return code

    def code(self, name: str) -> ObjectCode:
        """The code that `request` named, once it is compiled."""
        self._handle_signals()
        found = self._codes[name]
        return found.result() if isinstance(found, Future) else found


def object_code(description: str, target: Target, emit: Emit, linked: bytes = b"") -> ObjectCode:
    """The code of one function, from the cache or compiled now."""
    with Batch(target) as batch:
        return batch.code(batch.request(description, emit, linked))
