"""Inverse, hyperbolic and other functions of vectors, built on `vector_maths`.

Arguments that would overflow on the way go to the C library. The tests hold the error bounds.
"""

from __future__ import annotations

import math

import numpy as np

from ge.codegen.llvm import Val, select
from ge.codegen.maths import libm, polynomials
from ge.codegen.maths.vector_maths import cos, exp, expm1, horner, log1p, sin


def root_of_range(x: Val) -> float:
    """A bound whose square, like that of its inverse, is far from the dtype's limits."""
    return 2.0 ** (np.finfo(x.dtype).maxexp // 2 - 16)


def signed(magnitude: Val, x: Val) -> Val:
    return magnitude.intrinsic("copysign", x)


def tan(x: Val) -> Val:
    return sin(x) / cos(x)


def angle_of(y: Val, x: Val) -> Val:
    """atan2 for a finite point other than the origin, from the nearest multiple of pi/4."""
    height, width = abs(y), abs(x)
    is_steep = height > width
    low, high = select(is_steep, width, height), select(is_steep, height, width)
    is_diagonal = low > high * math.tan(math.pi / 8)
    t = select(is_diagonal, low - high, low) / select(is_diagonal, low + high, high)
    angle = (t * t * t).fma(horner(t * t, polynomials.ATAN[x.dtype]), t)
    angle = select(is_diagonal, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return signed(select(x < 0, math.pi - angle, angle), y)


def atan2(y: Val, x: Val) -> Val:
    size = abs(x) + abs(y)
    return libm.patched(angle_of(y, x), ~((size > 1 / root_of_range(x)) & (size < math.inf)), "atan2", y, x)


def atan(x: Val) -> Val:
    return angle_of(x, x.like(1))


def _other_side(x: Val) -> Val:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


def asin(x: Val) -> Val:
    return angle_of(x, _other_side(x))


def acos(x: Val) -> Val:
    return angle_of(_other_side(x), x)


def hypot(x: Val, y: Val) -> Val:
    size, limit = abs(x) + abs(y), root_of_range(x)
    is_usual = size.eq(0) | ((size > 1 / limit) & (size < limit))
    return libm.patched(x.fma(x, y * y).intrinsic("sqrt"), ~is_usual, "hypot", x, y)


def sinh(x: Val) -> Val:
    growth = expm1(abs(x))
    return libm.patched(signed((growth + growth / (growth + 1)) * 0.5, x), growth.eq(math.inf), "sinh", x)


def cosh(x: Val) -> Val:
    power = exp(abs(x))
    return libm.patched(power.fma(0.5, 0.5 / power), power.eq(math.inf), "cosh", x)


def asinh(x: Val) -> Val:
    size, square = abs(x), x * x
    result = signed(log1p(size + square / ((square + 1).intrinsic("sqrt") + 1)), x)
    return libm.patched(result, size > root_of_range(x), "asinh", x)


def acosh(x: Val) -> Val:
    excess = select(x < 1, math.nan, x - 1)
    result = log1p(excess + (excess * (x + 1)).intrinsic("sqrt"))
    return libm.patched(result, x > root_of_range(x), "acosh", x)


def atanh(x: Val) -> Val:
    size = abs(x)
    return signed(log1p((size + size) / (1 - size)) * 0.5, x)
