"""Functions of complex numbers, from and to their parts.

Each formula holds for ordinary numbers, on both sides of its branch cuts. The C library, which NumPy calls too, takes
infinities, NaNs and whatever would overflow on the way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ge.codegen.llvm import Val, select
from ge.codegen.maths import libm
from ge.codegen.maths.derived_maths import angle_of, asinh, root_of_range, signed
from ge.codegen.maths.vector_maths import cos, exp, expm1, log, log1p, sin


class _Formula(NamedTuple):
    real: Callable[[], Val]
    imag: Callable[[], Val]
    holds: Val


def part(name: str, side: int, x: Val, y: Val) -> Val:
    """The real or the imaginary part of the function `name` at x + iy. LLVM shares what the two have in common."""
    *parts, holds = _FORMULAS[name](x, y)
    return libm.patched(parts[side](), ~holds, f"c{name}", x, y, by=partial(libm.complex_part, side=side))


def _is_moderate(x: Val, y: Val) -> Val:
    """Whether x² + y² is far from overflow and underflow."""
    size, limit = abs(x) + abs(y), root_of_range(x)
    return (size > 1 / limit) & (size < limit)


def _has_exponential(x: Val, y: Val, power: int = 1) -> Val:
    """Whether exp(power |x|) is finite, and y is too."""
    return (abs(x) < (math.log(np.finfo(x.dtype).max) - 2) / power) & (abs(y) < math.inf)


def _exp(x: Val, y: Val) -> _Formula:
    is_small = (x < 0) & (abs(y) < math.inf)
    return _Formula(lambda: exp(x) * cos(y), lambda: exp(x) * sin(y), _has_exponential(x, y) | is_small)


def _log(x: Val, y: Val) -> _Formula:
    def real() -> Val:
        high, low = abs(x).at_least(abs(y)), abs(x).at_most(abs(y))
        square = high.fma(high, low * low)
        lost = (high - 1).fma(high + 1, low * low) - (square - 1)  # it matters near the unit circle
        return (log(square) + select(abs(square - 1) < 0.5, lost / square, 0)) * 0.5

    return _Formula(real, lambda: angle_of(y, x), _is_moderate(x, y))


def _root(x: Val, y: Val) -> tuple[Val, Val]:
    large = ((abs(x) + x.fma(x, y * y).intrinsic("sqrt")) * 0.5).intrinsic("sqrt")
    small = abs(y) / (large + large)
    return select(x < 0, small, large), signed(select(x < 0, large, small), y)


def _sqrt(x: Val, y: Val) -> _Formula:
    real, imag = _root(x, y)
    return _Formula(lambda: real, lambda: imag, _is_moderate(x, y))


def _hyperbolic(x: Val) -> tuple[Val, Val]:
    """sinh and cosh."""
    growth = expm1(abs(x))
    inverse = 1 / (growth + 1)
    return signed(growth.fma(inverse, growth) * 0.5, x), (growth + 1 + inverse) * 0.5


def _sinh(x: Val, y: Val) -> _Formula:
    odd, even = _hyperbolic(x)
    return _Formula(lambda: odd * cos(y), lambda: even * sin(y), _has_exponential(x, y))


def _cosh(x: Val, y: Val) -> _Formula:
    odd, even = _hyperbolic(x)
    return _Formula(lambda: even * cos(y), lambda: odd * sin(y), _has_exponential(x, y))


def _tanh(x: Val, y: Val) -> _Formula:
    (odd, even), cosine = _hyperbolic(x), cos(y)
    divisor = odd.fma(odd, cosine * cosine)
    return _Formula(lambda: odd * even / divisor, lambda: sin(y) * cosine / divisor, _has_exponential(x, y, 2))


# The inverses are Kahan's, from "Branch Cuts for Complex Elementary Functions" (1987).


def _has_roots(x: Val, y: Val) -> Val:
    return _is_moderate(1 - x, y) & _is_moderate(1 + x, y)


def _asin(x: Val, y: Val) -> _Formula:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return _Formula(lambda: angle_of(x, a * c - b * d), lambda: asinh(a * d - b * c), _has_roots(x, y))


def _acos(x: Val, y: Val) -> _Formula:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return _Formula(lambda: angle_of(a, c) * 2, lambda: asinh(b * c - a * d), _has_roots(x, y))


def _acosh(x: Val, y: Val) -> _Formula:
    (a, b), (c, d) = _root(x - 1, y), _root(x + 1, y)
    return _Formula(lambda: asinh(a * c + b * d), lambda: angle_of(b, c) * 2, _has_roots(x, y))


def _atanh(x: Val, y: Val) -> _Formula:
    gap = 1 - abs(x)
    return _Formula(
        lambda: signed(log1p(abs(x) * 4 / gap.fma(gap, y * y)) * 0.25, x),
        lambda: angle_of(y + y, gap * (1 + abs(x)) - y * y) * 0.5,
        _has_roots(x, y),
    )


_FORMULAS = {f.__name__[1:]: f for f in (_exp, _log, _sqrt, _sinh, _cosh, _tanh, _asin, _acos, _acosh, _atanh)}
