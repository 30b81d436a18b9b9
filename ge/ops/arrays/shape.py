"""Ops that rearrange, repeat, join and split."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ge.errors import AxisError, ShapeError
from ge.graph import Dim, dims
from ge.graph.index_maps import AXIS
from ge.ops.core import Int, Ints, Tensor, checks, guards, op, views
from ge.ops.core import primitives as p
from ge.support import limits


def _check_one_unknown(name: str, sizes: Sequence[Dim]) -> None:
    if sizes.count(-1) > 1:
        raise ShapeError(f"{name} {list(sizes)} has more than one -1", "Give the other sizes explicitly.")
    checks.sizes(name, [size for size in sizes if size != -1])


@op()
def Reshape(x: Tensor, shape: Ints, *, axis: int = 0, num_axes: int = -1) -> Tensor:
    """`x` with `num_axes` axes from `axis` (all, by default) replaced by `shape`, in which one size may be -1."""
    start = guards.normalize_axis(axis, x.ndim + 1)
    stop = x.ndim if num_axes == -1 else start + num_axes
    if not start <= stop <= x.ndim:
        raise AxisError(f"there are not {num_axes} axes from axis {start}", "Lower num_axes, or give -1 for all.")
    _check_one_unknown("shape", shape)
    checks.rank_fits(x.ndim - (stop - start) + len(shape))
    sizes = [*x.dims[:start], *shape, *x.dims[stop:]]
    if -1 in shape:
        others = dims.product(size for size in shape if size != -1)
        if others == 0:
            raise ShapeError(f"the -1 in {list(shape)} could be any size", "Give it explicitly.")
        sizes[sizes.index(-1)] = dims.product(x.dims[start:stop]) // others
    return views.reshaped(x, sizes)


@op()
def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """`x` as a matrix: the axes before `axis` become the rows, and the rest the columns."""
    split = axis if axis == x.ndim else guards.normalize_axis(axis, x.ndim)
    return views.reshaped(x, [dims.product(x.dims[:split]), dims.product(x.dims[split:])])


def _is_one(size: Dim) -> bool:
    if guards.hint(size) is not None:
        return guards.decide_equal(size, 1)
    guards.require_at_most(1, dims.maximum(size - 1, 1 - size), f"size {size} may be 1", "Name the axes to drop.")
    return False


@op()
def Squeeze(x: Tensor, *, axis: Sequence[int] = ()) -> Tensor:
    """`x` without the listed axes, which must have size 1. By default, every axis of size 1 is dropped."""
    axes = guards.normalize_axes(axis, x.ndim) or [k for k, size in enumerate(x.dims) if _is_one(size)]
    for k in axes:
        guards.require_equal(x.dims[k], 1, f"axis {k} has size {x.dims[k]}", "Drop only axes of size 1.")
    return views.pick(x, axes)


@op()
def Unsqueeze(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """`x` with a new axis of size 1 at each of `axes`, which are positions in the result."""
    checks.rank_fits(x.ndim + len(axes))
    return views.insert_axes(x, guards.normalize_axes(axes, x.ndim + len(axes)))


@op()
def ExpandDims(x: Tensor, axis: Int) -> Tensor:
    """`x` with a new axis of size 1 at position `axis`."""
    return Unsqueeze(x, axes=[guards.normalize_axis(axis, x.ndim + 1)])


def _transpose(x: Tensor, perm: Sequence[Dim]) -> Tensor:
    if len(perm) != x.ndim:
        raise ShapeError(f"{list(perm)} does not list {x.ndim} axes", "Name each axis once.")
    return p.transpose(x, guards.normalize_axes(perm, x.ndim))


@op()
def Transpose(x: Tensor, perm: Ints) -> Tensor:
    """`x` with axis `perm[k]` moved to position k."""
    return _transpose(x, perm)


@op()
def TransposeD(x: Tensor, *, perm: Sequence[int]) -> Tensor:
    """Transpose with `perm` as an attribute."""
    return _transpose(x, perm)


@op()
def ReverseV2(x: Tensor, axis: Ints) -> Tensor:
    """`x` in reverse order along each of the axes `axis`."""
    return views.flip(x, guards.normalize_axes(axis, x.ndim))


@op()
def DepthToSpace(x: Tensor, *, block_size: int, mode: str = "DCR", data_format: str = "NHWC") -> Tensor:
    """An image with its channels moved into squares of `block_size` pixels a side.

    The channels of `x` are ordered (row, column, channel) in mode "DCR", and (channel, row, column) in "CRD".
    """
    checks.rank_is("x", x, 4)
    checks.positive("block_size", block_size)
    checks.one_of("mode", mode, ("DCR", "CRD"))
    checks.one_of("data_format", data_format, ("NHWC", "NCHW"))
    channel, row, column = map(data_format.index, "CHW")
    depth = checks.divided(x.dims[channel], block_size**2)
    pixel = AXIS[row] % block_size * block_size + AXIS[column] % block_size
    shape, index = list(x.dims), list[Dim](AXIS[:4])
    shape[channel] = depth
    index[channel] = pixel * depth + AXIS[channel] if mode == "DCR" else AXIS[channel] * block_size**2 + pixel
    for axis in (row, column):
        shape[axis], index[axis] = x.dims[axis] * block_size, AXIS[axis] // block_size
    return p.remap(x, shape, index)


@op()
def BroadcastTo(x: Tensor, shape: Ints) -> Tensor:
    """`x` stretched to exactly `shape`."""
    checks.shape("shape", shape)
    return p.broadcast(x, shape)


@op()
def Expand(x: Tensor, shape: Ints) -> Tensor:
    """`x` broadcast against `shape`. Unlike in BroadcastTo, a 1 in `shape` keeps the size that `x` has."""
    checks.shape("shape", shape)
    return p.broadcast(x, guards.broadcast_shapes(x.dims, shape))


@op()
def Tile(x: Tensor, multiples: Ints) -> Tensor:
    """`x` repeated multiples[k] times along axis k. The shorter of the shape and `multiples` gets leading ones."""
    checks.shape("multiples", multiples)
    x = views.insert_axes(x, range(len(multiples) - x.ndim))
    counts = (1,) * (x.ndim - len(multiples)) + multiples
    shape = [size * count for size, count in zip(x.dims, counts, strict=True)]
    return p.remap(x, shape, [AXIS[axis] % size for axis, size in enumerate(x.dims)])


def _concatenate(x: list[Tensor], axis: Dim, N: int | None) -> Tensor:
    checks.listed(x, N)
    return views.joined(x, guards.normalize_axis(axis, x[0].ndim))


@op()
def Concat(concat_dim: Int, x: list[Tensor], *, N: int | None = None) -> Tensor:
    """The tensors `x` joined along axis `concat_dim`. `N`, if given, is their number."""
    return _concatenate(x, concat_dim, N)


@op()
def ConcatV2(x: list[Tensor], concat_dim: Int, *, N: int | None = None) -> Tensor:
    """Concat with the axis as its last input."""
    return _concatenate(x, concat_dim, N)


@op()
def ConcatD(x: list[Tensor], *, concat_dim: int, N: int | None = None) -> Tensor:
    """Concat with the axis as an attribute."""
    return _concatenate(x, concat_dim, N)


@op()
def ConcatV2D(x: list[Tensor], *, concat_dim: int, N: int | None = None) -> Tensor:
    """The same as ConcatD."""
    return _concatenate(x, concat_dim, N)


@op()
def Pack(x: list[Tensor], *, axis: int = 0, N: int | None = None) -> Tensor:
    """The tensors `x` stacked along a new axis. `N`, if given, is their number."""
    checks.listed(x, N)
    checks.rank_fits(x[0].ndim + 1)
    axis = guards.normalize_axis(axis, x[0].ndim + 1)
    for item in x[1:]:
        guards.require_shape(x[0].dims, item.dims, "the shapes differ", "Stack tensors of one shape.")
    return views.joined([views.insert_axes(item, [axis]) for item in x], axis)


@op()
def Unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    """The `num` slices of `x` along `axis`, each without that axis."""
    axis = guards.normalize_axis(axis, x.ndim)
    guards.require_equal(x.dims[axis], num, f"num is {num}, but axis {axis} has size {x.dims[axis]}", "Pass that size.")
    limits.PIECES.check(num, "the result")
    return [views.pick(x, [axis], position) for position in range(num)]


def _split(x: Tensor, split_dim: Dim, num_split: int, size_splits: Sequence[Dim] | None = None) -> list[Tensor]:
    checks.positive("num_split", num_split)
    limits.PIECES.check(num_split, "the result")
    axis = guards.normalize_axis(split_dim, x.ndim)
    total = x.dims[axis]
    if size_splits is None:
        sizes = [checks.divided(total, num_split)] * num_split
    else:
        checks.length_is("size_splits", size_splits, num_split)
        _check_one_unknown("size_splits", size_splits)
        given = sum(size for size in size_splits if size != -1)
        require = guards.require_at_most if -1 in size_splits else guards.require_equal
        require(given, total, f"{list(size_splits)} does not add up to {total}", "Cover the axis exactly.")
        sizes = [total - given if size == -1 else size for size in size_splits]
    starts = itertools.accumulate(sizes, initial=0)
    return [p.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@op()
def Split(split_dim: Int, x: Tensor, *, num_split: int) -> list[Tensor]:
    """`x` cut into `num_split` equal parts along axis `split_dim`."""
    return _split(x, split_dim, num_split)


@op()
def SplitD(x: Tensor, *, split_dim: int, num_split: int) -> list[Tensor]:
    """Split with the axis as an attribute."""
    return _split(x, split_dim, num_split)


@op()
def SplitV(x: Tensor, size_splits: Ints, split_dim: Int, *, num_split: int) -> list[Tensor]:
    """`x` cut along axis `split_dim` into `num_split` parts of the given sizes, of which one may be -1 for the rest."""
    return _split(x, split_dim, num_split, size_splits)


@op()
def SplitVD(x: Tensor, *, size_splits: Sequence[Dim], split_dim: int, num_split: int) -> list[Tensor]:
    """SplitV with the sizes and the axis as attributes."""
    return _split(x, split_dim, num_split, size_splits)
