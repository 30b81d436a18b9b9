"""Gathers and scatters. Every index is checked as it was given, before it is broadcast or wrapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ge.errors import AxisError, BoundsError, DTypeError, ShapeError
from ge.graph import Dim, Shape, dtypes
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.core import Index, Int, Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p


def as_int64(index: Tensor) -> Tensor:
    """`index` as int64. A uint64 that does not fit saturates, so that it stays out of range."""
    return p.astype(p.min(index, 2**63 - 1) if index.dtype == dtypes.U64 else index, dtypes.I64)


def may_be_negative(index: Tensor) -> bool:
    known = index.value.known
    return index.dtype in dtypes.SIGNED and (known is None or known.dtype == object or bool((known < 0).any()))


def _positions(index: Tensor, x: Tensor, axis: int, wrap: bool) -> Tensor:
    """`index` as checked int64 positions along an axis of `x`. With `wrap`, a negative one counts from the end."""
    size = x.dims[axis]
    wrap = wrap and may_be_negative(index)
    message = f"index {{value}} is out of range for axis {axis} of size {{size}}"
    checked = p.check(as_int64(index), low=-size if wrap else 0, high=size - 1, message=message, error=BoundsError)
    return p.select(p.lt(checked, 0), p.add(checked, size), checked) if wrap else checked


def _lookup(positions: Tensor, shape: Sequence[Dim], axes: Iterable[int]) -> Tensor:
    """An index operand of `gather` or `scatter`. A scalar stays one, so that whole rows can move as vectors."""
    return views.place(positions, shape, axes) if positions.ndim else positions


def components(name: str, indices: Tensor, x: Tensor) -> list[Tensor]:
    """The slices along the last axis of `indices`, which has an entry for each leading axis of `x`."""
    checks.rank_at_least(name, indices, 1)
    count = checks.static(f"the last size of {name}", indices.dims[-1])
    if count > x.ndim:
        raise ShapeError(f"{name} addresses {count} axes, but x has {x.ndim}", "Shorten its last axis.")
    return [views.pick(indices, [indices.ndim - 1], position) for position in range(count)]


def _gather(x: Tensor, indices: Tensor, dimension: Dim | None, batch_dims: int, wrap: bool) -> Tensor:
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    axis = guards.normalize_axis(batch if dimension is None else dimension, x.ndim)
    if not 0 <= batch <= min(axis, indices.ndim):
        raise AxisError(f"batch_dims cannot be {batch_dims}", "Keep it within the axis and the rank of indices.")
    guards.require_shape(x.dims[:batch], indices.dims[:batch], "the batch sizes differ", "Check batch_dims.")
    shape = (*x.dims[:axis], *indices.dims[batch:], *x.dims[axis + 1 :])
    checks.rank_fits(len(shape))
    after = axis + indices.ndim - batch
    lookup = _lookup(_positions(indices, x, axis, wrap), shape, [*range(batch), *range(axis, after)])
    return p.gather(x, [lookup], shape=shape, index=(*AXIS[:axis], LOOKUP[0], *AXIS[after : len(shape)]))


@op()
def Gather(
    x: Tensor,
    indices: Index,
    *,
    validate_indices: bool = True,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Tensor:
    """x[indices]: GatherV2 along the first axis after the batch axes. Indices are always validated."""
    return _gather(x, indices, None, batch_dims, negative_index_support)


@op()
def GatherV2(
    x: Tensor,
    indices: Index,
    axis: Int,
    *,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Tensor:
    """The slices of `x` at `indices` along `axis`, as by NumPy's `take`.

    `x` and `indices` share their first `batch_dims` axes. An index out of range is an error, and so is a negative one
    without `negative_index_support`. `is_preprocessed` changes nothing.
    """
    return _gather(x, indices, axis, batch_dims, negative_index_support)


def _along(rank: int, axis: int) -> Shape:
    return p.replaced(AXIS[:rank], axis, LOOKUP[0])


def take_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """NumPy's `take_along_axis`, for int64 `positions` that are known to be in range."""
    return p.gather(x, [positions], shape=positions.dims, index=_along(x.ndim, axis))


def _element_positions(x: Tensor, index: Tensor, axis: int) -> Tensor:
    checks.rank_is("the index", index, x.ndim)
    for other in views.other_axes(x.ndim, [axis]):
        cause = f"the index is larger than the data on axis {other}"
        guards.require_at_most(index.dims[other], x.dims[other], cause, f"It may be larger only on axis {axis}.")
    return _positions(index, x, axis, wrap=True)


