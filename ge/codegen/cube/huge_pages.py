"""Memory for packed weights in huge pages, where the system has them.

A run streams all weights once, so in small pages it would walk the page tables for every 4 kB. NumPy asks for huge
pages for a large array, but not for the many smaller matrices of a network's layers. So those share large arrays.
"""

from __future__ import annotations

import math

import numpy as np

from ge.graph import Array, DType
from ge.graph.constants import ALIGNMENT, aligned_empty
from ge.graph.dtypes import U8

_PAGE_BYTES = 2 << 20
_LARGE_BYTES = 4 << 20  # from which NumPy asks
_SHARED_BYTES = 32 << 20


class HugePages:
    """Those of one model, so that they are freed with it. A model with few weights takes none."""

    def __init__(self) -> None:
        self._total, self._room = 0, np.empty(0, U8)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """An uninitialised array that starts on a cache line."""
        nbytes = math.prod(shape) * dtype.itemsize
        self._total += nbytes
        if self._total < _LARGE_BYTES or nbytes >= _LARGE_BYTES:
            return aligned_empty(shape, dtype)
        if nbytes > self._room.size:
            room = np.empty(_SHARED_BYTES + _PAGE_BYTES, U8)
            self._room = room[-room.ctypes.data % _PAGE_BYTES :][:_SHARED_BYTES]
        taken, self._room = self._room[:nbytes], self._room[nbytes + -nbytes % ALIGNMENT :]
        return taken.view(dtype).reshape(shape)
