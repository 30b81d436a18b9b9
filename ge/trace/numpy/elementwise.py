"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from ge.errors import ArgumentError, DTypeError
from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import FUNCTIONS
from ge.ops.core.tensor import is_weak
from ge.ops.library import promotion
from ge.ops.library.basics import broadcast, filled
from ge.ops.library.promotion import as_array, as_mask, as_operand, convert, result_type
from ge.ops.library.python_numbers import as_number, require_fit, rounded
from ge.ops.library.subscripts import fit
from ge.trace.numpy.basics import read_int, require_real, unify
from ge.trace.numpy.dispatch import implements
from ge.trace.numpy.reductions import all_
from ge.trace.numpy.selection import nonzero


@implements(np.where, returns="array", own_signature=True)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ArgumentError("np.where takes both of x and y, or neither", "Pass both.")
    return es.SelectV2(convert(condition, dtypes.BOOL), *unify(*choices))


@implements(np.select, returns="array")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError("np.select needs as many choices as conditions, and at least one", "Pair them up.")
    result, *choices = unify(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = es.SelectV2(as_mask(condition), choice, result)
    return result


def _bound(limit: Any, x: Tensor, is_upper: bool) -> Any:
    """A limit of np.clip. NumPy lets a Python int lie beyond an integer array's range, where it clips nothing."""
    if limit is None or x.dtype not in dtypes.INTEGERS or not is_weak(limit):
        return limit if limit is None else as_operand(limit)
    edge = dtypes.limits(x.dtype)[1 if is_upper else 0]
    if type(limit) is int:
        return min(limit, edge) if is_upper else max(limit, edge)
    if type(limit) is float or promotion.own_dtype(limit) != dtypes.I64 or x.dtype == dtypes.I64 or edge >= 2**63:
        return limit
    return as_number((es.Minimum if is_upper else es.Maximum)(as_array(limit), edge))


@implements(np.clip, method="clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Tensor:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ArgumentError("np.clip is given one bound twice", "Pass a_min and a_max, or min and max.")
    x = as_array(a)
    low, high = _bound(min if a_min is None else a_min, x, False), _bound(max if a_max is None else a_max, x, True)
    if low is None or high is None:
        bounded: Any = x if low is high else np.minimum(x, high) if low is None else np.maximum(x, low)
        return bounded
    dtype = result_type(x, low, high)
    dtype = dtypes.F32 if dtype == dtypes.BF16 else dtype  # ml_dtypes has no loop for clip
    x, low, high = (convert(item, dtype) for item in (x, low, high))
    return es.Minimum(es.Maximum(x, low), high) if dtype == dtypes.BOOL else es.ClipByValue(x, low, high)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0) -> Any:
    x, digits = as_array(a), read_int(decimals)
    if x.dtype in dtypes.INTEGERS and digits >= 0:
        return x
    if digits == 0:
        return np.rint(x)
    if x.dtype in dtypes.COMPLEX:
        return es.Complex(round_(es.Real(x), digits), round_(es.Imag(x), digits))
    if x.dtype == dtypes.BOOL:
        raise DTypeError("bools cannot be rounded to decimals", "Cast them first.")
    scale = 10.0 ** abs(digits) if abs(digits) <= 308 else math.inf
    return convert(np.rint(x * scale) / scale if digits > 0 else np.rint(x / scale) * scale, x.dtype)


def _to_int(rounding: np.ufunc, x: Any) -> Tensor:
    """Python's round, floor, ceil and trunc, which give a Python int."""
    number = as_array(x)
    if number.ndim:
        raise ArgumentError(f"{number.value.type} cannot become one Python int", f"Use np.{rounding.__name__}.")
    whole: Any = rounding(number) if number.dtype in dtypes.FLOATS else number
    require_fit(whole, dtypes.I64)
    return as_number(convert(whole, dtypes.I64))


def _builtin_round(x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _to_int(np.rint, x)
    return rounded(x, read_int(ndigits)) if is_weak(x) else round_(x, ndigits).detached()


FUNCTIONS[round] = _builtin_round
for _function, _rounding in {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc}.items():
    FUNCTIONS[_function] = partial(_to_int, _rounding)


@implements(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)


@implements(np.isposinf)
def isposinf(x: Any) -> Any:
    require_real(x)
    return as_array(x) == math.inf


@implements(np.isneginf)
def isneginf(x: Any) -> Any:
    require_real(x)
    return as_array(x) == -math.inf


@implements(np.sinc)
def sinc(x: Any) -> Tensor:
    angle = as_array(x) * math.pi
    safe = es.SelectV2(angle == 0, 1, angle)
    return es.SelectV2(angle == 0, 1 - angle * angle / 6, es.Sin(safe) / safe)  # so that its slopes are right at 0 too


@implements(np.nan_to_num, returns="alias")
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    result = array = as_array(x)
    if array.dtype in dtypes.COMPLEX:
        result = es.Complex(*(nan_to_num(part(array), True, nan, posinf, neginf) for part in (es.Real, es.Imag)))
    elif array.dtype in dtypes.FLOATS - {dtypes.BF16}:  # NumPy does not know bfloat16 for a float
        largest = float(ml_dtypes.finfo(array.dtype).max)
        for found, given, default in [
            (es.IsNan(array), nan, 0.0),
            (array == math.inf, posinf, largest),
            (array == -math.inf, neginf, -largest),
        ]:
            result = es.SelectV2(found, convert(default if given is None else given, array.dtype), result)
    if copy or not array.is_array:
        return result.detached()
    promotion.as_target(x).update(result)
    return array


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = (item if is_weak(item) else as_array(item) for item in (a, b))
    y = y if promotion.own_dtype(y) in dtypes.INEXACT else y * 1.0
    close = (np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return as_number(all_(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.ndim != b.ndim or not all(map(guards.decide_equal, a.dims, b.dims)):
        return False
    return as_number(all_((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    target, source = promotion.as_target(dst), as_operand(src)
    promotion.check_cast(result_type(target, source) if is_weak(source) else source.dtype, target.dtype, casting)
    contents = broadcast(fit(convert(source, target.dtype), target.dtype, target.ndim), target.dims)
    target.update(contents if where is True else es.SelectV2(broadcast(as_mask(where), target.dims), contents, target))


@implements(method="fill")
def fill(a: Tensor, value: Any) -> None:
    a.update(filled(a.dims, fit(value, a.dtype, 0), a.dtype))


@implements(np.real_if_close, returns="alias")
def real_if_close(a: Any, tol: Any = 100) -> Any:
    x: Any = as_array(a)
    if x.dtype not in dtypes.COMPLEX:
        return x
    return x.real if all_(abs(x.imag) < (np.finfo(x.dtype).eps * tol if tol > 1 else tol)) else x
