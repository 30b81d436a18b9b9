"""Memory by address: the blocks that we allocate, and the script's own, which is checked as far as it can be."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import operator
import os
import sys
import weakref
from collections import OrderedDict, deque
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ge.acl import ordering
from ge.acl.codes import AclError, Code
from ge.acl.device import Device, shares_memory
from ge.acl.ordering import Access
from ge.device.runtime import overlap
from ge.graph import Array
from ge.graph.dtypes import U8
from ge.support import locks

QUARANTINE = 256  # freed blocks whose addresses stay reserved, so that a stale pointer is recognised
LOAN_COUNTS, LOAN_BYTES = range(16, 1024), 2**28  # how many recent objects stay alive; fewer if they are large

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_libc = ctypes.CDLL(None)
for _function in (_libc.readv, _libc.writev):
    _function.argtypes, _function.restype = (ctypes.c_int, ctypes.c_void_p, ctypes.c_int), ctypes.c_ssize_t
_libc.msync.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_MS_ASYNC = 1
_PROBES = 512  # pages at once. Every pipe has room for as many bytes.


class Block:
    """Pages that cost RAM only once touched. Views keep them, so freeing cannot pull them from under a reader.

    A card's memory is not at the address that the script has. There are blank pages instead, so a script that goes
    around acl, as with ctypes, neither reaches the data nor crashes.
    """

    def __init__(self, size: int, device: Device | None) -> None:
        length = (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE  # a pointer just past the end is still recognised
        self.is_hidden = device is not None and not shares_memory()
        blank = length if self.is_hidden else 0
        try:
            self.mapping = mmap.mmap(-1, blank + length, mmap.MAP_PRIVATE | _NO_RESERVE)
        except (OSError, OverflowError) as error:
            raise AclError(f"the host cannot map {size:,} bytes: {error}", Code.OUT_OF_MEMORY) from None
        pages = np.frombuffer(self.mapping, U8, offset=blank)
        weakref.finalize(pages, self.mapping.madvise, mmap.MADV_DONTNEED).atexit = False
        self.pages: Array | None = pages
        self.address, self.size, self.device = pages.ctypes.data - blank, size, device
        self.loss = ""  # why its pages are gone, though the script has yet to free it
        self.is_reported = False  # as a leak


class _Loan(NamedTuple):
    """An object whose address a script has taken. It is whole unless it is a view of some larger memory."""

    owner: Any
    size: int
    is_whole: bool


_address_of = operator.attrgetter("address")


def _bad(message: str) -> AclError:
    return AclError(message, Code.BAD_RUNTIME_PARAMETER)


class Heap:
    """The blocks from `malloc` and `malloc_host`."""

    def __init__(self) -> None:
        self._lock = locks.new()  # reentrant, since a script's __del__ may free memory on a thread that is allocating
        self._blocks: list[Block] = []  # by address
        self._starts: dict[int, Block] = {}  # the same blocks, since most pointers are to a start
        self._freed: deque[Block] = deque()

    def block_at(self, address: int) -> Block | None:
        if block := self._starts.get(address):
            return block
        with self._lock:
            position = bisect.bisect_right(self._blocks, address, key=_address_of)
            block = self._blocks[position - 1] if position else None
        return block if block and address < block.address + len(block.mapping) else None

    def allocate(self, size: int, device: Device | None) -> int:
        """A new block of that device, or else of the host."""
        if size == 0:
            raise AclError("the size is 0. Where a model gives 0 for a size that it does not know, choose a capacity.")
        if device:
            device.charge(size)
        try:
            block = Block(size, device)
        except AclError:
            if device:
                device.refund(size)
            raise
        with self._lock:
            bisect.insort(self._blocks, block, key=_address_of)
            self._starts[block.address] = block
        return block.address

    def free(self, address: int, is_device: bool) -> None:
        if not address:
            raise AclError("the pointer is null")
        if block := self._starts.get(address):
            ordering.shared.check([Access(address, block.size, True, f"the block at {address:#x}")])
        with self._lock:
            block = self.block_at(address)
            if block is None or block.address != address:
                raise _bad(f"{address:#x} is not the start of a block from malloc or malloc_host")
            if block.pages is None and not block.loss:
                raise _bad(f"the block at {address:#x} was already freed")
            if bool(block.device) != is_device:
                origin, remedy = ("malloc", "free") if block.device else ("malloc_host", "free_host")
                raise _bad(f"the block at {address:#x} came from {origin}, so it needs {remedy}")
            block.pages, block.loss = None, ""
            self._freed.append(block)
            if len(self._freed) > QUARANTINE:
                self._blocks.remove(self._starts.pop(self._freed.popleft().address))
        if block.device:
            block.device.refund(block.size)

    def abandon(self, device: Device, cause: str) -> None:
        """Take the pages of a device that has closed. Each block may still be freed."""
        with self._lock:
            for block in list(self._blocks):
                if block.device is device and block.pages is not None:
                    block.pages, block.loss = None, cause

    def take_leaks(self) -> list[str]:
        """The call that made each block that is not freed. None is given twice."""
        with self._lock:
            leaked = [x for x in list(self._blocks) if (x.pages is not None or x.loss) and not x.is_reported]
            for block in leaked:
                block.is_reported = True
        return ["malloc" if block.device else "malloc_host" for block in leaked]

    def whole_block(self, address: int, size: int) -> Block | None:
        """The block that starts at `address`, if it has `size` bytes."""
        block = self._starts.get(address)
        return block if block and size <= block.size else None


class Loans:
    """The Python objects whose addresses a script has taken most recently."""

    def __init__(self) -> None:
        self._lock = locks.new()
        self._loans: OrderedDict[int, _Loan] = OrderedDict()
        self._nbytes = 0

    def lend(self, array: Array, is_whole: bool) -> int:
        """The address of a contiguous array. Scripts pass temporaries, so the most recent ones are kept alive."""
        address = overlap.address(array)
        with self._lock:
            if earlier := self._loans.pop(address, None):
                self._nbytes -= earlier.size
            self._loans[address] = _Loan(array, array.nbytes, is_whole)
            self._nbytes += array.nbytes
            while len(self._loans) > (LOAN_COUNTS.start if self._nbytes > LOAN_BYTES else LOAN_COUNTS.stop):
                self._nbytes -= self._loans.popitem(last=False)[1].size
        return address

    def find(self, address: int) -> _Loan | None:
        """The loan at `address`. Holding it keeps its memory alive after newer loans have displaced it."""
        return self._loans.get(address)


heap, loans = Heap(), Loans()


def _is_accessible(address: int, size: int, for_writing: bool) -> bool:
    """Whether the bytes can be used. One of each page goes through a pipe, which fails where a load would crash."""
    first_page = address - address % mmap.PAGESIZE
    if address + size >= 2**63 or _libc.msync(first_page, address + size - first_page, _MS_ASYNC):
        return False
    reader, writer = os.pipe()
    try:
        for start in range(first_page, address + size, _PROBES * mmap.PAGESIZE):
            pages = np.arange(start, min(start + _PROBES * mmap.PAGESIZE, address + size), mmap.PAGESIZE)
            vectors = np.ones((len(pages), 2), np.intp)  # each is an address and a length
            vectors[:, 0] = np.maximum(pages, address)
            at, count = vectors.ctypes.data, len(pages)
            if _libc.writev(writer, at, count) != count:
                return False
            if (_libc.readv(reader, at, count) if for_writing else len(os.read(reader, count))) != count:
                return False
        return True
    finally:
        os.close(reader)
        os.close(writer)


def view(address: int, size: int, role: str) -> Array:
    """The bytes at `address`, which the view keeps alive if it can. `role` names them in errors.

    Whoever reads or writes them tells `ordering` first.
    """
    if size == 0:
        return np.empty(0, U8)
    if not address:
        raise AclError(f"{role} is a null pointer")
    if block := heap.block_at(address):
        pages, offset = block.pages, address - block.address
        if pages is None:
            fate = f"is gone, since {block.loss}" if block.loss else "was freed"
            raise _bad(f"{role} is at {address:#x}, in a block that {fate}")
        if offset + size > block.size:
            raise _bad(f"{role} runs past the end of its block: {size:,} bytes at offset {offset:,} of {block.size:,}")
        return pages[offset : offset + size]
    loan = loans.find(address)
    if loan and loan.is_whole and size > loan.size:
        raise _bad(f"{role} runs past the end of its object: {size:,} bytes of {loan.size:,}")
    if not (loan and size <= loan.size) and not _is_accessible(address, size, for_writing=False):
        raise _bad(f"{role}, {size:,} bytes at {address:#x}, is not readable memory of this process")
    interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, loan=loan))


def device_of(address: int) -> Device | None:
    """The device whose memory this is, or None for the host's."""
    return block.device if (block := heap.block_at(address)) else None


def read(address: int, size: int, role: str) -> Array:
    """The `view` of bytes that are read at once."""
    found = view(address, size, role)
    ordering.shared.check([Access(address, size, False, role)])
    return found


def read_on_host(address: int, size: int, role: str) -> Array:
    """As `read`, for bytes that the script itself is to see."""
    if size and (block := heap.block_at(address)) and block.is_hidden and block.pages is not None:
        raise _bad(
            f"{role} is at {address:#x}, in device memory, which the host cannot read. Copy it with memcpy, or set "
            "GE_RUN_MODE=device for a board whose host shares that memory."
        )
    return read(address, size, role)


def check_writable(target: Array) -> None:
    """Call it only when the view may be written, as the test stores to its bytes."""
    address = overlap.address(target)
    if (loan := loans.find(address)) and loan.is_whole and target.size <= loan.size:  # Python or NumPy allocated it
        return
    if target.size and not heap.block_at(address) and not _is_accessible(address, target.size, for_writing=True):
        raise _bad(f"the destination at {address:#x} is not writable")


def write(target: Array, source: Array | int) -> None:
    check_writable(target)
    target[...] = source
