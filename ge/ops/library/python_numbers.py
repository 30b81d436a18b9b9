"""Python's arithmetic on traced Python numbers, which are int64, float64, complex128 or bool.

Each result is Python's. Where Python raises, or gives an int beyond int64, or a complex power of real numbers, the run
raises. The formulas work on `as_tensor` of a number, which acts as a NumPy scalar: its operators neither raise nor
come back here.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ge.errors import DivisionByZeroError, GEError, RangeError, UnsupportedError
from ge.graph import DType, Expr, dtypes
from ge.graph.dtypes import BOOL, C128, F64, I64, short_name
from ge.ops.arrays.complex_numbers import Imag, Real
from ge.ops.arrays.elementwise import LogicalAnd, Maximum, SelectV2
from ge.ops.arrays.mathematics import CopySign, IsFinite, IsInf, Round, Sign, Trunc
from ge.ops.core import Size, Tensor, as_tensor, guards
from ge.ops.core.handle import FUNCTIONS, NumpysTypeError
from ge.ops.flow.assertions import require
from ge.ops.library.basics import cast

COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}

_KEEP_BOOLS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, *COMPARISONS}
_DIVISIONS = {np.true_divide, np.floor_divide, np.remainder}
_TAKE_COMPLEX: set[np.ufunc] = {np.add, np.subtract, np.multiply, np.true_divide, np.power, np.equal, np.not_equal}
_TAKE_COMPLEX |= {np.negative, np.positive, np.absolute}
_EXACT = 2**53  # up to it, every int is a float
_MAX_DIGITS = 290  # a greater power of ten cannot be split into halves


def _dtype(x: Any) -> DType:
    return x.dtype if isinstance(x, Tensor) else {bool: BOOL, float: F64, complex: C128}.get(type(x), I64)


def _known(x: Any) -> Any:
    """The number or symbolic size that `x` is, or None."""
    if isinstance(x, Tensor):
        return None if x.value.known is None else x.value.known.item()
    return x.dim if isinstance(x, Size) else x


def _not_all(*conditions: Tensor) -> Tensor:
    """Whether any of `conditions` is false. It is a constant if one is known to be, so that nothing is left to run."""
    if any(_known(condition) == 0 for condition in conditions):
        return as_tensor(True)
    return ~reduce(LogicalAnd, conditions)


def _forbid(error: type[GEError], message: str, *conditions: Tensor) -> None:
    require(_not_all(*conditions), error, message)


# Overflow


def _require_no_overflow(fits: Tensor, what: str) -> None:
    remedy = "make an operand a float, or list the argument in static_argnums"
    require(fits, RangeError, f"{what} gives a Python int that does not fit int64: {remedy}")


def _is_near(estimate: Any, y: Any) -> Any:
    """Whether the int `y` has not wrapped: one that has is 2**64 or more from its `estimate` in floats."""
    return abs(estimate - cast(y, F64)) < 2.0**62


# For each operator that can overflow, its symbol, and whether the result `y` is right.
_FITS: dict[np.ufunc, tuple[str, Callable[..., Tensor]]] = {
    np.add: ("+", lambda y, a, b: (a ^ y) & (b ^ y) >= 0),
    np.subtract: ("-", lambda y, a, b: (a ^ b) & (a ^ y) >= 0),
    np.negative: ("-", lambda y, a: a != -(2**63)),
    np.absolute: ("abs", lambda y, a: y >= 0),
    np.floor_divide: ("//", lambda y, a, b: _not_all(b == -1, a == -(2**63))),
    np.left_shift: ("<<", lambda y, a, b: y >> b == a),
    np.multiply: ("*", lambda y, a, b: _is_near(cast(a, F64) * cast(b, F64), y)),
    np.power: ("**", lambda y, a, b: _is_near(cast(a, F64) ** cast(b, F64), y)),
}


def require_fit(x: Any, dtype: DType) -> None:
    """Make the run raise unless the scalar `x`, without its fraction, is a value of the integer `dtype`."""
    low, high = dtypes.limits(dtype)
    if x.dtype in dtypes.FLOATS:
        whole = Trunc(cast(x, F64))
        fits = (whole >= float(low)) & (whole < float(high + 1))
    elif np.can_cast(x.dtype, dtype):
        return
    else:
        fits = (x >= low) & (x <= high)
    require(fits, RangeError, f"a number that is NaN, infinite or out of range cannot become {short_name(dtype)}")


# Ints that no float equals


def _is_float_exactly(x: Any) -> bool:
    known = _known(x)
    return _dtype(x) != I64 or (isinstance(known, int) and abs(known) <= _EXACT) or _is_size(known)


def _is_size(known: Any) -> bool:
    return isinstance(known, Expr) and guards.magnitude(known) <= _EXACT


def _split(x: Any) -> tuple[Any, Any]:
    """The float nearest to `x`, and what it lacks."""
    if type(x) is int:
        head = float(max(-sys.float_info.max, min(x, sys.float_info.max)))
        return as_tensor(head, F64), as_tensor(float(max(-(2**1000), min(x - int(head), 2**1000))), F64)
    if _is_float_exactly(x):
        return as_tensor(x, F64), as_tensor(0, F64)
    whole = as_tensor(x, I64)
    high, low = cast(whole & -(2**32), F64), cast(whole & 2**32 - 1, F64)
    head = high + low
    return head, (high - head) + low


def _product_error(a: Any, b: Any, product: Any) -> Any:
    """a * b - product, exactly, where `product` is the rounded one: halves of 26 bits multiply without rounding."""

    def halves(x: Any) -> tuple[Any, Any]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _quotient(dividend: Any, divisor: Any) -> Any:
    """The quotient of two ints, which Python does not round to floats before it divides."""
    if any(type(x) is int and abs(x) > sys.float_info.max for x in (dividend, divisor)):
        raise RangeError("an int in the division is too large for a float", "List the argument in static_argnums.")
    (a, a_rest), (b, b_rest) = _split(dividend), _split(divisor)
    estimate = a / b
    product = estimate * b
    remainder = a - product - _product_error(estimate, b, product) + a_rest - estimate * b_rest
    return SelectV2(abs(remainder) > 0, estimate + remainder / b, estimate)  # the halves of a huge constant are NaN


def _compare(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Compare an int with a float by their exact values."""
    (a, a_rest), (b, b_rest) = _split(left), _split(right)
    return SelectV2(a == b, ufunc(a_rest, b_rest), ufunc(a, b))


