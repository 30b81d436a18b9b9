"""Recognising an epilogue that the register tile can apply itself: a bias, another matrix, and bounds, in that order.

The tile then stores straight into the result, while it goes on multiplying, and the kernel needs no loops of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ge.codegen.loops import Address, Kernel, Term, walk
from ge.graph import dims
from ge.graph.dtypes import F32, F64


class Finish(NamedTuple):
    bias: Term | None  # the same for every row
    addend: Address | None
    low: float
    high: float
    result: Address

    @property
    def has_bounds(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)


def _number(term: Term) -> float:
    return np.frombuffer(term.detail, term.dtype).item() if term.op == "literal" else math.nan


def _is_bound(term: Term) -> bool:
    """-0.0 would have to win a tie with a sum of 0.0, and in the tile the sum does."""
    number = _number(term)
    return not math.isnan(number) and (number != 0 or math.copysign(1, number) > 0)


def find(kernel: Kernel) -> Finish | None:
    """`kernel` has one product, and its loops end with the rows and the columns."""
    (product,), (store, *others), (*_, m, n) = kernel.products, kernel.stores, kernel.nest
    term = store.value
    if others or store.lookups or store.combine or product.dtype not in (F32, F64):
        return None

    def peel(op: str, suits: Callable[[Term], bool]) -> Term | None:
        nonlocal term
        for inner, other in (term.args, term.args[::-1]) if term.op == op else ():
            if product not in walk([other]) and suits(other):
                term = inner
                return other
        return None

    def is_in_rows(address: Address) -> bool:
        return dims.stride(address.offset, n) == 1

    def is_matrix(other: Term) -> bool:
        return other.op == "load" and not other.args and m in other.free and is_in_rows(other.detail)

    high, low = (peel(op, _is_bound) for op in ("min", "max"))
    addend = peel("add", is_matrix)
    bias = peel("add", lambda other: m not in other.free)
    if term is not product or not is_in_rows(store.address):
        return None
    bounds = (-math.inf if low is None else _number(low), math.inf if high is None else _number(high))
    return Finish(bias, addend.detail if addend else None, *bounds, store.address)
