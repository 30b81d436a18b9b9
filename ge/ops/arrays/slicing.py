"""Reading and replacing slices, at fixed or at traced positions."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ge.errors import ArgumentError, BoundsError, ShapeError
from ge.graph import Dim, Shape, dims, index_maps
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.arrays.indexing import as_int64, components
from ge.ops.core import Index, Int, Ints, Tensor, checks, guards, op, views
from ge.ops.core import primitives as p

_BEYOND = 2**62  # no size comes near this, so such a bound means "to the end"


class _Span(NamedTuple):
    """Python's `slice`, of dims."""

    start: Dim | None = None
    stop: Dim | None = None
    step: Dim = 1


class _Marker(enum.Enum):
    ELLIPSIS = enum.auto()
    NEW_AXIS = enum.auto()


_Entry: TypeAlias = "_Span | _Marker | Dim"  # one item of a NumPy index


def ascends(step: Dim) -> bool:
    """Whether `step`, which must not be zero, is positive."""
    upward = dims.is_nonnegative(step) or (not dims.is_nonnegative(-step) and guards.decide_at_most(0, step))
    guards.require_at_most(1, step if upward else -step, "a step is zero", "Give a positive or a negative one.")
    return upward


def step_count(start: Dim, stop: Dim, step: Dim) -> Dim:
    """len(range(start, stop, step))."""
    distance, stride = (stop - start, step) if ascends(step) else (start - stop, -step)
    distance = dims.maximum(distance, 0)
    return dims.minimum(distance, 1) if dims.is_nonnegative(stride - _BEYOND) else dims.ceildiv(distance, stride)


def position_from_front(bound: Dim, size: Dim) -> Dim:
    """`bound`, which counts from the end if it is negative, counted from the front. It is not clamped."""
    if isinstance(bound, int) and abs(bound) >= _BEYOND:
        return size if bound > 0 else -1
    if dims.is_nonnegative(bound) or dims.is_nonnegative(-1 - bound) or guards.hint(bound) is not None:
        return bound if guards.decide_at_most(0, bound) else bound + size
    if guards.holds_throughout(bound):
        return bound
    return bound + size * dims.minimum(dims.maximum(-bound, 0), 1)


def _is_capped(size: Dim) -> bool:
    """Whether `size` has the form that a slice of limited length gives."""
    if len(found := dims.extremes(size)) != 1:
        return False
    ((call, coefficient),) = found
    return (call.operator == "min") == (coefficient > 0) or _is_capped(call.left) or _is_capped(call.right)


def _resolve(span: _Span, size: Dim) -> tuple[Dim, Dim]:
    """The first position and the length. For simplicity, a bound that can only empty the slice is not clamped."""
    if ascends(span.step):
        unclamped = 0 if span.start is None else position_from_front(span.start, size)
        start = dims.maximum(unclamped, 0)
        stop = size if span.stop is None else dims.minimum(position_from_front(span.stop, size), size)
        if start != unclamped and isinstance(stop - unclamped, int) and _is_capped(size):
            # `stop - start` holds the size twice, so its text would double at each step of a sliding window. Elsewhere
            # that form is the better one, since it shows that x[:-k] and x[-k:] add up to x.
            length = step_count(0, dims.minimum(stop - unclamped, stop), span.step)
            return 0 if length == 0 else start, length
    else:
        start = size - 1 if span.start is None else dims.minimum(position_from_front(span.start, size), size - 1)
        stop = -1 if span.stop is None else dims.maximum(position_from_front(span.stop, size), -1)
    length = step_count(start, stop, span.step)
    return 0 if length == 0 else start, length


def _entries(begin: Ints, end: Ints, strides: Ints, masks: Sequence[int]) -> list[_Entry]:
    checks.length_is("end", end, len(begin))
    checks.length_is("strides", strides, len(begin))
    checks.sizes("the list of masks", masks)
    entries: list[_Entry] = []
    for bit, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        open_start, open_stop, ellipsis, new_axis, shrink = (mask >> bit & 1 for mask in masks)
        if ellipsis or new_axis:
            entries.append(_Marker.ELLIPSIS if ellipsis else _Marker.NEW_AXIS)
        else:
            entries.append(start if shrink else _Span(None if open_start else start, None if open_stop else stop, step))
    return entries


