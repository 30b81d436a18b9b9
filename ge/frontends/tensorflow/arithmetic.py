"""Elementwise ops, reductions and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends import sizes
from ge.frontends.casts import cast
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import dtypes
from ge.graph.dtypes import DType
from ge.ops.tensor import Tensor

_SAME_NAMES = (
    "Abs Acos Acosh Add AddV2 Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil ClipByValue Cos Cosh "
    "Cumprod Cumsum Div Elu Equal Erf Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Invert IsFinite IsInf "
    "IsNan Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul Neg NotEqual Pow "
    "Reciprocal Relu Relu6 Round Rsqrt Select SelectV2 Sigmoid Sign Sin Sinh Softplus Sqrt Square SquaredDifference "
    "Sub Tan Tanh"
)
_SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805}


def _unless_zero(x: Tensor, result: Tensor) -> Tensor:
    return es.SelectV2(es.Equal(x, 0), 0, result)


def _shift(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, count: op(x, es.ClipByValue(count, 0, 8 * x.dtype.itemsize - 1))


def _reduction(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, *, keep_dims=False: op(x, axes, keep_dims=keep_dims)


def _position(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis, *, output_type=dtypes.I64: cast(op(x, axis), output_type)


table(**{name: getattr(es, name) for name in _SAME_NAMES.split()})
table(
    AddN=lambda *terms: es.AddN(terms),
    All=_reduction(es.ReduceAll),
    Any=_reduction(es.ReduceAny),
    ArgMax=_position(es.ArgMaxV2),
    ArgMin=_position(es.ArgMin),
    Cast=lambda x, *, DstT: cast(x, DstT),
    DivNoNan=lambda x, y: _unless_zero(y, es.RealDiv(x, y)),
    Einsum=lambda *factors, equation: es.Einsum(factors, equation=equation),
    Erfc=lambda x: es.Sub(1, es.Erf(x)),
    Inv=es.Reciprocal,
    L2Loss=lambda x: es.Mul(es.ReduceSum(es.Square(x), list(range(x.ndim))), 0.5),
    LeakyRelu=lambda x, *, alpha=0.2: es.LeakyRelu(x, negative_slope=alpha),
    LeftShift=_shift(es.LeftShift),
    LogSoftmax=lambda x: es.LogSoftmaxV2(x),
    Max=_reduction(es.ReduceMax),
    Mean=_reduction(es.ReduceMean),
    Min=_reduction(es.ReduceMin),
    MulNoNan=lambda x, y: _unless_zero(y, es.Mul(x, y)),
    Prod=_reduction(es.ReduceProd),
    RealDiv=lambda x, y: (es.RealDiv if x.dtype in dtypes.FLOATS else es.Div)(x, y),
    RightShift=_shift(es.RightShift),
    Rint=es.Round,
    Selu=lambda x: es.Elu(x, **_SELU),
    Softmax=lambda x: es.SoftmaxV2(x),
    Softsign=lambda x: es.RealDiv(x, es.Add(es.Abs(x), 1)),
    Sum=_reduction(es.ReduceSum),
    TruncateDiv=lambda x, y: es.Trunc(es.Div(x, y)) if x.dtype in dtypes.FLOATS else es.Div(x, y),
    TruncateMod=es.Mod,
    Xdivy=lambda x, y: _unless_zero(x, es.RealDiv(x, y)),
    Xlog1py=lambda x, y: _unless_zero(x, es.Mul(x, es.Log1p(y))),
    Xlogy=lambda x, y: _unless_zero(x, es.Mul(x, es.Log(y))),
)


@translates("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    if type.itemsize != x.dtype.itemsize:
        raise UnsupportedError("dtypes of different widths are not supported")
    return es.Bitcast(x, type=type)


@translates("MatMul")
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return es.MatMul(a, b, transpose_x1=transpose_a, transpose_x2=transpose_b)


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: Any = None) -> Tensor:
    x, y = (factor if Tout is None else cast(factor, Tout) for factor in (x, y))
    return es.BatchMatMulV2(x, y, adj_x1=adj_x, adj_x2=adj_y)


@translates("TopKV2")
def top_k(x: Tensor, k: Tensor, *, index_type: DType = dtypes.I32) -> tuple[Tensor, Tensor]:
    values, indices = es.TopKV2(x, sizes.read(k))
    return values, cast(indices, index_type)


@translates("UnsortedSegmentSum")
def unsorted_segment_sum(x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """The rows of a negative segment go to a spare one, which is dropped."""
    rows, rest = sizes.read(count), x.shape[segments.ndim :]
    places = es.ExpandDims(es.SelectV2(es.Less(segments, 0), rows, segments), -1)
    sums = es.TensorScatterAdd(es.Fill([rows + 1, *rest], np.zeros((), x.dtype)), places, x)
    return es.Slice(sums, [0] * sums.ndim, [rows, *rest])
