"""The index maps that ops' bodies share. None of them checks its arguments."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ge.graph import Dim, DType, dtypes
from ge.graph.index_maps import AXIS
from ge.ops.core import primitives as p
from ge.ops.core.operands import as_tensor
from ge.ops.core.tensor import Tensor


def place(x: Tensor, shape: Sequence[Dim], axes: Iterable[int]) -> Tensor:
    """A tensor of `shape` in which the axes of `x` lie along `axes`, and `x` repeats along the others."""
    return p.remap(x, shape, [AXIS[axis] for axis in axes])


def other_axes(rank: int, axes: Collection[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis not in axes)


def spread(reduced: Tensor, shape: Sequence[Dim], axes: Collection[int]) -> Tensor:
    """The result of a reduction over `axes`, repeated along them to fill `shape`."""
    return place(reduced, shape, other_axes(len(shape), axes))


def insert_axes(x: Tensor, axes: Collection[int]) -> Tensor:
    """`x` with a 1 at each of the result's `axes`."""
    sizes = iter(x.dims)
    return spread(x, [1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))], axes)


def pick(x: Tensor, axes: Collection[int], position: Dim = 0) -> Tensor:
    """`x` at `position` on each of `axes`, which are dropped."""
    kept = other_axes(x.ndim, axes)
    index = [position if axis in axes else AXIS[kept.index(axis)] for axis in range(x.ndim)]
    return p.remap(x, [x.dims[axis] for axis in kept], index)


def flip(x: Tensor, axes: Collection[int]) -> Tensor:
    return p.remap(x, x.dims, [size - 1 - AXIS[k] if k in axes else AXIS[k] for k, size in enumerate(x.dims)])


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return p.transpose(x, order)


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if x.dims == tuple(shape) else p.reshape(x, shape=tuple(shape))


def joined(pieces: list[Tensor], axis: int) -> Tensor:
    return p.concat(pieces, axis=axis) if len(pieces) > 1 else pieces[0]


def filled(shape: Sequence[Dim], number: Any, dtype: DType) -> Tensor:
    return p.broadcast(as_tensor(number, dtype), shape)


def counting_dtype(limit: Dim) -> DType:
    """The dtype for positions up to `limit`. A vector holds twice as many int32s as int64s."""
    return dtypes.I32 if isinstance(limit, int) and limit < 2**31 else dtypes.I64
