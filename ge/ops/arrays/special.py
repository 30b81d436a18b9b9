"""The error and gamma functions and their relatives. Each keeps its relative accuracy in its tails.

Their coefficients are worked out when they are first needed, from Python's own functions and from known series.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache, reduce, wraps
from typing import NamedTuple

import numpy as np

from ge.graph.dtypes import F64, FLOATS
from ge.ops.arrays.families import Family
from ge.ops.arrays.mathematics import scaled
from ge.ops.core import Tensor, as_tensor, in_float32, op
from ge.ops.core import primitives as p

_ERFC_REACH = 26.5  # beyond it, erfc is not a normal float64
_ERFC_ZERO = 28.0  # beyond it, erfc is 0 in every dtype
_ERFC_FAR = 20.0  # beyond it, a few terms of the asymptotic series are enough
_ERFC_KNEE = 3.0  # z / (z + this) is the variable in which erfc's series is shortest
_INVERSE_KNEE, _INVERSE_REACH = 6.25, 700.0  # of -log(1 - y²), for erfinv(y)
_STIRLING_FROM = 8  # rounded, since smaller arguments are moved to near 2
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)  # B2, B4, ...


class _Series(NamedTuple):
    """A polynomial in scale * x + offset. Its lowest coefficient comes first."""

    offset: float
    scale: float
    coefficients: list[float]

    @classmethod
    def through(cls, function: Callable[[float], float], degree: int, low: float, high: float) -> _Series:
        """The interpolant at Chebyshev's points. NumPy's own is a few digits short at the ends, at high degrees."""
        count, half = degree + 1, (high - low) / 2
        cosines = np.cos(np.outer(range(count + 1), range(1, 2 * count, 2)) % (4 * count) * (math.pi / (2 * count)))
        values = [function(low + half + half * node) for node in cosines[1]]
        terms = [math.fsum(row * values) / count * (2 if k else 1) for k, row in enumerate(cosines[:count])]
        return cls(-(low + half) / half, 1 / half, np.polynomial.chebyshev.cheb2poly(terms).tolist())

    def at(self, x: Tensor) -> Tensor:
        return _polynomial(scaled(x, self.scale, self.offset), self.coefficients)


def _polynomial(x: Tensor, coefficients: Sequence[float | Tensor]) -> Tensor:
    highest, *others = coefficients[::-1]
    return reduce(lambda total, coefficient: p.add(p.mul(total, x), coefficient), others, as_tensor(highest, x.dtype))


def _in_float64(body: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return wraps(body)(lambda x: p.astype(body(p.astype(x, F64)), x.dtype))


# The error function

Erf = Family(__name__, inputs=1)("Erf", FLOATS, p.erf, "The error function.")


@cache
def _erfc_series(degree: int, reach: float) -> _Series:
    """The q for which erfc(z) = exp(-z²) (1 - u) (1 + u q(u)), with u = z / (z + knee)."""

    def q(u: float) -> float:
        z = _ERFC_KNEE * u / (1 - u)
        if z < 0.5:
            return (math.expm1(z * z) - math.erf(z) * math.exp(z * z) + u) / (u * (1 - u))
        head = round(z * 128) / 128
        return (math.erfc(z) * math.exp(head * head) * math.exp((z - head) * (z + head)) / (1 - u) - 1) / u

    return _Series.through(q, degree, 0, reach / (reach + _ERFC_KNEE))


def _scaled_erfc(z: Tensor) -> Tensor:
    """exp(z²) erfc(z), from 0 to where erfc underflows."""
    series = _erfc_series(*((22, _ERFC_REACH) if z.dtype == F64 else (8, 10.0)))
    inverse = p.div(1, p.add(z, _ERFC_KNEE))
    u = p.mul(z, inverse)
    return p.mul(p.mul(inverse, _ERFC_KNEE), p.add(p.mul(u, series.at(u)), 1))


def _square(z: Tensor) -> tuple[Tensor, Tensor]:
    """z², and what its rounding has lost, which exp would magnify. The square of z's leading bits is exact."""
    head, square = p.mul(p.rint(p.mul(z, 128)), 1 / 128), p.mul(z, z)
    return square, p.add(p.sub(p.mul(head, head), square), p.mul(p.sub(z, head), p.add(z, head)))


