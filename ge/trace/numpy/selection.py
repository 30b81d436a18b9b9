"""Sorting, searching, and taking elements by position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError, RangeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dims, dtypes
from ge.ops.core import Tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library.basics import flat, positions, reshaped
from ge.ops.library.indexing import insertion_points
from ge.ops.library.promotion import as_array, as_target, convert
from ge.ops.library.subscripts import nonzero_columns, nonzero_rows, read_indices
from ge.trace.numpy.basics import along, read_axis, read_dims, unify, with_rank
from ge.trace.numpy.dispatch import implements, unsupported

# The sort is always stable, which every kind allows.
_ALGORITHM = ("kind", "stable")


def _sorted(a: Any, axis: Any) -> tuple[Tensor, Tensor]:
    x, k = along(a, axis)
    return es.Sort(x, axis=k)


@implements(np.sort, ignored=_ALGORITHM)
def sort(a: Any, axis: Any = -1) -> Tensor:
    return _sorted(with_rank(a, 0 if axis is None else 1, "np.sort"), axis)[0]


@implements(np.argsort, method="argsort", ignored=_ALGORITHM)
def argsort(a: Any, axis: Any = -1) -> Tensor:
    return _sorted(a, axis)[1]


@implements(method="sort", ignored=_ALGORITHM)
def _sort_method(a: Tensor, axis: Any = -1, kind: Any = None) -> None:
    a.update(sort(a, read_axis(axis, a.ndim)))


def _partitioned(a: Any, kth: Any, axis: Any) -> tuple[Tensor, Tensor]:
    """Check `kth` and sort, since a sorted array is partitioned at every position."""
    x, k = along(a, axis)
    for at in read_dims(kth):
        excess = dims.maximum(-x.dims[k] - at, at + 1 - x.dims[k])
        cause = f"kth {at} is out of range for {x.dims[k]} elements"
        guards.require_at_most(dims.minimum(excess, math.prod(x.dims)), 0, cause)  # an empty array takes any
    return _sorted(x, k)


@implements(np.partition, ignored=_ALGORITHM)
def partition(a: Any, kth: Any, axis: Any = -1) -> Tensor:
    return _partitioned(a, kth, axis)[0]


@implements(np.argpartition, method="argpartition", ignored=_ALGORITHM)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Tensor:
    return _partitioned(a, kth, axis)[1]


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
    at, knots, values = (convert(item, dtypes.F64) for item in (x, xp, fp))
    cause = f"np.interp needs two vectors of one length, not {knots.value.type} and {values.value.type}"
    (size,) = guards.require_shape(flat(knots).dims, values.dims, cause)
    guards.require_at_most(1, size, "np.interp needs at least one point")
    low = es.Maximum(searchsorted(knots, at, "right") - 1, 0)
    high = es.Minimum(low + 1, values.shape[0] - 1)
    x0, x1, y0, y1 = knots[low], knots[high], values[low], values[high]
    slope = (y1 - y0) / (x1 - x0)
    result = slope * (at - x0) + y0
    # As NumPy does, an infinite value is also tried from the other end.
    result = es.SelectV2(es.IsNan(result), slope * (at - x1) + y1, result)
    result = es.SelectV2((at == x0) | (es.IsNan(result) & (y0 == y1) & ~es.IsNan(at)), y0, result)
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
    return nonzero_rows(x) if x.ndim else nonzero_rows(flat(x))[:, :0]


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Tensor, ...]:
    return nonzero_columns(with_rank(a, 1, "np.nonzero"))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Tensor:
    return nonzero(flat(as_array(a)))[0]
