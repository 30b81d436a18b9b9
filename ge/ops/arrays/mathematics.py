"""Elementwise functions of floats: roots, exponentials, trigonometry, rounding and classification."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ge.errors import ArgumentError
from ge.graph import dtypes
from ge.graph.dtypes import ALL, FLOATS, NUMBERS
from ge.ops.arrays.families import Family
from ge.ops.core import Tensor, in_float32, op, views, widen
from ge.ops.core import primitives as p

_unary, _binary = Family(__name__, inputs=1), Family(__name__, inputs=2)

_NATURAL = -1.0  # the `base` that stands for e
_ERFC_REACH = 26.5  # beyond it, erfc is not a normal float64
_ERFC_ZERO = 28.0  # beyond it, erfc is 0 in every dtype
_ERFC_KNEE = 3.0  # z / (z + this) is the variable in which erfc's series is shortest


def scaled(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """scale * x + shift, without the steps that an attribute's default makes idle."""
    x = x if scale == 1 else p.mul(x, scale)
    return x if shift == 0 else p.add(x, shift)


@op(FLOATS)
@in_float32
def Exp(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """`base` to the power scale * x + shift. A base of -1 means e."""
    if base != _NATURAL and not base > 0:
        raise ArgumentError(f"base cannot be {base}", "Give a positive number, or -1 for e.")
    exponent = scaled(x, scale, shift)
    return p.exp(exponent) if base == _NATURAL else p.pow(base, exponent)


@op(FLOATS)
@in_float32
def Log(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    """The logarithm of scale * x + shift to `base`. A base of -1 means e."""
    if base != _NATURAL and (not base > 0 or base == 1):
        raise ArgumentError(f"base cannot be {base}", "Give a positive number other than 1, or -1 for e.")
    natural = p.log(scaled(x, scale, shift))
    return natural if base == _NATURAL else p.div(natural, math.log(base))


def _logarithm(x: Tensor, base: int) -> Tensor:
    """The logarithm to `base`, exact at its powers so that its floor and ceiling are right."""
    estimate = p.mul(p.log(p.astype(x, dtypes.F64)), 1 / math.log(base))
    if x.dtype != dtypes.F64:
        return p.astype(estimate, x.dtype)
    # Beside a power the logarithm is linear. At 1, and among the subnormal powers of 10, the estimate is the better.
    whole = p.rint(estimate)
    power = p.pow(base, whole if base == 2 else p.max(whole, -307))
    excess = p.div(p.sub(x, power), power)
    beside_power = p.select(p.lt(p.abs(excess), 1e-9), p.add(whole, p.mul(excess, 1 / math.log(base))), estimate)
    return p.select(p.eq(whole, 0), estimate, beside_power)


Log2 = _unary("Log2", FLOATS, partial(_logarithm, base=2), "The logarithm to base 2, exact at the powers of 2.")
Log10 = _unary("Log10", FLOATS, partial(_logarithm, base=10), "The logarithm to base 10, exact at the powers of 10.")


@op(FLOATS)
@in_float32
def Rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(x)."""
    return p.div(1, p.sqrt(x))


@op(FLOATS)
def Reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    return p.div(1, x)


Sqrt = _unary("Sqrt", FLOATS, p.sqrt, "The square root.")
Expm1 = _unary("Expm1", FLOATS, p.expm1, "exp(x) - 1, accurate near 0.")
Log1p = _unary("Log1p", FLOATS, p.log1p, "log(1 + x), accurate near 0.")
Erf = _unary("Erf", FLOATS, p.erf, "The error function.")


@cache
def _erfc_series(degree: int, reach: float) -> tuple[float, float, list[float]]:
    """The polynomial q for which erfc(z) = exp(-z²) (1 - u) (1 + u q(scale u + offset)), with u = z / (z + knee).

    Returns the offset, the scale and the coefficients, the highest first.
    """

    def q(u: float) -> float:
        z = _ERFC_KNEE * u / (1 - u)
        if z < 0.5:
            return (math.expm1(z * z) - math.erf(z) * math.exp(z * z) + u) / (u * (1 - u))
        head = round(z * 128) / 128
        return (math.erfc(z) * math.exp(head * head) * math.exp((z - head) * (z + head)) / (1 - u) - 1) / u

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(q), degree, [0, reach / (reach + _ERFC_KNEE)])
    offset, scale = series.mapparms()
    return float(offset), float(scale), np.polynomial.chebyshev.cheb2poly(series.coef).tolist()[::-1]


@op(FLOATS)
@in_float32
def Erfc(x: Tensor) -> Tensor:
    """1 - erf(x), accurate in the tail, where that difference is lost."""
    offset, scale, coefficients = _erfc_series(*((22, _ERFC_REACH) if x.dtype == dtypes.F64 else (8, 10.0)))
    z = p.min(p.abs(x), _ERFC_ZERO)
    inverse = p.div(1, p.add(z, _ERFC_KNEE))
    u = p.mul(z, inverse)
    variable = scaled(u, scale, offset)
    series = scaled(variable, *coefficients[:2])
    for coefficient in coefficients[2:]:
        series = p.add(p.mul(series, variable), coefficient)
    # exp magnifies the rounding of z², so that is found from z's leading bits, whose square is exact, and undone.
    head = p.mul(p.rint(p.mul(z, 128)), 1 / 128)
    square = p.mul(z, z)
    lost = p.add(p.sub(p.mul(head, head), square), p.mul(p.sub(z, head), p.add(z, head)))
    factor = p.mul(p.mul(p.mul(inverse, _ERFC_KNEE), p.add(p.mul(u, series), 1)), p.sub(1, lost))
    tail = p.mul(p.exp(p.neg(square)), factor)
    return p.select(p.lt(x, 0), p.sub(2, tail), tail)


Sin = _unary("Sin", FLOATS, p.sin, "The sine of an angle in radians.")
Cos = _unary("Cos", FLOATS, p.cos, "The cosine of an angle in radians.")
Tanh = _unary("Tanh", FLOATS, p.tanh, "The hyperbolic tangent.")
Tan = _unary("Tan", FLOATS, p.LIBM["tan"], "The tangent of an angle in radians.")
Asin = _unary("Asin", FLOATS, p.LIBM["asin"], "The inverse sine, in radians.")
Acos = _unary("Acos", FLOATS, p.LIBM["acos"], "The inverse cosine, in radians.")
Atan = _unary("Atan", FLOATS, p.LIBM["atan"], "The inverse tangent, in radians.")
Sinh = _unary("Sinh", FLOATS, p.LIBM["sinh"], "The hyperbolic sine.")
Cosh = _unary("Cosh", FLOATS, p.LIBM["cosh"], "The hyperbolic cosine.")
Asinh = _unary("Asinh", FLOATS, p.LIBM["asinh"], "The inverse hyperbolic sine.")
Acosh = _unary("Acosh", FLOATS, p.LIBM["acosh"], "The inverse hyperbolic cosine.")
Atanh = _unary("Atanh", FLOATS, p.LIBM["atanh"], "The inverse hyperbolic tangent.")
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


@op(NUMBERS)
def Round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, which may be negative. Ties go to the even neighbour."""
    if abs(decimals) > 308:
        raise ArgumentError(f"decimals cannot be {decimals}", "Keep it from -308 to 308.")
    if x.dtype not in FLOATS and decimals >= 0:
        return x
    if decimals == 0:
        return p.rint(x)
    wide, unit = widen(x) if x.dtype in FLOATS else p.astype(x, dtypes.F64), 10.0 ** abs(decimals)
    there, back = (p.mul, p.div) if decimals > 0 else (p.div, p.mul)
    return p.astype(back(p.rint(there(wide, unit)), unit), x.dtype)


@op(NUMBERS)
def Sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays NaN."""
    if x.dtype in FLOATS:
        return p.select(p.lt(0, x), 1, p.select(p.lt(x, 0), -1, p.abs(x)))
    return p.max(p.min(x, 1), -1) if x.dtype in dtypes.SIGNED else p.min(x, 1)


@op(ALL)
def SignBit(x: Tensor) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return p.lt(p.copysign(1, x) if x.dtype in FLOATS else x, 0)


@op(ALL)
def IsNan(x: Tensor) -> Tensor:
    """Whether `x` is NaN."""
    return p.ne(x, x) if x.dtype in FLOATS else views.filled(x.dims, False, dtypes.BOOL)


@op(ALL)
def IsInf(x: Tensor) -> Tensor:
    """Whether `x` is infinite, of either sign."""
    return p.eq(p.abs(x), math.inf) if x.dtype in FLOATS else views.filled(x.dims, False, dtypes.BOOL)


@op(ALL)
def IsFinite(x: Tensor) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    return p.lt(p.abs(x), math.inf) if x.dtype in FLOATS else views.filled(x.dims, True, dtypes.BOOL)
