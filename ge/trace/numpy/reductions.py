"""Sums, products, extremes and their running forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.es_api import es_all as es
from ge.graph import DType, Shape, dims, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.core import Tensor, active, guards
from ge.ops.flow.assertions import require
from ge.ops.library.basics import broadcast, filled, joined, reshaped
from ge.ops.library.promotion import as_array, as_mask, convert
from ge.ops.library.selections import is_pending
from ge.ops.library.subscripts import fit
from ge.trace.numpy.basics import along, read_axes, read_axis, sliced, with_rank
from ge.trace.numpy.dispatch import if_present, implements
from ge.trace.numpy.views import diagonal

Op = Callable[..., Tensor]


def reduced_axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return () if not x.ndim and isinstance(axis, int) and axis in (0, -1) else read_axes(axis, x.ndim)


def reduced_shape(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if k in axes else size for k, size in enumerate(x.dims) if keepdims or k not in axes)


def fold(op: Op, x: Tensor, axes: tuple[int, ...], keepdims: Any) -> Tensor:
    return op(x, list(axes), keep_dims=bool(keepdims)) if axes else x


def masked(x: Tensor, where: Any, otherwise: Any) -> Tensor:
    return x if where is True else es.SelectV2(broadcast(as_mask(where), x.dims), x, convert(otherwise, x.dtype))


def _accumulated(a: Any, dtype: Any) -> Tensor:
    """`a` in the dtype that NumPy sums and multiplies it in."""
    x = as_array(a)
    default: DType = x.dtype if x.dtype in dtypes.INEXACT else dtypes.U64 if x.dtype in dtypes.UNSIGNED else dtypes.I64
    return convert(x, default if dtype is None else as_dtype(dtype))


def _require_elements(x: Tensor, axes: tuple[int, ...], name: str, remedy: str) -> None:
    for axis in axes:
        guards.require_at_most(1, x.dims[axis], f"axis {axis} of {x.value.type} is empty, so it has no {name}", remedy)


def unlisted(a: Any, axis: Any, keepdims: Any, where: Any) -> tuple[Any, Any]:
    """The operand and the `where` of a reduction. For all of `x[mask]`, they are `x` and `mask`."""
    is_whole = is_pending(a) and a.ndim == 1 and axis is None and not keepdims and where is True
    return (a.whole, a.mask) if is_whole else (a, where)


@implements(np.sum, method="sum")
def sum_(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Tensor:
    a, where = unlisted(a, axis, keepdims, where)
    x = masked(_accumulated(a, dtype), where, 0)
    total = fold(es.ReduceAny if x.dtype == dtypes.BOOL else es.ReduceSum, x, reduced_axes(x, axis), keepdims)
    if initial is None and total is x and x.dtype in dtypes.INEXACT:
        initial = 0  # even a lone -0.0 sums to 0.0
    return total if initial is None else total + fit(initial, x.dtype, 0)


@implements(np.prod, method="prod")
def prod(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Tensor:
    x = masked(_accumulated(a, dtype), where, 1)
    total = fold(es.ReduceAll if x.dtype == dtypes.BOOL else es.ReduceProd, x, reduced_axes(x, axis), keepdims)
    return total if initial is None else total * fit(initial, x.dtype, 0)


def _extreme(is_max: bool, a: Any, axis: Any, keepdims: Any, initial: Any, where: Any) -> Tensor:
    x = as_array(a)
    axes = reduced_axes(x, axis)
    op, name = (es.ReduceMax, "maximum") if is_max else (es.ReduceMin, "minimum")
    if initial is None:
        if where is not True:
            raise ArgumentError(f"a {name} with where= has no value where nothing is chosen", "Pass initial=.")
        if active().nesting:  # a guard would also refuse the calls in which this branch does not run
            count = dims.product(x.dims[k] for k in axes)
            require(as_array(count) > 0, ShapeError, f"an empty axis has no {name}. Pass initial=.")
        else:
            _require_elements(x, axes, name, "Pass initial=.")
        return fold(op, x, axes, keepdims)
    start = fit(initial, x.dtype, 0)
    return (es.Maximum if is_max else es.Minimum)(fold(op, masked(x, where, start), axes, keepdims), start)


@implements(np.max, np.amax, method="max")
def max_(a: Any, axis: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True) -> Tensor:
    return _extreme(True, a, axis, keepdims, initial, where)


@implements(np.min, np.amin, method="min")
def min_(a: Any, axis: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True) -> Tensor:
    return _extreme(False, a, axis, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    return max_(a, axis, keepdims) - min_(a, axis, keepdims)


@implements(np.all, method="all")
def all_(a: Any, axis: Any = None, keepdims: Any = False, where: Any = True) -> Tensor:
    return prod(a, axis, bool, keepdims, where=where)


@implements(np.any, method="any")
def any_(a: Any, axis: Any = None, keepdims: Any = False, where: Any = True) -> Tensor:
    return sum_(a, axis, bool, keepdims, where=where)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    return sum_(convert(a, dtypes.BOOL), axis, keepdims=keepdims)


def _position(op: Op, name: str, a: Any, axis: Any, keepdims: Any) -> Tensor:
    array = as_array(a)
    x, k = along(array, axis)
    _require_elements(x, (k,), name, "Give it at least one element.")
    found = op(x, k)
    return reshaped(found, reduced_shape(array, reduced_axes(array, axis), True)) if keepdims else found


@implements(np.argmax, method="argmax")
def argmax(a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    return _position(es.ArgMaxV2, "maximum", a, axis, keepdims)


@implements(np.argmin, method="argmin")
def argmin(a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    return _position(es.ArgMin, "minimum", a, axis, keepdims)


@implements(np.cumsum, method="cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    x, k = along(_accumulated(a, dtype), axis)
    return es.Cummax(x, k) if x.dtype == dtypes.BOOL else es.Cumsum(x, k)


@implements(np.cumprod, method="cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    x, k = along(_accumulated(a, dtype), axis)
    return es.Cummin(x, k) if x.dtype == dtypes.BOOL else es.Cumprod(x, k)


def _register_cumulative(name: str, cumulate: Op, identity: int) -> None:
    @implements(*if_present(name))
    def cumulative(x: Any, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
        if axis is None and as_array(x).ndim > 1:
            raise ArgumentError(f"np.{name} needs an axis above rank 1", "Pass axis=.")
        result, k = along(cumulate(x, axis, dtype), axis)
        if not include_initial:
            return result
        return joined([filled(reduced_shape(result, (k,), True), identity, result.dtype), result], k)


_register_cumulative("cumulative_sum", cumsum, 0)
_register_cumulative("cumulative_prod", cumprod, 1)


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tensor:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diff, returns="alias")
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ArgumentError(f"np.diff cannot be of order {n}", "Pass an int that is not negative.")
    if n == 0:
        return a
    x = with_rank(a, 1, "np.diff")
    k = read_axis(axis, x.ndim)
    if prepend is not None or append is not None:
        pieces = [as_array(piece) for piece in (prepend, x, append) if piece is not None]
        pieces = [piece if piece.ndim else broadcast(piece, reduced_shape(x, (k,), True)) for piece in pieces]
        dtype = np.result_type(*(piece.dtype for piece in pieces))
        x = joined([convert(piece, dtype) for piece in pieces], k)
    for _ in range(n):
        later, earlier = sliced(x, k, 1), sliced(x, k, None, -1)
        x = later != earlier if x.dtype == dtypes.BOOL else later - earlier
    return x
