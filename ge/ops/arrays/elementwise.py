"""Elementwise arithmetic, comparison, logic and selection. Operands broadcast as in NumPy."""

from __future__ import annotations

from functools import reduce

from ge.errors import RangeError
from ge.graph import Trait, dims, dtypes
from ge.graph.dtypes import ALL, ARITHMETIC, BITS, BOOLS, COMPLEX, INEXACT, INTEGERS, NUMBERS, REAL
from ge.ops.arrays.families import Family
from ge.ops.arrays.indexing import may_be_negative
from ge.ops.core import Mask, Tensor, checks, guards, in_float32, op, views, widen
from ge.ops.core import primitives as p

_unary, _binary = Family(__name__, inputs=1), Family(__name__, inputs=2)


@op(ARITHMETIC)
def Abs(x: Tensor) -> Tensor:
    """|x|, which is real."""
    return p.LIBM["hypot"](p.real(x), p.imag(x)) if x.dtype in COMPLEX else p.abs(x)


Neg = _unary("Neg", ARITHMETIC, p.neg, "-x.")


@op(ARITHMETIC)
def Square(x: Tensor) -> Tensor:
    """x * x."""
    return p.mul(x, x)


@op(NUMBERS)
@in_float32
def Adds(x: Tensor, *, value: float) -> Tensor:
    """x + value. For an integer `x`, `value` must be whole."""
    return p.add(x, value)


@op(NUMBERS)
@in_float32
def Muls(x: Tensor, *, value: float) -> Tensor:
    """x * value. For an integer `x`, `value` must be whole."""
    return p.mul(x, value)


Invert = _unary("Invert", BITS, p.invert, "The bitwise complement.")
LogicalNot = _unary("LogicalNot", BOOLS, p.invert, "not x.")
Add = _binary("Add", ARITHMETIC, p.add, "x1 + x2.", Trait.COMMUTATIVE)
AddV2 = _binary("AddV2", ARITHMETIC, p.add, "x1 + x2, the same as Add.", Trait.COMMUTATIVE)


@op(ARITHMETIC)
def AddN(x: list[Tensor], *, N: int | None = None) -> Tensor:
    """The sum of the tensors `x`. `N`, if given, is their number."""
    checks.listed(x, N)
    return p.astype(reduce(p.add, map(widen, x)), x[0].dtype)


@op(NUMBERS)
def BiasAdd(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    """`x` plus a vector that has one value for each channel: the last axis for NHWC, and axis 1 for NCHW."""
    axis = checks.channel_axis(x, data_format)
    checks.channel_vector("bias", bias, x.dims[axis])
    return p.add(x, views.place(bias, x.dims, [axis]))


Sub = _binary("Sub", ARITHMETIC, p.sub, "x1 - x2.")
Mul = _binary("Mul", ARITHMETIC, p.mul, "x1 * x2.", Trait.COMMUTATIVE)
RealDiv = _binary("RealDiv", INEXACT, p.div, "x1 / x2.")
FloorDiv = _binary("FloorDiv", NUMBERS, p.floordiv, "x1 // x2, rounded down. An integer divided by zero is 0.")
FloorMod = _binary("FloorMod", NUMBERS, p.mod, "x1 % x2, with the sign of x2.")


def _are_sizes(*operands: Tensor) -> bool:
    """Whether all are known not to be negative. Rounding down is then truncation, and keeps sizes symbolic."""
    contents = [x.value.known for x in operands]
    if any(known is None for known in contents) or all(known.dtype != object for known in contents):  # type: ignore[union-attr]
        return False
    return all(dims.is_nonnegative(item) for known in contents for item in known.flat)  # type: ignore[union-attr]


@op(ARITHMETIC)
def Div(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 / x2. A quotient of integers is rounded towards zero, and an integer divided by zero is 0."""
    if x1.dtype in INEXACT:
        return p.div(x1, x2)
    return p.floordiv(x1, x2) if _are_sizes(x1, x2) else p.truncdiv(x1, x2)


@op(NUMBERS)
def Mod(x1: Tensor, x2: Tensor) -> Tensor:
    """The remainder of x1 / x2 with the sign of x1, as C's fmod."""
    return p.mod(x1, x2) if _are_sizes(x1, x2) else p.fmod(x1, x2)


@op(NUMBERS)
@in_float32
def SquaredDifference(x1: Tensor, x2: Tensor) -> Tensor:
    """(x1 - x2) squared."""
    difference = p.sub(x1, x2)
    return p.mul(difference, difference)


Maximum = _binary("Maximum", REAL, p.max, "The greater of x1 and x2, or NaN if either is.")
Minimum = _binary("Minimum", REAL, p.min, "The lesser of x1 and x2, or NaN if either is.")


@op(REAL)
def ClipByValue(x: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    """`x` held between two limits. NaN propagates, and the upper limit wins if they cross."""
    return p.min(p.max(x, clip_value_min), clip_value_max)


Equal = _binary("Equal", ALL, p.eq, "x1 == x2.")
NotEqual = _binary("NotEqual", ALL, p.ne, "x1 != x2.")
Less = _binary("Less", REAL, p.lt, "x1 < x2.")
LessEqual = _binary("LessEqual", REAL, p.le, "x1 <= x2.")


@op(REAL)
def Greater(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 > x2."""
    return p.lt(x2, x1)


@op(REAL)
def GreaterEqual(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 >= x2."""
    return p.le(x2, x1)


LogicalAnd = _binary("LogicalAnd", BOOLS, p.bit_and, "x1 and x2.")
LogicalOr = _binary("LogicalOr", BOOLS, p.bit_or, "x1 or x2.")
LogicalXor = _binary("LogicalXor", BOOLS, p.bit_xor, "Whether exactly one of x1 and x2 holds.")
BitwiseAnd = _binary("BitwiseAnd", BITS, p.bit_and, "x1 & x2.")
BitwiseOr = _binary("BitwiseOr", BITS, p.bit_or, "x1 | x2.")
BitwiseXor = _binary("BitwiseXor", BITS, p.bit_xor, "x1 ^ x2.")
LeftShift = _binary("LeftShift", INTEGERS, p.shift_left, "x1 << x2.")
RightShift = _binary("RightShift", INTEGERS, p.shift_right, "x1 >> x2, which keeps the sign of a signed x1.")


@op(ARITHMETIC)
def Pow(x1: Tensor, x2: Tensor) -> Tensor:
    """x1 to the power x2. An integer exponent must not be negative."""
    if may_be_negative(x2):
        message = "an integer cannot be raised to the negative power {value}"
        exponent = p.check(p.astype(x2, dtypes.I64), low=0, high=2**63 - 1, message=message, error=RangeError)
        x2 = p.astype(exponent, x2.dtype)
    return p.pow(x1, x2)


@op()
def SelectV2(condition: Mask, then: Tensor, else_: Tensor) -> Tensor:
    """`then` where `condition` holds, and `else_` elsewhere. All three broadcast."""
    return p.select(condition, then, else_)


@op()
def Select(condition: Mask, x1: Tensor, x2: Tensor) -> Tensor:
    """x1 where `condition` holds, and x2 elsewhere. A vector `condition` chooses along the first axis."""
    shape = guards.broadcast_shapes(x1.dims, x2.dims)
    if condition.ndim == 1 and len(shape) > 1:
        condition = views.place(p.broadcast(condition, shape[:1]), shape, [0])
    return p.select(condition, x1, x2)


@op()
def MaskedFill(x: Tensor, mask: Mask, value: Tensor) -> Tensor:
    """`x` with `value` wherever `mask` holds. All three broadcast."""
    return p.select(mask, value, x)
