"""Counting values, and finding where they fall among others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError, AxisError, RangeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dims, dtypes
from ge.ops.core import Tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library import requirements
from ge.ops.library.basics import filled, moved, reshaped
from ge.ops.library.promotion import as_array, as_operand, convert, result_type
from ge.ops.library.subscripts import read_dim, read_indices
from ge.trace.numpy.basics import inexact, read_axes
from ge.trace.numpy.dispatch import implements
from ge.trace.numpy.reductions import max_, reduced_shape
from ge.trace.numpy.selection import searchsorted, sort, take


@implements(np.bincount, own_signature=True, returns="dense")
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    at, least = convert(read_indices(x), dtypes.I64), read_dim(minlength)
    if at.ndim != 1:
        raise ShapeError(f"np.bincount takes a vector, not {at.value.type}", "Flatten it.")
    guards.require_at_most(0, least, "minlength is negative")
    amounts = filled(at.dims, 1, dtypes.I64) if weights is None else convert(weights, dtypes.F64)
    guards.require_shape(amounts.dims, at.dims, f"weights {amounts.value.type} do not fit {at.value.type}")
    require(at >= 0, RangeError, "np.bincount cannot count a negative value")
    size = es.ReadSize(es.Maximum(max_(at, initial=-1) + 1, convert(least, dtypes.I64))).dims[0]
    return es.TensorScatterAdd(filled([size], 0, amounts.dtype), at[:, None], amounts)


@implements(np.unique, ignored=["sorted"])
def unique(ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    x = as_array(ar)
    values, firsts, inverse, counts = es.Unique(x)
    offered = (firsts, return_index), (reshaped(inverse, x.dims), return_inverse), (counts, return_counts)
    extras = [result for result, is_wanted in offered if is_wanted]
    return (values, *extras) if extras else values


@implements(np.isin, ignored=["assume_unique", "kind"], returns="array")
def isin(element: Any, test_elements: Any, invert: bool = False) -> Tensor:
    x, table = as_array(element), sort(test_elements, None)
    at, padded = searchsorted(table, x), es.ConcatV2([table, filled((1,), 0, table.dtype)], 0)
    is_present = (at < table.shape[0]) & (take(padded, at) == x)
    return ~is_present if invert else is_present


def _quantile(a: Any, fractions: Tensor, axis: Any, keepdims: Any, dtype: Any) -> Tensor:
    x = inexact(as_array(a))
    axes = read_axes(axis, x.ndim)
    count = dims.product(x.dims[k] for k in axes)
    guards.require_at_most(1, count, "there is no quantile of no values", error=AxisError)  # an IndexError
    first = moved(x, axes, range(len(axes)))
    ordered = sort(reshaped(first, (count, *reduced_shape(x, axes, keepdims))), 0)  # NaNs come last
    at: Any = fractions * (ordered.shape[0] - 1)
    below = convert(np.floor(at), dtypes.I64)
    low, high = take(ordered, below, 0, "clip"), take(ordered, below + 1, 0, "clip")
    weight = reshaped(at - below, (*fractions.dims, *[1] * (ordered.ndim - 1)))
    gap = high - low
    result = es.SelectV2(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    return convert(es.SelectV2(es.IsNan(ordered[-1]), math.nan, result), dtype)


def _register_quantile(function: Any, whole: int) -> None:
    @implements(function, ignored=["overwrite_input"])
    def quantile(a: Any, q: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
        if isinstance(q, int | float) and not 0 <= q <= whole:
            raise ArgumentError(f"q is {q}", f"Keep it from 0 to {whole}.")
        x, given = as_array(a), as_operand(q)
        if np.ndim(given) > 2:
            raise ShapeError("q has more than two axes", "Flatten it.")
        fractions = given if whole == 1 else given / float(whole)
        dtype = result_type(x, fractions) if result_type(fractions) in dtypes.FLOATS else x.dtype
        wide = convert(fractions, dtypes.F64)
        requirements.between(wide, 0, 1, RangeError, f"q of np.{function.__name__} must lie from 0 to {whole}")
        return _quantile(x, wide, axis, keepdims, dtype)


_register_quantile(np.quantile, 1)
_register_quantile(np.percentile, 100)
