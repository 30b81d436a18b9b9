"""A loop of tiny kernels as one function. Going through the task table would cost more than their work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ge.codegen.llvm import Ptr, when
from ge.codegen.llvm.function import kernel_function
from ge.codegen.loopir import Kernel, volume
from ge.codegen.loopir.terms import Argsort, Check, Product
from ge.codegen.vector import emitter
from ge.codegen.vector.frame import Frame
from ge.device.abi import Slot
from ge.device.host import Target
from ge.graph import dims
from ge.graph.dtypes import BOOL

_MAX_POINTS = 1024  # of all of a kernel's loops
_MAX_TERMS = 400
_ITERATIONS = 1024  # and then the executor gets its turn, so that signals come through


def suits(kernels: Iterable[Kernel]) -> bool:
    terms = 0
    for kernel in kernels:
        terms += len(kernel.terms)
        points = volume(kernel.nest) * sum(map(volume, kernel.inner_nests or [()]))
        if not dims.is_nonnegative(_MAX_POINTS - points) or any(isinstance(t, Product | Argsort) for t in kernel.terms):
            return False
    return terms <= _MAX_TERMS


class InlinedLoop(NamedTuple):
    """A `while` loop over kernels, with the kernels written out inside it.

    Its arguments are the kernels' in order, then the slot of the loop's flag, and then two slots for each swap.
    After a fault, Slot.FAULT has the number of the kernel that met it, counted from 1.
    """

    condition: Sequence[Kernel]
    body: Sequence[Kernel]
    swaps: int

    def __str__(self) -> str:
        return "\n".join(map(str, ["while", *self.condition, "do", *self.body, f"swap {self.swaps}"]))

    def emit(self, name: str, target: Target) -> ir.Module:
        f = kernel_function(name, target)
        slots, arguments, *_ = f.parameters
        rest = arguments + sum(kernel.argument_count for kernel in (*self.condition, *self.body))

        def inline(kernels: Sequence[Kernel], first: int, first_number: int) -> int:
            for number, kernel in enumerate(kernels, first_number):
                emitter.emit(Frame(f, kernel, first, is_whole=True), kernel)
                if kernel.find(Check):
                    with when(slots[Slot.FAULT].ne(0), likely=False):
                        slots[Slot.FAULT] = number
                        f.leave()
                first += kernel.argument_count
            return first

        with f.loop(0, _ITERATIONS):
            used = inline(self.condition, 0, 1)
            with when(~Ptr.at(slots[rest[0]], BOOL)[0], likely=False):
                f.leave()
            inline(self.body, used, 1 + len(self.condition))
            for swap in range(self.swaps):
                a, b = rest[1 + 2 * swap], rest[2 + 2 * swap]
                slots[a], slots[b] = slots[b], slots[a]
        return f.finish()
