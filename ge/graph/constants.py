"""The content-addressed store of constants: equal arrays are held once, and never change."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ge.graph import spilling
from ge.graph.dtypes import DType, as_dtype
from ge.support import locks

Array = np.ndarray[Any, Any]

ALIGNMENT = 64
_SMALL_BYTES = 1024  # below this, a copy is cheaper than a look-up
_SAMPLES = 16  # runs of that many bytes by which a larger array is looked up
_PIECE = 1 << 14  # elements compared at once

_lock = locks.new()
_by_content: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_by_identity: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    storage = np.empty(size + ALIGNMENT, np.uint8)
    start = -storage.ctypes.data % ALIGNMENT
    return storage[start : start + size].view(dtype).reshape(shape)


def owner(array: Array) -> object:
    """The object whose memory `array` looks at."""
    base: Any = array
    while (parent := base.obj if isinstance(base, memoryview) else getattr(base, "base", None)) is not None:
        base = parent
    return base


def is_immutable(array: Array) -> bool:
    """Whether nothing can write to the memory of `array`, short of setting a flag first."""
    memory = owner(array)
    is_fixed = isinstance(memory, bytes) or (isinstance(memory, np.ndarray) and not memory.flags.writeable)
    return is_fixed and not array.flags.writeable


def _is_reloadable(memory: object) -> bool:
    """Whether `memory` is a mapping whose pages come back as they were if they are given up."""
    return isinstance(memory, spilling.Spill) or (isinstance(memory, mmap.mmap) and memoryview(memory).readonly)


def _bytes(dense: Array) -> Array:
    return dense.reshape(-1).view(np.uint8)


def _sample(data: Array) -> Array:
    """A sample of the bits that tells most arrays apart. Hashing all weights would take longer than reading them."""
    if data.size <= _SAMPLES * _SMALL_BYTES:
        return data
    runs = data[: data.size // _SAMPLES * _SAMPLES].reshape(_SAMPLES, -1)[:, :_SMALL_BYTES]
    return runs.flatten()


def has_bits_of(array: Array, model: Array) -> bool:
    """Whether `array`, cast to the dtype of `model`, equals it bit for bit. They have one shape. Neither is copied."""
    flags: Any = ["buffered", "external_loop", "refs_ok", "zerosize_ok"]
    pieces = np.nditer([array, model], flags, op_dtypes=[model.dtype] * 2, casting="unsafe", buffersize=_PIECE)
    with np.errstate(all="ignore"):
        return all(a.tobytes() == b.tobytes() for a, b in pieces)


def release(array: Array) -> None:
    """Give back the pages of a dense `array` that lies in a spill or a read-only mapping, until they are next read."""
    mapping: Any = owner(array)
    if _is_reloadable(mapping):
        start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        slack = start % mmap.PAGESIZE
        with contextlib.suppress(OSError, ValueError):  # locked pages stay, and an empty array may lie at the end
            mapping.madvise(mmap.MADV_DONTNEED, start - slack, array.nbytes + slack)


class Spiller:
    """Gives room for the weights of one model: memory while they are few, and then parts of spills."""

    def __init__(self) -> None:
        self._total, self._room = 0, np.empty(0, np.uint8)

    def empty(self, nbytes: int) -> Array:
        """Bytes that start on a cache line. Whoever fills them should `release` them."""
        self._total += nbytes
        if self._total < spilling.LEAST_BYTES:
            return aligned_empty((nbytes,), np.dtype(np.uint8))
        if nbytes > self._room.size:
            self._room = spilling.reserve(max(nbytes, spilling.LEAST_BYTES))
        taken, self._room = self._room[:nbytes], self._room[nbytes + -nbytes % ALIGNMENT :]
        return taken

    def copy(self, array: Array) -> Array:
        """A dense, read-only copy."""
        source, copy = _bytes(np.ascontiguousarray(array)), self.empty(array.nbytes)
        for start in range(0, source.size, spilling.PIECE_BYTES):
            piece = slice(start, start + spilling.PIECE_BYTES)
            copy[piece] = source[piece]
            release(copy[piece])
            release(source[piece])
        copy.flags.writeable = False
        return copy.view(array.dtype).reshape(array.shape)


def _is_private(array: Array) -> bool:
    return isinstance(owner(array), spilling.Spill) and not array.flags.writeable


def freeze(array: Array) -> Array:
    """A dense, read-only array with the present contents of `array`, in memory that nothing else can write."""
    if _by_identity.get(id(array)) is array:
        return array
    dense = np.asarray(array, dtype=as_dtype(array.dtype), order="C")
    if dense.nbytes <= _SMALL_BYTES:
        small = dense.copy()
        small.flags.writeable = False
        return small
    if _is_reloadable(owner(dense)) and not _is_private(dense):  # its owner chose to keep it out of memory
        dense = Spiller().copy(dense)
    data = _bytes(dense)
    content = (dense.dtype, dense.shape, hashlib.sha256(_sample(data).data).digest())
    with _lock:
        stored = _by_content.get(content)
        if stored is not None and stored.ctypes.data != data.ctypes.data and not has_bits_of(stored, dense):
            content = (dense.dtype, dense.shape, hashlib.sha256(data.data).digest())
            stored = _by_content.get(content)
        if stored is None:
            if _is_private(dense):
                stored = dense.view()
            else:
                stored = aligned_empty(dense.shape, dense.dtype)
                stored[...] = dense
            stored.flags.writeable = False
            _by_content[content] = _by_identity[id(stored)] = stored
    release(dense)
    release(stored)
    return stored


def content_key(frozen: Array) -> Hashable:
    """A key for a live frozen array. Equal keys mean equal dtypes, shapes and bits; nearly always the converse too."""
    return (frozen.dtype, frozen.shape, frozen.tobytes()) if frozen.nbytes <= _SMALL_BYTES else id(frozen)
