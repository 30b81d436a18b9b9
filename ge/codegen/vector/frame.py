"""The function around a kernel's loops: its arguments, its scratch memory, and its division into blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ge.codegen.llvm import Function, Ptr, Val, when
from ge.codegen.llvm.counts import Count, evaluate, round_up
from ge.codegen.loopir import Kernel
from ge.device.abi import SCRATCH_BYTES, Slot
from ge.graph import Dim, DType
from ge.graph.constants import ALIGNMENT


class Parameter(NamedTuple):
    """A kernel's name for one of its buffers."""

    position: int
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.name}_{self.position}"


class Frame:
    """One kernel's view of its function. If `is_whole`, it has only one block."""

    def __init__(
        self, f: Function, pointers: Mapping[Parameter, Ptr], sizes: Mapping[str, Count], is_whole: bool
    ) -> None:
        self.f, self.target, self.pointers, self._sizes, self.is_whole = f, f.target, pointers, sizes, is_whole
        self.slots, self._arguments, self._block, self._scratch = f.parameters
        self._scratch_used = 0

    @classmethod
    def of(cls, f: Function, kernel: Kernel[Parameter]) -> Frame:
        """The frame of a kernel that is the whole function."""
        return cls.over(f, kernel.buffers, kernel.sizes, kernel.is_serial and not kernel.apart)

    @classmethod
    def over(cls, f: Function, buffers: Sequence[Parameter], sizes: Sequence[str], is_whole: bool = False) -> Frame:
        """The frame of a function whose arguments are a slot and an offset for each buffer, and then the sizes."""
        slots, arguments, *_ = f.parameters
        pointers = {
            buffer: Ptr.at(slots[arguments[2 * buffer.position]] + arguments[2 * buffer.position + 1], buffer.dtype)
            for buffer in buffers
        }
        bound = {size: slots[arguments[2 * len(pointers) + k]] for k, size in enumerate(sizes)}
        return cls(f, pointers, bound, is_whole)

    @property
    def threads(self) -> Val:
        return self.slots[Slot.THREADS]

    def count(self, dim: Dim, indices: Mapping[str, Count] | None = None) -> Count:
        return evaluate(self.f.b, dim, {**self._sizes, **(indices or {})})

    def scratch(self, dtype: DType, elements: int) -> Ptr:
        """Memory that is this thread's own while the block runs."""
        start = self._scratch_used
        self._scratch_used += round_up(elements * dtype.itemsize, ALIGNMENT)
        assert self._scratch_used <= SCRATCH_BYTES
        return (self._scratch + start).view(dtype)

    def block_of(self, blocks: Count) -> Count:
        """Answer the executor's question of how many blocks there are, and give the number of the one to run."""
        if isinstance(blocks, int) and blocks == 1:
            return 0
        with when((self._block < 0) & self.f.value(blocks).ne(1)):
            self.f.leave(blocks)
        return self._block.at_least(0)

    def fault(self, value: Val) -> None:
        with when(self.f.exchange_if(self.slots + Slot.FAULT, 0, self._arguments.address)):
            self.slots[Slot.VALUE] = value
