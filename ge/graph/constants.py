"""The content-addressed store of constants: equal arrays are held once, and never change."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ge import locks
from ge.graph.dtypes import DType, as_dtype

Array = np.ndarray[Any, Any]

ALIGNMENT = 64
_SMALL_BYTES = 1024  # below this, a copy is cheaper than a look-up
_SAMPLES = 16  # runs of that many bytes by which a larger array is looked up
_PIECE = 1 << 18  # bytes compared at once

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


def _is_read_only_mapping(array: Array) -> bool:
    base = owner(array)
    return isinstance(base, mmap.mmap) and memoryview(base).readonly


def _bytes(dense: Array) -> Array:
    return dense.reshape(-1).view(np.uint8)


def _sample(data: Array) -> Array:
    """Enough to tell most arrays apart. Hashing all of a model's weights would take longer than reading them."""
    if data.size <= _SAMPLES * _SMALL_BYTES:
        return data
    runs = data[: data.size // _SAMPLES * _SAMPLES].reshape(_SAMPLES, -1)[:, :_SMALL_BYTES]
    return runs.flatten()


def _are_equal(a: Array, b: Array) -> bool:
    if a.ctypes.data == b.ctypes.data:
        return True
    return all(np.array_equal(a[at : at + _PIECE], b[at : at + _PIECE]) for at in range(0, a.size, _PIECE))


def release(array: Array) -> None:
    """If `array` lies in a read-only file mapping, let its pages go. They come back when they are next read."""
    mapping = owner(array)
    if isinstance(mapping, mmap.mmap) and _is_read_only_mapping(array) and hasattr(mmap, "MADV_DONTNEED"):
        start = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        with contextlib.suppress(OSError):  # locked pages stay
            mapping.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, array.nbytes)


def freeze(array: Array) -> Array:
    """A dense, read-only array with the present contents of `array`. A read-only file mapping is not copied."""
    if _by_identity.get(id(array)) is array:
        return array
    dense = np.asarray(array, dtype=as_dtype(array.dtype), order="C")
    if dense.nbytes <= _SMALL_BYTES:
        small = dense.copy()
        small.flags.writeable = False
        return small
    data = _bytes(dense)
    content = (dense.dtype, dense.shape, hashlib.sha256(_sample(data).data).digest())
    release(dense)
    with _lock:
        stored = _by_content.get(content)
        if stored is not None and not _are_equal(_bytes(stored), data):
            content = (dense.dtype, dense.shape, hashlib.sha256(data.data).digest())
            stored = _by_content.get(content)
        if stored is None:
            if _is_read_only_mapping(dense):
                stored = dense.view()
            else:
                stored = aligned_empty(dense.shape, dense.dtype)
                stored[...] = dense
            stored.flags.writeable = False
            _by_content[content] = _by_identity[id(stored)] = stored
        return stored


def content_key(frozen: Array) -> Hashable:
    """Equal for two live frozen arrays only if their dtypes, shapes and bits are, and then all but always."""
    return (frozen.dtype, frozen.shape, frozen.tobytes()) if frozen.nbytes <= _SMALL_BYTES else id(frozen)
