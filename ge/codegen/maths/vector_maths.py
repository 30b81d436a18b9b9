"""Elementary functions of float32 and float64 vectors, with IEEE special values and a small relative error.

Each is one formula without branches. Only huge arguments of sin and cos, and float64 powers on a target without FMA, go
to the C library. The tests hold the error bounds.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ge.codegen.llvm import Val, select
from ge.codegen.maths import libm, polynomials
from ge.codegen.maths.polynomials import Coefficients
from ge.graph import DType
from ge.graph.dtypes import F32, F64, U32, U64

_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996876")
_HEADROOM = 64  # binary places below the least normal number: more than a subnormal one has
_QUADRANT_BITS = 18  # sin and cos reduce arguments of up to 2**18 themselves


class _Format(NamedTuple):
    """An IEEE layout."""

    bits: DType
    fraction: int  # the number of bits below the exponent
    bias: int


_FORMATS = {F32: _Format(U32, 23, 127), F64: _Format(U64, 52, 1023)}


# Building blocks


def horner(x: Val, coefficients: Coefficients) -> Val:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _bits(x: Val) -> Val:
    return x.view(_FORMATS[x.dtype].bits)


def _sign_bit(x: Val) -> Val:
    return _bits(x) & 1 << 8 * x.dtype.itemsize - 1


def _nearest_integer(x: Val, factor: float, offset: int) -> tuple[Val, Val]:
    """n = rint(x * factor), and a word whose low bits are n + offset."""
    shifter = 1.5 * 2.0 ** _FORMATS[x.dtype].fraction + offset  # floats of this size are 1 apart
    shifted = x.fma(factor, shifter)
    return shifted - shifter, _bits(shifted)


def _power_of_two(biased_exponent: Val, dtype: DType) -> Val:
    return (biased_exponent << _FORMATS[dtype].fraction).view(dtype)


@functools.cache
def _pieces(number: Fraction, bits: int, count: int) -> tuple[float, ...]:
    """Positive floats that add up to `number`. All but the last have only `bits` significant bits."""
    if count == 1:
        return (float(number),)
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    return (float(number - number % unit), *_pieces(number % unit, bits, count - 1))


def _ln2_pieces(dtype: DType) -> tuple[float, ...]:
    """The first times any exponent is exact."""
    layout = _FORMATS[dtype]
    return _pieces(_LN2, layout.fraction - layout.bias.bit_length(), 2)


def _minus_multiple(x: Val, n: Val, pieces: tuple[float, ...]) -> Val:
    """x - n * sum(pieces), without the cancellation that one product would suffer."""
    for piece in pieces:
        x = n.fma(-piece, x)
    return x


# Exponentials


def _exp_series(x: Val) -> Coefficients:
    return (polynomials.EXP if x.b.target.has_fma else polynomials.EXP_WITHOUT_FMA)[x.dtype]


def exp(x: Val) -> Val:
    return _exp(x, _exp_series(x))


def decay(x: Val) -> Val:
    """The bits of `exp` for x <= 0, as in a sigmoid. One power of two will do, with the series scaled down."""
    bias = _FORMATS[x.dtype].bias + _HEADROOM
    n, exponent = _nearest_integer(x := x.at_least(-bias * math.log(2)), 1 / math.log(2), bias)
    series = tuple(math.ldexp(coefficient, -_HEADROOM) for coefficient in (1, *_exp_series(x)))
    return horner(_minus_multiple(x, n, _ln2_pieces(x.dtype)), series) * _power_of_two(exponent, x.dtype)


def exp_of_nonpositive(x: Val) -> Val:
    """exp(x) for x <= 0, in fewer instructions. What would be subnormal is 0, which is quicker to multiply by, too."""
    bias = _FORMATS[x.dtype].bias
    n, exponent = _nearest_integer(x := x.at_least(-bias * math.log(2)), 1 / math.log(2), bias)
    r = n.fma(-math.log(2), x)  # one piece will do: the result shrinks faster than this error grows
    return horner(r, (1, *polynomials.EXP[x.dtype])) * _power_of_two(exponent, x.dtype)


def _exp(x: Val, series: Coefficients, tail: Val | None = None) -> Val:
    """exp(x + tail) = 2**n exp(r). 2**n is applied as two factors, so the result underflows and overflows by itself."""
    layout = _FORMATS[x.dtype]
    # At the lower limit both factors are zero, so masked-out inputs meet no slow subnormal arithmetic.
    x = x.at_least(-2 * layout.bias * math.log(2)).at_most((layout.bias + 2) * math.log(2))
    n, exponents = _nearest_integer(x, 1 / math.log(2), 2 * layout.bias)
    r = _minus_multiple(x, n, _ln2_pieces(x.dtype))
    half = exponents >> 1
    near_one = horner(r if tail is None else r + tail, (1, *series))
    return near_one * _power_of_two(half, x.dtype) * _power_of_two(exponents - half, x.dtype)


def expm1(x: Val) -> Val:
    """2**n expm1(r) + (2**n - 1), worked out at half size because 2**n alone may overflow."""
    layout = _FORMATS[x.dtype]
    bounded = x.at_least(-40).at_most((layout.bias + 1.25) * math.log(2))
    n, exponent = _nearest_integer(bounded, 1 / math.log(2), layout.bias - 1)
    r = _minus_multiple(bounded, n, _ln2_pieces(x.dtype))
    scale = _power_of_two(exponent, x.dtype)
    half = scale.fma((r * r).fma(horner(r, polynomials.EXPM1[x.dtype]), r), scale - 0.5)
    return select(abs(x) < 2.0**-60, x, half + half)  # keeps subnormals and the sign of zero


def tanh(x: Val) -> Val:
    """With |x| = n ln(2) / 2 + r and c = r coth(r), exp(2 |x|) is 2**n (c + r) / (c - r).

    That makes tanh |x| = (a + r) / (a + c), where a = (2**n - 1) (c + r) / 2. It is at most 1 because r < c.
    """
    magnitude = abs(x).at_most(20)
    n, exponent = _nearest_integer(magnitude, 2 / math.log(2), _FORMATS[x.dtype].bias - 1)
    r = n.fma(-math.log(2) / 2, magnitude)  # one piece will do: tanh flattens faster than this error grows
    c = horner(r * r, (1, *polynomials.COTH[x.dtype]))
    growth, total = _power_of_two(exponent, x.dtype) - 0.5, c + r
    return (_bits(growth.fma(total, r) / growth.fma(total, c)) | _sign_bit(x)).view(x.dtype)


def erf(x: Val) -> Val:
    """A rational function, passed through a cubic that peaks at 1.

    The flat peak hides the rational's error where erf levels off, so it needs a third fewer terms than it would alone.
    """
    limit = polynomials.ERF_LIMIT[x.dtype]
    x = x.at_least(-limit).at_most(limit)
    square = x * x
    w = x * horner(square, polynomials.ERF_P[x.dtype]) / horner(square, polynomials.ERF_Q[x.dtype])
    return w * (-w).fma(w, polynomials.ERF_K[x.dtype])


# Logarithms


def _split_normal(x: Val) -> tuple[Val, Val]:
    """n and f, where a positive normal x is 2**n (1 + f) and 1 + f lies between sqrt(1/2) and sqrt(2)."""
    layout = _FORMATS[x.dtype]
    one, least, whole = (int(np.array(v, x.dtype).view(layout.bits)) for v in (1, 0.5**0.5, 2.0**layout.fraction))
    raised = _bits(x) + (one - least)
    # Placing the exponent in a float's fraction converts it; AVX2 has no conversion from 64-bit integers.
    n = (raised >> layout.fraction | whole).view(x.dtype) - (2.0**layout.fraction + layout.bias)
    return n, ((raised & (1 << layout.fraction) - 1) + least).view(x.dtype) - 1


def _split(x: Val) -> tuple[Val, Val]:
    """`_split_normal` for any positive x."""
    layout = _FORMATS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - layout.bias)
    n, f = _split_normal(select(is_subnormal, x * 2.0**layout.fraction, x))
    return n - select(is_subnormal, x.like(layout.fraction), 0), f


def _log(n: Val, f: Val, series: Coefficients, tail: Val | None = None) -> Val:
    """n ln(2) + log(1 + f) + tail. log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f keeps f exact."""
    high, low = _ln2_pieces(f.dtype)
    s = f / (f + 2)
    square = s * s
    small = s.fma(square.fma(horner(square, series), -f), n * low if tail is None else n.fma(low, tail))
    return n.fma(high, f + small)


def _with_log_limits(x: Val, logarithm: Val) -> Val:
    """`logarithm` if x is positive and finite, and otherwise what log(x) is."""
    otherwise = select(x.eq(0), x.like(-math.inf), math.nan)
    return select(x > 0, select(x.eq(math.inf), x, logarithm), otherwise)


def log(x: Val) -> Val:
    return _with_log_limits(x, _log(*_split(x), polynomials.ATANH[x.dtype]))


def log1p(x: Val) -> Val:
    """log(1 + x), corrected to first order for what the sum rounds away."""
    total = x + 1
    result = _log(*_split_normal(total), polynomials.ATANH[x.dtype], (x - (total - 1)) / total)
    return _with_log_limits(total, (_bits(result) | _sign_bit(x)).view(x.dtype))


# Powers


def power(x: Val, y: Val) -> Val:
    """exp(y log |x|), with enough extra precision in the exponent, and C's rules for signs and limits."""
    if x.dtype == F64 and not x.b.target.has_fma:
        return libm.call("pow", x, y)
    base = abs(x)
    magnitude = (_power_in_float64 if x.dtype == F32 else _power_in_pairs)(base, y)
    magnitude = select(base.eq(1) | y.eq(0), 1, magnitude)
    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    signed = (_bits(magnitude) | select(is_odd, _sign_bit(x), 0)).view(x.dtype)
    return select((x < 0) & (x > -math.inf) & ~_is_whole(y), math.nan, signed)


