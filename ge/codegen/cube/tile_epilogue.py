"""Recognising an epilogue that the register tile can apply itself: a bias, another matrix, and bounds, in that order.

The tile then stores straight into the result, while it goes on multiplying, and the kernel needs no loops of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ge.codegen.loopir import Address, Kernel, Term, applies, walk
from ge.codegen.loopir.terms import Apply, Literal, Load
from ge.graph import dims
from ge.graph.dtypes import F32, F64
from ge.ops.core import primitives as p


class TileEpilogue(NamedTuple):
    bias: Term | None  # the same for every row
    addend: Address | None
    low: float
    high: float
    result: Address

    @property
    def has_bounds(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)


def _number(term: Term) -> float:
    return term.number if isinstance(term, Literal) else math.nan


def _is_bound(term: Term) -> bool:
    """Whether the tile can clamp to `term`. It cannot to -0.0, since a sum of 0.0 would win the tie."""
    number = _number(term)
    return not math.isnan(number) and (number != 0 or math.copysign(1, number) > 0)


def find(kernel: Kernel) -> TileEpilogue | None:
    """The kernel's epilogue, if the tile can apply it. The kernel has one product, and its loops end with m and n."""
    (product,), (store, *others), (*_, m, n) = kernel.products, kernel.stores, kernel.nest
    term = store.value
    if others or store.lookups or store.combine or product.dtype not in (F32, F64):
        return None

    def peel(op: p.Elementwise, suits: Callable[[Term], bool]) -> Term | None:
        nonlocal term
        for inner, other in (term.args, term.args[::-1]) if applies(term, op) else ():
            if product not in walk([other]) and suits(other):
                term = inner
                return other
        return None

    def is_in_rows(address: Address) -> bool:
        return dims.stride(address.offset, n) == 1

    def is_matrix(other: Term) -> bool:
        return isinstance(other, Load) and not other.args and m in other.free and is_in_rows(other.address)

    high, low = (peel(op, _is_bound) for op in (p.min, p.max))
    addend = peel(p.add, is_matrix)
    bias = peel(p.add, lambda other: m not in other.free)
    if term is not product or not is_in_rows(store.address):
        return None
    bounds = (-math.inf if low is None else _number(low), math.inf if high is None else _number(high))
    if low or high:  # adding 0.0 turns -0.0 into 0.0, and so no sum ties with a bound of 0.0
        zero = Literal(product.dtype, (), bytes(product.dtype.itemsize))
        bias = zero if bias is None else Apply(product.dtype, (bias, zero), p.add)
    return TileEpilogue(bias, addend.address if isinstance(addend, Load) else None, *bounds, store.address)
