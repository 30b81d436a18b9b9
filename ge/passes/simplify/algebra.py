"""Algebra that holds for every input, NaN, infinities and signed zeros included."""

from __future__ import annotations

import math

import numpy as np

from ge.graph import Trait, dtypes
from ge.ops.core import Tensor, op_of
from ge.ops.core import primitives as p
from ge.passes.engine import Match, Pattern, rule
from ge.passes.engine.rewriting import scalar_constant

_MAX_UNROLLED_POWER = 4  # beyond it, the roundings of a chain of products add up to more than pow's own


@rule(Pattern(p.mul, "x", 1), Pattern(p.div, "x", 1), Pattern(p.sub, "x", 0.0), Pattern(p.add, "x", -0.0))
def drop_neutral_operand(match: Match, x: Tensor) -> Tensor:
    """Drop an operand that changes nothing. x + 0.0 is not among them: it turns -0.0 into 0.0."""
    return x


@rule(Pattern(p.neg, Pattern(p.neg, "x")), Pattern(p.invert, Pattern(p.invert, "x")))
def cancel_involution(match: Match, x: Tensor) -> Tensor:
    return x


@rule(Pattern(p.div, "x", "divisor"))
def divide_by_power_of_two(match: Match, x: Tensor, divisor: Tensor) -> Tensor | None:
    number = scalar_constant(divisor.value)
    if number is None or abs(math.frexp(float(number))[0]) != 0.5 or not 2**-14 <= abs(float(number)) <= 2**14:
        return None
    return p.mul(x, 1 / float(number))


@rule(Pattern(p.pow, "x", "exponent"))
def expand_small_power(match: Match, x: Tensor, exponent: Tensor) -> Tensor | None:
    number = scalar_constant(exponent.value)
    if number is None:
        return None
    if number == -1 and x.dtype in dtypes.FLOATS:
        return p.div(1, x)
    if float(number) not in range(1, _MAX_UNROLLED_POWER + 1):
        return None
    result = wide = p.astype(x, dtypes.widened(x.dtype))
    for _ in range(int(number) - 1):
        result = p.mul(result, wide)
    return p.astype(result, x.dtype)


@rule(Pattern(p.cast, Pattern(p.cast, "x")))
def merge_casts(match: Match, x: Tensor) -> Tensor | None:
    """Make one cast of two, if the first keeps every value and stays among the floats or among the integers."""
    middle = match.inputs[0].dtype
    if x.dtype in dtypes.FLOATS:
        is_exact = middle in dtypes.FLOATS and middle.itemsize > x.dtype.itemsize
    else:
        is_exact = middle in dtypes.INTEGERS and np.can_cast(x.dtype, middle)
    return p.astype(x, match.type.dtype) if is_exact else None


@rule(Pattern(p.select, "condition", "a", "b"))
def resolve_select(match: Match, condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    flag = True if a.value is b.value else scalar_constant(condition.value)
    return None if flag is None else p.broadcast(a if flag else b, match.type.shape)


@rule()
def use_scalar_directly(match: Match) -> Tensor | None:
    """Give an elementwise op a scalar in place of its broadcast, which lets the other rules see it."""
    if not match.node.has(Trait.ELEMENTWISE):
        return None
    values = [v.node.inputs[0] if v.node.op is p.view and not v.node.attrs["index"] else v for v in match.node.inputs]
    if values == list(match.node.inputs):
        return None
    result = op_of(match.node)(*(Tensor(match.scope, value) for value in values), **match.node.attrs)
    return p.broadcast(result, match.type.shape)


RULES = (
    use_scalar_directly,
    drop_neutral_operand,
    cancel_involution,
    divide_by_power_of_two,
    expand_small_power,
    merge_casts,
    resolve_select,
)
