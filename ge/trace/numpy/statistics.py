"""Means, spreads, quantiles and norms, and the reductions that skip NaNs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DivisionByZeroError, FailedAssertionError, ShapeError
from ge.es_api import es_all as es
from ge.graph import TensorType, dims, dtypes
from ge.graph.dtypes import as_dtype
from ge.graph.index_maps import inverse
from ge.ops.arrays.routine_tasks import own_errors
from ge.ops.arrays.routines import batch_axis, is_argument, routine
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import function_name
from ge.ops.flow.assertions import require
from ge.ops.library.basics import broadcast, moved, permuted, reshaped, widened
from ge.ops.library.promotion import as_array, as_mask, as_operand, convert
from ge.trace.numpy import reductions
from ge.trace.numpy.basics import inexact, read_axes, require_real, specimen_of, squared_magnitude
from ge.trace.numpy.dispatch import if_present, implements, unsupported
from ge.trace.numpy.reductions import fold, masked, max_, min_, reduced_axes, reduced_shape, sum_, unlisted


def _count(x: Tensor, axes: tuple[int, ...], keepdims: Any, where: Any) -> Any:
    if where is True:
        return dims.product(x.dims[axis] for axis in axes)
    return sum_(broadcast(as_mask(where), x.dims), axes, keepdims=keepdims)


def _floats(a: Any, dtype: Any, name: str) -> Tensor:
    if dtype is not None and as_dtype(dtype) not in (dtypes.COMPLEX if np.iscomplexobj(a) else dtypes.INEXACT):
        raise unsupported(name, f"dtype={as_dtype(dtype)}", "Use a float dtype, and cast the result.")
    return inexact(as_array(a)) if dtype is None else convert(a, as_dtype(dtype))


@implements(np.mean, method="mean")
def mean_(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, where: Any = True) -> Tensor:
    a, where = unlisted(a, axis, keepdims, where)
    x = _floats(a, dtype, "np.mean")
    axes = read_axes(axis, x.ndim)
    if where is True:
        return fold(es.ReduceMean, x, axes, keepdims)
    with x.home().one_layer("Mean"):
        total = sum_(widened(x), axes, keepdims=keepdims, where=where)
        return convert(total / convert(_count(x, axes, keepdims, where), total.dtype), x.dtype)


def _spread(
    is_root: bool,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    given = _floats(a, dtype, "a variance")
    if dtype is not None:
        require_real(given)
    x, axes = widened(given), read_axes(axis, given.ndim)
    ddof = ddof if correction is None else correction
    skips_nan = skips_nan and _may_hold_nan(as_array(a))
    where = _present(x, where) if skips_nan else where
    with x.home().one_layer("Std" if is_root else "Var"):
        deviations = x - (mean_(x, axes, None, True, where) if mean is None else convert(mean, x.dtype))
        if mean is None and where is not True:  # only a plain mean is summed in float64, so this one has an error
            error = mean_(deviations, axes, None, True, where)
            deviations = deviations - es.SelectV2(es.IsFinite(error), error, 0)
        squares = squared_magnitude(deviations)
        if isinstance(ddof, int) and ddof == 0:
            variance = mean_(squares, axes, None, keepdims, where)
        else:
            freedom = convert(_count(x, axes, keepdims, where), squares.dtype) - convert(ddof, squares.dtype)
            divisor = es.SelectV2(freedom > 0, freedom, math.nan if skips_nan else 0)
            variance = sum_(squares, axes, keepdims=keepdims, where=where) / divisor
        return convert(es.Sqrt(variance) if is_root else variance, dtypes.part_of(given.dtype))


def _register_spread(function: Any, method: str | None, is_root: bool, skips_nan: bool) -> None:
    implements(function, method=method)(partial(_spread, is_root, skips_nan))


_register_spread(np.var, "var", is_root=False, skips_nan=False)
_register_spread(np.std, "std", is_root=True, skips_nan=False)
_register_spread(np.nanvar, None, is_root=False, skips_nan=True)
_register_spread(np.nanstd, None, is_root=True, skips_nan=True)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: Any = False) -> Any:
    x = as_array(a)
    axes = read_axes(axis, x.ndim)
    if weights is None:
        result = mean_(x, axes, keepdims=keepdims)
        cause = "np.average has no results to share the elements among"
        guards.require_at_most(1, result.value.type.size, cause, "Use np.mean.", DivisionByZeroError)
        scale = convert(_count(x, axes, keepdims, True), result.dtype)
    else:
        w = as_array(weights)
        cause, remedy = f"weights {w.value.type} do not fit {x.value.type}", "Give the array's shape, or the axes'."
        if w.ndim == x.ndim and (len(axes) < x.ndim or axis is None or w.dims == x.dims):
            guards.require_shape(w.dims, x.dims, cause, remedy)
        else:
            guards.require_shape(w.dims, tuple(x.dims[k] for k in axes), cause, remedy)
            w = reshaped(permuted(w, inverse(axes)), [size if k in axes else 1 for k, size in enumerate(x.dims)])
        dtype = np.result_type(x.dtype if x.dtype in dtypes.INEXACT else dtypes.F64, w.dtype)
        x, w = convert(x, dtype), convert(w, dtype)
        with x.home().one_layer("Average"):
            scale = sum_(w, axes, keepdims=keepdims)
            result = sum_(x * w, axes, keepdims=keepdims) / scale
            require(scale != 0, DivisionByZeroError, "the weights of np.average sum to zero")
    return (result, broadcast(scale, result.dims)) if returned else result


def _order_statistic(
    function: Any, a: Any, q: Any = None, axis: Any = None, keepdims: Any = False, **options: Any
) -> Tensor:
    """A median or quantiles, which NumPy's routine selects without sorting."""
    x, given = as_array(a), [] if q is None else [as_operand(q)]
    axes = read_axes(axis, x.ndim)
    options.pop("overwrite_input", None)
    if not is_argument(list(options.values())):
        raise unsupported(function_name(function), "these options")
    options |= {"axis": None if axis is None else axes[0] if len(axes) == 1 else axes, "keepdims": bool(keepdims)}
    tried = {
        name: specimen_of(as_array(value) if name == "weights" and value is not None else value)
        for name, value in options.items()
    }
    with own_errors(function_name(function)):
        trial = function(specimen_of(x), *map(specimen_of, given), **tried)
    leading, batch = as_array(q).dims if given else (), batch_axis(x, axes) if options.get("weights") is None else ()
    if isinstance(batch, int):
        whole = (-1 for item in given if type(item) not in (int, float))
        batch = [batch, *whole, len(leading) + batch - (0 if keepdims else sum(k < batch for k in axes))]
    result = TensorType(as_dtype(trial.dtype), (*leading, *reduced_shape(x, axes, keepdims)))
    (y,) = routine(function, [result], x, *given, batch=batch, **options)
    y.is_0d_array = isinstance(trial, np.ndarray)
    return y


