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
from importlib.metadata import version
from pathlib import Path

import llvmlite
import platformdirs
from llvmlite import ir

from ge.device.host import Target
from ge.device.loader import ObjectCode
from ge.log import log

Emit = Callable[[str, Target], ir.Module]

_DIGEST_BYTES = hashlib.sha256().digest_size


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


def object_code(description: str, target: Target, emit: Emit, is_hot: bool = True, linked: bytes = b"") -> ObjectCode:
    """The code that `emit(name, target)` gives, with the bitcode `linked`. `description` must determine both."""
    key = hashlib.sha256("\n".join([fingerprint(), target.tag, description]).encode()).hexdigest()
    path = folder() / f"ge_{key[:40]}.kernel"
    code = _read(path)
    if code is None:
        from ge.codegen.jit import compile_module

        start = time.perf_counter()
        code = compile_module(emit(path.stem, target), target, is_hot, linked)
        log.info("compiled kernel %s in %.0f ms", code.name, (time.perf_counter() - start) * 1e3)
        _write(path, code)
    return code
