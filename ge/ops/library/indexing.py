"""Reading and writing at positions that are tensors, and searching for such positions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ge.errors import BoundsError, ShapeError
from ge.graph import Shape, dtypes
from ge.graph.index_maps import inverse
from ge.ops.arrays.elementwise import Add, Less, SelectV2, Sub
from ge.ops.arrays.indexing import GatherElements, GatherNd, GatherV2
from ge.ops.arrays.mathematics import IsNan
from ge.ops.arrays.shape import BroadcastTo, Pack
from ge.ops.core import Tensor, guards
from ge.ops.flow import control
from ge.ops.library.basics import along_axis, broadcast, filled, int64, moved, moving, permuted, positions


def from_front(indices: Tensor, size: Any) -> Tensor:
    """`indices`, of which the negative ones count from the end of an axis of `size`, counted from its front."""
    return SelectV2(Less(indices, 0), Add(indices, size), indices)


def without_wrapping(indices: Tensor, size: Any) -> Tensor:
    """`indices` with the negative ones moved out of range, so that a gather refuses them rather than wraps them."""
    return SelectV2(Less(indices, 0), Sub(indices, size), indices)


def common_shape(indices: Mapping[int, Tensor]) -> Shape:
    """The shape that the index arrays of some axes broadcast to."""
    try:
        return guards.broadcast_shapes(*(index.dims for index in indices.values()))
    except ShapeError as error:
        raise BoundsError(f"the index arrays' {error.cause}", error.remedy) from None


def _coordinates(indices: Mapping[int, Tensor]) -> Tensor:
    shape = common_shape(indices)
    return Pack([broadcast(int64(index), shape) for index in indices.values()], axis=len(shape), N=len(indices))


def gathered(x: Tensor, indices: Mapping[int, Tensor], position: int) -> Tensor:
    """`x` at the index arrays of some of its axes. The arrays' own axes start at `position` in the result."""
    rank = len(common_shape(indices))
    y = GatherNd(moved(x, indices, range(len(indices))), _coordinates(indices), negative_index_support=True)
    return moved(y, range(rank), range(position, position + rank))


def scattered(
    x: Tensor, indices: Mapping[int, Tensor], position: int, update: Tensor, scatter: Callable[..., Tensor]
) -> Tensor:
    """`x` with `update` written where `gathered` would read it, by the op `scatter`, such as TensorScatterAdd."""
    order, rank = moving(x.ndim, indices, range(len(indices))), len(common_shape(indices))
    update = moved(update, range(position, position + rank), range(rank))
    return permuted(scatter(permuted(x, order), _coordinates(indices), update), inverse(order))


def reversed_sequences(x: Tensor, lengths: Tensor, time: int, batch: int) -> Tensor:
    """`x` with the first `lengths[k]` steps of each sample k in reverse order along the axis `time`."""
    steps, ends = along_axis(positions(x.dims[time]), time, x.ndim), along_axis(int64(lengths), batch, x.ndim)
    sources = SelectV2(Less(steps, ends), Sub(Sub(ends, 1), steps), steps)
    return GatherElements(x, BroadcastTo(sources, x.dims), dim=time)


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (IsNan(b) & ~IsNan(a)) if a.dtype in dtypes.FLOATS else a < b


def insertion_points(table: Tensor, wanted: Tensor, side: str = "left") -> Tensor:
    """Where each of `wanted` belongs in the ascending vector `table`, by a binary search. A fixed size is unrolled."""

    def halve(found: Any, remaining: Any) -> list[Any]:
        """Narrow the range from `found` to `found + remaining`, in which the answer lies."""
        further = found + (remaining + 1) // 2
        probe = GatherV2(table, further - 1, 0)
        passes = _sorts_before(probe, wanted) if side == "left" else ~_sorts_before(wanted, probe)
        return [SelectV2(passes, further, found), remaining // 2]

    found, size = filled(wanted.dims, 0, dtypes.I64), table.dims[0]
    if not isinstance(size, int):
        return control.While([found, int64(size)], cond=lambda _, left: left > 0, body=halve)[0]
    while size:
        found, size = halve(found, size)
    return found