for _function in (np.median, np.nanmedian, np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    implements(_function, returns="alias")(partial(_order_statistic, _function))


def _vector_norm(x: Tensor, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Tensor:
    if ord is None or ord == 2:
        return es.Sqrt(sum_(squared_magnitude(x), axes, keepdims=keepdims))
    if ord == math.inf:
        return max_(abs(x), axes, keepdims, initial=0)
    if ord == -math.inf:
        return min_(abs(x), axes, keepdims)
    if ord in (0, 1):
        return sum_(abs(x) if ord else convert(x != 0, dtypes.part_of(x.dtype)), axes, keepdims=keepdims)
    if isinstance(ord, str):
        raise ArgumentError(f"a vector has no {ord!r} norm", "Pass a number.")
    return sum_(abs(x) ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))


def _matrix_norm(x: Tensor, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Tensor:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, 2, axes, keepdims)
    if ord in (2, -2, "nuc") and x.value.type.size != 0:
        values: Any = np.linalg.svd(moved(x, axes, (-2, -1)), compute_uv=False)
        measure = sum_(values, -1) if ord == "nuc" else values[..., 0 if ord > 0 else -1]
        return reshaped(measure, reduced_shape(x, axes, keepdims))
    if ord not in (1, -1, math.inf, -math.inf):
        raise unsupported("a matrix norm", f"ord={ord!r}", "Use 'fro', 1, -1, inf or -inf.")
    sums = sum_(abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return max_(sums, axes, keepdims, initial=0) if ord > 0 else min_(sums, axes, keepdims)


def _measured(measure: Callable[..., Tensor], x: Tensor, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Tensor:
    x = convert(x, dtypes.F64) if x.dtype == dtypes.BF16 else inexact(x)  # NumPy does not know bfloat16 for a float
    with x.home().one_layer("Norm"):
        return convert(measure(widened(x), ord, axes, keepdims), dtypes.part_of(x.dtype))


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    axes = read_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and (axis is not None or ord is not None):
        raise ShapeError(f"a norm is over one or two axes, not {len(axes)}", "Use np.linalg.vector_norm.")
    return _measured(_matrix_norm if len(axes) == 2 else _vector_norm, as_array(x), ord, axes, keepdims)


@implements(*if_present("linalg.vector_norm"))
def vector_norm(x: Tensor, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Tensor:
    return _measured(_vector_norm, as_array(x), ord, read_axes(axis, x.ndim), keepdims)


@implements(*if_present("linalg.matrix_norm"))
def matrix_norm(x: Tensor, keepdims: Any = False, ord: Any = "fro") -> Tensor:
    return norm(x, ord, (-2, -1), keepdims)


def _may_hold_nan(x: Tensor) -> bool:
    return x.dtype in dtypes.INEXACT - {dtypes.BF16}  # NumPy's nan functions do not look for bfloat16 NaNs


def _present(x: Tensor, where: Any) -> Tensor:
    return ~es.IsNan(x) if where is True else ~es.IsNan(x) & as_mask(where)


def _register_replacing(function: Any, plain: Callable[..., Tensor], replacement: float) -> None:
    @wraps(plain)
    def replacing(a: Any, **options: Any) -> Tensor:
        x = as_array(a)
        return plain(es.SelectV2(es.IsNan(x), replacement, x) if _may_hold_nan(x) else x, **options)

    implements(function)(replacing)


_register_replacing(np.nansum, sum_, 0)
_register_replacing(np.nanprod, reductions.prod, 1)
_register_replacing(np.nancumsum, reductions.cumsum, 0)
_register_replacing(np.nancumprod, reductions.cumprod, 1)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, where: Any = True) -> Tensor:
    x = as_array(a)
    return mean_(x, axis, dtype, keepdims, _present(x, where) if _may_hold_nan(x) else where)


def _nan_extreme(
    is_max: bool, a: Any, axis: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Tensor:
    x, extreme = as_array(a), max_ if is_max else min_
    if x.dtype not in dtypes.FLOATS:
        return extreme(x, axis, keepdims, initial, where)
    present = _present(x, True)
    result = extreme(masked(x, present, -math.inf if is_max else math.inf), axis, keepdims, initial, where)
    if initial is not None:
        return result
    return es.SelectV2(fold(es.ReduceAny, present, reduced_axes(x, axis), keepdims), result, math.nan)


def _nan_position(is_max: bool, a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    x, position = as_array(a), reductions.argmax if is_max else reductions.argmin
    if not _may_hold_nan(x):
        return position(x, axis, keepdims)
    present = _present(x, True)
    require(reductions.any_(present, axis), FailedAssertionError, "a slice of NaNs alone has no extreme")
    return position(masked(x, present, -math.inf if is_max else math.inf), axis, keepdims)


nanmax = implements(np.nanmax)(partial(_nan_extreme, True))
nanmin = implements(np.nanmin)(partial(_nan_extreme, False))
implements(np.nanargmax)(partial(_nan_position, True))
implements(np.nanargmin)(partial(_nan_position, False))