# Powers and rounding


def _power(base: Any, exponent: Any) -> tuple[Any, Any]:
    """The operands of `**` in the dtype of its result, once the pairs for which Python has no float are ruled out."""
    a, b = (as_tensor(x, F64 if _dtype(x) == F64 or type(x) is int else _dtype(x)) for x in (base, exponent))
    _forbid(DivisionByZeroError, "zero cannot be raised to a negative power", a == 0, b < 0, b > -math.inf)
    known = _known(exponent)
    is_negative = isinstance(known, int | Expr) and not guards.decide_at_most(0, known)
    if F64 not in (_dtype(base), _dtype(exponent)) and not is_negative:
        if known is None:
            cause = "a Python int to a negative power is a float, but the traced result is an int"
            _forbid(RangeError, f"{cause}: make the base a float", a != 0, b < 0)
            return as_tensor(base, I64), Maximum(b, 0)
        return as_tensor(base, I64), as_tensor(exponent, I64)
    x, y = as_tensor(base, F64), as_tensor(exponent, F64)
    if _dtype(exponent) != F64:
        return x, y
    is_fraction = abs(y - Trunc(y)) > 0
    cause = "a negative Python number to a fractional power is complex, but the traced result is real"
    _forbid(UnsupportedError, f"{cause}: use np.power, which gives NaN", is_fraction, a < 0, x > -math.inf)
    return SelectV2(is_fraction, abs(x), x), y  # a square root would differ at -0.0 and -inf


def _forbid_float_overflow(y: Any, base: Any, exponent: Any) -> None:
    can_grow = (exponent > 1) | (exponent < -0.5)
    conditions = can_grow, abs(base) < math.inf, abs(exponent) < math.inf, base != 0, abs(y) == math.inf
    _forbid(RangeError, "the result of ** is too large for a Python float", *conditions)


