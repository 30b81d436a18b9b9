"""Reading NumPy's shape and axis arguments, and applying the commonest ops only where they change something."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dtypes
from ge.graph.dims import Dim, Expr, Shape
from ge.graph.dtypes import DType, short_name
from ge.ops.core import guards
from ge.ops.core.operands import static_ints
from ge.ops.core.scope import active
from ge.ops.core.tensor import Size, Tensor, as_dim
from ge.ops.library.promotion import as_array, as_operand, convert, result_type, stretch


def read_dim(x: Any) -> Dim:
    """An integer argument, which may be a symbolic size."""
    if isinstance(x, Tensor) and not x.ndim:
        return static_ints(x.value_in(active()))[0]
    if isinstance(x, Size | Expr):
        return as_dim(x)
    if isinstance(x, Tensor) or not isinstance(x, int | np.integer | np.ndarray) or np.ndim(x):
        raise ArgumentError(f"{x!r} is not an integer", "Pass an integer.")
    return operator.index(x)


def read_int(x: Any) -> int:
    """An integer argument that shapes the graph itself."""
    dim = read_dim(x)
    return dim if isinstance(dim, int) else operator.index(Size(active(), dim))


def is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple | range) or (isinstance(x, Tensor | np.ndarray) and x.ndim > 0)


def read_dims(x: Any) -> Shape:
    """One integer, or a sequence of them."""
    if isinstance(x, Tensor):
        return static_ints(x.value_in(active()))
    return tuple(map(read_dim, x if is_sequence(x) else [x]))


def read_axis(axis: Any, rank: int) -> int:
    return guards.normalize_axis(read_dim(axis), rank)


def read_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis or several; None means all."""
    return tuple(range(rank)) if axis is None else guards.normalize_axes(read_dims(axis), rank)


def read_indices(x: Any) -> Tensor:
    """An array of positions. An empty list counts as one."""
    indices = as_array(x)
    if isinstance(x, list | tuple | range) and indices.value.type.size == 0:
        return convert(indices, dtypes.I64)
    if indices.dtype not in dtypes.BITS:
        raise DTypeError(f"an index cannot be {short_name(indices.dtype)}", "Use integers, as with .astype(int).")
    return indices


def with_rank(x: Any, least: int, name: str) -> Tensor:
    """`x` as an array, which must have at least `least` axes."""
    array = as_array(x)
    if array.ndim < least:
        raise ShapeError(f"{name} needs rank {least} or more, not {array.value.type}", "Reshape it.")
    return array


def unify(*operands: Any) -> list[Tensor]:
    """The operands in their common dtype."""
    operands = tuple(map(as_operand, operands))
    dtype = result_type(*operands)
    return [convert(x, dtype) for x in operands]


def inexact(x: Tensor) -> Tensor:
    """`x`, as float64 unless it is a float."""
    return x if x.dtype in dtypes.FLOATS else convert(x, dtypes.F64)


def widen(x: Tensor) -> Tensor:
    return convert(x, dtypes.widened(x.dtype))


def filled(shape: Sequence[Dim], value: Any, dtype: DType) -> Tensor:
    return stretch(convert(value, dtype), shape)


def positions(count: Dim) -> Tensor:
    """0, 1, ... up to `count`, as int64."""
    return es.Range(*(convert(x, dtypes.I64) for x in (0, count, 1)))


def reshaped(x: Tensor, shape: Iterable[Dim]) -> Tensor:
    shape = tuple(shape)
    return x if shape == x.dims else es.Reshape(x, list(shape))


def flat(x: Tensor) -> Tensor:
    return reshaped(x, [x.value.type.size])


def along(x: Any, axis: Any) -> tuple[Tensor, int]:
    """An array and one of its axes, where None means the flattened array's. A scalar counts as one element."""
    array = as_array(x)
    array = flat(array) if axis is None or not array.ndim else array
    return array, 0 if axis is None else read_axis(axis, array.ndim)


def padded_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, up to `rank`."""
    return reshaped(x, [1] * (rank - x.ndim) + list(x.dims))


def permuted(x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == sorted(order) else es.Transpose(x, order)


def moving(rank: int, sources: Iterable[int], destinations: Iterable[int]) -> list[int]:
    """The permutation that takes the axes `sources` to `destinations` and keeps the others in order."""
    moves = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(rank) if axis not in moves.values())
    return [moves[axis] if axis in moves else next(others) for axis in range(rank)]


def sliced(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    return pieces[0] if len(pieces) == 1 else es.ConcatV2(list(pieces), axis, N=len(pieces))
