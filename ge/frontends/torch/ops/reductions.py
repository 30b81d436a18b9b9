"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ge.es_api import es_all as es
from ge.frontends.torch.basics import as_vector, cast
from ge.frontends.torch.registry import Call, translates
from ge.graph import Dim, dtypes
from ge.ops.core import Tensor
from ge.ops.library.basics import filled, flat, positions, reshaped, widened


def reduced_axes(x: Tensor, axes: Any) -> list[int]:
    """The axes to reduce. None, or an empty list, means all of them."""
    if not x.ndim or axes is None or axes == []:
        return list(range(x.ndim))
    return axes if isinstance(axes, list) else [axes]


def _reduction(names: str, op: Callable[..., Tensor], on_bools: Callable[..., Tensor]) -> None:
    @translates(names)
    def translate(call: Call, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
        reduce = on_bools if call.dtype == dtypes.BOOL else op
        return reduce(cast(x, call.dtype), reduced_axes(x, axes), keep_dims=keepdim)


def _exact_axes(names: str, op: Callable[..., Tensor], of_bools: bool = False) -> None:
    """Declare reductions for which an empty list of axes reduces nothing."""

    @translates(names)
    def translate(call: Call, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
        return op(
            cast(x, dtypes.BOOL) if of_bools else x, [] if axes == [] else reduced_axes(x, axes), keep_dims=keepdim
        )


_reduction("sum.default sum.dim_IntList", es.ReduceSum, es.ReduceAny)
_reduction("prod.default prod.dim_int", es.ReduceProd, es.ReduceAll)
_reduction("mean.default mean.dim", es.ReduceMean, es.ReduceAny)
_reduction("amax max.default", es.ReduceMax, es.ReduceAny)
_reduction("amin min.default", es.ReduceMin, es.ReduceAll)
_exact_axes("any.default any.dim any.dims", es.ReduceAny, of_bools=True)
_exact_axes("all.default all.dim all.dims", es.ReduceAll, of_bools=True)
_exact_axes("prims.sum", es.ReduceSum)
_exact_axes("prims.prod", es.ReduceProd)
_exact_axes("prims.amax", es.ReduceMax)
_exact_axes("prims.amin", es.ReduceMin)


def _ordered(x: Tensor) -> Tensor:
    return as_vector(cast(x, dtypes.U8) if x.dtype == dtypes.BOOL else x)


def _extreme(name: str, find: Callable[..., Tensor], reduce: Callable[..., Tensor]) -> None:
    @translates(f"arg{name}")
    def position(call: Call, x: Tensor, axis: int | None, keepdim: bool) -> Tensor:
        x = _ordered(flat(x) if axis is None else x)
        return reshaped(find(x, axis or 0), call.shape)

    @translates(f"{name}.dim")
    def both(call: Call, x: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor | None]:
        values = reduce(_ordered(x), [axis], keep_dims=keepdim)
        return values, position(call, x, axis, keepdim) if call.wants(1) else None


_extreme("max", es.ArgMaxV2, es.ReduceMax)
_extreme("min", es.ArgMin, es.ReduceMin)


@translates("linalg_vector_norm")
def vector_norm(call: Call, x: Tensor, order: float, axes: Any = None, keepdim: bool = False) -> Tensor:
    x, axes = es.Abs(cast(x, dtypes.widened(call.dtype))), reduced_axes(x, axes)
    if math.isinf(order):
        return (es.ReduceMax if order > 0 else es.ReduceMin)(x, axes, keep_dims=keepdim)
    if order in (0, 1):
        return es.ReduceSum(x if order else cast(es.NotEqual(x, 0), x.dtype), axes, keep_dims=keepdim)
    total = es.ReduceSum(es.Pow(x, order), axes, keep_dims=keepdim)
    return es.Sqrt(total) if order == 2 else es.Pow(total, 1 / order)


def _distances(call: Call, a: Tensor, b: Tensor, order: float, skips_nan: bool = False) -> Tensor:
    gaps = es.Sub(es.ExpandDims(widened(a), -2), es.ExpandDims(widened(b), -3))
    if skips_nan:
        gaps = es.SelectV2(es.IsNan(gaps), 0, gaps)
    if order == 0:  # unlike a norm, it does not count a NaN but spreads it
        gaps, order = es.Sign(gaps), 1
    return vector_norm(call, gaps, order, [-1])


@translates("_cdist_forward")
def cdist(call: Call, a: Tensor, b: Tensor, order: float, compute_mode: Any) -> Tensor:
    return _distances(call, a, b, order, skips_nan=order == math.inf)


@translates("_pdist_forward")
def pdist(call: Call, x: Tensor, order: float) -> Tensor:
    """The distances above the diagonal, row by row. The others are written to a spare place."""
    count, (pairs,) = x.dims[0], call.shape
    row, column = positions(count, 0, 2), positions(count, 1, 2)
    places = es.SelectV2(es.Less(row, column), _pair_number(row, column, count), pairs)
    spread = es.TensorScatterUpdate(
        filled([pairs + 1], 0, dtypes.widened(x.dtype)), es.ExpandDims(places, -1), _distances(call, x, x, order)
    )
    return es.Slice(spread, [0], [pairs])


def _pair_number(row: Tensor, column: Tensor, count: Dim) -> Tensor:
    earlier = es.FloorDiv(es.Mul(row, es.Sub(2 * count - 3, row)), 2)
    return es.Sub(es.Add(earlier, column), 1)


def _running_total(name: str, scan: Callable[..., Tensor]) -> None:
    @translates(f"{name}.default")
    def translate(call: Call, x: Tensor, axis: int) -> Tensor:
        """The running total. As in PyTorch, that of float32 is kept in float64."""
        x = as_vector(cast(x, call.dtype))
        return scan(cast(x, dtypes.F64) if x.dtype == dtypes.F32 else x, axis)


_running_total("cumsum", es.Cumsum)
_running_total("cumprod", es.Cumprod)


def _running_extreme(name: str, scan: Callable[..., Tensor]) -> None:
    @translates(f"{name}.default")
    def translate(call: Call, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        x = _ordered(x)
        values, steps = scan(x, axis), positions(x.dims[axis], axis % x.ndim, x.ndim)
        is_record = es.LogicalOr(es.Equal(x, values), es.NotEqual(x, x))
        return values, es.Cummax(es.SelectV2(is_record, steps, 0), axis)


_running_extreme("cummax", es.Cummax)
_running_extreme("cummin", es.Cummin)


@translates("topk")
def topk(call: Call, x: Tensor, count: Dim, axis: int, largest: bool, _: bool = True) -> tuple[Tensor, Tensor]:
    return es.TopKV2(_ordered(x), count, dim=axis, largest=largest)


@translates("sort.stable")
def stable_sort(
    call: Call, x: Tensor, *, dim: int, descending: bool, stable: bool | None = True
) -> tuple[Tensor, Tensor]:
    """A stable sort. PyTorch counts NaN as the largest, as TopKV2 does and Sort does not."""
    return topk(call, x, as_vector(x).dims[dim], dim, True) if descending else es.Sort(_ordered(x), axis=dim)


@translates("sort.default")
def sort(call: Call, x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    return stable_sort(call, x, dim=axis, descending=descending)
