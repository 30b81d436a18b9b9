"""New arrays: conversions, the `*_like` functions, and those that NumPy dispatches on `like=`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DivisionByZeroError, ShapeError
from ge.es_api import es_all as es
from ge.graph import dims, dtypes
from ge.graph.dtypes import as_dtype
from ge.ops.core import Handle, Tensor, guards
from ge.ops.core.tensor import expose, is_weak
from ge.ops.library.basics import broadcast, flat, known_numbers, padded_rank, positions, reshaped
from ge.ops.library.keys import read_dim
from ge.ops.library.promotion import as_array, check_cast, convert, own_dtype
from ge.ops.library.python_numbers import as_number, require_fit
from ge.ops.library.subscripts import fit
from ge.trace.numpy.basics import inexact, read_dims, with_rank
from ge.trace.numpy.dispatch import if_present, implements, unsupported
from ge.trace.numpy.views import as_base, copy_of, diagonal, transpose

_LONGEST_STORED_RANGE = 1 << 20  # a longer one is computed where it is used


def _stays_dense(x: Tensor, order: Any) -> bool:
    return order == "C" or x.ndim <= 1 or (x.is_dense and order != "F")


def _copy(contents: Tensor, model: Tensor, order: Any) -> Tensor:
    """A new array, laid out as `order` asks of a copy of `model`."""
    result = copy_of(contents, _stays_dense(model, order))
    if order == "F":
        return result.lie(range(result.ndim)[::-1], is_packed=True)
    is_kept = order in ("K", None) and model.order and model.ndim == result.ndim and not model.repeated
    return result.lie(model.order or (), model.is_packed) if is_kept else result


@implements(np.copy, returns="alias")
def copy(a: Any, order: Any = "K") -> Tensor:
    x = as_array(a)
    return _copy(x, x, order)


@implements(method="copy", returns="alias")
def _copy_method(a: Tensor, order: Any = "C") -> Tensor:
    return copy(a, order) if a.is_array else as_array(a).detached()


@implements(method="astype", returns="alias")
def _astype_method(
    a: Tensor, dtype: Any, order: Any = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> Tensor:
    check_cast(a.dtype, as_dtype(dtype), casting)
    if not a.is_array:
        return convert(as_array(a), as_dtype(dtype)).detached()
    return array(a, as_dtype(dtype), copy or None, order)


@implements(method="item", returns="alias")
def _item(a: Tensor, *index: Any) -> Tensor:
    x = as_array(a)
    position = index[0] if len(index) == 1 else index
    element = x if not index else x[position] if isinstance(position, tuple) else flat(x)[position]
    guards.require_equal(element.value.type.size, 1, f"{x.value.type} is not one item", "Give an index.")
    wide = {"b": dtypes.BOOL, "i": dtypes.I64, "u": dtypes.I64, "c": dtypes.C128}.get(x.dtype.kind, dtypes.F64)
    if x.dtype == dtypes.U64:
        require_fit(element := reshaped(element, ()), wide)
    return as_number(convert(reshaped(element, ()), wide))


@implements(method="tolist", returns="alias")
def _tolist(a: Tensor) -> Any:
    return [_tolist(row) for row in a] if a.ndim else _item(a)


@implements(*if_present("astype"), returns="alias")
def astype(x: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    return _astype_method(x, dtype, copy=copy)


@implements(np.array, returns="alias", own_signature=True)
def array(object: Any, dtype: Any = None, copy: bool | None = True, order: Any = "K", ndmin: int = 0) -> Tensor:
    copy = copy.name == "ALWAYS" if isinstance(copy, enum.Enum) else copy  # array-API wrappers pass a np._CopyMode
    has_dtype = hasattr(object, "dtype") and not is_weak(object)
    x = as_base(object) if dtype is None or has_dtype else fit(object, as_dtype(dtype))
    if copy or not has_dtype or (dtype is not None and as_dtype(dtype) != x.dtype):
        converted = x if dtype is None else convert(x, as_dtype(dtype))
        return _copy(padded_rank(converted, ndmin), x, order)
    if order in ("C", "F"):
        axes = range(x.ndim)[:: 1 if order == "C" else -1]
        if not x.is_packed:
            x = x.viewed(lambda base: base, certain=False).lie(axes, is_packed=True)
        elif not transpose(x, axes).is_dense:
            x = _copy(x, x, order)
    return x[(*[None] * (ndmin - x.ndim), ...)] if ndmin > x.ndim else x


@implements(np.asarray, np.asanyarray, returns="alias", own_signature=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, copy: bool | None = None) -> Tensor:
    return array(a, dtype, copy, order)


@implements(np.ascontiguousarray, returns="alias", own_signature=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return array(a, dtype, None, "C", ndmin=1)


@implements(np.asfortranarray, returns="alias", own_signature=True)
def asfortranarray(a: Any, dtype: Any = None) -> Tensor:
    return array(a, dtype, None, "F", ndmin=1)


@implements(np.full, returns="alias")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    sizes = read_dims(shape)
    target = None if dtype is None else as_dtype(dtype)
    value = as_array(fill_value) if target is None else fit(convert(fill_value, target), target, len(sizes))
    result = copy_of(broadcast(value, sizes), order == "C")
    return result.lie(range(len(sizes))[::-1], is_packed=True) if order == "F" else result


@implements(np.zeros, np.empty, returns="alias")
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    return full(shape, 0, as_dtype(dtype), order)


@implements(np.ones, returns="alias")
def ones(shape: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    return full(shape, 1, as_dtype(dtype), order)


@implements(np.full_like, returns="alias")
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> Tensor:
    x = as_array(a)
    layout = "C" if _stays_dense(x, order) and (shape is None or order == "C") else "K"
    return full(x.dims if shape is None else shape, fill_value, x.dtype if dtype is None else dtype, layout)


@implements(np.zeros_like, returns="alias")
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, order, shape)


@implements(np.empty_like, returns="alias")
def empty_like(prototype: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> Tensor:
    return full_like(prototype, 0, dtype, order, shape)


@implements(np.ones_like, returns="alias")
def ones_like(a: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, order, shape)


@implements(np.arange, returns="dense", own_signature=True)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = (start, stop, 1 if step is None else step)
    if stop is None:
        raise ArgumentError("np.arange needs a stop", "Call it as in NumPy.")
    if (known_numbers(step.settled()) if isinstance(step, Tensor) else step) == 0:
        raise DivisionByZeroError("np.arange cannot take a step of zero", "Give another step.")
    is_long = all(type(bound) is int for bound in bounds) and (stop - start) // bounds[2] > _LONGEST_STORED_RANGE
    if not is_long and not any(isinstance(bound, Handle) for bound in bounds):
        return as_array(np.arange(*bounds, dtype=None if dtype is None else as_dtype(dtype)))
    whole = [int(bound) if isinstance(bound, float) and bound.is_integer() else bound for bound in bounds]
    if any(own_dtype(bound) not in dtypes.INTEGERS for bound in whole):
        raise unsupported("np.arange", "fractions and traced bounds", "Scale an integer range, or use np.linspace.")
    counted = es.Range(*(convert(read_dim(bound), dtypes.I64) for bound in whole))
    return convert(counted, np.result_type(dtypes.I64, *map(own_dtype, bounds)) if dtype is None else as_dtype(dtype))


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Tensor:
    count = read_dim(num)
    guards.require_at_most(0, count, f"np.linspace cannot give {count} samples")
    first, last = (x * 1.0 if is_weak(x) else inexact(as_array(x)) for x in (start, stop))
    span = inexact(as_array(np.subtract(last, first)))
    index = positions(count)[(..., *[None] * span.ndim)]
    steps = dims.maximum(count - 1 if endpoint else count, 1)
    samples = convert(index, span.dtype) * (span / steps) + first
    samples = es.SelectV2(index == steps, convert(last, span.dtype), samples) if endpoint else samples
    target = span.dtype if dtype is None else as_dtype(dtype)
    return convert(es.Floor(samples) if target in dtypes.INTEGERS else samples, target)


def _offsets(rows: Any, columns: Any, k: Any) -> tuple[Tensor, Tensor]:
    """Each element's column, and that of the k-th diagonal in its row."""
    sizes = read_dims([rows, rows if columns is None else columns])
    for size in sizes:
        guards.require_at_most(0, size, f"{list(sizes)} has a negative size")
    crossing = positions(sizes[0])[:, None]
    k = np.minimum(k, 2**62) if isinstance(k, Tensor) else k  # the sum must not wrap
    return positions(sizes[1]), crossing if isinstance(k, int) and k == 0 else crossing + k


