"""Counting values, and finding where they fall among others."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ge.errors import RangeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import TensorType, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.arrays.routine_tasks import own_errors
from ge.ops.arrays.routines import is_argument, routine
from ge.ops.core import Tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library.basics import filled, flat, moving
from ge.ops.library.keys import read_dim, read_indices
from ge.ops.library.promotion import as_array, convert
from ge.trace.numpy.basics import read_axis, read_int, require_real, specimen_of
from ge.trace.numpy.dispatch import implements, unsupported
from ge.trace.numpy.reductions import max_, min_

_MOST_COMPARED = 32  # elements of a table that are each compared in turn


@implements(np.bincount, own_signature=True, returns="dense")
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    require_real(weights)
    at, least = convert(read_indices(x), dtypes.I64), read_dim(minlength)
    if at.ndim != 1:
        raise ShapeError(f"np.bincount takes a vector, not {at.value.type}", "Flatten it.")
    guards.require_at_most(0, least, "minlength is negative")
    amounts = filled(at.dims, 1, dtypes.I64) if weights is None else convert(weights, dtypes.F64)
    guards.require_shape(amounts.dims, at.dims, f"weights {amounts.value.type} do not fit {at.value.type}")
    require(at >= 0, RangeError, "np.bincount cannot count a negative value")
    size = es.ReadSize(es.Maximum(max_(at, initial=-1) + 1, convert(least, dtypes.I64))).dims[0]
    inside = es.Maximum(es.Minimum(at, size), 0)  # with a spare place, it is plain that this needs no check
    return es.Slice(es.TensorScatterAdd(filled([size + 1], 0, amounts.dtype), inside[:, None], amounts), [0], [size])


@implements(np.unique)
def unique(ar: Any, axis: Any = None, **options: Any) -> Any:
    x = as_array(ar)
    k = None if axis is None else read_axis(axis, x.ndim)
    values, length = ((-1,), x.value.type.size) if k is None else ((*x.dims[:k], -1, *x.dims[k + 1 :]), x.dims[k])
    extras = {"return_index": (-1,), "return_inverse": x.dims if k is None else (length,), "return_counts": (-1,)}
    types = [
        TensorType(x.dtype, values),
        *(TensorType(dtypes.I64, s) for name, s in extras.items() if options.get(name)),
    ]
    results = routine(np.unique, types, x, axis=k, most=length, **{name: bool(flag) for name, flag in options.items()})
    results[0].lie(moving(x.ndim, [k], [0]) if k else range(results[0].ndim))
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.isin, returns="dense")
def isin(element: Any, test_elements: Any, invert: bool = False, **options: Any) -> Tensor:
    x, table = as_array(element), flat(as_array(test_elements))
    if not (isinstance(count := table.dims[0], int) and 0 < count <= _MOST_COMPARED):
        return routine(np.isin, [TensorType(dtypes.BOOL, x.dims)], x, table, invert=bool(invert), **options)[0]
    is_present = functools.reduce(operator.or_, (x == table[k] for k in range(count)))
    return ~is_present if invert else is_present


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Any, Any]:
    x, amounts = as_array(a), None if weights is None else as_array(weights)
    is_even = not isinstance(bins, str) and np.ndim(bins) == 0 and is_argument(range)
    if not is_even or x.dtype not in dtypes.INTEGERS | {dtypes.F32, dtypes.F64} or x.value.type.size == 0:
        raise unsupported("np.histogram", "these bins")
    require_real(amounts)
    count = read_int(bins)
    # NumPy's edges depend only on the extremes. If there may be no element, it must see that too.
    extremes = es.Pack([min_(x), max_(x)], N=2) if range is None and x.value.type.is_static else x
    with own_errors("np.histogram"):
        ends = None if range is None else (specimen_of(range[0]) * 0, specimen_of(range[1]) * 0 + 1)
        dtype = as_dtype(np.histogram_bin_edges(specimen_of(x), count, ends).dtype)
    (edges,) = routine(np.histogram_bin_edges, [TensorType(dtype, (count + 1,))], extremes, count, range)
    totals: Any = es.BinCounts(convert(x, dtype), edges, amounts)
    totals = totals if amounts is None else convert(totals, amounts.dtype)
    return totals / convert(np.diff(edges), dtypes.F64) / totals.sum() if density else totals, edges
