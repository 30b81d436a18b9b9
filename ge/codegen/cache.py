"""Object code, cached on disk under a hash of everything that decides it. Only a miss imports Numba."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path

import llvmlite
import platformdirs
from llvmlite import ir

from ge.device import host
from ge.device.host import Target
from ge.device.loader import ObjectCode
from ge.log import log

Emit = Callable[[str, Target], ir.Module]

_DIGEST_BYTES = hashlib.sha256().digest_size
_MAX_THREADS = 8  # one thread emits IR, and cannot feed more


def folder() -> Path:
    return Path(os.environ.get("GE_CACHE_DIR") or platformdirs.user_cache_dir("ge")).expanduser() / "kernels"


@functools.cache
def fingerprint(parts: tuple[str, ...] = ("codegen", "device/abi", "device/host", "graph")) -> str:
    """Changes with the code in `parts`, which are modules or packages of ge: by default, all that makes a kernel."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {version('numba')} {sys.implementation.cache_tag}".encode())
    package = Path(__file__).parent.parent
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
    imports, _, data = payload.partition(b"\n")
    return ObjectCode(path.stem, data, tuple(imports.decode().split()))


def _write(path: Path, code: ObjectCode) -> None:
    payload = " ".join(code.imports).encode() + b"\n" + code.data
    temporary = None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # what is in it gets run
        descriptor, temporary = tempfile.mkstemp(".tmp", dir=path.parent)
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


def _compile(run: Callable[[], ObjectCode], path: Path) -> ObjectCode:
    start = time.perf_counter()
    code = run()
    log.info("compiled kernel %s in %.0f ms", code.name, (time.perf_counter() - start) * 1e3)
    _write(path, code)
    return code


class Batch:
    """Functions for one target. Those that are not cached compile on other threads, while the caller emits more.

    Its threads end with its `with` block.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._codes: dict[str, ObjectCode | Future[ObjectCode]] = {}
        self._threads = min(host.thread_count(), _MAX_THREADS)
        self._workers = ThreadPoolExecutor(self._threads, "ge-compile")
        self._pending: set[Future[ObjectCode]] = set()

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.shutdown(cancel_futures=True)

    def request(self, description: str, emit: Emit, is_hot: bool = True, linked: bytes = b"") -> str:
        """The name of the code that `emit(name, target)` gives, with `linked`. `description` must determine both."""
        key = hashlib.sha256("\n".join([fingerprint(), self.target.tag, description]).encode()).hexdigest()
        path = folder() / f"ge_{key[:40]}.kernel"
        if path.stem not in self._codes:
            self._codes[path.stem] = _read(path) or self._start(emit(path.stem, self.target), is_hot, linked, path)
        return path.stem

    def _start(self, module: ir.Module, is_hot: bool, linked: bytes, path: Path) -> ObjectCode | Future[ObjectCode]:
        from ge.codegen.jit import Compilation

        if len(self._pending) >= 2 * self._threads:  # each holds a target machine
            self._pending = wait(self._pending, return_when=FIRST_COMPLETED).not_done
        run = Compilation(module, self.target, is_hot, linked).run
        if self._threads > 1:
            try:
                future = self._workers.submit(_compile, run, path)
            except RuntimeError:  # Python is shutting down, or the system has no more threads
                self._threads = 1
                self._workers.shutdown()  # the job may be queued all the same, and must not run twice
                return self._start(module, is_hot, linked, path)
            self._pending.add(future)
            return future
        return _compile(run, path)

    def code(self, name: str) -> ObjectCode:
        """Waits for it."""
        found = self._codes[name]
        return found.result() if isinstance(found, Future) else found


def object_code(description: str, target: Target, emit: Emit, linked: bytes = b"") -> ObjectCode:
    with Batch(target) as batch:
        return batch.code(batch.request(description, emit, linked=linked))
