"""The files that ge keeps so as not to compile twice. All kinds share one bound, and the least recently used go.

Any number of processes may use the cache at once, with no lock: a file appears by an atomic rename, and never changes.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ge.errors import ArgumentError
from ge.support import folders
from ge.support.log import log

KERNELS, MODELS = KINDS = "kernels", "models"  # each has a folder

_DEFAULT_MIB = 4096
_BLOCK_BYTES = 4096  # files are counted in whole blocks, as a disk stores them
_DIGEST_BYTES = hashlib.sha256().digest_size
_MOST_CHECKED_BYTES = 1 << 28  # far above any kernel. A file that damage has made longer is not read.
_PREFIX = "ge_"
_TALLY = "tally"


class Entry(NamedTuple):
    last_use: int
    nbytes: int
    path: Path


def capacity() -> int:
    """How many bytes the cache may take."""
    setting = os.environ.get("GE_CACHE_MAX_MB", "").strip() or str(_DEFAULT_MIB)
    if not setting.isdecimal():
        raise ArgumentError(f"GE_CACHE_MAX_MB={setting} is not a size", "Use a whole number of MiB.")
    return int(setting) << 20


def path_of(kind: str, name: str) -> Path:
    return folders.cache() / kind / f"{_PREFIX}{name}"


def entries(root: Path, kinds: Sequence[str] = KINDS) -> list[Entry]:
    """The files of the cache in the folder `root`, killed writers' too."""
    found = []
    for path in (path for kind in kinds for path in (root / kind).glob(f"{_PREFIX}*")):
        with contextlib.suppress(OSError):  # another process may be evicting
            status = path.stat()
            found.append(Entry(status.st_mtime_ns, status.st_size, path))
    return found


def clear(kinds: Sequence[str] = KINDS) -> None:
    """Delete the files of these kinds. Processes that are using them are not disturbed."""
    for entry in entries(folders.cache(), kinds):
        entry.path.unlink(missing_ok=True)
    (folders.cache() / _TALLY).unlink(missing_ok=True)


def note_use(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)  # few file systems record the time of a read themselves


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_BYTES)


def _evict(root: Path, room: int) -> int:
    """Delete the least recently used files until the rest fit in `room` blocks. Gives their size."""
    files = sorted(entries(root))
    used = sum(_blocks(entry.nbytes) for entry in files)
    for entry in files:
        if used <= room:
            break
        with contextlib.suppress(OSError):
            entry.path.unlink()
        used -= _blocks(entry.nbytes)
    return used


def _make_room(root: Path, blocks: int, most: int) -> None:
    """Count `blocks` more as used, and evict old files if the cache then has more than `most`.

    The tally file has a byte for each block in the cache, so the folders are listed only when it is new or full.
    Appending is atomic, so processes need no lock. What they miscount in a race, the next listing puts right.
    """
    with open(root / _TALLY, "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        if (counted := tally.tell()) > most or counted == blocks:
            used = _evict(root, most * 3 // 4 - blocks) + blocks
            tally.truncate(used + max(tally.seek(0, os.SEEK_END) - counted, 0))


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` stored, unless that is missing or damaged."""
    try:
        contents = path.read_bytes() if path.stat().st_size <= _MOST_CHECKED_BYTES else b""
    except OSError:
        return None
    checksum, payload = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    if checksum != _checksum(path, payload):
        log.warning("the cached file %s is damaged, and will be made again", path)
        return None
    note_use(path)
    return payload


class Writer:
    """Adds files to the cache. A failure only warns, and only once."""

    def __init__(self) -> None:
        self._warned: set[tuple[Path, str | None]] = set()

    def write_checked(self, path: Path, payload: bytes) -> None:
        self.write(path, [_checksum(path, payload), payload])

    def write(self, path: Path, pieces: Sequence[bytes | memoryview]) -> None:
        """Store a file that carries checksums of its own, since a crash may leave any part of it unwritten."""
        root, most = path.parents[1], capacity() // _BLOCK_BYTES
        if (blocks := _blocks(sum(map(len, pieces)))) > most:
            return
        temporary = None
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # what is in it gets run
            _make_room(root, blocks, most)
            descriptor, temporary = tempfile.mkstemp(".tmp", _PREFIX, path.parent)
            with open(descriptor, "wb") as file:
                file.writelines(pieces)
            os.replace(temporary, path)
        except OSError as error:
            if (failure := (root, error.strerror)) not in self._warned:
                self._warned.add(failure)
                log.warning("code cannot be cached in %s (%s); set GE_CACHE_DIR to a writable folder", *failure)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary or "")


shared = Writer()
