"""Reductions and running reductions. Half floats accumulate in float32."""

from __future__ import annotations

from collections.abc import Sequence

from ge.graph import Dim, DType, dims, dtypes
from ge.graph.dtypes import ARITHMETIC, BOOLS, COMPLEX, FLOATS, NUMBERS, REAL
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.core import Int, Ints, Tensor, active, checks, guards, in_float32, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.core.precision import is_computed

_SEARCHED = 1 << 13  # elements


def combined(x: Tensor, axes: Sequence[int], combine: str) -> Tensor:
    """`x` reduced over `axes`, which are counted from the front and may be none."""
    return p.reduce(x, axes=tuple(sorted(axes)), combine=combine) if axes else x


def averaged(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The mean of float32, float64 or complex elements over `axes`."""
    return p.div(combined(x, axes, "add"), dims.product(x.dims[axis] for axis in axes))


@in_float32
def _reduce(x: Tensor, axes: Sequence[Dim], combine: str, keep_dims: bool) -> Tensor:
    normalized = guards.normalize_axes(axes, x.ndim)
    return views.insert_axes(combined(x, normalized, combine), normalized if keep_dims else ())


@op(ARITHMETIC)
def ReduceSum(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """The sum over `axes`. An empty list of axes reduces nothing, here and in the other reductions."""
    return _reduce(x, axes, "add", keep_dims)


@op(ARITHMETIC)
def ReduceSumD(x: Tensor, *, axes: Sequence[int], keep_dims: bool = False) -> Tensor:
    """ReduceSum with `axes` as an attribute."""
    return _reduce(x, axes, "add", keep_dims)


def _is_power(x: Tensor) -> bool:
    node = x.value.node
    return node.op is p.pow or (node.op is p.mul and len(set(node.inputs)) == 1)


@in_float32
def _mean(x: Tensor, axes: Sequence[Dim], keep_dims: bool) -> Tensor:
    normalized = guards.normalize_axes(axes, x.ndim)
    if x.dtype in COMPLEX:
        mean = averaged(x, normalized)
    elif x.dtype in FLOATS:
        # One that keeps its axes is usually subtracted next, and must then leave nothing of equal values.
        is_centre = keep_dims and is_computed(x) and not _is_power(x)
        mean = p.astype(averaged(p.astype(x, dtypes.F64) if is_centre else x, normalized), x.dtype)
    else:
        total = combined(p.astype(x, dtypes.I64 if x.dtype in dtypes.SIGNED else dtypes.U64), normalized, "add")
        mean = p.truncdiv(total, dims.product(x.dims[axis] for axis in normalized))
    return views.insert_axes(mean, normalized if keep_dims else ())


@op(ARITHMETIC)
def ReduceMean(x: Tensor, axes: Ints, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Tensor:
    """The mean over `axes`. Integers are summed in 64 bits, and their mean is rounded towards zero.

    An empty list of axes means all of them if `noop_with_empty_axes` is false.
    """
    return _mean(x, axes if axes or noop_with_empty_axes else range(x.ndim), keep_dims)


@op(ARITHMETIC)
def ReduceMeanD(x: Tensor, *, axes: Sequence[int], keep_dims: bool = False) -> Tensor:
    """ReduceMean with `axes` as an attribute."""
    return _mean(x, axes, keep_dims)


@op(REAL)
def ReduceMax(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """The greatest element over `axes`, or NaN if there is one. No elements give the dtype's least value."""
    return _reduce(x, axes, "max", keep_dims)


@op(REAL)
def ReduceMin(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """The least element over `axes`, or NaN if there is one. No elements give the dtype's greatest value."""
    return _reduce(x, axes, "min", keep_dims)


@op(NUMBERS)
def ReduceProd(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """The product over `axes`."""
    return _reduce(x, axes, "mul", keep_dims)


@op(BOOLS)
def ReduceAll(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """Whether every element over `axes` is true."""
    return _reduce(x, axes, "min", keep_dims)


@op(BOOLS)
def ReduceAny(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
    """Whether any element over `axes` is true."""
    return _reduce(x, axes, "max", keep_dims)


def _first_extreme(x: Tensor, dimension: Dim, combine: str, dtype: DType) -> Tensor:
    checks.index_dtype(dtype)
    axis = guards.normalize_axis(dimension, x.ndim)
    guards.require_at_most(1, x.dims[axis], f"axis {axis} is empty", "Search an axis that has elements.")
    x = widen(x)
    if x.ndim == 1 and isinstance(length := x.dims[0], int) and length > 8 * _SEARCHED and active().root.will_run:
        # One pass finds the stretch that holds it, and only that is searched.
        extremes = p.reduce_chunks(x, axes=(0,), combine=combine, chunk=_SEARCHED)
        start = p.min(p.mul(_first_extreme(extremes, 0, combine, dtypes.I64), _SEARCHED), length - _SEARCHED)
        stretch = p.gather(x, [start], shape=(_SEARCHED,), index=(LOOKUP[0] + AXIS[0],))
        return p.astype(p.add(start, _first_extreme(stretch, 0, combine, dtypes.I64)), dtype)
    found = p.eq(x, views.spread(combined(x, [axis], combine), x.dims, [axis]))
    if x.dtype in FLOATS:
        found = p.bit_or(found, p.ne(x, x))  # a NaN makes the extreme NaN, which equals nothing
    counter = views.counting_dtype(x.dims[axis])
    positions = p.select(found, p.iota(shape=x.dims, value=AXIS[axis], dtype=counter), dtypes.limits(counter)[1])
    return p.astype(combined(positions, [axis], "min"), dtype)


@op(REAL)
def ArgMaxV2(x: Tensor, dimension: Int, *, dtype: DType = dtypes.I64) -> Tensor:
    """The position of the first greatest element along axis `dimension`, or of the first NaN."""
    return _first_extreme(x, dimension, "max", dtype)


@op(REAL)
def ArgMin(x: Tensor, dimension: Int, *, dtype: DType = dtypes.I64) -> Tensor:
    """The position of the first least element along axis `dimension`, or of the first NaN."""
    return _first_extreme(x, dimension, "min", dtype)


@in_float32
def _running(x: Tensor, dimension: Dim, combine: str, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = guards.normalize_axis(dimension, x.ndim)
    flipped = [axis] if reverse else []
    x = views.flip(x, flipped)
    if exclusive:
        first = views.filled(p.replaced(x.dims, axis, 1), p.identity_of(combine, x.dtype), x.dtype)
        x = p.narrow(p.concat([first, x], axis=axis), axis, 0, x.dims[axis])
    return views.flip(p.cumulate(x, axis=axis, combine=combine), flipped)


@op(ARITHMETIC)
def Cumsum(x: Tensor, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running sum along `axis`. `exclusive` leaves out each element itself, and `reverse` starts at the end."""
    return _running(x, axis, "add", exclusive, reverse)


@op(NUMBERS)
def Cumprod(x: Tensor, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running product along `axis`, with the attributes of Cumsum."""
    return _running(x, axis, "mul", exclusive, reverse)


@op(REAL)
def Cummax(x: Tensor, axis: Int) -> Tensor:
    """The running maximum along `axis`. It is NaN from the first NaN on."""
    return _running(x, axis, "max")


@op(REAL)
def Cummin(x: Tensor, axis: Int) -> Tensor:
    """The running minimum along `axis`. It is NaN from the first NaN on."""
    return _running(x, axis, "min")
