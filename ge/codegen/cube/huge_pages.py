"""Memory for packed weights in huge pages, where the system has them.

A run streams all weights once, so in small pages it would walk the page tables for every 4 kB. NumPy asks for huge
pages for a large array, but not for the many smaller matrices of a network's layers. So those share large arrays.
"""

from __future__ import annotations

import numpy as np

from ge.graph import Array
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import U8

_PAGE_BYTES = 2 << 20
_LARGE_BYTES = 4 << 20  # from which NumPy asks
_SHARED_BYTES = 32 << 20


class HugePages:
    """Those of one model, so that they are freed with it. A model with few weights takes none."""

    def __init__(self) -> None:
        self._total, self._room = 0, np.empty(0, U8)

    def settle(self, array: Array) -> Array:
        """`array`, or a copy of it in huge pages."""
        self._total += array.nbytes
        if self._total < _LARGE_BYTES or array.nbytes >= _LARGE_BYTES:
            return array
        if array.nbytes > self._room.size:
            room = np.empty(_SHARED_BYTES + _PAGE_BYTES, U8)
            self._room = room[-room.ctypes.data % _PAGE_BYTES :][:_SHARED_BYTES]
        taken, self._room = self._room[: array.nbytes], self._room[array.nbytes + -array.nbytes % ALIGNMENT :]
        copy = taken.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy
