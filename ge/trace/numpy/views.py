"""Functions that NumPy answers with a view. Each result is linked to its base."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DivisionByZeroError, ShapeError, UnsupportedError
from ge.es_api import es_all as es
from ge.graph import Dim, dims
from ge.graph.dtypes import C64, C128, F32, F64, NUMBERS, as_dtype
from ge.graph.index_maps import inverse
from ge.ops.arrays.slicing import Unfold
from ge.ops.core import Tensor, guards
from ge.ops.library.basics import broadcast, flat, moving, permuted, positions, reshaped
from ge.ops.library.keys import read_dim
from ge.ops.library.promotion import as_array
from ge.trace.numpy.basics import is_sequence, read_axes, read_axis, read_dims, read_int, sliced, with_rank
from ge.trace.numpy.dispatch import if_present, implements, unsupported


def as_base(a: Any) -> Tensor:
    """`np.asarray(a)`, about to be viewed."""
    x = as_array(a)
    if not x.is_array:
        x = x.detached()
        x.is_0d_array = True
    if isinstance(a, np.ndarray):
        x.read_only, x.plain = "it shares memory with a plain NumPy array", a
    return x


def _reshaped_view(x: Tensor, shape: Sequence[Dim], certain: bool = True) -> Tensor:
    view = x.viewed(lambda base: reshaped(base, shape), lambda base, new: reshaped(new, base.dims), certain=certain)
    view.is_dense = x.is_dense
    return view


def _in_order(a: Any, order: Any, name: str) -> Tensor:
    """A view of `a` whose C order is its `order`."""
    x = as_base(a)
    if order not in ("C", "F", "A", "K", None):
        raise ArgumentError(f"order={order!r} is not known", "Use 'C', 'F', 'A' or 'K'.")
    if order in ("A", "K") and not (x.is_packed or (order == "A" and x.ndim <= 1)):
        cause = f"{name} cannot be traced with order={order!r}, since the layout of this array is not certain"
        raise UnsupportedError(cause, "Use 'C' or 'F'.")
    x.scope.root.relies_on_flags |= order in ("A", "K")
    if order == "F" or (order == "A" and x.order and transpose(x).is_dense):
        return transpose(x)
    return transpose(x, x.order) if order == "K" and x.order else x


@implements(np.reshape, returns="alias")
def reshape(a: Any, shape: Any, order: Any = "C", copy: bool | None = None) -> Tensor:
    x, sizes = as_base(a), [-1 if isinstance(size, int) and size < 0 else size for size in read_dims(shape)]
    if order == "K":
        raise ArgumentError("np.reshape takes no order 'K'", "Use 'C', 'F' or 'A'.")
    if _in_order(x, order, "np.reshape") is not x:
        return transpose(reshape(transpose(x), sizes[::-1], copy=copy))
    if sizes.count(-1) == 1 and (others := -dims.product(sizes)) != 0 and x.value.type.size % others == 0:
        sizes[sizes.index(-1)] = x.value.type.size // others
    if copy:
        return copy_of(reshaped(x, sizes))
    before, after = ([size for size in item if size != 1] for item in (x.dims, sizes))
    return _reshaped_view(x, sizes, certain=x.is_dense or copy is False or len(before) <= 1 or before == after)


@implements(method="reshape", returns="alias")
def _reshape_method(a: Tensor, *shape: Any, order: Any = "C", copy: bool | None = None) -> Tensor:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy)


@implements(np.ravel, method="ravel", returns="alias")
def ravel(a: Any, order: Any = "C") -> Tensor:
    x = _in_order(a, order, "np.ravel")
    return _reshaped_view(x, [x.value.type.size], certain=x.is_dense)


@implements(method="flatten", returns="dense")
def flatten(a: Tensor, order: Any = "C") -> Tensor:
    return flat(_in_order(a, order, ".flatten()"))


def copy_of(x: Tensor, is_dense: bool = True) -> Tensor:
    copy = x.detached()
    copy.is_0d_array, copy.is_dense = True, is_dense
    return copy


@implements(np.squeeze, method="squeeze", returns="alias")
def squeeze(a: Any, axis: Any = None) -> Tensor:
    x = as_array(a)
    if axis is None:
        axes = tuple(k for k, size in enumerate(x.dims) if guards.decide_equal(size, 1))
    else:
        axes = read_axes(axis, x.ndim)
    for k in axes:
        guards.require_equal(x.dims[k], 1, f"axis {k} of {x.value.type} cannot be squeezed", "Its size must be 1.")
    return _reshaped_view(x, [size for k, size in enumerate(x.dims) if k not in axes])


@implements(np.expand_dims, returns="alias")
def expand_dims(a: Any, axis: Any) -> Tensor:
    x, sizes = as_base(a), read_dims(axis)
    rank, kept = x.ndim + len(sizes), iter(x.dims)
    axes = guards.normalize_axes(sizes, rank)
    return _reshaped_view(x, [1 if k in axes else next(kept) for k in range(rank)])


def at_least(a: Any, rank: int) -> Tensor:
    """`np.atleast_1d`, `2d` or `3d`."""
    x = as_base(a)
    if x.ndim >= rank:
        return x
    return _reshaped_view(x, (*at_least(x, 2).dims, 1) if rank == 3 else (*[1] * (rank - x.ndim), *x.dims))


def _register_at_least(function: Any, rank: int) -> None:
    @implements(function, returns="alias")
    def each(*arys: Any) -> Any:
        return at_least(arys[0], rank) if len(arys) == 1 else tuple(at_least(a, rank) for a in arys)


for _rank, _function in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], 1):
    _register_at_least(_function, _rank)


@implements(np.transpose, returns="alias")
def transpose(a: Any, axes: Any = None) -> Tensor:
    x = as_array(a)
    order = range(x.ndim)[::-1] if axes is None else read_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"axes {list(order)} do not fit {x.value.type}", "Name each axis once.")
    view = x.viewed(lambda base: permuted(base, order), lambda _, new: permuted(new, inverse(order)))
    view.repeated = tuple(map(order.index, x.repeated))
    return view.lie(map(order.index, x.order or range(x.ndim)), x.is_packed)


@implements(method="transpose", returns="alias")
def _transpose_method(a: Tensor, *axes: Any) -> Tensor:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes", returns="alias")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tensor:
    x = as_array(a)
    first, second = read_axis(axis1, x.ndim), read_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@implements(*if_present("matrix_transpose", "linalg.matrix_transpose"), returns="alias")
def matrix_transpose(x: Any) -> Tensor:
    return swapaxes(with_rank(x, 2, "a matrix transpose"), -1, -2)


@implements(np.moveaxis, returns="alias")
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = as_array(a)
    sources, destinations = read_axes(source, x.ndim), read_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError("np.moveaxis needs as many destinations as sources", "Pair them up.")
    return transpose(x, moving(x.ndim, sources, destinations))


@implements(np.flip, returns="alias")
def flip(m: Any, axis: Any = None) -> Tensor:
    x = as_array(m)
    axes = read_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


@implements(np.flipud, returns="alias")
def flipud(m: Any) -> Tensor:
    return flip(m, 0)


@implements(np.fliplr, returns="alias")
def fliplr(m: Any) -> Tensor:
    return flip(m, 1)


@implements(np.rot90, returns="alias")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Tensor:
    x, turns = as_array(m), read_int(k) % 4
    plane = read_axes(axes, x.ndim)
    if len(plane) != 2:
        raise ArgumentError(f"np.rot90 turns in a plane, not about axes {list(plane)}", "Give two axes.")
    flipped = flip(x, {0: (), 1: plane[1], 2: plane, 3: plane[0]}[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.broadcast_to, returns="alias")
def broadcast_to(array: Any, shape: Any) -> Tensor:
    sizes = read_dims(shape)
    return as_base(array).viewed(lambda base: broadcast(base, sizes))


@implements(np.broadcast_arrays, returns="alias")
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    arrays = [as_base(x) for x in args]
    shape = guards.broadcast_shapes(*(x.dims for x in arrays))
    return tuple(x if x.dims == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid, returns="alias")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing={indexing!r} is not known", "Use 'xy' or 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(
        reshape(x, [-1 if k == axis else 1 for k in range(len(xi))]) for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(copy_of, grids)) if copy else grids


def _cut(x: Tensor, indices_or_sections: Any, axis: Any, evenly: bool) -> list[Tensor]:
    k = read_axis(axis, x.ndim)
    if is_sequence(indices_or_sections):
        cuts: list[Any] = [None, *read_dims(indices_or_sections), None]
    else:
        size, count = x.dims[k], read_int(indices_or_sections)
        if count <= 0:
            error = DivisionByZeroError if evenly and not count else ArgumentError  # as in NumPy
            raise error(f"an array cannot be split into {count} parts", "Ask for one or more.")
        if evenly:
            guards.require_equal(size % count, 0, f"{size} does not split into {count} equal parts", "Use array_split.")
        extra = 0 if evenly else size % count
        cuts = [part * (size // count) + dims.minimum(part, extra) for part in range(count + 1)]
    return [sliced(x, k, start, stop) for start, stop in itertools.pairwise(cuts)]


@implements(np.split, returns="alias")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    return _cut(as_base(ary), indices_or_sections, axis, evenly=True)


@implements(np.array_split, returns="alias")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    return _cut(as_base(ary), indices_or_sections, axis, evenly=False)


@implements(np.hsplit, returns="alias")
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 1 if as_array(ary).ndim > 1 else 0)


@implements(np.vsplit, returns="alias")
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(with_rank(as_base(ary), 2, "np.vsplit"), indices_or_sections, 0)


@implements(np.dsplit, returns="alias")
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@implements(*if_present("unstack"), returns="alias")
def unstack(x: Tensor, axis: Any = 0) -> tuple[Tensor, ...]:
    k = read_axis(axis, x.ndim)
    return tuple(x[(*[slice(None)] * k, index)] for index in range(read_int(x.dims[k])))


@implements(np.diagonal, method="diagonal", returns="alias")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    x, shift = with_rank(a, 2, "a diagonal"), read_dim(offset)
    order = moving(x.ndim, read_axes([axis1, axis2], x.ndim), [x.ndim - 2, x.ndim - 1])
    *batch, rows, columns = (x.dims[axis] for axis in order)
    top, left = dims.maximum(-shift, 0), dims.maximum(shift, 0)
    count = dims.maximum(dims.minimum(rows - top, columns - left), 0)
    start, step = top * columns + left, columns + 1

    def read(base: Tensor) -> Tensor:
        lines = reshaped(permuted(base, order), [*batch, rows * columns])
        if isinstance(start + step * count, int):
            return sliced(lines, len(batch), start, start + step * count, step)
        return es.GatherV2(lines, positions(count) * step + start, len(batch))

    return x.viewed(read)


@implements(np.lib.stride_tricks.sliding_window_view, returns="alias")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    array, widths = as_base(x), read_dims(window_shape)
    axes = range(array.ndim) if axis is None else [read_axis(k, array.ndim) for k in read_dims(axis)]
    if len(axes) != len(widths):
        raise ShapeError(f"the window {list(widths)} does not fit {len(axes)} axes", "Give one size for each axis.")

    def read(base: Tensor) -> Tensor:
        for k, width in zip(axes, widths, strict=True):
            base = Unfold(base, axis=k, size=width)
        return base

    return array.viewed(read)


def _other_kind(x: Tensor) -> Tensor:
    """Complex numbers as twice as many floats, or the reverse."""
    *rows, length = x.dims
    if x.dtype in (C64, C128):
        return reshaped(es.ViewAsReal(x), (*rows, 2 * length))
    guards.require_equal(length % 2, 0, f"{length} floats are no whole number of complex ones")
    return es.ViewAsComplex(reshaped(x, (*rows, length // 2, 2)))


@implements(method="view", returns="alias")
def _view_method(a: Tensor, dtype: Any = None) -> Tensor:
    x = as_array(a)
    target = x.dtype if dtype is None or dtype is np.ndarray else as_dtype(dtype)
    if target == x.dtype:
        return _reshaped_view(x, x.dims)
    if x.ndim and x.is_dense and {target, x.dtype} in ({F32, C64}, {F64, C128}):
        return x.viewed(_other_kind, lambda _, new: _other_kind(new))
    if target.itemsize != x.dtype.itemsize or not {target, x.dtype} <= NUMBERS:
        raise unsupported(".view()", f"{x.dtype} as {target}", "Use a numeric dtype of the same size, or .astype().")
    return x.viewed(lambda base: es.Bitcast(base, type=target), lambda base, new: es.Bitcast(new, type=base.dtype))
