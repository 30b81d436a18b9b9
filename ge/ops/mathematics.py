"""Elementwise functions of floats: roots, exponentials, trigonometry, rounding and classification."""

from __future__ import annotations

import math

from ge.errors import ArgumentError
from ge.graph import dtypes
from ge.graph.dtypes import ALL, FLOATS, NUMBERS
from ge.ops import primitives as p
from ge.ops import views
from ge.ops.precision import in_float32, widen
from ge.ops.registry import op
from ge.ops.tensor import Tensor

_NATURAL = -1.0  # the `base` that stands for e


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


@op(FLOATS)
@in_float32
def Rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(x)."""
    return p.div(1, p.sqrt(x))


@op(FLOATS)
def Reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    return p.div(1, x)


@op(FLOATS)
def Sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return p.sqrt(x)


@op(FLOATS)
def Expm1(x: Tensor) -> Tensor:
    """exp(x) - 1, accurate near 0."""
    return p.expm1(x)


@op(FLOATS)
def Log1p(x: Tensor) -> Tensor:
    """log(1 + x), accurate near 0."""
    return p.log1p(x)


@op(FLOATS)
def Erf(x: Tensor) -> Tensor:
    """The error function."""
    return p.erf(x)


@op(FLOATS)
def Sin(x: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return p.sin(x)


@op(FLOATS)
def Cos(x: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return p.cos(x)


@op(FLOATS)
def Tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return p.tanh(x)


@op(FLOATS)
def Tan(x: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return p.LIBM["tan"](x)


@op(FLOATS)
def Asin(x: Tensor) -> Tensor:
    """The inverse sine, in radians."""
    return p.LIBM["asin"](x)


@op(FLOATS)
def Acos(x: Tensor) -> Tensor:
    """The inverse cosine, in radians."""
    return p.LIBM["acos"](x)


@op(FLOATS)
def Atan(x: Tensor) -> Tensor:
    """The inverse tangent, in radians."""
    return p.LIBM["atan"](x)


@op(FLOATS)
def Sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return p.LIBM["sinh"](x)


@op(FLOATS)
def Cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return p.LIBM["cosh"](x)


@op(FLOATS)
def Asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return p.LIBM["asinh"](x)


@op(FLOATS)
def Acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return p.LIBM["acosh"](x)


@op(FLOATS)
def Atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return p.LIBM["atanh"](x)


@op(FLOATS)
def Cbrt(x: Tensor) -> Tensor:
    """The real cube root."""
    return p.LIBM["cbrt"](x)


@op(FLOATS)
def Atan2(x1: Tensor, x2: Tensor) -> Tensor:
    """The angle of the point with ordinate x1 and abscissa x2, from -pi to pi."""
    return p.LIBM["atan2"](x1, x2)


@op(FLOATS)
def Hypot(x1: Tensor, x2: Tensor) -> Tensor:
    """sqrt(x1 * x1 + x2 * x2), without overflow in the squares."""
    return p.LIBM["hypot"](x1, x2)


@op(FLOATS)
def CopySign(x1: Tensor, x2: Tensor) -> Tensor:
    """The magnitude of x1 with the sign of x2."""
    return p.copysign(x1, x2)


@op(NUMBERS)
def Floor(x: Tensor) -> Tensor:
    """`x` rounded down to a whole number."""
    return p.floor(x) if x.dtype in FLOATS else x


@op(NUMBERS)
def Ceil(x: Tensor) -> Tensor:
    """`x` rounded up to a whole number."""
    return p.ceil(x) if x.dtype in FLOATS else x


@op(NUMBERS)
def Trunc(x: Tensor) -> Tensor:
    """`x` rounded towards zero to a whole number."""
    return p.trunc(x) if x.dtype in FLOATS else x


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