@op()
def GatherElements(x: Tensor, index: Index, *, dim: int = 0) -> Tensor:
    """One element of `x` for each of `index`: y[i, j] = x[index[i, j], j] for dim 0. Negative indices wrap."""
    axis = guards.normalize_axis(dim, x.ndim)
    return take_along(x, _element_positions(x, index, axis), axis)


def _addressed(x: Tensor, indices: Tensor, wrap: bool) -> tuple[list[Tensor], Shape, Shape]:
    """The index operands, the shape and the index map of the slices that the rows of `indices` address."""
    columns = components("indices", indices, x)
    outer = indices.ndim - 1
    shape = (*indices.dims[:outer], *x.dims[len(columns) :])
    checks.rank_fits(len(shape))
    lookups = [_lookup(_positions(column, x, axis, wrap), shape, range(outer)) for axis, column in enumerate(columns)]
    return lookups, shape, (*LOOKUP[: len(columns)], *AXIS[outer : len(shape)])


@op()
def GatherNd(x: Tensor, indices: Index, *, negative_index_support: bool = False) -> Tensor:
    """The slices of `x` that `indices` addresses. Its last axis holds a position on each leading axis of `x`."""
    lookups, shape, index = _addressed(x, indices, negative_index_support)
    return p.gather(x, lookups, shape=shape, index=index) if lookups else p.remap(x, shape, index)


def _scatter(x: Tensor, updates: Tensor, lookups: list[Tensor], index: Shape, combine: str | None) -> Tensor:
    if x.dtype in dtypes.COMPLEX and combine not in (None, "add"):
        raise DTypeError(f"complex updates cannot be combined by {combine}", "Add them, or scatter real numbers.")
    if combine in ("add", "mul") and x.dtype in dtypes.HALVES:
        return p.astype(_scatter(widen(x), widen(updates), lookups, index, combine), x.dtype)
    if combine in ("add", "mul") and x.dtype == dtypes.BOOL:
        combine = "max" if combine == "add" else "min"
    return p.scatter(x, updates, lookups, index=index, combine=combine)


@op()
def ScatterElements(data: Tensor, indices: Index, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    """`data` with each of `updates` written where GatherElements would read it.

    `reduction` is "none", with which the last write to a place wins, or "add", "mul", "max" or "min".
    """
    checks.one_of("reduction", reduction, ("none", *p.COMBINERS))
    axis = guards.normalize_axis(axis, data.ndim)
    positions = _element_positions(data, indices, axis)
    combine = None if reduction == "none" else reduction
    return _scatter(data, p.broadcast(updates, indices.dims), [positions], _along(data.ndim, axis), combine)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, combine: str | None) -> Tensor:
    lookups, shape, index = _addressed(x, indices, wrap=True)
    if not lookups:
        raise ShapeError("the last axis of indices is empty", "Address at least one axis of x.")
    return _scatter(x, p.broadcast(updates, shape), lookups, index, combine)


@op()
def TensorScatterUpdate(x: Tensor, indices: Index, updates: Tensor) -> Tensor:
    """`x` with the slices that GatherNd would read replaced by `updates`, which broadcasts to them.

    Negative indices wrap, and the last write to a place wins.
    """
    return _scatter_nd(x, indices, updates, None)


@op()
def TensorScatterAdd(x: Tensor, indices: Index, updates: Tensor) -> Tensor:
    """As TensorScatterUpdate, but every update is added to its place."""
    return _scatter_nd(x, indices, updates, "add")


@op()
def TensorScatterMul(x: Tensor, indices: Index, updates: Tensor) -> Tensor:
    """As TensorScatterUpdate, but every update multiplies its place."""
    return _scatter_nd(x, indices, updates, "mul")


@op()
def TensorScatterMax(x: Tensor, indices: Index, updates: Tensor) -> Tensor:
    """As TensorScatterUpdate, but each place keeps the greatest of its value and its updates."""
    return _scatter_nd(x, indices, updates, "max")


@op()
def TensorScatterMin(x: Tensor, indices: Index, updates: Tensor) -> Tensor:
    """As TensorScatterUpdate, but each place keeps the least of its value and its updates."""
    return _scatter_nd(x, indices, updates, "min")
