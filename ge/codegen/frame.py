"""The function around a kernel's loops: its arguments, its scratch memory, and its division into blocks.

Sizes are `Count`s: Python ints when they are static, and registers otherwise. One piece of code handles both.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from ge.codegen.function import Function, when
from ge.codegen.loops import Kernel
from ge.codegen.values import Builder, Ptr, Val, age, select
from ge.device.abi import SCRATCH_BYTES, Slot
from ge.device.host import Target
from ge.graph import dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dims import Call, Dim, Symbol
from ge.graph.dtypes import I64, U8, U64, DType

Count: TypeAlias = Any  # int | Val


class Parameter(NamedTuple):
    """A kernel's name for one of its buffers."""

    position: int
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.name}_{self.position}"


def lesser(a: Count, b: Count) -> Count:
    return a.at_most(b) if isinstance(a, Val) else b.at_most(a) if isinstance(b, Val) else min(a, b)


def greater(a: Count, b: Count) -> Count:
    return a.at_least(b) if isinstance(a, Val) else b.at_least(a) if isinstance(b, Val) else max(a, b)


def choose(condition: Count, a: Count, b: Count) -> Count:
    if not isinstance(condition, Val):
        return a if condition else b
    return select(condition, condition.to(I64).like(a), b)


def quotient(a: Count, b: Count) -> Count:
    """For `a` >= 0 and `b` > 0."""
    if not isinstance(a, Val) and not isinstance(b, Val):
        return a // b
    model = a if isinstance(a, Val) else b
    return (model.like(a).view(U64) // model.like(b).view(U64)).view(I64)


def ceil_quotient(a: Count, b: Count) -> Count:
    return quotient(a + b - 1, b)


def round_up(a: Count, multiple: Count) -> Count:
    return ceil_quotient(a, multiple) * multiple


def unflatten(number: Count, counts: Sequence[Count]) -> list[Count]:
    """The digits of `number`, whose last one moves fastest."""
    digits: list[Count] = []
    for place, count in reversed(list(enumerate(counts))):
        rest = quotient(number, count) if place else 0
        digits.append(0 if isinstance(count, int) and count == 1 else number - rest * count)
        number = rest
    return digits[::-1]


def _call(call: Call, a: Count, b: Count) -> Count:
    if call.operator in ("min", "max"):
        return lesser(a, b) if call.operator == "min" else greater(a, b)
    b = choose(b.eq(0), 1, b) if isinstance(b, Val) else b  # a size of zero: the result is never used
    if dims.is_nonnegative(call.left) and dims.is_nonnegative(call.right):
        floor = quotient(a, b)
    else:
        a = a if isinstance(a, Val) else b.like(a)
        floor = a // b - ((a % b).ne(0) & ((a ^ b) < 0)).to(I64)
    return floor if call.operator == "//" else a - floor * b


def _combined(combine: Callable[[Count, Count], Count], b: Builder, items: Iterable[Count]) -> Count:
    """The oldest first, so that all that a loop does not change is combined outside it."""
    return reduce(partial(b.hoisted, combine), sorted(items, key=age))


def _evaluate(b: Builder, dim: Dim, known: Mapping[str, Count]) -> Count:
    def atom(x: Symbol | Call) -> Count:
        if isinstance(x, Symbol):
            return known[x.name]
        return b.hoisted(_call, x, _evaluate(b, x.left, known), _evaluate(b, x.right, known))

    products = (
        _combined(operator.mul, b, [*map(atom, monomial), *[factor] * (factor != 1 or not monomial)])
        for monomial, factor in dims.terms(dim)
    )
    return _combined(operator.add, b, products) if dims.terms(dim) else 0


def evaluate(b: Builder, dim: Dim, known: Mapping[str, Count]) -> Count:
    if static := {symbol.name: x for symbol in dims.symbols(dim) if isinstance(x := known[symbol.name], int)}:
        dim = dims.substitute(dim, static)
    return _evaluate(b, dim, known)


def kernel_function(name: str, target: Target) -> Function:
    return Function(name, [I64, I64, int, U8], target)


class Frame:
    """`first` is where the kernel's arguments start. If `is_whole`, it is not divided into blocks."""

    def __init__(self, f: Function, kernel: Kernel, first: int = 0, is_whole: bool = False) -> None:
        self.f, self.target = f, f.target
        self.is_whole = is_whole or kernel.is_serial
        self.slots, arguments, self._block, self._scratch = f.parameters
        self._task, arguments = arguments.address, arguments + first
        self._scratch_used = 0
        self.pointers = {
            buffer: Ptr.at(
                self.slots[arguments[2 * buffer.position]] + arguments[2 * buffer.position + 1], buffer.dtype
            )
            for buffer in kernel.buffers
        }
        self._sizes = {size: self.slots[arguments[2 * len(self.pointers) + k]] for k, size in enumerate(kernel.sizes)}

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
        with when(self.f.exchange_if(self.slots + Slot.FAULT, 0, self._task)):
            self.slots[Slot.VALUE] = value
