"""Views, copies, joins and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast
from ge.frontends.torch.registry import Call, translates
from ge.frontends.torch.tensors import is_dense, memory_order
from ge.graph import Dim, dims, dtypes
from ge.graph.index_maps import inverse
from ge.ops.arrays.slicing import Unfold
from ge.ops.core import Tensor, guards
from ge.ops.library.basics import broadcast, flat, moved, moving, permuted, positions, reshaped, swapped
from ge.ops.library.sizes import OPEN_END


@translates("alias alias_copy clone detach detach_copy lift lift_fresh lift_fresh_copy _to_copy _lazy_clone")
@translates("prims.clone prims.view_of prims.convert_element_type")
def same(call: Call, x: Any, *_: Any) -> Tensor:
    return cast(x, call.dtype)


@translates("view.default view_copy.default _unsafe_view _reshape_alias _reshape_copy")
@translates("squeeze squeeze_copy unsqueeze unsqueeze_copy")
@translates("prims.reshape prims.squeeze prims.collapse_view prims.collapse prims.split_dim")
def view(call: Call, x: Tensor, *_: Any) -> Tensor:
    return reshaped(x, call.shape)


@translates("view.dtype view_copy.dtype")
def view_dtype(call: Call, x: Tensor, _: Any) -> Tensor:
    return es.Bitcast(x, type=call.dtype)


@translates("expand expand_copy")
def expand(call: Call, x: Tensor, _: Any, *, implicit: bool) -> Tensor:
    return broadcast(x, call.shape)


@translates("prims.broadcast_in_dim")
def broadcast_in_dim(call: Call, x: Tensor, shape: Sequence[Dim], axes: list[int]) -> Tensor:
    return broadcast(reshaped(x, [x.dims[axes.index(k)] if k in axes else 1 for k in range(len(shape))]), shape)


@translates("permute permute_copy prims.transpose")
def permute(call: Call, x: Tensor, order: Sequence[int]) -> Tensor:
    return permuted(x, guards.normalize_axes(order, x.ndim))


@translates("transpose.int transpose_copy.int t t_copy")
def transpose(call: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    return swapped(x, first, second) if x.ndim else x


@translates("flip prims.rev")
def flip(call: Call, x: Tensor, axes: list[int]) -> Tensor:
    return es.ReverseV2(x, axes) if x.ndim and axes else x


@translates("roll")
def roll(call: Call, x: Tensor, shifts: list[Dim], axes: list[int]) -> Tensor:
    y = as_vector(x) if axes else flat(x)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        if (kept := dims.mod(-shift, y.dims[axis])) != 0:
            y = es.ConcatD([slice_(call, y, axis, kept, None, 1), slice_(call, y, axis, 0, kept, 1)], concat_dim=axis)
    return reshaped(y, x.dims)


@translates("repeat")
def repeat(call: Call, x: Tensor, repeats: list[Dim]) -> Tensor:
    return es.Tile(x, repeats) if repeats else x


@translates("cat.default prims.cat")
def cat(call: Call, pieces: list[Tensor], axis: int) -> Tensor:
    # An empty vector may stand among pieces of any rank.
    kept = [cast(x, call.dtype) for x in pieces if x.ndim == len(call.shape)]
    return es.ConcatD(kept, concat_dim=axis if len(call.shape) > 1 else 0) if len(kept) > 1 else kept[0]


@translates("stack")
def stack(call: Call, pieces: list[Tensor], axis: int) -> Tensor:
    return es.Pack([cast(x, call.dtype) for x in pieces], axis=axis)


@translates("split.Tensor split_with_sizes split_copy split_with_sizes_copy unsafe_split unsafe_split_with_sizes")
def split(call: Call, x: Tensor, _: Any, axis: int) -> list[Tensor]:
    sizes = [call.symbols.size(piece.shape[axis]) for piece in call.node.meta["val"]]
    return es.SplitV(x, sizes, axis, num_split=len(sizes))


@translates("unbind.int unbind_copy.int")
def unbind(call: Call, x: Tensor, axis: int) -> list[Tensor]:
    count = len(call.node.meta["val"])
    return es.Unpack(x, num=count, axis=axis) if count else []


@translates("slice.Tensor slice_copy.Tensor")
def slice_(call: Call, x: Tensor, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> Tensor:
    if start in (0, None) and end in (OPEN_END, None) and step == 1:
        return x
    return es.StridedSliceV2(x, [start or 0], [OPEN_END if end is None else end], [axis], [step])


@translates("select.int select_copy.int")
def select(call: Call, x: Tensor, axis: int, index: Dim) -> Tensor:
    return es.StridedSliceV2(x, [index], [index], [axis], shrink_axis_mask=1)


def _replaced(x: Tensor, update: Tensor, axis: int, span: tuple[Dim, Dim, Dim], shrinks: bool = False) -> Tensor:
    axis = guards.normalize_axis(axis, x.ndim)
    begin, end, strides = [*[0] * axis, span[0]], [*[OPEN_END] * axis, span[1]], [*[1] * axis, span[2]]
    return es.StridedSliceUpdate(
        x, cast(update, x.dtype), begin, end, strides, shrink_axis_mask=1 << axis if shrinks else 0
    )


@translates("slice_scatter")
def slice_scatter(call: Call, x: Tensor, update: Tensor, axis: int, start: Any, end: Any, step: Dim) -> Tensor:
    return _replaced(x, update, axis, (start or 0, OPEN_END if end is None else end, step))


@translates("select_scatter")
def select_scatter(call: Call, x: Tensor, update: Tensor, axis: int, index: Dim) -> Tensor:
    return _replaced(x, update, axis, (index, index, 1), shrinks=True)


def _diagonal_places(x: Tensor, offset: int, first: int, second: int) -> tuple[list[int], Tensor]:
    """An order of axes that begins with the two given, and the (row, column) pairs of a diagonal of those."""
    top, left = max(-offset, 0), max(offset, 0)
    steps = positions(dims.maximum(dims.minimum(x.dims[first] - top, x.dims[second] - left), 0), 0, 2)
    return moving(x.ndim, [first, second], [0, 1]), es.Add(steps, [top, left])


@translates("diagonal.default diagonal_copy")
def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    order, places = _diagonal_places(x, offset, first, second)
    return moved(es.GatherNd(permuted(x, order), places), 0, -1)


@translates("diagonal_scatter")
def diagonal_scatter(call: Call, x: Tensor, update: Tensor, offset: int, first: int, second: int) -> Tensor:
    order, places = _diagonal_places(x, offset, first, second)
    rows = moved(cast(update, x.dtype), -1, 0)
    return permuted(es.TensorScatterUpdate(permuted(x, order), places, rows), inverse(order))


@translates("unfold unfold_copy")
def unfold(call: Call, x: Tensor, axis: int, size: Dim, step: Dim) -> Tensor:
    if not x.ndim:
        return broadcast(x, call.shape)
    return Unfold(x, axis=axis, size=size, step=step)


def _strided(call: Call, x: Tensor, shape: list[Dim], strides: list[Dim], offset: Dim | None) -> tuple[Tensor, Tensor]:
    """`x` with its axes as they lie in memory, and the place there of each element of a view."""
    example = call.example(0)
    if not is_dense(example):
        raise UnsupportedError("it may read memory outside its operand")
    first = 0 if offset is None else offset - call.symbols.size(example.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    for low, high in ((0, first), (last + 1, x.value.type.size)) if 0 not in shape else ():
        if not dims.is_nonnegative(high - low) and (guards.hint(high - low) or 0) < 0:
            raise UnsupportedError("it reads memory outside its operand")
    steps = (es.Mul(positions(shape[k], k, len(shape)), strides[k]) for k in range(len(shape)))
    return permuted(x, memory_order(example)), reduce(es.Add, steps, cast(first, dtypes.I64))


@translates("as_strided as_strided_copy prims.as_strided")
def as_strided(call: Call, x: Tensor, *view: Any) -> Tensor:
    memory, places = _strided(call, x, *view)
    return es.GatherV2(flat(memory), places, 0)


@translates("as_strided_scatter")
def as_strided_scatter(call: Call, x: Tensor, updates: Tensor, *view: Any) -> Tensor:
    memory, places = _strided(call, x, *view)
    updated = es.ScatterElements(flat(memory), flat(places), flat(cast(updates, x.dtype)))
    return permuted(reshaped(updated, memory.dims), inverse(memory_order(call.example(0))))


def _pad(x: Tensor, amounts: Sequence[Dim], mode: str, value: Tensor | None = None) -> Tensor:
    """`x` padded by `amounts`, which are (before, after) pairs from the last axis back."""
    pairs = [list(amounts[k : k + 2]) for k in range(0, len(amounts), 2)]
    return es.PadV3(x, [[0, 0]] * (x.ndim - len(pairs)) + pairs[::-1], value, mode=mode) if pairs else x


@translates("constant_pad_nd")
def constant_pad(call: Call, x: Tensor, amounts: list[Dim], value: Any) -> Tensor:
    return _pad(x, amounts, "constant", cast(value, x.dtype))


def _pad_then_crop(mode: str, call: Call, x: Tensor, amounts: Sequence[Dim]) -> Tensor:
    padded = _pad(x, [dims.maximum(amount, 0) for amount in amounts], mode)
    crops = [dims.minimum(amount, 0) for amount in amounts]
    return _pad(padded, crops, "constant") if any(crop != 0 for crop in crops) else padded


translates("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad_then_crop, "reflect"))
translates("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad_then_crop, "edge"))


@translates("resize")
def resize(call: Call, x: Tensor, shape: list[Dim]) -> Tensor:
    if not call.example(0).is_contiguous() or not call.node.meta["val"].is_contiguous():
        raise UnsupportedError("its tensors are not contiguous")
    return reshaped(_pad(flat(x), [0, dims.product(shape) - x.value.type.size], "constant"), shape)