def _is_whole(x: Val) -> Val:
    return x.intrinsic("trunc").eq(x)


def _power_in_float64(x: Val, y: Val) -> Val:
    wide = x.to(F64)
    logarithm = _with_log_limits(wide, _log(*_split_normal(wide), polynomials.POW_ATANH))
    return _exp(logarithm * y.to(F64), polynomials.POW_EXP).to(F32)


def _exact_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    """The rounded sum, and what it lacks."""
    total = larger + smaller
    return total, larger - total + smaller


def _exact_product(a: Val, b: Val) -> tuple[Val, Val]:
    """The rounded product, and what it lacks."""
    product = a * b
    return product, a.intrinsic("fma", b, -product)


def _power_in_pairs(x: Val, y: Val) -> Val:
    """Carries log(x) as a float and its error, because exp magnifies that error up to 745 times."""
    n, f = _split(x)
    divisor, divisor_error = _exact_sum(f.like(2), f)
    s = f / divisor
    s_error = (-s).fma(divisor_error, (-s).intrinsic("fma", divisor, f)) / divisor
    square, square_error = _exact_product(s, s)
    cube, cube_error = _exact_product(square, s)
    two_thirds, two_thirds_error = _pieces(Fraction(2, 3), 53, 2)
    series, series_error = _exact_sum(f.like(two_thirds), square * horner(square, polynomials.POW_ATANH_TAIL))
    term, error = _exact_product(cube, series)
    error = cube.fma(series_error + two_thirds_error, square_error.fma(s, cube_error).fma(series, error))
    error = s_error.fma(horner(square, (2, 2, 2)), error)  # by the slope of 2 atanh(s)

    high, low = _ln2_pieces(F64)
    fraction, fraction_error = _exact_sum(s + s, term)
    logarithm, sum_error = _exact_sum(n * high, fraction)
    error = n.fma(low, error + fraction_error + sum_error)
    exponent, exponent_error = _exact_product(_with_log_limits(x, logarithm), y)
    tail = select(abs(exponent) < 1000, y.fma(error, exponent_error), 0)  # beyond that it may be huge or NaN
    return _exp(exponent, polynomials.EXP[F64], tail)


