"""`x[key]` and `x[key] = v`. A key is applied in two steps: its ints and slices, and then its arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import RangeError
from ge.graph import Dim, DType, Expr, dtypes
from ge.graph.dtypes import short_name
from ge.graph.index_maps import MAX_RANK
from ge.ops.arrays.compaction import MaskedSelect
from ge.ops.arrays.elementwise import Minimum, SelectV2
from ge.ops.arrays.indexing import GatherV2, TensorScatterUpdate
from ge.ops.arrays.slicing import DynamicUpdateSlice, Slice, StridedSlice, StridedSliceUpdate, position_from_front
from ge.ops.core import Handle, Scope, Tensor, active, guards
from ge.ops.core.handle import FUNCTIONS
from ge.ops.core.operands import leaves
from ge.ops.core.tensor import is_weak
from ge.ops.library.basics import broadcast, moved, reshaped
from ge.ops.library.indexing import common_shape, from_front, gathered, scattered
from ge.ops.library.keys import ALL, FAR, Basic, Key, nonzero_positions, parse_key
from ge.ops.library.promotion import as_array, convert, own_dtype
from ge.ops.library.python_numbers import require_fit
from ge.ops.library.selections import Selection, is_pending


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
            vector.append(max(-FAR, min(bound, FAR)) if isinstance(bound, int) else bound)
    return vectors, masks


def _is_window(entry: Any, size: Dim) -> bool:
    """Whether a slice of a fixed axis has a symbolic end, and is taken to need no clipping, as it needs none now."""
    if not (isinstance(entry, slice) and isinstance(entry.stop, Expr) and entry.step is None and isinstance(size, int)):
        return False
    bounds = (0, entry.start or 0, entry.stop, size)
    is_decidable = active().root.specialises_sizes and None not in map(guards.hint, bounds)
    return is_decidable and all(guards.decide_at_most(*pair) for pair in itertools.pairwise(bounds))


def _cut_windows(x: Tensor, basic: Basic) -> tuple[Tensor, Basic]:
    """Apply such slices, so that `table[n : n + 1]` is known to have one row. Also gives what is left to apply."""
    starts: list[Dim] = [0] * x.ndim
    sizes, rest = list(x.dims), list(basic)
    for axis, place in enumerate(place for place, entry in enumerate(basic) if entry is not None):
        entry: Any = basic[place]
        if _is_window(entry, x.dims[axis]):
            starts[axis], rest[place] = entry.start or 0, ALL
            sizes[axis] = entry.stop - starts[axis]
    return (x if tuple(rest) == basic else Slice(x, starts, sizes)), tuple(rest)


def _read_basic(x: Tensor, basic: Basic) -> Tensor:
    if all(entry == ALL for entry in basic):
        return x
    x, basic = _cut_windows(x, basic)
    vectors, masks = _strided(basic)
    return StridedSlice(x, *vectors, **masks)


def _write_basic(x: Tensor, basic: Basic, contents: Tensor) -> Tensor:
    if all(entry is None or entry == ALL for entry in basic):
        return reshaped(contents, x.dims)
    vectors, masks = _strided(basic)
    return StridedSliceUpdate(x, contents, *vectors, **masks)


def _read(x: Tensor, key: Key) -> Tensor:
    if (mask := key.lone_mask) is not None and mask.value.known is None:
        return MaskedSelect(x, mask, count=nonzero_positions(mask).dims[0])
    x, rows = _read_basic(x, key.basic), key.rows()
    if sum(row.ndim > 0 for row in rows.values()) > 1:
        return gathered(x, rows, key.position)
    rank, start = len(common_shape(rows)), 0
    for axis, row in reversed(rows.items()):
        x = GatherV2(x, row, axis, negative_index_support=True)
        start = axis if row.ndim else start - 1
    return moved(x, range(start, start + rank), range(key.position, key.position + rank)) if rank else x


def _check_numbers(update: Any, dtype: DType, checks_scalars: bool) -> None:
    """Refuse a number that the integer `dtype` cannot hold. NumPy does so too, but casts an array as it is."""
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
    """Write one value, or one row, wherever a lone mask holds, without listing positions. None for any other write."""
    (axis, mask), *others = key.arrays.items()
    trailing = part.ndim - axis - mask.ndim
    if others or mask.dtype != dtypes.BOOL:
        return None
    if update.value.type.size == 1:
        update = reshaped(update, ())
    elif update.ndim > trailing:
        return None
    else:
        update = broadcast(update, part.dims[-trailing:])
    return SelectV2(reshaped(mask, (*mask.dims, *[1] * trailing)), update, part)


def _scatter(part: Tensor, key: Key, update: Tensor, combine: Callable[..., Tensor]) -> Tensor:
    rows = key.rows()
    rest = [size for axis, size in enumerate(part.dims) if axis not in rows]
    shape = (*rest[: key.position], *common_shape(rows), *rest[key.position :])
    return scattered(part, rows, key.position, broadcast(fit(update, part.dtype, len(shape)), shape), combine)


def _write_window(x: Tensor, key: Key, update: Any) -> Tensor:
    """A write at traced scalars, as one op on `x` itself, which can then be updated in place."""
    starts: list[Any] = []
    window: list[Dim] = []
    kept: list[Dim] = []
    axes = itertools.count()
    for entry, size in zip(key.basic, x.dims, strict=True):
        start = key.arrays.get(next(axes)) if entry == ALL else entry
        window.append(size if start is None else 1)
        if start is None:
            kept.append(size)
        elif isinstance(start, Tensor):
            start = convert(Minimum(start, FAR) if start.dtype == dtypes.U64 else start, dtypes.I64)
            start = from_front(start, size)
        elif isinstance(start, int | Expr):
            start = position_from_front(start, size)
        starts.append(convert(0 if start is None else start, dtypes.I64))
    return DynamicUpdateSlice(x, reshaped(broadcast(fit(update, x.dtype, len(kept)), kept), window), starts)


def _write(x: Tensor, key: Key, update: Any, combine: Callable[..., Tensor] | None = None) -> Tensor:
    is_window = all(isinstance(entry, int | Expr) or entry == ALL for entry in key.basic)
    if is_window and key.arrays and not combine and not any(array.ndim for array in key.arrays.values()):
        return _write_window(x, key, update)
    part = _read_basic(x, key.basic)
    if not key.arrays:
        return _write_basic(x, key.basic, broadcast(fit(update, x.dtype, part.ndim), part.dims))
    update = fit(update, x.dtype, checks_scalars=key.is_view)
    contents = None if combine else _write_mask(part, key, update)
    if contents is None:
        contents = _scatter(part, key, update, combine or TensorScatterUpdate)
    return _write_basic(x, key.basic, contents)


def _may_put_off(root: Scope) -> bool:
    """Whether to compute on what a mask leaves out too. A derivative would keep the NaNs of that."""
    return root.traces_numpy and set(root.transformations) <= {"vmap"}


def getitem(x: Tensor, index: Any) -> Tensor:
    key = parse_key(x, index)
    if (mask := key.lone_mask) is not None and mask.value.known is None and _may_put_off(active().root):
        return Selection(x.detached(), mask, lambda whole: _read(whole, key))
    rank = sum(not isinstance(entry, int | Expr) for entry in key.basic) - len(key.arrays)
    if not key.is_view or not (rank or key.has_ellipsis):
        result = _read(as_array(x), key).detached()
        result.is_0d_array = key.has_ellipsis
        return result
    return x.viewed(lambda base: _read(base, key), lambda base, new: _write(base, key, new), key=_identity(key))


def _identity(key: Key) -> Any:
    return key.basic, [(axis, array.value) for axis, array in key.arrays.items()]


def setitem(x: Tensor, index: Any, update: Any) -> None:
    if (x.read_only or "").startswith("NumPy"):
        x.require_writable()  # NumPy says so before it looks at the index
    key = parse_key(x, index)
    view = update.view_of if isinstance(update, Tensor) else None
    if view and view.base is x and view.key == _identity(key) and x.read_only is None:
        return  # the second half of `x[i] += y`, whose first half has written through
    mask = key.lone_mask
    if mask is not None and is_pending(update) and update.whole.dims == x.dims and update.has_mask(mask):
        spread = reshaped(mask, (*mask.dims, *[1] * (x.ndim - mask.ndim)))
        x.update(SelectV2(spread, convert(update.whole, x.dtype), x))
    else:
        x.update(_write(x, key, update))


def combine_at(x: Tensor, index: Any, ufunc: np.ufunc, operand: Tensor, scatter: Callable[..., Tensor]) -> None:
    """`ufunc.at`, given the op that applies `ufunc` once for each time that a position is named."""
    key = parse_key(x, index)
    x.update(_write(x, key, operand, scatter) if key.arrays else _write(x, key, ufunc(_read(x, key), operand)))


FUNCTIONS[operator.getitem] = getitem
FUNCTIONS[operator.setitem] = setitem
