"""Reading the arguments of NumPy's functions: arrays, shapes and axes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import ShapeError
from ge.graph import Shape, dtypes
from ge.graph.index_maps import inverse
from ge.ops.arrays.complex_numbers import Conj, Imag, Real
from ge.ops.arrays.elementwise import Square
from ge.ops.core import Size, Tensor, active, guards
from ge.ops.core.handle import ELSEWHERE, MissingFunctionError
from ge.ops.core.operands import static_ints
from ge.ops.library.basics import flat, permuted
from ge.ops.library.keys import read_dim
from ge.ops.library.promotion import as_array, as_operand, convert, own_dtype, result_type


def read_int(x: Any) -> int:
    """An integer argument that shapes the graph itself."""
    dim = read_dim(x)
    return dim if isinstance(dim, int) else operator.index(Size(active(), dim))


def is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple | range) or (isinstance(x, Tensor | np.ndarray) and x.ndim > 0)


def read_dims(x: Any) -> Shape:
    """One integer, or a sequence of them."""
    if isinstance(x, Tensor):
        return static_ints(x.settled().value_in(active()))
    return tuple(map(read_dim, x if is_sequence(x) else [x]))


def read_axis(axis: Any, rank: int) -> int:
    return guards.normalize_axis(read_dim(axis), rank)


def read_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis or several; None means all."""
    return tuple(range(rank)) if axis is None else guards.normalize_axes(read_dims(axis), rank)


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
    """`x`, as float64 unless it is a float or complex."""
    return x if x.dtype in dtypes.INEXACT else convert(x, dtypes.F64)


def conjugated(x: Tensor) -> Tensor:
    return Conj(x) if x.dtype in dtypes.COMPLEX else x


def squared_magnitude(x: Tensor) -> Tensor:
    return Square(Real(x)) + Square(Imag(x)) if x.dtype in dtypes.COMPLEX else Square(x)


def require_real(*operands: Any) -> None:
    """Leave a call to NumPy if it has a complex operand."""
    if any(x is not None and own_dtype(as_operand(x)) in dtypes.COMPLEX for x in operands):
        raise MissingFunctionError("this function cannot be traced with complex numbers", ELSEWHERE)


def specimen_of(x: Any, shape: Any = None) -> Any:
    """Ones that NumPy's routine can be tried on, for the dtypes of its results. What is not traced is its own."""
    if not isinstance(x, Tensor):
        return 1 if isinstance(x, Size) else x
    ones = np.ones([1] * x.ndim if shape is None else shape, x.dtype)
    return ones.item() if x.weak else ones if x.is_array else ones[()]


def along(x: Any, axis: Any) -> tuple[Tensor, int]:
    """An array and one of its axes, where None means the flattened array's. A scalar counts as one element."""
    array = as_array(x)
    array = flat(array) if axis is None or not array.ndim else array
    return array, 0 if axis is None else read_axis(axis, array.ndim)


def in_memory_order(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """`function` along an axis, for a routine whose result NumPy lays out as its operand, so that neither is copied."""
    order = sorted(x.order or range(x.ndim), key=x.repeated.__contains__)
    return permuted(function(permuted(x, order), order.index(axis)), inverse(order)).lie(order)


def sliced(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]
