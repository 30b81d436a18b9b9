"""The portable code of a custom op, and the two ways to call it: as a task's kernel, and at once on arrays."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.codegen.llvm import Function, Ptr, cache, ir, when
from ge.codegen.llvm.counts import evaluate
from ge.codegen.llvm.function import kernel_function
from ge.device import host
from ge.device.abi import Slot
from ge.device.host import Target
from ge.device.runtime.loader import Library
from ge.device.runtime.program import Raises
from ge.graph import Array, DType, TensorType, dims
from ge.graph.dtypes import I64

# `int64 ENTRY(int64 *words)`. The words are the address and then the sizes of each input, and then of each output.
# It returns 0, or the number of an exception. `.om` files hold such functions, so this never changes.
ENTRY = "ge_custom_op"


class Argument(NamedTuple):
    """How the loops take one parameter: as an array, as the number in an array of rank 0, or as a constant."""

    role: str  # "input", "output", "number" or "constant"
    dtype: DType = I64
    rank: int = 0
    value: Any = None  # of a constant


class Portable(NamedTuple):
    """LLVM bitcode for no CPU in particular. It defines `ENTRY`, and calls nothing but the C library."""

    bitcode: bytes
    raises: Raises


class Code:
    """The loops of the op `name`, for one list of dtypes and ranks. `make` runs when the code is first needed."""

    def __init__(self, name: str, make: Callable[[], Portable]) -> None:
        self.name, self._make = name, make

    def __repr__(self) -> str:
        return f"@{self.name}"

    @functools.cached_property
    def portable(self) -> Portable:
        return self._make()

    @functools.cached_property
    def digest(self) -> str:
        """Machine code is cached under this, so nothing that Numba read from the user's program can go stale."""
        return hashlib.sha256(self.portable.bitcode).hexdigest()

    @functools.cached_property
    def _loaded(self) -> tuple[Library, Callable[[int], int]]:
        code = cache.object_code(f"custom {self.digest}", host.target(), _emit_direct, linked=self.portable.bitcode)
        library = Library([code])
        return library, library.function(code.name, ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p))

    def run(self, arrays: Sequence[Array]) -> None:
        """Run the loops on `arrays`, which are the inputs and then the outputs, all row-major."""
        words = np.array([word for array in arrays for word in (array.ctypes.data, *array.shape)], I64)
        _library, function = self._loaded  # the machine code lasts as long as its library
        if number := function(words.ctypes.data):
            raise self.portable.raises.failure(number)


def _emit_direct(name: str, target: Target) -> ir.Module:
    f = Function(name, [I64], target)
    f.leave(f.call(ENTRY, *f.parameters))
    return f.finish()


class Caller(NamedTuple):
    """The kernel, of one block, that calls `code` on buffers of `types`. Inlining gives the loops the static sizes."""

    code: Code
    types: tuple[TensorType, ...]

    @property
    def sizes(self) -> list[str]:
        return sorted(symbol.name for symbol in dims.symbols(*(dim for item in self.types for dim in item.shape)))

    def __str__(self) -> str:
        return f"custom op {self.code.name}({', '.join(map(str, self.types))}), code {self.code.digest}"

    def emit(self, name: str, target: Target) -> ir.Module:
        f = kernel_function(name, target)
        slots, arguments, _, _ = f.parameters
        known = {size: slots[arguments[k]] for k, size in enumerate(self.sizes, 2 * len(self.types))}
        words = []
        for k, item in enumerate(self.types):
            words += [
                slots[arguments[2 * k]] + arguments[2 * k + 1],
                *(evaluate(f.b, dim, known) for dim in item.shape),
            ]
        table = Ptr(f.b, f.b.allocate(f"[{len(words)} x i64]"), I64)
        for position, word in enumerate(words):
            table[position] = word
        number = f.call(ENTRY, table)
        with when(number.ne(0), likely=False):
            slots[Slot.VALUE], slots[Slot.FAULT] = number, 1
        return f.finish()