def _selection(x: Tensor, entries: list[_Entry]) -> tuple[Shape, Shape]:
    """The shape and the index map of x[entries]."""
    spare = x.ndim - sum(not isinstance(entry, _Marker) for entry in entries)
    if spare < 0:
        raise BoundsError(f"{x.ndim - spare} axes are indexed, but there are {x.ndim}", "Give fewer entries.")
    if entries.count(_Marker.ELLIPSIS) > 1:
        raise ArgumentError("there is more than one ellipsis", "Set at most one bit of ellipsis_mask.")
    checks.rank_fits(x.ndim + entries.count(_Marker.NEW_AXIS))
    gap = entries.index(_Marker.ELLIPSIS) if _Marker.ELLIPSIS in entries else len(entries)
    shape: list[Dim] = []
    index: list[Dim] = []
    for entry in [*entries[:gap], *[_Span()] * spare, *entries[gap + 1 :]]:
        if isinstance(entry, _Marker):
            shape.append(1)
            continue
        size = x.dims[len(index)]
        if isinstance(entry, _Span):
            start, length = _resolve(entry, size)
            step = entry.step if isinstance(entry.step, dims.Expr) or abs(entry.step) < _BEYOND else 1
            index.append(AXIS[len(shape)] * step + start)
            shape.append(length)
        else:
            cause = f"index {entry} is out of range for axis {len(index)} of size {size}"
            guards.require_at_most(-size, entry, cause, "Keep it within the axis.", BoundsError)
            guards.require_at_most(entry, size - 1, cause, "Keep it within the axis.", BoundsError)
            index.append(position_from_front(entry, size))
    return tuple(shape), tuple(index)


@op()
def Slice(x: Tensor, offsets: Ints, size: Ints) -> Tensor:
    """The block of `x` that starts at `offsets` and has the sizes `size`, in which -1 means to the end."""
    checks.length_is("offsets", offsets, x.ndim)
    checks.length_is("size", size, x.ndim)
    shape = [whole - start if part == -1 else part for whole, start, part in zip(x.dims, offsets, size, strict=True)]
    cause = f"a block of {list(size)} at {list(offsets)} does not lie within x"
    for whole, start, part in zip(x.dims, offsets, shape, strict=True):
        for low, high in ((0, start), (0, part), (start + part, whole)):
            guards.require_at_most(low, high, cause, "Move or shrink it; StridedSlice clamps instead.", BoundsError)
    return p.remap(x, shape, [AXIS[axis] + start for axis, start in enumerate(offsets)])


