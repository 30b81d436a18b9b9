"""The order in memory that NumPy would give a result.

A graph's tensors have none. It decides how a result is stored for the caller, which is also how it is best computed.
NumPy's own rules are many, so they are not repeated here: the function is tried on tiny arrays of the same orders.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ge.graph import Array, DType, dims, dtypes
from ge.graph.index_maps import inverse
from ge.ops.core import Size, Tensor, guards, suspended
from ge.ops.core.operands import leaves
from ge.ops.library.selections import is_pending

_DEEPEST_VIEW = 16  # views of views that are followed, since a loop may make any number


def order_of(array: Array) -> tuple[int, ...]:
    """The axes from the widest stride to the narrowest. One that has no stride of its own stays where it is."""
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(array.ndim))


def repeated_axes(array: Array) -> tuple[int, ...]:
    return tuple(axis for axis, step in enumerate(array.strides) if not step and array.shape[axis] > 1 and array.size)


def laid_out(shape: Sequence[int], dtype: DType, order: Sequence[int] | None) -> Array:
    """Ones, with their axes in `order`."""
    order = order or range(len(shape))
    return np.ones([shape[axis] for axis in order], dtype).transpose(inverse(order))


def _directions(x: Tensor, depth: int = 0) -> list[int] | None:
    """1 or -1 for each axis longer than 1, from the widest stride on. None if NumPy's array is likely to have gaps."""
    forward, view = [1] * sum(size != 1 for size in x.dims), x.view_of
    if (x.has_gaps or depth == _DEEPEST_VIEW) and not x.is_packed:
        return None
    if x.is_packed or view is None or view.read is None:  # an uncertain view of an array with gaps is mostly a copy
        return forward
    base, inherited = view.base, _directions(view.base, depth + 1)
    if inherited is None:
        return None
    if view.key is not None:
        return _sliced_directions(x, base, view.key, inherited)
    if dims.product(x.dims) * x.dtype.itemsize != dims.product(base.dims) * base.dtype.itemsize:  # a part or a diagonal
        return None
    return inherited if len(inherited) == len(forward) else None if -1 in inherited else forward


def _sliced_directions(x: Tensor, base: Tensor, key: Any, inherited: Sequence[int]) -> list[int] | None:
    """A slice has no gaps if it skips nothing, and is whole along all its axes but the widest."""
    entries, picks = key[0], dict(key[1])  # a traced integer picks from the axes that the entries leave
    lengths, positions, cuts = iter(x.dims), itertools.count(), []
    for entry in entries:
        is_kept = (entry is None or isinstance(entry, slice)) and next(positions) not in picks
        length = next(lengths, 1) if is_kept else 1
        cuts += [] if entry is None else [(length, getattr(entry, "step", None) or 1)]
    long = [axis for axis in base.order or range(base.ndim) if base.dims[axis] != 1]
    if (len(cuts), len(inherited)) != (base.ndim, len(long)):  # a shape has been assigned since
        return None
    found: list[int] = []
    for axis, direction in zip(long, inherited, strict=True):
        length, step = cuts[axis]
        if (found and length != base.dims[axis]) or (length != 1 and step not in (1, -1)):
            return None
        found += [direction * step] * (length != 1)
    return found


def _tiny(x: Any, as_real: bool = False) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_tiny(item, as_real) for item in x)
    if not isinstance(x, Tensor | np.ndarray):
        return guards.hint(x.dim) or 2 if isinstance(x, Size) else x
    if isinstance(x, Tensor) and not x.is_array:
        return x.ref.value if hasattr(x, "ref") else 1
    order, repeated = (x.order, x.repeated) if isinstance(x, Tensor) else (order_of(x), repeated_axes(x))
    dtype = dtypes.F64 if as_real and x.dtype in dtypes.COMPLEX else x.dtype
    shape = [1 if guards.hint(size) == 1 else 2 for size in (x.dims if isinstance(x, Tensor) else x.shape)]
    stored = laid_out([1 if axis in repeated else size for axis, size in enumerate(shape)], dtype, order)
    if isinstance(x, Tensor) and -1 in (_directions(x) or [-1]):
        stored = np.flip(stored)  # some functions keep Fortran's order only in an array without gaps
    return np.broadcast_to(stored, shape) if repeated else stored


def _tiny_index(entry: Any) -> Any:
    if isinstance(entry, slice):
        return slice(None)
    is_integer = isinstance(entry, int | np.integer | Size) or (isinstance(entry, Tensor) and not entry.is_array)
    picks = 0 if is_integer else _tiny(np.asarray(entry) if isinstance(entry, list | range) else entry)
    return picks * 0 if isinstance(picks, np.ndarray) and picks.dtype != bool else picks


def _has_order(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim > 1 and not x.flags.c_contiguous
    return bool(x.order or x.repeated) if isinstance(x, Tensor) else isinstance(x, str) and x == "F"


def note_order(results: Iterable[Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Give the tensors among `results`, which a traced call has made, the orders that NumPy would."""
    given = list(leaves([*args, *kwargs.values()]))
    new = {
        k: y for k, y in enumerate(results) if isinstance(y, Tensor) and y.ndim > 1 and all(y is not x for x in given)
    }
    if not new or any(y.order or y.repeated or y.is_packed for y in new.values()):
        return
    if any(map(is_pending, (*given, *new.values()))):
        return
    is_index = function is operator.getitem
    if not any(map(_has_order, given)) and not (is_index and isinstance(args[1], tuple) and not new[0].view_of):
        return
    as_real = not any(y.dtype in dtypes.COMPLEX for y in new.values())  # so that no cast warns
    try:
        if is_index:
            args = _tiny(args[0]), tuple(map(_tiny_index, args[1] if isinstance(args[1], tuple) else [args[1]]))
        else:
            args = _tiny(tuple(args), as_real)
        with suspended(), np.errstate(all="ignore"):
            found = list(leaves(function(*args, **{name: _tiny(x, as_real) for name, x in kwargs.items()})))
    except (ValueError, TypeError, IndexError):  # a size or a position does not suit the tiny arrays
        return
    for position, y in new.items():
        if position < len(found) and np.ndim(found[position]) == y.ndim:
            y.lie(order_of(found[position])).repeated = repeated_axes(found[position])