@implements(np.eye, returns="array", ignored=["order"])
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    return convert(es.Equal(*_offsets(N, M, k)), as_dtype(dtype))


@implements(np.identity, returns="dense")
def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


@implements(np.tri, returns="dense")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    return convert(es.LessEqual(*_offsets(N, M, k)), as_dtype(dtype))


def _triangle(m: Any, k: Any, op: Callable[..., Tensor]) -> Tensor:
    x = with_rank(m, 1, "a triangle")
    x = broadcast(x, x.dims * 2) if x.ndim == 1 else x
    return op(x, diagonal=expose(read_dim(k), x.scope))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Tensor:
    return _triangle(m, k, es.Tril)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Tensor:
    return _triangle(m, k, es.Triu)


@implements(np.diagflat, returns="dense")
def diagflat(v: Any, k: Any = 0) -> Tensor:
    x, shift = flat(as_array(v)), read_dim(k)
    before, after = dims.maximum(shift, 0), dims.maximum(-shift, 0)
    columns = x if shift == 0 else es.Pad(x, [[before, after]])
    return es.SelectV2(eye(columns.dims[0], k=shift, dtype=bool), columns, 0)


@implements(np.diag, returns="alias")
def diag(v: Any, k: Any = 0) -> Tensor:
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ShapeError(f"np.diag takes a vector or a matrix, not {x.value.type}", "Use np.diagonal or np.diagflat.")
    return copy_of(diagflat(x, k)) if x.ndim == 1 else diagonal(x, k)
