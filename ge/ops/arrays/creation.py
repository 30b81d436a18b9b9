"""Ops whose elements follow from their positions: fills, ranges and masks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.graph import Dim, dtypes
from ge.graph.dims import maximum
from ge.graph.dtypes import FLOATS, NUMBERS
from ge.graph.index_maps import AXIS
from ge.ops.arrays.slicing import step_count
from ge.ops.core import Index, Int, Ints, Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.core.operands import static_ints
from ge.ops.core.tensor import ValueNeededError


@op()
def ZerosLike(x: Tensor) -> Tensor:
    """Zeros with the shape and dtype of `x`."""
    return views.filled(x.dims, 0, x.dtype)


@op()
def OnesLike(x: Tensor) -> Tensor:
    """Ones with the shape and dtype of `x`."""
    return views.filled(x.dims, 1, x.dtype)


@op()
def Fill(dims: Ints, value: Tensor) -> Tensor:
    """A tensor of shape `dims` in which every element is `value`."""
    checks.shape("dims", dims)
    return p.broadcast(checks.scalar("value", value), dims)


def _known_float(x: Tensor) -> Any:
    if x.value.known is None:
        raise ValueNeededError(x.value)
    return x.value.known.astype(dtypes.widened(x.dtype)).flat[0]


@op(NUMBERS)
def Range(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """start, start + delta, ... up to but without `limit`. All three are constants or, if integers, symbolic sizes."""
    origin, _, stride = map(checks.scalar, ("start", "limit", "delta"), (start, limit, delta))
    if start.dtype in FLOATS:
        first, last, step = map(_known_float, (start, limit, delta))
        with np.errstate(all="ignore"):
            steps = (last - first) / step
        if not abs(steps) < 2**62:
            raise ArgumentError(f"steps of {step} from {first} never reach {last}", "Give a finite, non-zero delta.")
        count: Dim = max(math.ceil(steps), 0)
    else:
        (first,), (last,), (step,) = (static_ints(x.value) for x in (start, limit, delta))
        count = step_count(first, last, step)
        if start.dtype in (dtypes.I32, dtypes.I64):
            return p.iota(shape=(count,), value=AXIS[0] * step + first, dtype=start.dtype)
    positions = p.iota(shape=(count,), value=AXIS[0], dtype=views.counting_dtype(count))
    offsets = p.mul(p.astype(positions, dtypes.widened(start.dtype)), widen(stride))
    return p.astype(p.add(offsets, widen(origin)), start.dtype)


@op()
def OneHot(x: Index, depth: Int, on_value: Tensor, off_value: Tensor, *, axis: int = -1) -> Tensor:
    """A new `axis` of size `depth` that has `on_value` at position `x`, and `off_value` elsewhere.

    An `x` that is negative, or not below `depth`, selects no position.
    """
    checks.sizes("depth", [depth])
    checks.rank_fits(x.ndim + 1)
    axis = guards.normalize_axis(axis, x.ndim + 1)
    shape = (*x.dims[:axis], depth, *x.dims[axis:])
    counter = views.counting_dtype(depth) if np.can_cast(x.dtype, dtypes.I32) else dtypes.I64
    positions = p.iota(shape=shape, value=AXIS[axis], dtype=counter)
    chosen = p.eq(positions, views.spread(p.astype(x, counter), shape, [axis]))
    return p.select(chosen, checks.scalar("on_value", on_value), checks.scalar("off_value", off_value))


def _above_diagonal(x: Tensor, diagonal: Dim) -> Tensor:
    """How far each position of the last two axes of `x` lies above the given diagonal."""
    checks.rank_at_least("x", x, 2)
    rows, columns = x.dims[-2:]
    if isinstance(diagonal, int):
        diagonal = min(max(diagonal, -(2**62)), 2**62)
    counter = views.counting_dtype(rows + columns + maximum(diagonal, -diagonal))
    return p.iota(shape=x.dims, value=AXIS[x.ndim - 1] - AXIS[x.ndim - 2] - diagonal, dtype=counter)


@op()
def Tril(x: Tensor, *, diagonal: Dim = 0) -> Tensor:
    """`x` with zeros above a diagonal of its last two axes. A positive `diagonal` lies above the main one."""
    return p.select(p.le(_above_diagonal(x, diagonal), 0), x, 0)


@op()
def Triu(x: Tensor, *, diagonal: Dim = 0) -> Tensor:
    """`x` with zeros below a diagonal of its last two axes. A positive `diagonal` lies above the main one."""
    return p.select(p.le(0, _above_diagonal(x, diagonal)), x, 0)
