"""A debug mode in which each buffer touches inaccessible pages, so that a stray access stops the process at once."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ge.device.abi import Opcode, Slot, Status
from ge.device.runtime.program import Program
from ge.errors import ArgumentError, OutOfMemoryError
from ge.graph import dims

POISON = 0xFF  # a NaN in every float type

_GUARD_BYTES = 1 << 22  # of addresses alone. A stray row can lie many pages away.
_SIDES = ("after", "before")


def side() -> str:
    """The end of each buffer that GE_GUARD_PAGES asks to guard exactly, or nothing."""
    setting = os.environ.get("GE_GUARD_PAGES", "").strip().lower()
    if setting and setting not in _SIDES:
        raise ArgumentError(f"GE_GUARD_PAGES={setting} is not a side of a buffer", "Use after or before.")
    return setting


class _GuardedBuffer:
    """Poisoned memory between two guards. Whole pages leave some slack, which lies opposite `side`."""

    def __init__(self, nbytes: int, side: str) -> None:
        self._length = nbytes + -nbytes % mmap.PAGESIZE
        try:
            self._mapping = mmap.mmap(-1, self._length + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
        except OSError as error:
            raise _mapping_error(error.strerror) from None
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        self._start = base + _GUARD_BYTES
        for guard in (base, self._start + self._length):
            _protect(guard, _GUARD_BYTES, 0)
        ctypes.memset(self._start, POISON, self._length)
        self.address = self._start + (self._length - nbytes if side == "after" else 0)

    def forbid_writes(self) -> None:
        if self._length:  # QEMU refuses to protect no pages
            _protect(self._start, self._length, mmap.PROT_READ)


def _protect(address: int, nbytes: int, access: int) -> None:
    if ctypes.CDLL(None, use_errno=True).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(nbytes), access):
        raise _mapping_error(os.strerror(ctypes.get_errno()))


def _mapping_error(reason: str | None) -> OutOfMemoryError:
    return OutOfMemoryError(f"guard pages cannot be mapped: {reason}", "Use a smaller model, or unset GE_GUARD_PAGES.")


class _Run(threading.local):
    sizes: dict[str, int]
    stage: int  # the last whose buffers have been moved
    has_new_size: bool
    moved: list[
        tuple[int, int, _GuardedBuffer, int]
    ]  # a slot, its own address, its stand-in, and the bytes to copy back


class GuardedExecutor:
    """Stands in for the native executor. It moves every buffer for the length of a run, and copies the results back."""

    def __init__(self, native: Callable[[int, int], int], program: Program, sizes: Mapping[str, int]) -> None:
        self._native, self._program, self._sizes, self._side, self._run = native, program, sizes, side(), _Run()

    def __call__(self, address: int, arrays: int) -> int:
        slots, run = (ctypes.c_int64 * self._program.slot_count).from_address(address), self._run
        if arrays:
            budget, slots[Slot.BUDGET] = slots[Slot.BUDGET], 0  # so that it only fills in the arrays' addresses
            self._native(address, arrays)
            slots[Slot.BUDGET] = budget
            self._begin(slots)
        if run.has_new_size:
            self._open_stage(slots)
        status = self._native(address, 0)
        task = self._program.tasks[slots[Slot.NEXT_TASK] - 1]
        if status == Status.NEEDS_PYTHON and task.opcode == Opcode.READ_SIZE:
            run.sizes[task.name], run.has_new_size = task.read_size(slots), True
        elif status == Status.DONE:
            while run.moved:
                slot, original, guarded, nbytes = run.moved.pop()
                slots[slot] = original
                ctypes.memmove(original, guarded.address, nbytes)
        return status

    def _begin(self, slots: Any) -> None:
        program, run = self._program, self._run
        run.sizes, run.stage, run.has_new_size, run.moved = dict(self._sizes), -1, True, []
        self._move(slots, Slot.SCRATCH, program.scratch_bytes)
        for slot, array in program.constants.items():
            self._move(slots, slot, array.nbytes, is_given=True)
        for position, item in enumerate(program.inputs):
            self._move(slots, Slot.ARRAYS + position, item.nbytes, True, is_result=position in program.overwritten)

    def _open_stage(self, slots: Any) -> None:
        program, run = self._program, self._run
        run.stage, run.has_new_size = run.stage + 1, False
        for slot, nbytes in program.stages[run.stage].arena.allocations:
            self._move(slots, slot, nbytes)
        for slot, output in enumerate(program.outputs, Slot.ARRAYS + len(program.inputs)):
            if output.stage == run.stage and output.donor is None:
                self._move(slots, slot, output.type.nbytes, is_result=True)

    def _move(self, slots: Any, slot: int, size: dims.Dim, is_given: bool = False, is_result: bool = False) -> None:
        nbytes = dims.evaluate(size, self._run.sizes)
        guarded = _GuardedBuffer(nbytes, self._side)
        if is_given:
            ctypes.memmove(guarded.address, slots[slot], nbytes)
        if is_given and not is_result:
            guarded.forbid_writes()
        self._run.moved.append((slot, slots[slot], guarded, nbytes if is_result else 0))
        slots[slot] = guarded.address
