"""Arithmetic on sizes, which are Python ints when they are static, and registers otherwise.

One piece of an emitter thus serves both, and folds whatever is known.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from ge.codegen.llvm.values import Builder, Val, age, select
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import Call
from ge.graph.dtypes import I64, U64

Count: TypeAlias = Any  # int | Val


def lesser(a: Count, b: Count) -> Count:
    return a.at_most(b) if isinstance(a, Val) else b.at_most(a) if isinstance(b, Val) else min(a, b)


def greater(a: Count, b: Count) -> Count:
    return a.at_least(b) if isinstance(a, Val) else b.at_least(a) if isinstance(b, Val) else max(a, b)


def choose(condition: Count, a: Count, b: Count) -> Count:
    if not isinstance(condition, Val):
        return a if condition else b
    return select(condition, condition.to(I64).like(a), b)


def quotient(a: Count, b: Count) -> Count:
    """a // b, for `a` >= 0 and `b` > 0."""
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
