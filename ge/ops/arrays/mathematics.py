"""Elementwise functions of floats: roots, exponentials, trigonometry, rounding and classification."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ge.errors import ArgumentError
from ge.graph import dtypes
from ge.graph.dtypes import ALL, ARITHMETIC, COMPLEX, FLOATS, INEXACT, NUMBERS, REAL
from ge.ops.arrays.complex_numbers import by_parts
from ge.ops.arrays.families import Family
from ge.ops.core import Tensor, active, in_float32, op, views, widen
from ge.ops.core import primitives as p

_unary, _binary = Family(__name__, inputs=1), Family(__name__, inputs=2)

_NATURAL = -1.0  # the `base` that stands for e


def scaled(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """scale * x + shift, without the steps that an attribute's default makes idle."""
    x = x if scale == 1 else p.mul(x, scale)
    return x if shift == 0 else p.add(x, shift)


@op(INEXACT)
@in_float32
def Exp(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """`base` to the power scale * x + shift. A base of -1 means e."""
    if base != _NATURAL and not base > 0:
        raise ArgumentError(f"base cannot be {base}", "Give a positive number, or -1 for e.")
    exponent = scaled(x, scale, shift)
    return p.exp(exponent) if base == _NATURAL else p.pow(base, exponent)


@op(INEXACT)
@in_float32
def Log(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """The logarithm of scale * x + shift to `base`. A base of -1 means e."""
    if base != _NATURAL and (not base > 0 or base == 1):
        raise ArgumentError(f"base cannot be {base}", "Give a positive number other than 1, or -1 for e.")
    natural = p.log(scaled(x, scale, shift))
    return natural if base == _NATURAL else p.div(natural, math.log(base))


def _logarithm(x: Tensor, base: int) -> Tensor:
    """The logarithm to `base`, exact at its powers so that its floor and ceiling are right."""
    if x.dtype in COMPLEX:
        return by_parts(lambda part: p.mul(part, 1 / math.log(base)), p.log(x))
    estimate = p.mul(p.log(p.astype(x, dtypes.F64)), 1 / math.log(base))
    if x.dtype != dtypes.F64:
        return p.astype(estimate, x.dtype)
    # Beside a power the logarithm is linear. At 1, and among the subnormal powers of 10, the estimate is the better.
    whole = p.rint(estimate)
    power = p.pow(base, whole if base == 2 else p.max(whole, -307))
    excess = p.div(p.sub(x, power), power)
    beside_power = p.select(p.lt(p.abs(excess), 1e-9), p.add(whole, p.mul(excess, 1 / math.log(base))), estimate)
    return p.select(p.eq(whole, 0), estimate, beside_power)


Log2 = _unary("Log2", INEXACT, partial(_logarithm, base=2), "The logarithm to base 2, exact at the powers of 2.")
Log10 = _unary("Log10", INEXACT, partial(_logarithm, base=10), "The logarithm to base 10, exact at the powers of 10.")


@op(INEXACT)
@in_float32
def Rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(x)."""
    return p.div(1, p.sqrt(x))


@op(INEXACT)
def Reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    if x.dtype in COMPLEX:  # unlike a quotient, it is NaN in both parts at zero
        is_wide = p.le(p.abs(p.imag(x)), p.abs(p.real(x)))
        large, small = p.select(is_wide, p.real(x), p.imag(x)), p.select(is_wide, p.imag(x), p.real(x))
        ratio = p.div(small, large)
        divisor = p.add(large, p.mul(small, ratio))
        return p.from_parts(
            *(p.div(y, divisor) for y in (p.select(is_wide, 1, ratio), p.neg(p.select(is_wide, ratio, 1))))
        )
    return p.div(1, x)


Sqrt = _unary("Sqrt", INEXACT, p.sqrt, "The square root.")
Expm1 = _unary("Expm1", INEXACT, p.expm1, "exp(x) - 1, accurate near 0.")
Log1p = _unary("Log1p", INEXACT, p.log1p, "log(1 + x), accurate near 0.")
Sin = _unary("Sin", INEXACT, p.sin, "The sine of an angle in radians.")
Cos = _unary("Cos", INEXACT, p.cos, "The cosine of an angle in radians.")
Tanh = _unary("Tanh", INEXACT, p.tanh, "The hyperbolic tangent.")
Tan = _unary("Tan", INEXACT, p.LIBM["tan"], "The tangent of an angle in radians.")
Asin = _unary("Asin", INEXACT, p.LIBM["asin"], "The inverse sine, in radians.")
Acos = _unary("Acos", INEXACT, p.LIBM["acos"], "The inverse cosine, in radians.")
Atan = _unary("Atan", INEXACT, p.LIBM["atan"], "The inverse tangent, in radians.")
Sinh = _unary("Sinh", INEXACT, p.LIBM["sinh"], "The hyperbolic sine.")
Cosh = _unary("Cosh", INEXACT, p.LIBM["cosh"], "The hyperbolic cosine.")
Asinh = _unary("Asinh", INEXACT, p.LIBM["asinh"], "The inverse hyperbolic sine.")
Acosh = _unary("Acosh", INEXACT, p.LIBM["acosh"], "The inverse hyperbolic cosine.")
Atanh = _unary("Atanh", INEXACT, p.LIBM["atanh"], "The inverse hyperbolic tangent.")
Cbrt = _unary("Cbrt", FLOATS, p.LIBM["cbrt"], "The real cube root.")
Atan2 = _binary(
    "Atan2", FLOATS, p.LIBM["atan2"], "The angle of the point with ordinate x1 and abscissa x2, from -pi to pi."
)
Hypot = _binary("Hypot", FLOATS, p.LIBM["hypot"], "sqrt(x1 * x1 + x2 * x2), without overflow in the squares.")
CopySign = _binary("CopySign", FLOATS, p.copysign, "The magnitude of x1 with the sign of x2.")


def _rounded(rounding: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return rounding(x) if x.dtype in FLOATS else x


Floor = _unary("Floor", NUMBERS, partial(_rounded, p.floor), "`x` rounded down to a whole number.")
Ceil = _unary("Ceil", NUMBERS, partial(_rounded, p.ceil), "`x` rounded up to a whole number.")
Trunc = _unary("Trunc", NUMBERS, partial(_rounded, p.trunc), "`x` rounded towards zero to a whole number.")


@op(ARITHMETIC)
def Round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, which may be negative. Ties go to the even neighbour."""
    if abs(decimals) > 308:
        raise ArgumentError(f"decimals cannot be {decimals}", "Keep it from -308 to 308.")
    if x.dtype in COMPLEX:
        return by_parts(partial(Round, decimals=decimals), x)
    if x.dtype not in FLOATS and decimals >= 0:
        return x
    if decimals == 0:
        return p.rint(x)
    wide, unit = widen(x) if x.dtype in FLOATS else p.astype(x, dtypes.F64), 10.0 ** abs(decimals)
    there, back = (p.mul, p.div) if decimals > 0 else (p.div, p.mul)
    return p.astype(back(p.rint(there(wide, unit)), unit), x.dtype)


def _direction(real: Tensor, imag: Tensor) -> Tensor:
    """x / |x|, and NumPy's choices where |x| is 0 or overflows."""
    size, is_across = p.LIBM["hypot"](real, imag), IsInf(real)
    far = p.select(is_across, p.copysign(1, real), 0), p.select(is_across, 0, p.copysign(1, imag))

    def share(part: Tensor, at_infinity: Tensor) -> Tensor:
        at_infinity = p.select(p.bit_and(is_across, IsInf(imag)), math.nan, at_infinity)
        return p.select(IsInf(size), at_infinity, p.select(p.eq(size, 0), 0, p.div(part, size)))

    return p.from_parts(*map(share, (real, imag), far))


@op(ARITHMETIC)
def Sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays NaN. A complex number gives x / |x|."""
    if x.dtype in COMPLEX:
        return _direction(p.real(x), p.imag(x))
    if x.dtype in FLOATS:
        zero = p.trunc(p.abs(x)) if active().is_transformed else p.abs(x)  # or NaN. Rounding it takes its slope away.
        return p.select(p.lt(0, x), 1, p.select(p.lt(x, 0), -1, zero))
    return p.max(p.min(x, 1), -1) if x.dtype in dtypes.SIGNED else p.min(x, 1)


@op(REAL)
def SignBit(x: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return p.lt(p.copysign(1, x) if x.dtype in FLOATS else x, 0)


@op(ALL)
def IsNan(x: Tensor) -> Tensor:
    """Whether `x` is NaN."""
    return p.ne(x, x) if x.dtype in INEXACT else views.filled(x.dims, False, dtypes.BOOL)


@op(ALL)
def IsInf(x: Tensor) -> Tensor:
    """Whether `x` is infinite, of either sign."""
    if x.dtype in COMPLEX:
        return p.bit_or(IsInf(p.real(x)), IsInf(p.imag(x)))
    return p.eq(p.abs(x), math.inf) if x.dtype in FLOATS else views.filled(x.dims, False, dtypes.BOOL)


@op(ALL)
def IsFinite(x: Tensor) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    if x.dtype in COMPLEX:
        return p.bit_and(IsFinite(p.real(x)), IsFinite(p.imag(x)))
    return p.lt(p.abs(x), math.inf) if x.dtype in FLOATS else views.filled(x.dims, True, dtypes.BOOL)