# Sine and cosine


def sin(x: Val) -> Val:
    return _sine(x, 0, "sin")


def cos(x: Val) -> Val:
    return _sine(x, 1, "cos")


def _sine(x: Val, quarter_turns: int, name: str) -> Val:
    """sin(x + quarter_turns pi/2), from the sine or the cosine of r = x - n pi/2."""
    n, quadrant = _nearest_integer(x, 2 / math.pi, quarter_turns)
    if x.b.target.has_fma:
        r = _minus_multiple(x, n, _pieces(_HALF_PI, _FORMATS[x.dtype].fraction + 1, 3))
    else:  # each product must be exact by itself
        pieces = _pieces(_HALF_PI, 53 - _QUADRANT_BITS, 2 if x.dtype == F32 else 4)
        r = _minus_multiple(x.to(F64), n.to(F64), pieces).to(x.dtype)
    square = r * r
    sine = r * horner(square, (1, *polynomials.SIN[x.dtype]))
    cosine = horner(square, (1, *polynomials.COS[x.dtype]))
    sign = (quadrant & 2) << 8 * x.dtype.itemsize - 2
    result = (_bits(select((quadrant & 1).eq(0), sine, cosine)) ^ sign).view(x.dtype)
    return libm.patched(result, abs(x) > 2.0**_QUADRANT_BITS, name, x)
