"""`reduce`, `accumulate`, `outer` and `at`. Each is given the ufunc first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.core import Tensor
from ge.ops.core.handle import FUNCTIONS, MissingFunctionError, function_name
from ge.ops.library.basics import reshaped
from ge.ops.library.promotion import as_array, as_operand, as_target, convert, result_type
from ge.ops.library.subscripts import combine_at
from ge.trace.numpy import reductions, statistics
from ge.trace.numpy.basics import read_axis, with_rank
from ge.trace.numpy.dispatch import adapt, unsupported


def _parity(a: Tensor, **options: Any) -> Tensor:
    return convert(reductions.sum_(a, **options) & 1, dtypes.BOOL)


def _log_sum_exp(a: Tensor, axis: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    x: Any = convert(a, np.logaddexp.resolve_dtypes((a.dtype, a.dtype, None))[-1])
    peak = reductions.max_(x, axis, True, -np.inf, where)
    peak = es.SelectV2(es.IsFinite(peak), peak, 0)
    total: Any = np.log(reductions.sum_(np.exp(x - peak), axis, keepdims=keepdims, where=where))
    total = total + reshaped(peak, total.dims)
    return total if initial is None else np.logaddexp(total, convert(initial, x.dtype))


_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
_ON_BOOLS: dict[np.ufunc, np.ufunc] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
}
_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reductions.sum_,
    np.multiply: reductions.prod,
    np.maximum: reductions.max_,
    np.minimum: reductions.min_,
    np.fmax: statistics.nanmax,
    np.fmin: statistics.nanmin,
    np.logical_and: partial(reductions.prod, dtype=bool),
    np.logical_or: partial(reductions.sum_, dtype=bool),
    np.logical_xor: _parity,
    np.logaddexp: _log_sum_exp,
}
_ACCUMULATIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reductions.cumsum,
    np.multiply: reductions.cumprod,
    np.maximum: es.Cummax,
    np.minimum: es.Cummin,
    np.logical_and: es.Cummin,
    np.logical_or: es.Cummax,
    np.logical_xor: lambda x, axis: convert(reductions.cumsum(x, axis) & 1, dtypes.BOOL),
}
_SCATTERS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: es.TensorScatterAdd,
    np.subtract: lambda x, indices, updates: es.TensorScatterAdd(x, indices, -updates),
    np.multiply: es.TensorScatterMul,
    np.maximum: es.TensorScatterMax,
    np.minimum: es.TensorScatterMin,
}


def _look_up(table: Mapping[np.ufunc, Callable[..., Tensor]], ufunc: np.ufunc, method: str) -> Callable[..., Tensor]:
    if ufunc not in table:
        names = ", ".join(item.__name__ for item in table)
        raise MissingFunctionError(f"{function_name(ufunc)}.{method} cannot be traced", f"These can: {names}.")
    return table[ufunc]


def _folding(table: Any, ufunc: np.ufunc, method: str, x: Tensor, dtype: Any) -> Callable[..., Tensor]:
    """The function in `table`, bound to `x` in the dtype that is asked for."""
    x = x if dtype is None else convert(x, as_dtype(dtype))
    ufunc = _ON_BOOLS.get(ufunc, ufunc) if x.dtype == dtypes.BOOL else ufunc
    function = partial(_look_up(table, ufunc, method), convert(x, dtypes.BOOL) if ufunc in _LOGICAL else x)
    return partial(function, dtype=dtype) if ufunc in (np.add, np.multiply) else function


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    function = _folding(_REDUCTIONS, ufunc, "reduce", as_array(array), dtype)
    return function(axis=axis, keepdims=keepdims, initial=initial, where=where)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Tensor:
    x = with_rank(array, 1, "accumulate")
    return _folding(_ACCUMULATIONS, ufunc, "accumulate", x, dtype)(read_axis(axis, x.ndim))


def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return ufunc(reshaped(x, (*x.dims, *[1] * y.ndim)), y, **options)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    _look_up(_SCATTERS, ufunc, "at")
    x, operand = as_target(a), as_operand(b)
    common = result_type(x, operand)
    if common == dtypes.BOOL:
        ufunc = np.maximum if ufunc is np.add else np.minimum if ufunc is np.multiply else ufunc
    changes_kind = any((common in kind) != (x.dtype in kind) for kind in ({dtypes.BOOL}, dtypes.FLOATS, dtypes.COMPLEX))
    if changes_kind:
        raise unsupported(f"{function_name(ufunc)}.at", f"{common} into {x.dtype}", "Give both one numeric dtype.")
    wide = convert(x, common).detached()
    wide.is_0d_array = True
    combine_at(wide, indices, ufunc, convert(operand, common), _SCATTERS[ufunc])
    x.update(convert(wide, x.dtype))


FUNCTIONS[np.ufunc.reduce] = adapt(reduce, "ufunc.reduce")
FUNCTIONS[np.ufunc.accumulate] = adapt(accumulate, "ufunc.accumulate")
FUNCTIONS[np.ufunc.outer] = outer
FUNCTIONS[np.ufunc.at] = at