@op()
def StridedSlice(
    x: Tensor,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """x[begin[0]:end[0]:strides[0], ...], with Python's rules for negative and out-of-range bounds.

    Bit k of a mask changes entry k: `begin_mask` and `end_mask` leave that bound open, `ellipsis_mask` makes the
    entry `...`, `new_axis_mask` makes it `None`, and `shrink_axis_mask` makes it the single index begin[k].
    """
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return p.remap(x, *_selection(x, _entries(begin, end, strides, masks)))


@op()
def StridedSliceV2(
    x: Tensor,
    begin: Ints,
    end: Ints,
    axes: Ints | None = None,
    strides: Ints | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """StridedSlice in which entry k applies to axis axes[k], and the strides are 1 by default."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    entries = _entries(begin, end, (1,) * len(begin) if strides is None else strides, masks)
    if axes is not None:
        checks.length_is("axes", axes, len(begin))
        if ellipsis_mask or new_axis_mask:
            raise ArgumentError("ellipsis_mask and new_axis_mask cannot be combined with axes", "Leave axes out.")
        by_axis = dict(zip(guards.normalize_axes(axes, x.ndim), entries, strict=True))
        entries = [by_axis.get(axis, _Span()) for axis in range(x.ndim)]
    return p.remap(x, *_selection(x, entries))


@op()
def StridedSliceUpdate(
    x: Tensor,
    update: Tensor,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """`x` with the slice that StridedSlice would take replaced by `update`, which broadcasts to it."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    shape, index = _selection(x, _entries(begin, end, strides, masks))
    update, index = p.broadcast(update, shape), index_maps.simplify(index, shape)
    if not x.ndim or (shape == x.dims and index == index_maps.identity(shape)):
        return views.reshaped(update, x.dims)
    return p.scatter(x, update, [], index=index, combine=None)


def _window(x: Tensor, start: Tensor, shape: Shape) -> tuple[list[Tensor], Shape]:
    """The checked scalar offsets and the index map of a window of `shape`."""
    if start.ndim > 1:
        raise ShapeError(f"start has rank {start.ndim}", "Pass a scalar or a vector.")
    for axis, (part, whole) in enumerate(zip(shape, x.dims, strict=True)):
        cause = f"a window of size {part} does not fit axis {axis} of size {whole}"
        guards.require_at_most(part, whole, cause, "Use a smaller window.", BoundsError)
    offsets = [
        p.check(
            as_int64(offset),
            low=0,
            high=x.dims[axis] - shape[axis],
            message=f"a window that starts at {{value}} does not lie within axis {axis}",
            error=BoundsError,
        )
        for axis, offset in enumerate(components("start", start if start.ndim else views.insert_axes(start, [0]), x))
    ]
    inside = index_maps.identity(shape)
    return offsets, tuple(at + LOOKUP[axis] if axis < len(offsets) else at for axis, at in enumerate(inside))


@op()
def DynamicSlice(x: Tensor, start: Index, sizes: Ints) -> Tensor:
    """The window of `x` that has `sizes` and begins at `start`, which may be traced.

    `start` is a vector for the leading axes, or a scalar for axis 0. Axes beyond `start` begin at 0, and axes beyond
    `sizes` are whole. A window that does not lie within `x` is an error.
    """
    shape = sizes + x.dims[len(sizes) :]
    checks.length_is("sizes", shape, x.ndim)
    checks.sizes("sizes", sizes)
    offsets, index = _window(x, start, shape)
    return p.gather(x, offsets, shape=shape, index=index)


@op()
def DynamicUpdateSlice(x: Tensor, update: Tensor, start: Index) -> Tensor:
    """`x` with `update` written at `start`, which is as for DynamicSlice. A donated `x` is updated in place."""
    checks.rank_at_least("x", x, 1)
    checks.rank_is("update", update, x.ndim)
    offsets, index = _window(x, start, update.dims)
    return p.scatter(x, update, offsets, index=index, combine=None)


@op()
def Unfold(x: Tensor, *, axis: int, size: Dim, step: Dim = 1) -> Tensor:
    """The windows of `size` elements that start every `step` along `axis`. A new last axis runs through a window."""
    axis = guards.normalize_axis(axis, x.ndim)
    guards.require_at_most(0, size, f"a window cannot have the size {size}")
    guards.require_at_most(1, step, f"the step cannot be {step}", "Give 1 or more.")
    guards.require_at_most(size, x.dims[axis], f"a window of {size} is longer than axis {axis}", "Shorten it.")
    shape = (*p.replaced(x.dims, axis, (x.dims[axis] - size) // step + 1), size)
    return p.remap(x, shape, p.replaced(AXIS[: x.ndim], axis, AXIS[axis] * step + AXIS[x.ndim]))


@op()
def AsStrided(x: Tensor, size: Ints, stride: Ints, storage_offset: Int) -> Tensor:
    """The view of the flattened `x` that has this shape, these strides and this first element, all in elements."""
    checks.shape("size", size)
    checks.length_is("stride", stride, len(size))
    reaches = [dims.maximum(count - 1, 0) * step for count, step in zip(size, stride, strict=True)]
    first = storage_offset + sum(dims.minimum(reach, 0) for reach in reaches)
    last = storage_offset + sum(dims.maximum(reach, 0) for reach in reaches)
    for low, high in ((0, first), (last + 1, x.value.type.size)) if 0 not in size else ():
        guards.require_at_most(low, high, "the view reaches beyond x", "Keep it within the elements of x.")
    index = storage_offset + sum(axis * step for axis, step in zip(AXIS, stride, strict=False))
    return p.remap(p.reshape(x, shape=(x.value.type.size,)), size, [index])
