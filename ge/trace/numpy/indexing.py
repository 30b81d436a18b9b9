"""`x[key]` and `x[key] = v`. A key is applied in two steps: its ints and slices, and then its arrays."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ge.errors import ArgumentError, BoundsError, DTypeError, RangeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType, short_name
from ge.graph.index_maps import MAX_RANK, inverse
from ge.graph.ir import Value
from ge.ops.core import guards
from ge.ops.core.handle import FUNCTIONS, Handle
from ge.ops.core.operands import leaves
from ge.ops.core.scope import Scope, active
from ge.ops.core.tensor import Size, Tensor, is_weak
from ge.ops.library.promotion import as_array, convert, own_dtype, stretch
from ge.ops.library.python_numbers import require_fit
from ge.trace.numpy.basics import flat, moving, permuted, read_dim, read_indices, reshaped, with_rank
from ge.trace.numpy.dispatch import implements

Basic: TypeAlias = "tuple[Dim | slice | None, ...]"  # an entry for every axis, and None for each new one

_ALL = slice(None)
_FAR = 2**62  # Python allows any int as a bound, but an op takes int64
# Reading twice through one mask gives one size, which the results then provably share.
_found: weakref.WeakKeyDictionary[Scope, dict[Value, Value]] = weakref.WeakKeyDictionary()


@implements(np.argwhere)
def argwhere(a: Any) -> Tensor:
    x, scope = as_array(a), active()
    if not x.ndim:
        return argwhere(flat(x))[:, :0]
    known, found = x.value.known, _found.setdefault(scope, {})
    if known is not None and known.dtype != object:
        return as_array(np.argwhere(known))
    if x.value not in found:
        found[x.value] = es.NonZero(x).value
    return Tensor(scope, found[x.value])


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Tensor, ...]:
    x = with_rank(a, 1, "np.nonzero")
    rows = argwhere(x)
    return tuple(rows[:, axis] for axis in range(x.ndim))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Tensor:
    return nonzero(flat(as_array(a)))[0]


@dataclass
class Key:
    basic: Basic
    arrays: dict[int, Tensor]  # index arrays and masks, by the first axis that they take of the basic step's result
    position: int  # where the arrays' axes go in the result
    is_view: bool
    has_ellipsis: bool

    def rows(self) -> dict[int, Tensor]:
        """One integer array for each axis that an array takes."""
        rows: dict[int, Tensor] = {}
        for axis, array in self.arrays.items():
            rows.update(enumerate(nonzero(array) if array.dtype == dtypes.BOOL else [array], axis))
        return rows


def _read_entry(entry: Any) -> Any:
    if entry is None or entry is ...:
        return entry
    if isinstance(entry, slice):
        start, stop, step = (x if x is None else read_dim(x) for x in (entry.start, entry.stop, entry.step))
        if step == 0:
            raise ArgumentError("a slice's step cannot be zero", "Give another step.")
        step = None if step == 1 else step
        return slice(None if start == 0 and step is None else start, stop, step)
    if isinstance(entry, int | np.integer | Size | Expr) and not isinstance(entry, bool):
        return read_dim(entry)
    try:
        return read_indices(entry).detached()
    except DTypeError as error:
        raise BoundsError(f"{entry!r} is not an index", "Use integers, slices, or integer or bool arrays.") from error


def _width(entry: Any) -> int:
    """How many axes it takes."""
    if isinstance(entry, Tensor) and entry.dtype == dtypes.BOOL:
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def _parse(x: Tensor, key: Any) -> Key:
    given = key if isinstance(key, tuple) else (key,)
    entries = [_read_entry(entry) for entry in given]
    spare, ellipses = x.ndim - sum(map(_width, entries)), sum(entry is ... for entry in entries)
    if spare < 0 or ellipses > 1:
        raise BoundsError(f"too many indices for {x.value.type}", "Give at most one for each axis, and one `...`.")
    basic: list[Any] = []
    arrays: dict[int, Tensor] = {}
    for entry in entries if ellipses else [*entries, ...]:
        sizes = x.dims[sum(item is not None for item in basic) :]
        if not isinstance(entry, Tensor):
            basic += [_ALL] * spare if entry is ... else [entry]
            continue
        if entry.dtype == dtypes.BOOL:
            for size, wanted in zip(entry.dims, sizes, strict=False):
                if isinstance(size - wanted, int) and size != wanted:
                    raise BoundsError(f"the mask {entry.value.type} does not fit {x.value.type}", "Match the sizes.")
                guards.require_equal(size, wanted, f"the mask {entry.value.type} does not fit {x.value.type}")
        axis = sum(not isinstance(item, int | Expr) for item in basic)
        arrays[axis] = entry if _width(entry) else flat(entry)
        basic += [_ALL] * _width(entry) or [None]
    # Beside an array, an int counts as one. If they are not all adjacent, their axes go first.
    places = [place for place, entry in enumerate(entries) if isinstance(entry, Tensor | int | Expr)]
    position = min(arrays) if arrays and places[-1] - places[0] == len(places) - 1 else 0
    copies = any(
        isinstance(entry, Tensor) and (entry.dtype == dtypes.BOOL or not isinstance(raw, Tensor) or raw.is_array)
        for raw, entry in zip(given, entries, strict=True)
    )
    return Key(tuple(basic), arrays, position, not copies, bool(ellipses))


def _strided(basic: Basic) -> tuple[list[list[Dim]], dict[str, int]]:
    """The inputs and attributes of StridedSlice."""
    vectors: list[list[Dim]] = [[], [], []]
    masks = dict.fromkeys(["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask"], 0)
    for place, entry in enumerate(basic):
        if isinstance(entry, slice):
            bounds = (entry.start or 0, entry.stop or 0, entry.step or 1)
            masks["begin_mask"] |= (entry.start is None) << place
            masks["end_mask"] |= (entry.stop is None) << place
        else:
            bounds = (0, 0, 1) if entry is None else (entry, entry + 1, 1)
            masks["new_axis_mask" if entry is None else "shrink_axis_mask"] |= 1 << place
        for vector, bound in zip(vectors, bounds, strict=True):
            vector.append(max(-_FAR, min(bound, _FAR)) if isinstance(bound, int) else bound)
    return vectors, masks


def _read_basic(x: Tensor, basic: Basic) -> Tensor:
    if all(entry == _ALL for entry in basic):
        return x
    vectors, masks = _strided(basic)
    return es.StridedSlice(x, *vectors, **masks)


def _write_basic(x: Tensor, basic: Basic, contents: Tensor) -> Tensor:
    if all(entry is None or entry == _ALL for entry in basic):
        return reshaped(contents, x.dims)
    vectors, masks = _strided(basic)
    return es.StridedSliceUpdate(x, contents, *vectors, **masks)


def _common_shape(rows: dict[int, Tensor]) -> Shape:
    try:
        return guards.broadcast_shapes(*(row.dims for row in rows.values()))
    except ShapeError as error:
        raise BoundsError(f"the index arrays' {error.cause}", error.remedy) from None


def _coordinates(rows: dict[int, Tensor]) -> Tensor:
    shape = _common_shape(rows)
    return es.Pack([stretch(convert(row, dtypes.I64), shape) for row in rows.values()], axis=len(shape), N=len(rows))


def _read(x: Tensor, key: Key) -> Tensor:
    x, rows = _read_basic(x, key.basic), key.rows()
    rank, start = len(_common_shape(rows)), 0
    if sum(row.ndim > 0 for row in rows.values()) > 1:
        front = permuted(x, moving(x.ndim, rows, range(len(rows))))
        x = es.GatherNd(front, _coordinates(rows), negative_index_support=True)
    else:
        for axis, row in reversed(rows.items()):
            x = es.GatherV2(x, row, axis, negative_index_support=True)
            start = axis if row.ndim else start - 1
    return permuted(x, moving(x.ndim, range(start, start + rank), range(key.position, key.position + rank)))


def _check_numbers(update: Any, dtype: DType, checks_scalars: bool) -> None:
    """NumPy casts an array as it is, but refuses to store a number that an integer `dtype` cannot hold."""
    low, high = dtypes.limits(dtype)
    is_list = isinstance(update, list | tuple)
    for leaf in leaves(update):
        is_scalar = isinstance(leaf, np.generic) or (isinstance(leaf, Handle) and not leaf.is_array)
        if not is_weak(leaf) and not (is_scalar and (checks_scalars or is_list) and dtype in dtypes.SIGNED):
            continue
        if isinstance(leaf, Handle | Expr):
            if is_list or not is_weak(leaf) or own_dtype(leaf) in dtypes.FLOATS:  # `convert` checks a lone int
                require_fit(as_array(leaf), dtype)
        elif not low - 1 < (leaf.item() if isinstance(leaf, np.generic) else leaf) < high + 1:
            raise RangeError(f"{leaf} does not fit {short_name(dtype)}", "Use a wider dtype.")


def fit(update: Any, dtype: DType, rank: int = MAX_RANK, checks_scalars: bool = True) -> Tensor:
    """The right side of an assignment, cast, and without leading axes of size 1 beyond `rank`."""
    if dtype in dtypes.INTEGERS:
        _check_numbers(update, dtype, checks_scalars)
    tensor = convert(update, dtype)
    for size in tensor.dims[: max(tensor.ndim - rank, 0)]:
        guards.require_equal(size, 1, f"{tensor.value.type} cannot be assigned to a place of rank {rank}")
    return reshaped(tensor, tensor.dims[max(tensor.ndim - rank, 0) :])


def _write_mask(part: Tensor, key: Key, update: Tensor) -> Tensor | None:
    """Through a lone mask, an update that is the same for every position needs no list of positions."""
    (axis, mask), *others = key.arrays.items()
    trailing = part.ndim - axis - mask.ndim
    if others or mask.dtype != dtypes.BOOL:
        return None
    if update.value.type.size == 1:
        update = reshaped(update, ())
    elif update.ndim > trailing:
        return None
    else:
        update = stretch(update, part.dims[-trailing:])
    return es.SelectV2(reshaped(mask, (*mask.dims, *[1] * trailing)), update, part)


def _scatter(part: Tensor, key: Key, update: Tensor, combine: Callable[..., Tensor]) -> Tensor:
    rows = key.rows()
    order, picked = moving(part.ndim, rows, range(len(rows))), _common_shape(rows)
    front = permuted(part, order)
    rest, position = front.dims[len(rows) :], key.position
    shape = (*rest[:position], *picked, *rest[position:])
    update = stretch(fit(update, part.dtype, len(shape)), shape)
    update = permuted(update, moving(len(shape), range(position, position + len(picked)), range(len(picked))))
    return permuted(combine(front, _coordinates(rows), update), inverse(order))


def _write_window(x: Tensor, key: Key, update: Any) -> Tensor:
    """A write at traced scalars, as one op on `x` itself, which can then be updated in place."""
    starts: list[Any] = []
    window: list[Dim] = []
    kept: list[Dim] = []
    axes = itertools.count()
    for entry, size in zip(key.basic, x.dims, strict=True):
        start = key.arrays.get(next(axes)) if entry == _ALL else entry
        window.append(size if start is None else 1)
        kept += [size] * (start is None)
        if isinstance(start, Tensor):
            start = convert(es.Minimum(start, _FAR) if start.dtype == dtypes.U64 else start, dtypes.I64)
            start = es.SelectV2(start < 0, start + size, start)
        elif isinstance(start, int | Expr) and not guards.decide_at_most(0, start):
            start += size
        starts.append(convert(0 if start is None else start, dtypes.I64))
    return es.DynamicUpdateSlice(x, reshaped(stretch(fit(update, x.dtype, len(kept)), kept), window), starts)


def _write(x: Tensor, key: Key, update: Any, combine: Callable[..., Tensor] | None = None) -> Tensor:
    is_window = all(isinstance(entry, int | Expr) or entry == _ALL for entry in key.basic)
    if is_window and key.arrays and not combine and not any(array.ndim for array in key.arrays.values()):
        return _write_window(x, key, update)
    part = _read_basic(x, key.basic)
    if not key.arrays:
        return _write_basic(x, key.basic, stretch(fit(update, x.dtype, part.ndim), part.dims))
    update = fit(update, x.dtype, checks_scalars=key.is_view)
    contents = None if combine else _write_mask(part, key, update)
    if contents is None:
        contents = _scatter(part, key, update, combine or es.TensorScatterUpdate)
    return _write_basic(x, key.basic, contents)


def getitem(x: Tensor, index: Any) -> Tensor:
    key = _parse(x, index)
    rank = sum(not isinstance(entry, int | Expr) for entry in key.basic) - len(key.arrays)
    if not key.is_view or not (rank or key.has_ellipsis):
        result = _read(as_array(x), key).detached()
        result.is_0d_array = key.has_ellipsis
        return result
    return x.viewed(lambda base: _read(base, key), lambda base, new: _write(base, key, new), key=_identity(key))


def _identity(key: Key) -> Any:
    return key.basic, [(axis, array.value) for axis, array in key.arrays.items()]


def setitem(x: Tensor, index: Any, update: Any) -> None:
    key = _parse(x, index)
    view = update.view_of if isinstance(update, Tensor) else None
    if view and view.base is x and view.key == _identity(key) and x.read_only is None:
        return  # the second half of `x[i] += y`, whose first half has written through
    x.update(_write(x, key, update))


def combine_at(x: Tensor, index: Any, ufunc: np.ufunc, operand: Tensor, scatter: Callable[..., Tensor]) -> None:
    """`ufunc.at`, given the op that applies `ufunc` once for each time that a position is named."""
    key = _parse(x, index)
    x.update(_write(x, key, operand, scatter) if key.arrays else _write(x, key, ufunc(_read(x, key), operand)))


FUNCTIONS[operator.getitem] = getitem
FUNCTIONS[operator.setitem] = setitem