@op(FLOATS)
@in_float32
def Erfc(x: Tensor) -> Tensor:
    """1 - erf(x), accurate in the tail, where that difference is lost."""
    z = p.min(p.abs(x), _ERFC_ZERO)
    square, lost = _square(z)
    tail = p.mul(p.exp(p.neg(square)), p.mul(_scaled_erfc(z), p.sub(1, lost)))
    return p.select(p.lt(x, 0), p.sub(2, tail), tail)


@op(FLOATS)
@_in_float64
def Erfcx(x: Tensor) -> Tensor:
    """exp(x * x) * erfc(x)."""
    z, inverse = p.min(p.abs(x), _ERFC_ZERO), p.div(1, p.abs(x))
    terms = itertools.accumulate(range(8), lambda term, k: term * -(k + 0.5), initial=1 / math.sqrt(math.pi))
    far = p.mul(inverse, _polynomial(p.mul(inverse, inverse), list(terms)))
    tail, (square, lost) = p.select(p.lt(z, _ERFC_FAR), _scaled_erfc(z), far), _square(z)
    return p.select(p.lt(x, 0), p.sub(p.mul(p.exp(square), scaled(lost, 2, 2)), tail), tail)


@cache
def _inverse_series() -> tuple[_Series, _Series]:
    """With w = -log(1 - y²): erfinv(y) / y as a function of w, and erfinv(y) / (y sqrt(w)) as one of log(w)."""

    def ratio(w: float) -> float:
        y = math.sqrt(-math.expm1(-w))
        return -statistics.NormalDist().inv_cdf(math.exp(-w) / (2 + 2 * y)) / (y * math.sqrt(2))

    ends = math.log(_INVERSE_KNEE), math.log(_INVERSE_REACH)
    far = _Series.through(lambda v: ratio(math.exp(v)) * math.exp(-v / 2), 42, *ends)
    return _Series.through(ratio, 22, 0, _INVERSE_KNEE), far


def _inverse_erf(y: Tensor, rest: Tensor) -> Tensor:
    """erfinv(y), given 1 - y², which the caller can have without cancellation."""
    w, (near, far) = p.neg(p.log(rest)), _inverse_series()
    ratio = p.select(p.lt(w, _INVERSE_KNEE), near.at(w), p.mul(far.at(p.log(w)), p.sqrt(w)))
    return p.mul(y, p.select(p.eq(rest, 0), math.inf, ratio))


@op(FLOATS)
@_in_float64
def Erfinv(x: Tensor) -> Tensor:
    """The inverse of the error function."""
    return _inverse_erf(x, p.mul(p.sub(1, x), p.add(1, x)))


@op(FLOATS)
@_in_float64
def Ndtri(x: Tensor) -> Tensor:
    """The quantile function of the standard normal distribution."""
    return p.mul(_inverse_erf(scaled(x, 2, -1), p.mul(p.mul(x, 4), p.sub(1, x))), math.sqrt(2))


# The gamma function


@cache
def _lgamma_series() -> list[float]:
    """The Taylor series of lgamma(2 + t) / t. Its terms have ζ(k) - 1, whose tail is summed by Euler and Maclaurin."""

    def zeta_less_one(k: int, cut: int = 20) -> float:
        rising = itertools.accumulate(range(k, k + 2 * len(_BERNOULLI)), lambda a, b: a * b)
        factors = enumerate(zip(_BERNOULLI, itertools.islice(rising, 0, None, 2), strict=True), 1)
        corrections = (b * product / math.factorial(2 * j) * cut ** (1 - k - 2 * j) for j, (b, product) in factors)
        return math.fsum([*(n**-k for n in range(2, cut)), cut ** (1 - k) / (k - 1), cut**-k / 2, *corrections])

    return [1 - np.euler_gamma, *((-1) ** k * zeta_less_one(k) / k for k in range(2, 28))]


class _Reduced(NamedTuple):
    """For a z that is not negative. If it is small, Γ(z) is Γ(2 + t) times or over the product of `factors`."""

    is_small: Tensor
    is_below: Tensor
    t: Tensor
    factors: list[tuple[Tensor, Tensor]]  # each with whether it takes part

    @classmethod
    def of(cls, z: Tensor) -> _Reduced:
        whole = p.rint(z)
        t = p.sub(z, whole)
        factors = [(p.add(t, k), p.le(whole, k) if k < 2 else p.lt(k, whole)) for k in range(_STIRLING_FROM)]
        return cls(p.le(whole, _STIRLING_FROM), p.lt(whole, 2), t, factors)

    def product(self) -> Tensor:
        return reduce(p.mul, (p.select(takes_part, factor, 1) for factor, takes_part in self.factors))

    def logarithm(self) -> Tensor:
        return p.mul(self.t, _polynomial(self.t, _lgamma_series()))


