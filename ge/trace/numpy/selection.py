"""Sorting, searching, and taking elements by position."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, RangeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import TensorType, dims, dtypes
from ge.ops.arrays.routine_tasks import own_errors
from ge.ops.arrays.routines import batch_axis, routine
from ge.ops.core import Tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library.basics import flat, permuted, positions, reshaped
from ge.ops.library.indexing import insertion_points
from ge.ops.library.keys import nonzero_columns, nonzero_positions, read_indices
from ge.ops.library.promotion import as_array, as_target, convert
from ge.trace.numpy.basics import along, in_memory_order, read_axis, read_dims, require_real, unify, with_rank
from ge.trace.numpy.dispatch import implements, unsupported


def _sorted(which: int, a: Any, axis: Any, kind: Any, stable: Any) -> Tensor:
    """The values, or for `which` 1 their positions."""
    if kind is not None and stable is not None:
        raise ArgumentError("a sort takes a kind or stable=, but not both", "Leave one out.")
    with own_errors("np.sort"):
        np.sort([], kind=kind)

    def result(x: Tensor, k: int) -> Tensor:
        return es.Sort(x, axis=k, kind=kind or ("stable" if stable else "quicksort"))[which]

    return result(*along(a, axis)) if which else in_memory_order(result, *along(a, axis))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Tensor:
    return _sorted(0, with_rank(a, 0 if axis is None else 1, "np.sort"), axis, kind, stable)


@implements(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Tensor:
    return _sorted(1, a, axis, kind, stable)


@implements(method="sort")
def _sort_method(a: Tensor, axis: Any = -1, kind: Any = None, stable: Any = None) -> None:
    a.update(sort(a, read_axis(axis, a.ndim), kind, stable))


def _partitioned(function: Any, a: Any, kth: Any, axis: Any = -1) -> Tensor:
    x, k = along(a, axis)
    places = as_array(kth) if isinstance(kth, Tensor) and not kth.weak else list(read_dims(kth))
    for at in places if isinstance(places, list) else ():
        excess = dims.maximum(-x.dims[k] - at, at + 1 - x.dims[k])
        cause = f"kth {at} is out of range for {x.dims[k]} elements"
        guards.require_at_most(dims.minimum(excess, math.prod(x.dims)), 0, cause)  # an empty array takes any

    def result(x: Tensor, k: int) -> Tensor:
        types = [TensorType(x.dtype if function is np.partition else dtypes.I64, x.dims)]
        return routine(function, types, x, places, k, batch=batch_axis(x, [k]) if isinstance(places, list) else ())[0]

    return in_memory_order(result, x, k) if function is np.partition else result(x, k)


partition = implements(np.partition, ignored=["kind"])(partial(_partitioned, np.partition))
implements(np.argpartition, method="argpartition", ignored=["kind"])(partial(_partitioned, np.argpartition))


@implements(method="partition", ignored=["kind"])
def _partition_method(a: Tensor, kth: Any, axis: Any = -1) -> None:
    a.update(partition(a, kth, read_axis(axis, a.ndim)))


@implements(np.compress, returns="dense")
def compress(condition: Any, a: Any, axis: Any = None) -> Tensor:
    (x, k), mask = along(a, axis), convert(condition, dtypes.BOOL)
    if mask.dims != (x.dims[k],):
        raise unsupported("np.compress", "a condition of another length")
    return x[(*[slice(None)] * k, mask)]


@implements(method="compress", returns="dense")
def _compress_method(a: Tensor, condition: Any, axis: Any = None) -> Tensor:
    return compress(condition, a, axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Tensor:
    return compress(flat(as_array(condition)), arr)


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Tensor:
    (x, k), at = along(a, axis), read_indices(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"mode={mode!r} is not known", "Use 'raise', 'wrap' or 'clip'.")
    at = at if mode == "raise" and at.dtype != dtypes.BOOL else convert(at, dtypes.I64)
    if mode != "raise":
        at = at % x.dims[k] if mode == "wrap" else es.ClipByValue(at, 0, x.shape[k] - 1)
    return es.GatherV2(x, at, k, negative_index_support=True)


def _along_key(x: Tensor, indices: Any, axis: int) -> tuple[Tensor, ...]:
    at = read_indices(indices)
    if at.ndim != x.ndim or at.dtype == dtypes.BOOL:
        raise ShapeError(f"{at.value.type} cannot index {x.value.type} along an axis", "Pass integers of its rank.")
    return tuple(
        at if k == axis else reshaped(positions(size), [size, *[1] * (x.ndim - 1 - k)]) for k, size in enumerate(x.dims)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    (x, k), at = along(arr, axis), read_indices(indices)
    if at.dtype != dtypes.BOOL and at.ndim == x.ndim and at.dims[:k] + at.dims[k + 1 :] == x.dims[:k] + x.dims[k + 1 :]:
        return es.GatherElements(x, at, dim=k)
    return x[_along_key(x, at, k)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise unsupported("np.put_along_axis", "axis=None", "Flatten the array first.")
    x = as_target(arr)
    x[_along_key(x, indices, read_axis(axis, x.ndim))] = values


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    table, wanted = unify(as_array(a), as_array(v))
    if table.ndim != 1 or side not in ("left", "right"):
        raise ArgumentError("np.searchsorted takes a vector, and side 'left' or 'right'", "Call it as in NumPy.")
    size = table.dims[0]
    if sorter is not None:
        order = read_indices(sorter)
        guards.require_shape(order.dims, table.dims, f"the sorter {order.value.type} does not fit {table.value.type}")
        require((order >= 0) & (order < size), RangeError, "an index in the sorter of np.searchsorted is out of range")
        table = take(table, order, mode="clip")
    return insertion_points(table, wanted, side)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    require_real(x, xp, fp, left, right)
    at, knots, values = (convert(item, dtypes.F64) for item in (x, xp, fp))
    cause = f"np.interp needs two vectors of one length, not {knots.value.type} and {values.value.type}"
    (size,) = guards.require_shape(flat(knots).dims, values.dims, cause)
    guards.require_at_most(1, size, "np.interp needs at least one point")
    low = es.Maximum(searchsorted(knots, at, "right") - 1, 0)
    high = es.Minimum(low + 1, values.shape[0] - 1)
    x0, x1, y0, y1 = knots[low], knots[high], values[low], values[high]
    slope = (y1 - y0) / es.SelectV2(high == low, 1, x1 - x0)
    result = slope * (at - x0) + y0
    # As NumPy does, an infinite value is also tried from the other end.
    result = es.SelectV2(es.IsNan(result), slope * (at - x1) + y1, result)
    is_off = (result != y0) | (es.SignBit(result) != es.SignBit(y0))  # where it is not, it keeps its slope
    result = es.SelectV2(((at == x0) & is_off) | (es.IsNan(result) & (y0 == y1) & ~es.IsNan(at)), y0, result)
    result = y0 if size == 1 else result  # even at NaN
    result = es.SelectV2(at < knots[0], values[0] if left is None else convert(left, dtypes.F64), result)
    return es.SelectV2(at > knots[-1], values[-1] if right is None else convert(right, dtypes.F64), result)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    sizes, at = read_dims(shape), convert(read_indices(indices), dtypes.I64)
    require((at >= 0) & (at < dims.product(sizes)), RangeError, f"an index is out of range for the shape {list(sizes)}")
    return tuple(at // dims.product(sizes[k + 1 :]) % size for k, size in enumerate(sizes))


@implements(np.argwhere)
def argwhere(a: Any) -> Tensor:
    x = as_array(a)
    columns = es.Pack(list(nonzero_columns(x if x.ndim else flat(x))))
    return permuted(columns if x.ndim else columns[:0], (1, 0)).lie((1, 0))


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Tensor, ...]:
    return nonzero_columns(with_rank(a, 1, "np.nonzero"))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Tensor:
    return nonzero_positions(as_array(a))
