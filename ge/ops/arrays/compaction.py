"""Listing what a mask selects. On the host, a long mask takes no memory beyond the result."""

from __future__ import annotations

import numpy as np

from ge.graph import Dim, DType, TensorType, dims
from ge.graph.dtypes import I64, U16
from ge.graph.index_maps import AXIS, LOOKUP
from ge.host_functions.compaction import CHUNK, list_positions, select_rows
from ge.ops.core import Mask, Tensor, active, as_tensor, checks, guards, host, op, views
from ge.ops.core import primitives as p

_LEAST_FOR_NUMPY = 1 << 13


def _is_long(mask: Tensor) -> bool:
    """Whether NumPy's loop repays a host task. Within a loop, only a fixed size shows that."""
    (size,) = mask.dims
    return active().root.will_run and (size >= _LEAST_FOR_NUMPY if isinstance(size, int) else not active().nesting)


def _chunk_counts(mask: Tensor) -> Tensor:
    return p.reduce_chunks(p.cast(mask, dtype=U16), axes=(0,), combine="add", chunk=CHUNK)


def _count(mask: Tensor) -> Dim:
    counts = _chunk_counts(mask) if _is_long(mask) else mask
    return p.size_from(p.reduce(p.astype(counts, I64), axes=(0,), combine="add"), mask.dims[0])


def _positions(mask: Tensor, count: Dim) -> Tensor:
    if _is_long(mask):
        return host.call(list_positions, [mask, _chunk_counts(mask)], [TensorType(I64, (count,))])[0]
    # The k-th true element writes its position to slot k, counted from 1. The others all write to slot 0.
    chosen = p.cast(mask, dtype=I64)
    slots = p.min(p.mul(p.cumulate(chosen, axis=0, combine="add"), chosen), as_tensor(count, I64))
    everywhere = p.iota(shape=mask.dims, value=AXIS[0], dtype=I64)
    table = p.scatter(views.filled([count + 1], 0, I64), everywhere, [slots], index=LOOKUP[:1], combine=None)
    return p.narrow(table, 0, 1, count)


@op()
def NonZero(x: Tensor, *, transpose: bool = False, dtype: DType = I64) -> Tensor:
    """The positions of the non-zero elements in row-major order: [count, rank], or [rank, count] with `transpose`.

    The count depends on the data, so a compiled run returns to Python to learn it.
    """
    checks.index_dtype(dtype)
    mask = views.reshaped(p.astype(x, np.dtype(bool)), [x.value.type.size])
    positions = views.insert_axes(_positions(mask, _count(mask)), [1])
    if x.ndim != 1:
        strides = [dims.product(x.dims[axis + 1 :]) for axis in range(x.ndim)]
        positions = p.mod(p.floordiv(positions, as_tensor(strides, I64)), as_tensor(x.dims, I64))
    positions = p.astype(positions, dtype)
    return views.swap_axes(positions, 0, 1) if transpose else positions


@op()
def MaskedSelect(x: Tensor, mask: Mask, *, count: Dim | None = None) -> Tensor:
    """x[mask], for a mask of the leading axes. `count`, if given, must be the number of its true elements."""
    checks.rank_at_least("x", x, mask.ndim)
    guards.require_shape(x.dims[: mask.ndim], mask.dims, "the mask does not fit x", "Give it the leading sizes.")
    size, row = mask.value.type.size, x.dims[mask.ndim :]
    mask, rows = views.reshaped(mask, [size]), views.reshaped(x, (size, *row))
    if count is not None:
        guards.require_at_most(dims.minimum(count, 1), size, "an empty mask selects nothing")
    shape = (_count(mask) if count is None else count, *row)
    if _is_long(mask) and not active().is_transformed:
        return host.call(select_rows, [rows, mask, _chunk_counts(mask)], [TensorType(x.dtype, shape)])[0]
    at = views.place(_positions(mask, shape[0]), shape, [0])
    return p.gather(rows, [at], shape=shape, index=(LOOKUP[0], *AXIS[1 : len(shape)]))