def _stirling(z: Tensor) -> Tensor:
    """lgamma(z) - (z - 1/2) log(z) + z."""
    inverse, terms = p.div(1, z), [b / (2 * j * (2 * j - 1)) for j, b in enumerate(_BERNOULLI, 1)]
    return p.add(p.mul(inverse, _polynomial(p.mul(inverse, inverse), terms)), math.log(2 * math.pi) / 2)


def _half_turns(x: Tensor) -> Tensor:
    """π times the distance of `x` from the nearest integer."""
    return p.mul(p.sub(x, p.rint(x)), math.pi)


@op(FLOATS)
@_in_float64
def Lgamma(x: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    near = _Reduced.of(z := p.abs(x))
    logarithm = p.log(p.select(near.is_small, near.product(), z))
    small = p.add(near.logarithm(), p.select(near.is_below, p.neg(logarithm), logarithm))
    large = p.add(p.mul(p.sub(z, 0.5), p.sub(logarithm, 1)), p.sub(_stirling(z), 0.5))
    y = p.select(near.is_small, small, large)
    is_reflected = p.lt(x, -1e-100)  # nearer to 0, the two sides are alike
    reflected = p.neg(p.add(p.log(p.abs(p.mul(p.mul(z, 1 / math.pi), p.sin(_half_turns(z))))), y))
    return p.select(p.eq(z, math.inf), z, p.select(is_reflected, reflected, y))


@op(FLOATS)
@_in_float64
def Gamma(x: Tensor) -> Tensor:
    """The gamma function, which is NaN at the negative integers."""
    near = _Reduced.of(z := p.min(p.abs(x), 200))
    product, root = near.product(), p.pow(z, scaled(z, 0.5, -0.25))  # the whole power would overflow too soon
    power = p.exp(p.select(near.is_small, near.logarithm(), _stirling(z)))
    first = p.mul(power, p.select(near.is_small, 1, p.mul(root, p.exp(p.neg(z)))))
    second = p.select(near.is_small, p.select(near.is_below, p.div(1, product), product), root)
    sine, half = p.sin(_half_turns(x)), p.mul(p.rint(x), 0.5)
    signed = p.select(p.eq(half, p.rint(half)), sine, p.neg(sine))
    reflected = p.select(p.eq(sine, 0), math.nan, p.div(p.div(p.div(math.pi, p.mul(z, signed)), first), second))
    return p.select(p.lt(x, -1e-100), reflected, p.copysign(p.mul(first, second), x))


@op(FLOATS)
@_in_float64
def Digamma(x: Tensor) -> Tensor:
    """The derivative of Lgamma, which is NaN at the negative integers."""
    near = _Reduced.of(z := p.select(p.lt(x, 0), p.sub(1, x), p.abs(x)))
    # The sum of the factors' inverses is the product's derivative over the product.
    product = slope = None
    for factor, takes_part in near.factors:
        value, rate = p.select(takes_part, factor, 1), p.cast(takes_part, dtype=F64)
        slope = rate if slope is None else p.add(p.mul(slope, value), p.mul(product, rate))
        product = value if product is None else p.mul(product, value)
    inverses, series = p.div(slope, product), [k * term for k, term in enumerate(_lgamma_series(), 1)]
    small = p.add(_polynomial(near.t, series), p.select(near.is_below, p.neg(inverses), inverses))
    inverse, terms = p.div(1, z), [0.0, *(b / (2 * j) for j, b in enumerate(_BERNOULLI, 1))]
    large = p.sub(p.log(z), p.add(p.mul(inverse, 0.5), _polynomial(p.mul(inverse, inverse), terms)))
    y, tangent = p.select(near.is_small, small, large), p.LIBM["tan"](_half_turns(x))
    reflected = p.select(p.eq(tangent, 0), math.nan, p.sub(y, p.div(math.pi, tangent)))
    return p.select(p.lt(x, 0), reflected, p.select(p.eq(x, 0), p.div(-1, x), y))
