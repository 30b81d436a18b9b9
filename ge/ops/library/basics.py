"""Casting, filling and rearranging tensors. Each function adds no node where it would change nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ge.graph import Array, Dim, DType, dtypes
from ge.ops.arrays.creation import Fill, Range
from ge.ops.arrays.graph_ops import Cast, Sizes
from ge.ops.arrays.shape import BroadcastTo, ConcatV2, Reshape, Transpose, Unsqueeze
from ge.ops.arrays.slicing import Slice
from ge.ops.core import Tensor, as_dim, as_tensor, guards
from ge.ops.library import fractions


def known_numbers(x: Tensor) -> Array | None:
    """The contents of `x`, or None if they depend on data or on symbolic sizes."""
    known = x.value.known
    return None if known is None or known.dtype == object else known


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` as `dtype`. Sizes that were computed in floats become symbolic sizes again."""
    if x.dtype == dtype:
        return x
    is_rounded = x.dtype in dtypes.FLOATS and dtype in (dtypes.I32, dtypes.I64) and x.value.known is None
    if is_rounded and (ratios := fractions.ratios(x.value)) is not None:
        return Sizes(values=[ratio.trunc() for ratio in ratios.flat], shape=ratios.shape, dtype=dtype)
    return Cast(x, dst_type=dtype)


def widened(x: Tensor) -> Tensor:
    """`x`, as float32 if it is a half float."""
    return cast(x, dtypes.widened(x.dtype))


def as_float(x: Tensor) -> Tensor:
    """`x` in the dtype that a formula of several steps computes in: `widened` floats, and otherwise float64."""
    return widened(x) if x.dtype in dtypes.FLOATS else cast(x, dtypes.F64)


def int64(x: Any) -> Tensor:
    """A tensor of any dtype, or numbers and sizes, as an int64 tensor."""
    tensor = as_tensor(x, dtypes.I64)
    return tensor if tensor.dtype == dtypes.I64 else Cast(tensor, dst_type=dtypes.I64)


def filled(shape: Sequence[Any], value: Any, dtype: DType) -> Tensor:
    """A tensor of `shape` in which every element is `value`: a number, a size or a scalar tensor."""
    element = cast(as_tensor(value, dtype), dtype)
    return Fill(list(shape), element) if shape else element


def positions(count: Any, axis: int = 0, rank: int = 1) -> Tensor:
    """The int64 numbers from 0 up to `count`, laid along one of `rank` axes."""
    steps = Range(int64(0), count, 1)
    return steps if rank == 1 else reshaped(steps, [count if k == axis else 1 for k in range(rank)])


def reshaped(x: Tensor, shape: Iterable[Any]) -> Tensor:
    sizes = tuple(map(as_dim, shape))
    return x if x.dims == sizes else Reshape(x, list(sizes))


def flat(x: Tensor) -> Tensor:
    return reshaped(x, [x.value.type.size])


def as_scalar(x: Tensor) -> Tensor:
    """A tensor of one element, with rank 0."""
    return reshaped(x, ())


def padded_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, up to `rank`."""
    return reshaped(x, [1] * (rank - x.ndim) + list(x.dims))


def along_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector laid along one of `rank` axes, so that it broadcasts along the others."""
    return Unsqueeze(vector, axes=[other for other in range(rank) if other != axis])


def broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` broadcast to exactly `shape`."""
    return x if x.dims == tuple(shape) else BroadcastTo(x, list(shape))


def cropped(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """The block of `shape` that starts at the first element of `x`. Unlike the others, it always adds a node."""
    return Slice(x, [0] * x.ndim, list(shape))


def permuted(x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == list(range(x.ndim)) else Transpose(x, order)


def moving(rank: int, sources: Iterable[int], destinations: Iterable[int]) -> list[int]:
    """The permutation that takes the axes `sources` to `destinations` and keeps the others in order."""
    moves = dict(zip(*(guards.normalize_axes(list(axes), rank) for axes in (destinations, sources)), strict=True))
    others = (axis for axis in range(rank) if axis not in moves.values())
    return [moves[axis] if axis in moves else next(others) for axis in range(rank)]


def moved(x: Tensor, sources: int | Iterable[int], destinations: int | Iterable[int]) -> Tensor:
    """`x` with one axis or several moved, as by NumPy's `moveaxis`."""
    sources, destinations = ([axes] if isinstance(axes, int) else axes for axes in (sources, destinations))
    return permuted(x, moving(x.ndim, sources, destinations))


def swapped(x: Tensor, first: int, second: int) -> Tensor:
    """`x` with two axes exchanged."""
    first, second = (guards.normalize_axis(axis, x.ndim) for axis in (first, second))
    return permuted(x, ({first: second, second: first}.get(axis, axis) for axis in range(x.ndim)))


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    return pieces[0] if len(pieces) == 1 else ConcatV2(list(pieces), axis, N=len(pieces))


def repeated(x: Tensor, count: Any, axis: int) -> Tensor:
    """`x` with each element `count` times in a row along `axis`, which is counted from the front."""
    before, size, after, count = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :], as_dim(count)
    spread = broadcast(reshaped(x, (*before, size, 1, *after)), (*before, size, count, *after))
    return reshaped(spread, (*before, size * count, *after))