def rounded(x: Any, digits: int) -> Any:
    """`round(x, digits)`. Unlike NumPy, Python rounds the exact value, and not its rounded product with a power."""
    if _dtype(x) != F64:
        if digits >= 0:
            return +x
        unit = 10 ** min(-digits, 19)
        if unit >= 2**63:
            _require_no_overflow(as_tensor((-unit // 2 <= x) & (x <= unit // 2), BOOL) | (digits < -19), "round")
            return x & 0
        units, rest = divmod(x, unit)
        return (units + (2 * rest + (units & 1) > unit)) * unit
    if abs(digits) > _MAX_DIGITS:
        raise UnsupportedError(f"round() of a Python float cannot be traced with {digits} digits", "Use np.round.")
    number, scale = as_tensor(x, F64), as_tensor(10.0 ** abs(digits), F64)
    if digits >= 0:
        scaled = number * scale
        lost = _product_error(number, scale, scaled)
    else:
        scaled = number / scale
        lost = number - scaled * scale - _product_error(scaled, scale, scaled * scale)
    whole = Round(scaled)
    whole = Round(SelectV2(abs(scaled - whole) == 0.5, scaled + Sign(lost) / 2, scaled))
    result = CopySign(whole / scale if digits >= 0 else whole * scale, number)
    return as_number(SelectV2(abs(scaled) < _EXACT, result, number))


def as_number(x: Tensor) -> Tensor:
    """A scalar as a Python number."""
    return Tensor(x.scope, x.value, weak=True)


def _on_complex(ufunc: np.ufunc, *operands: Any) -> Tensor:
    if ufunc not in _TAKE_COMPLEX:
        raise NumpysTypeError(f"Python has no {ufunc.__name__} of complex numbers")
    if ufunc is np.true_divide:
        _forbid(DivisionByZeroError, "a Python number is divided by zero", operands[1] == 0)
    if ufunc is np.power:
        is_undefined = (Real(operands[1]) < 0) | (Imag(operands[1]) != 0)
        _forbid(DivisionByZeroError, "zero has no negative or complex power", operands[0] == 0, is_undefined)
    result = FUNCTIONS[ufunc](*operands)
    if ufunc in (np.power, np.absolute):
        _forbid(RangeError, f"the {ufunc.__name__} is too large for Python", IsInf(result), *map(IsFinite, operands))
    return result


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Tensor:
    """The operator that `ufunc` stands for, on Python numbers alone."""
    given = [_dtype(x) for x in operands]
    if C128 in given:
        return as_number(_on_complex(ufunc, *(as_tensor(x, C128) for x in operands)))
    if ufunc not in _KEEP_BOOLS:  # bools count as ints
        operands = [as_number(as_tensor(x, I64)) if _dtype(x) == BOOL else x for x in operands]
    is_exact = all(map(_is_float_exactly, operands))
    if ufunc in COMPARISONS and F64 in given and not is_exact:
        return as_number(_compare(ufunc, *operands))
    if ufunc in _DIVISIONS and (type(operands[1]) not in (int, float) or operands[1] == 0):
        _forbid(
            DivisionByZeroError, "a Python number is divided by zero", as_tensor(operands[1], _dtype(operands[1])) == 0
        )
    if ufunc is np.true_divide and F64 not in given and not is_exact:
        return as_number(_quotient(*operands))
    if ufunc is np.power:
        operands = _power(*operands)
    result = FUNCTIONS[ufunc](*operands)
    if ufunc in (np.left_shift, np.right_shift):
        _forbid(RangeError, "a Python int is shifted by a negative count", as_tensor(operands[1], I64) < 0)
    if result.dtype == I64 and ufunc in _FITS:
        symbol, fits = _FITS[ufunc]
        _require_no_overflow(fits(result, *(as_tensor(x, I64) for x in operands)), symbol)
    elif ufunc is np.power:
        _forbid_float_overflow(result, *operands)
    return as_number(result)
