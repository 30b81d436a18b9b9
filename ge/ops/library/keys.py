"""What stands between the brackets of `x[key]`: integers, slices, index arrays and masks."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ge.errors import ArgumentError, BoundsError, DTypeError
from ge.graph import Dim, Expr, dtypes
from ge.graph.dtypes import short_name
from ge.ops.arrays.compaction import NonZero
from ge.ops.arrays.data_sizes import ReadSize
from ge.ops.arrays.elementwise import FloorDiv, FloorMod, Maximum, Minimum, Sub
from ge.ops.arrays.graph_ops import Shape
from ge.ops.arrays.indexing import GatherV2
from ge.ops.arrays.shape import Reshape
from ge.ops.core import Size, Tensor, active, as_dim, guards
from ge.ops.core.operands import static_ints
from ge.ops.core.tensor import ValueNeededError
from ge.ops.library.basics import flat, int64, known_numbers
from ge.ops.library.indexing import from_front
from ge.ops.library.promotion import as_array, convert

Basic: TypeAlias = "tuple[Dim | slice | None, ...]"  # an entry for every axis, and None for each new one

ALL = slice(None)
FAR = 2**62  # Python allows any int as a bound, but an op takes int64


def read_dim(x: Any) -> Dim:
    """An integer argument, which may be a symbolic size."""
    if isinstance(x, Tensor) and not x.ndim:
        return static_ints(x.settled().value_in(active()))[0]
    if isinstance(x, Size | Expr):
        return as_dim(x)
    if isinstance(x, Tensor) or not isinstance(x, int | np.integer | np.ndarray) or np.ndim(x):
        raise ArgumentError(f"{x!r} is not an integer", "Pass an integer.")
    return operator.index(x)


def read_indices(x: Any) -> Tensor:
    """An array of positions. An empty list counts as one."""
    indices = as_array(x)
    if isinstance(x, list | tuple | range) and indices.value.type.size == 0:
        return convert(indices, dtypes.I64)
    if indices.dtype not in dtypes.BITS:
        raise DTypeError(f"an index cannot be {short_name(indices.dtype)}", "Use integers, as with .astype(int).")
    return indices


def nonzero_positions(x: Tensor) -> Tensor:
    """Where the flattened `x` is not zero. One mask gives one count, however often it is read."""
    if (known := known_numbers(x)) is not None:
        return as_array(np.flatnonzero(known))
    scope = active()
    if x.value not in scope.nonzeros:
        scope.nonzeros[x.value] = Reshape(NonZero(Reshape(x, [-1])), [-1]).value
    return Tensor(scope, scope.nonzeros[x.value])


def nonzero_columns(x: Tensor) -> tuple[Tensor, ...]:
    """The positions of the non-zero elements, as a vector for each axis."""
    if (known := known_numbers(x)) is not None:
        return tuple(map(as_array, np.nonzero(known)))
    rest, columns = nonzero_positions(x), []
    for axis in range(x.ndim - 1, 0, -1):
        size = GatherV2(Shape(x, dtype=dtypes.I64), axis, 0)  # and so right in a variant too
        columns.append(FloorMod(rest, size))
        rest = FloorDiv(rest, size)
    return rest, *columns[::-1]


@dataclass
class Key:
    """A subscript, split into its ints and slices, and its arrays."""

    basic: Basic
    arrays: dict[int, Tensor]  # index arrays and masks, by the first axis that they take of the basic step's result
    position: int  # where the arrays' axes go in the result
    is_view: bool
    has_ellipsis: bool

    @property
    def lone_mask(self) -> Tensor | None:
        """The mask, if the subscript is nothing but one for the leading axes."""
        is_lone = self.arrays.keys() == {0} and all(entry == ALL for entry in self.basic) and not self.has_ellipsis
        return self.arrays[0] if is_lone and self.arrays[0].dtype == dtypes.BOOL else None

    def rows(self) -> dict[int, Tensor]:
        """One integer array for each axis that an array takes."""
        rows: dict[int, Tensor] = {}
        for axis, array in self.arrays.items():
            rows.update(enumerate(nonzero_columns(array) if array.dtype == dtypes.BOOL else [array], axis))
        return rows


class BoundNeededError(ValueNeededError):
    """A slice has a bound that depends on data."""


def _read_bound(x: Any) -> Any:
    """A dim, None, or a tensor if only a run can read it."""
    try:
        return x if x is None else read_dim(x)
    except ValueNeededError as error:
        if not active().root.reads_slices():
            raise BoundNeededError(error.value) from None
        return x


def _read_slice(entry: slice, size: Dim) -> slice:
    start, stop = _read_bound(entry.start), _read_bound(entry.stop)
    if (step := 1 if entry.step is None else read_dim(entry.step)) == 0:
        raise ArgumentError("a slice's step cannot be zero", "Give another step.")
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        if not isinstance(step, int) or step < 0:
            read_dim(start if isinstance(start, Tensor) else stop)
        start, stop = _bounds_from_data(0 if start is None else start, size if stop is None else stop, size)
    return slice(None if start == 0 and step == 1 else start, stop, None if step == 1 else step)


def _bounds_from_data(start: Any, stop: Any, size: Dim) -> tuple[Dim, Dim]:
    """The bounds as sizes whose limits show that the slice lies within its axis."""

    def clipped(bound: Any) -> Tensor:
        bound = Minimum(bound, FAR) if isinstance(bound, Tensor) and bound.dtype == dtypes.U64 else bound
        return Minimum(Maximum(from_front(int64(bound), size), 0), size)

    first = clipped(start)
    length = ReadSize(Maximum(Sub(clipped(stop), first), 0), most=size).dims[0]
    if not isinstance(start, Tensor) and start == 0:
        return 0, length
    offset = ReadSize(first, most=size - length).dims[0]
    return offset, offset + length


def _read_entry(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer | Size | Expr) and not isinstance(entry, bool):
        return read_dim(entry)
    try:
        return read_indices(entry).detached()
    except DTypeError as error:
        raise BoundsError(f"{entry!r} is not an index", "Use integers, slices, or integer or bool arrays.") from error


def _width(entry: Any) -> int:
    """How many axes an entry of a subscript takes."""
    if isinstance(entry, Tensor) and entry.dtype == dtypes.BOOL:
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def parse_key(x: Tensor, key: Any) -> Key:
    """What `x[key]` asks for. Any mistake in it that shapes show is an error."""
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
            entry = _read_slice(entry, sizes[0]) if isinstance(entry, slice) else entry
            basic += [ALL] * spare if entry is ... else [entry]
            continue
        if entry.dtype == dtypes.BOOL:
            for size, wanted in zip(entry.dims, sizes, strict=False):
                if isinstance(size - wanted, int) and size != wanted:
                    raise BoundsError(f"the mask {entry.value.type} does not fit {x.value.type}", "Match the sizes.")
                guards.require_equal(size, wanted, f"the mask {entry.value.type} does not fit {x.value.type}")
        axis = sum(not isinstance(item, int | Expr) for item in basic)
        arrays[axis] = entry if _width(entry) else flat(entry)
        basic += [ALL] * _width(entry) or [None]
    # Beside an array, an int counts as one. If they are not all adjacent, their axes go first.
    places = [place for place, entry in enumerate(entries) if isinstance(entry, Tensor | int | Expr)]
    position = min(arrays) if arrays and places[-1] - places[0] == len(places) - 1 else 0
    copies = any(
        isinstance(entry, Tensor) and (entry.dtype == dtypes.BOOL or not isinstance(raw, Tensor) or raw.is_array)
        for raw, entry in zip(given, entries, strict=True)
    )
    return Key(tuple(basic), arrays, position, not copies, bool(ellipses))
