"""Ops that work along axes: reductions, running totals, softmax and TopK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.graph import dtypes
from ge.ops.core import Tensor, guards
from ge.ops.core.guards import normalize_axis
from ge.ops.library import sizes
from ge.ops.library.basics import as_float, cast
from ge.ops.library.sizes import ints, number


def _log_sum_exp(x: Tensor, axes: Any, *, keep_dims: bool) -> Tensor:
    peak = es.ReduceMax(x, axes, keep_dims=True)
    shift = es.SelectV2(es.IsFinite(peak), peak, 0)
    total = es.Log(es.ReduceSum(es.Exp(es.Sub(x, shift)), axes, keep_dims=keep_dims))
    return es.Add(total, es.Reshape(shift, total.shape))


def _sum_of_squares(x: Tensor, axes: Any, *, keep_dims: bool) -> Tensor:
    return cast(es.ReduceSum(es.Square(cast(x, dtypes.widened(x.dtype))), axes, keep_dims=keep_dims), x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": es.ReduceSum,
    "ReduceProd": es.ReduceProd,
    "ReduceMean": es.ReduceMean,
    "ReduceMax": es.ReduceMax,
    "ReduceMin": es.ReduceMin,
    "ReduceL1": lambda x, axes, **keep: es.ReduceSum(es.Abs(x), axes, **keep),
    "ReduceSumSquare": _sum_of_squares,
}
_FLOAT_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL2": lambda x, axes, **keep: es.Sqrt(_sum_of_squares(x, axes, **keep)),
    "ReduceLogSum": lambda x, axes, **keep: es.Log(es.ReduceSum(x, axes, **keep)),
    "ReduceLogSumExp": _log_sum_exp,
}


@translates(*_REDUCTIONS, *_FLOAT_REDUCTIONS)
def reduce(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    listed = node.get("axes", ()) if axes is None or axes.dims == (0,) else ints(axes)
    if not listed and not node.get("noop_with_empty_axes"):
        listed = range(x.ndim)
    distinct = sorted({normalize_axis(sizes.fixed(axis), x.ndim) for axis in listed})
    if node.op_type in _REDUCTIONS:
        return _REDUCTIONS[node.op_type](x, distinct, keep_dims=bool(node["keepdims"]))
    return cast(_FLOAT_REDUCTIONS[node.op_type](as_float(x), distinct, keep_dims=bool(node["keepdims"])), x.dtype)


@translates("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Tensor) -> Tensor:
    find = es.ArgMaxV2 if node.op_type == "ArgMax" else es.ArgMin
    axis = normalize_axis(node["axis"], x.ndim)
    if node.get("select_last_index"):
        found = es.Sub(x.shape[axis] - 1, find(es.ReverseV2(x, [axis]), axis))
    else:
        found = find(x, axis)
    return es.Unsqueeze(found, axes=[axis]) if node["keepdims"] else found


@translates("CumSum", "CumProd")
def running_total(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    total = es.Cumsum if node.op_type == "CumSum" else es.Cumprod
    return total(x, number(axis), exclusive=bool(node["exclusive"]), reverse=bool(node["reverse"]))


def _softmax_axes(node: Node, x: Tensor) -> list[int]:
    """The axes of a softmax. Before opset 13, these ops flatten their input to a matrix at `axis`."""
    axis = normalize_axis(node["axis"], x.ndim)
    return list(range(axis, x.ndim)) if node.opset < 13 else [axis]


@translates("Softmax", "LogSoftmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    return (es.SoftmaxV2 if node.op_type == "Softmax" else es.LogSoftmaxV2)(x, axes=_softmax_axes(node, x))


@translates("Hardmax")
def hardmax(node: Node, x: Tensor) -> Tensor:
    axis, *merged = _softmax_axes(node, x)
    if any(guards.hint(size) == 0 and guards.decide_equal(size, 0) for size in x.dims):
        return x
    rows = es.Flatten(x, axis=axis) if merged else x
    axis = 1 if merged else axis
    on, off = np.ones((), x.dtype), np.zeros((), x.dtype)
    return es.Reshape(es.OneHot(es.ArgMaxV2(rows, axis), rows.shape[axis], on, off, axis=axis), x.shape)


@translates("TopK")
def top_k(node: Node, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    (count,) = [node["k"]] if k is None else sizes.read_all(k)
    values, indices = es.TopKV2(x, count, dim=node["axis"], largest=bool(node.get("largest", 1)))
    return values, cast(indices, dtypes.I64)
