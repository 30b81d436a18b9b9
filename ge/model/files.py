"""Reading and writing whole files: writes are atomic, reads are copies, and failures are `GEError`s."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from ge.errors import ArgumentError, GEError, MissingFileError, ModelFileError, OutOfMemoryError
from ge.graph import Array, spilling
from ge.graph.constants import Spiller, aligned_empty, release
from ge.graph.dtypes import U8

PathLike: TypeAlias = str | os.PathLike[str]

_TEMPORARY_PREFIX = ".ge-partial-"


def as_path(given: Any) -> Path:
    with contextlib.suppress(TypeError):
        if (text := os.fsdecode(given)) and "\0" not in text:
            return Path(text)
    raise ArgumentError(f"{given!r:.80} is not a path", "Pass a string or a pathlib.Path.")


@contextlib.contextmanager
def file_errors(path: PathLike, verb: str) -> Iterator[None]:
    """Turn the operating system's errors into ours. `verb` is "read" or "write"."""
    try:
        yield
    except GEError:
        raise
    except OSError as error:
        cause = f"cannot {verb} {path}: {error.strerror or error}"
        if isinstance(error, FileNotFoundError):
            raise MissingFileError(cause, "Check the path." if verb == "read" else "Create its folder.") from None
        raise ModelFileError(cause, "Check the path, its permissions and the disk.") from None


def make_folder(folder: Path) -> None:
    with file_errors(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    with file_errors(path, "read"):
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for its writer
            raise ModelFileError(f"cannot read {path}: it is not a regular file", "Give the path of a file.")
        with open(path, "rb") as file:
            yield file, os.fstat(file.fileno()).st_size


def peek(path: Path, count: int) -> tuple[bytes, int]:
    """The first bytes of a file and its size, by which a wrong one is refused before all of it is read."""
    with _opened(path) as (file, size):
        return file.read(min(count, size)), size


def _empty(nbytes: int) -> Array:
    """Aligned memory in small pages. NumPy would ask for huge ones, which some virtual machines are slow to give."""
    if nbytes < spilling.PIECE_BYTES:
        return aligned_empty((nbytes,), U8)
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), U8)


def read(path: Path, spiller: Spiller | None = None) -> Array:
    """A read-only copy of a file's bytes, which starts on a cache line. A mapping would change with the file.

    With a `spiller`, a large copy takes memory only while it is being read.
    """
    with _opened(path) as (file, size):
        try:
            contents = spiller.empty(size) if spiller else _empty(size)
        except (MemoryError, OSError):
            raise OutOfMemoryError(f"cannot read {path}: its {size:,} bytes do not fit in memory") from None
        for start in range(0, size, spilling.PIECE_BYTES):
            piece = contents[start : start + spilling.PIECE_BYTES]
            if file.readinto(piece.data) < piece.size:  # type: ignore[attr-defined]
                raise ModelFileError(f"cannot read {path}: it was cut short meanwhile", "Wait for its writer.")
            release(piece)
    contents.flags.writeable = False
    return contents


def mapped(path: Path) -> Array:
    """The bytes of a file that is never written in place. They take memory only while they are in use."""
    with _opened(path) as (file, size):
        if size >= spilling.PIECE_BYTES:  # a mapping holds a descriptor, and a process may have thousands of models
            return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), U8)
    return read(path)


def write_atomically(path: PathLike, pieces: Iterable[bytes | memoryview]) -> None:
    """Replace the file at `path` by `pieces`, joined. If that fails, or the process dies, the old file stays."""
    target = Path(os.path.realpath(as_path(path)))
    with file_errors(path, "write"):
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe is written to, never replaced
            with open(path, "wb") as file:
                file.writelines(pieces)
            return
        folder = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _sweep(folder)
            _replace(folder, target.name, pieces)
            with contextlib.suppress(OSError):  # not every file system syncs folders
                os.fsync(folder)
        finally:
            os.close(folder)


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes with the process, where the system has them and can name them later."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    return None


def _replace(folder: int, name: str, pieces: Iterable[bytes | memoryview]) -> None:
    temporary = _TEMPORARY_PREFIX + secrets.token_hex(8)
    descriptor = unnamed = _open_unnamed(folder)
    if descriptor is None:
        descriptor = os.open(temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(name, dir_fd=folder).st_mode))
            file.writelines(pieces)
            file.flush()
            os.fsync(descriptor)
            if unnamed is not None:
                os.link(f"/proc/self/fd/{descriptor}", temporary, dst_dir_fd=folder, follow_symlinks=True)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)


def _sweep(folder: int) -> None:
    """Remove the temporaries of writers that died. One that lives has locked its own before writing to it."""
    for name in os.listdir(folder):
        if name.startswith(_TEMPORARY_PREFIX):
            with contextlib.suppress(OSError), open(os.open(name, os.O_RDWR, dir_fd=folder), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if file.read(1):
                    os.unlink(name, dir_fd=folder)
