"""Unary and broadcasting ops."""

from __future__ import annotations

from ge.errors import RangeError
from ge.graph import dtypes
from ge.graph.dtypes import ALL, BITS, BOOLS, FLOATS, INTEGERS, NUMBERS
from ge.ops import primitives as p
from ge.ops.operands import Mask
from ge.ops.registry import op
from ge.ops.tensor import Tensor


@op(NUMBERS)
def Abs(x: Tensor) -> Tensor:
    """|x|."""
    return p.abs(x)


@op(NUMBERS)
def Neg(x: Tensor) -> Tensor:
    """-x."""
    return p.neg(x)


@op(FLOATS)
def Sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return p.sqrt(x)


@op(FLOATS)
def Tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return p.tanh(x)


@op(BITS)
def Invert(x: Tensor) -> Tensor:
    """The bitwise complement."""
    return p.invert(x)


@op(BOOLS)
def LogicalNot(x: Tensor) -> Tensor:
    """not x."""
    return p.invert(x)


@op(NUMBERS)
def Add(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 + x2."""
    return p.add(x1, x2)


@op(NUMBERS)
def Sub(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 - x2."""
    return p.sub(x1, x2)


@op(NUMBERS)
def Mul(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 * x2."""
    return p.mul(x1, x2)


@op(FLOATS)
def RealDiv(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 / x2."""
    return p.div(x1, x2)


@op(NUMBERS)
def FloorDiv(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 // x2, rounded down. An integer divided by zero is 0."""
    return p.floordiv(x1, x2)


@op(NUMBERS)
def FloorMod(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 % x2, with the sign of x2."""
    return p.mod(x1, x2)


@op(ALL)
def Maximum(x1: Tensor, x2: Tensor) -> Tensor:
    """The greater of x1 and x2, or NaN if either is."""
    return p.max(x1, x2)


@op(ALL)
def Minimum(x1: Tensor, x2: Tensor) -> Tensor:
    """The lesser of x1 and x2, or NaN if either is."""
    return p.min(x1, x2)


@op(ALL)
def Equal(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 == x2."""
    return p.eq(x1, x2)


@op(ALL)
def NotEqual(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 != x2."""
    return p.ne(x1, x2)


@op(ALL)
def Less(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 < x2."""
    return p.lt(x1, x2)


@op(ALL)
def LessEqual(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 <= x2."""
    return p.le(x1, x2)


@op(ALL)
def Greater(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 > x2."""
    return p.lt(x2, x1)


@op(ALL)
def GreaterEqual(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 >= x2."""
    return p.le(x2, x1)


@op(BOOLS)
def LogicalAnd(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 and x2."""
    return p.bit_and(x1, x2)


@op(BOOLS)
def LogicalOr(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 or x2."""
    return p.bit_or(x1, x2)


@op(BITS)
def BitwiseAnd(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 & x2."""
    return p.bit_and(x1, x2)


@op(BITS)
def BitwiseOr(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 | x2."""
    return p.bit_or(x1, x2)


@op(BITS)
def BitwiseXor(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 ^ x2."""
    return p.bit_xor(x1, x2)


@op(INTEGERS)
def LeftShift(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 << x2."""
    return p.shift_left(x1, x2)


@op(INTEGERS)
def RightShift(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 >> x2, which keeps the sign of a signed x1."""
    return p.shift_right(x1, x2)


@op(NUMBERS)
def Pow(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 to the power x2. An integer exponent must not be negative."""
    known = x2.value.known
    if x2.dtype in dtypes.SIGNED and (known is None or known.dtype == object or (known < 0).any()):
        message = "an integer cannot be raised to the negative power {value}"
        exponent = p.check(p.astype(x2, dtypes.I64), low=0, high=2**63 - 1, message=message, error=RangeError)
        x2 = p.astype(exponent, x2.dtype)
    return p.pow(x1, x2)


@op()
def SelectV2(condition: Mask, then: Tensor, else_: Tensor) -> Tensor:
    """`then` where `condition` holds, and `else_` elsewhere. All three broadcast."""
    return p.select(condition, then, else_)
