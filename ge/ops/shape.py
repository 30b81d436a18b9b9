"""Ops that rearrange elements."""

from __future__ import annotations

from ge.errors import ShapeError
from ge.graph import dims
from ge.ops import guards
from ge.ops import primitives as p
from ge.ops.operands import Ints
from ge.ops.registry import op
from ge.ops.tensor import Tensor


@op()
def Reshape(x: Tensor, shape: Ints, *, axis: int = 0, num_axes: int = -1) -> Tensor:
    """`x` with `num_axes` axes from `axis` (all, by default) replaced by `shape`, in which one size may be -1."""
    start = guards.normalize_axis(axis, x.ndim + 1)
    stop = x.ndim if num_axes == -1 else start + num_axes
    sizes = [*x.dims[:start], *shape, *x.dims[stop:]]
    if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(f"{list(shape)} is not a shape", "Give sizes that are not negative, and at most one -1.")
    if -1 in sizes:
        others = dims.product(size for size in sizes if size != -1)
        if others == 0:
            raise ShapeError(f"the -1 in {list(shape)} could be any size", "Give it explicitly.")
        sizes[sizes.index(-1)] = x.value.type.size // others
    return x if tuple(sizes) == x.dims else p.reshape(x, shape=tuple(sizes))


@op()
def Transpose(x: Tensor, perm: Ints) -> Tensor:
    """`x` with axis `perm[k]` moved to position k."""
    if len(perm) != x.ndim:
        raise ShapeError(f"{list(perm)} does not list {x.ndim} axes", "Name each axis once.")
    return p.transpose(x, guards.normalize_axes(perm, x.ndim))


@op()
def BroadcastTo(x: Tensor, shape: Ints) -> Tensor:
    """`x` stretched to exactly `shape`."""
    for size in shape:
        guards.require_at_most(0, size, f"{list(shape)} has a negative size")
    return p.broadcast(x, shape)


@op()
def Pack(x: list[Tensor], *, axis: int = 0, N: int | None = None) -> Tensor:
    """The tensors `x` stacked along a new axis. `N`, if given, is their number."""
    if not x or N not in (None, len(x)):
        raise ShapeError(f"there are {len(x)} tensors to stack", f"Pass {N or 'at least one'}.")
    axis = guards.normalize_axis(axis, x[0].ndim + 1)
    return p.concat([p.reshape(item, shape=(*item.dims[:axis], 1, *item.dims[axis:])) for item in x], axis=axis)
