"""Room for large weights that are read once, to be packed, and seldom again.

It is a file without a name, so nobody else can write it, and its pages need not stay in memory beside the packed copy.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
from typing import Any

import numpy as np

from ge.support import folders
from ge.support.log import log

LEAST_BYTES = 8 << 20  # of a spill. Below this, a second copy in memory costs less than a file.
PIECE_BYTES = 4 << 20  # of a spill that are in memory while it is filled

_MAP_FIXED = 0x10  # on Linux and macOS
_word, _int = ctypes.c_size_t, ctypes.c_int
_map = ctypes.CFUNCTYPE(_word, _word, _word, _int, _int, _int, ctypes.c_int64)(("mmap", ctypes.CDLL(None)))


class Spill(mmap.mmap):
    """A mapping that only this process and its forks can reach. Pages that it gives up keep their contents."""


def _anonymous(nbytes: int) -> np.ndarray[Any, Any]:
    try:
        return np.frombuffer(Spill(-1, nbytes, mmap.MAP_SHARED), np.uint8)
    except OSError as error:
        raise MemoryError(f"cannot reserve {nbytes:,} bytes: {error.strerror}") from None


def reserve(nbytes: int) -> np.ndarray[Any, Any]:
    """Writable bytes in a `Spill`: in the cache folder, or in memory if that has no room."""
    contents = _anonymous(nbytes)
    try:
        folders.cache().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folders.cache()) as file:
            os.posix_fallocate(file.fileno(), 0, nbytes)  # a full disk would else be a SIGBUS, later
            # Python's own mapping of a file would hold a descriptor, and a model may have a thousand weights.
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
            if _map(contents.ctypes.data, nbytes, access, flags, file.fileno(), 0) != contents.ctypes.data:
                contents = _anonymous(nbytes)  # the attempt may have unmapped it
                raise OSError("its files cannot be mapped")
    except (AttributeError, OSError) as error:  # macOS cannot reserve a file's blocks
        log.info("weights stay in memory, since %s cannot hold them: %s", folders.cache(), error)
    return contents
