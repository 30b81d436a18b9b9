"""Sorting, by way of integer keys that have the elements' order."""

from __future__ import annotations

import numpy as np

from ge.graph import Dim, TensorType, dtypes
from ge.graph.dtypes import FLOATS
from ge.graph.index_maps import AXIS
from ge.ops.arrays.indexing import take_along
from ge.ops.arrays.routines import batch_axis, routine
from ge.ops.core import Int, Mode, Tensor, active, guards, op, views, widen
from ge.ops.core import primitives as p

_LEAST_SELECTED = 4096  # elements in a row, from which selecting repays a host task


def _keys(x: Tensor) -> Tensor:
    """int32 or int64 keys that ascend with `x`. The two zeros share a key, and so do all NaNs, above infinity."""
    if x.dtype in FLOATS:
        x = widen(x)
        bits = dtypes.I32 if x.dtype == dtypes.F32 else dtypes.I64
        infinity = int(np.array(np.inf, x.dtype).view(bits))
        magnitude = p.min(p.bitcast(p.abs(x), dtype=bits), infinity + 1)
        return p.select(p.lt(x, 0), p.neg(magnitude), magnitude)
    if x.dtype in (dtypes.U32, dtypes.U64):
        bits = dtypes.I32 if x.dtype == dtypes.U32 else dtypes.I64
        return p.bit_xor(p.bitcast(x, dtype=bits), dtypes.limits(bits)[0])
    return x if x.dtype == dtypes.I64 else p.astype(x, dtypes.I32)


def _first_by(keys: Tensor, x: Tensor, axis: int, count: Dim) -> tuple[Tensor, Tensor]:
    """The `count` elements of `x` that have the least keys along `axis`, and their positions."""
    order = p.narrow(views.swap_axes(p.argsort(views.swap_axes(keys, axis, -1)), axis, -1), axis, 0, count)
    return take_along(x, order, axis), order


def _least_positions(keys: Tensor, axis: int, count: Dim) -> Tensor:
    """Where the `count` least int32 keys are, in order. Each carries its position, so no two are equal."""
    positions = p.iota(shape=keys.dims, value=AXIS[axis], dtype=dtypes.I64)
    tagged = p.bit_or(p.shift_left(p.astype(keys, dtypes.I64), 32), positions)
    (parted,) = routine(np.partition, [tagged.value.type], tagged, count - 1, axis, batch=batch_axis(keys, [axis]))
    least = p.narrow(parted, axis, 0, count)
    return p.bit_and(_first_by(least, least, axis, count)[0], 2**32 - 1)


@op(dtypes.REAL)
def Sort(x: Tensor, *, axis: int = -1, descending: bool = False, kind: str | None = None) -> tuple[Tensor, Tensor]:
    """(values, indices): `x` sorted along `axis`, and the int64 positions that the values came from.

    The sort is stable, -0.0 equals 0.0, and NaN comes last in either direction. With a `kind`, such as "quicksort",
    the host uses NumPy's routine of that kind to ascend, and equal elements come in its order.
    """
    axis = guards.normalize_axis(axis, x.ndim)
    is_computed = active().root.will_run or active().mode is Mode.EVALUATE
    if kind and not descending and x.dtype != dtypes.BF16 and is_computed:
        kind = "stable" if active().is_transformed and x.dtype in FLOATS else kind  # as JAX shares out a slope at ties
        values, indices = (
            routine(function, [TensorType(dtype, x.dims)], x, axis, kind, batch=batch_axis(x, [axis]))[0]
            for function, dtype in ((np.sort, x.dtype), (np.argsort, dtypes.I64))
        )
        return take_along(x, indices, axis) if active().is_transformed else values, indices
    reverse = p.neg if x.dtype in FLOATS else p.invert
    return _first_by(_keys(reverse(x) if descending else x), x, axis, x.dims[axis])


@op(dtypes.NUMBERS)
def TopKV2(x: Tensor, k: Int, *, sorted: bool = True, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """(values, indices): the `k` largest or smallest elements along `dim`, and their int32 positions.

    They are in order whatever `sorted` says. Equal elements keep their order, and NaN counts as the largest.
    """
    axis = guards.normalize_axis(dim, x.ndim)
    cause, remedy = f"k is {k}, but axis {axis} has size {x.dims[axis]}", "Keep k from 0 to that size."
    guards.require_at_most(0, k, cause, remedy)
    guards.require_at_most(k, x.dims[axis], cause, remedy)
    keys, length = p.invert(_keys(x)) if largest else _keys(x), x.dims[axis]
    is_few = isinstance(k, int) and isinstance(length, int) and max(_LEAST_SELECTED, 4 * k) <= length < 2**31 and k > 0
    if is_few and keys.dtype == dtypes.I32 and active().root.will_run:
        order = _least_positions(keys, axis, k)
        return take_along(x, order, axis), p.astype(order, dtypes.I32)
    values, indices = _first_by(keys, x, axis, k)
    return values, p.astype(indices, dtypes.I32)
