"""Elementwise ops, reductions and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest

import ml_dtypes
import numpy as np

from ge.errors import DivisionByZeroError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.registry import table, translates
from ge.graph import Dim, DType, dtypes
from ge.ops.core import Tensor, as_tensor, guards
from ge.ops.flow.assertions import require
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import cast, known_numbers

_SAME_NAMES = (
    "Abs Acos Acosh Add AddV2 Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Cumprod Cumsum "
    "Erf Erfc Expm1 Floor Greater GreaterEqual Invert IsFinite IsInf IsNan Less LessEqual Log1p LogicalAnd LogicalNot "
    "LogicalOr Maximum Minimum Mul Neg Pow Reciprocal Relu Relu6 Rsqrt SelectV2 Sigmoid Sign Sin Sinh Softplus Sqrt "
    "Square SquaredDifference Sub Tan Tanh"
)
# With any other pair of dtypes, a Cast rounds even if it is told to truncate.
_TRUNCATED = {(dtypes.F64, dtypes.F32), (dtypes.F64, dtypes.F16), (dtypes.F32, dtypes.F16), (dtypes.F32, dtypes.BF16)}
_SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805}


def _unless_zero(x: Tensor, result: Tensor) -> Tensor:
    return es.SelectV2(es.Equal(x, 0), 0, result)


def _shift(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, count: op(x, es.ClipByValue(count, 0, 8 * x.dtype.itemsize - 1))


def _reduction(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, *, keep_dims=False: op(x, axes, keep_dims=keep_dims)


def _position(op: Callable[..., Tensor], beats: Callable[..., Tensor], sign: int) -> Callable[..., Tensor]:
    def translate(x: Tensor, axis: Tensor, *, output_type: DType = dtypes.I64) -> Tensor:
        """Search from the worst finite number, so that neither a NaN nor an infinity beyond that is found."""
        if x.dtype in dtypes.FLOATS:
            worst = sign * float(ml_dtypes.finfo(x.dtype).max)
            x = es.SelectV2(beats(x, worst), x, worst)
        return cast(op(x, axis), output_type)

    return translate


def _division(of_integers: Callable[..., Tensor], of_floats: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translate(x: Tensor, y: Tensor) -> Tensor:
        if x.dtype in dtypes.FLOATS:
            return of_floats(x, y)
        if (known := known_numbers(y)) is None or not known.all():
            is_defined = es.LogicalOr(es.NotEqual(y, 0), es.Equal(sizes.scalar(x.size), 0))
            require(is_defined, DivisionByZeroError, "integer division by zero")
        return of_integers(x, y)

    return translate


def _floor_div(x: Tensor, y: Tensor) -> Tensor:
    """The floor of the rounded quotient. A quotient that is subnormal in float32 or float64 becomes 0."""
    quotient = es.RealDiv(x, y)
    vanishes = es.Less(es.Abs(quotient), float(np.finfo(dtypes.widened(x.dtype)).tiny))
    return es.SelectV2(vanishes, es.Mul(quotient, 0), es.Floor(quotient))


def _floor_mod(x: Tensor, y: Tensor) -> Tensor:
    """FloorMod, in which a zero has the sign of `x`."""
    rest = es.FloorMod(x, y)
    return es.CopySign(rest, es.SelectV2(es.Equal(rest, 0), x, rest))


def _clash(a: Tensor, b: Tensor) -> bool:
    """Whether two shapes do not broadcast. Sizes that are still open are taken to, until a run shows otherwise."""
    for m, n in zip_longest(reversed(a.dims), reversed(b.dims), fillvalue=1):
        values = {guards.hint(m), guards.hint(n)}
        if len(values - {None, 1}) == 2:
            return not any(guards.decide_equal(*pair) for pair in ((m, n), (m, 1), (n, 1)))
    return False


def _equality(op: Callable[..., Tensor], of_clashing_shapes: bool) -> Callable[..., Tensor]:
    def translate(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
        return as_tensor(of_clashing_shapes) if not incompatible_shape_error and _clash(x, y) else op(x, y)

    return translate


table(**{name: getattr(es, name) for name in _SAME_NAMES.split()})
table(
    All=_reduction(es.ReduceAll),
    Any=_reduction(es.ReduceAny),
    ArgMax=_position(es.ArgMaxV2, es.Greater, -1),
    ArgMin=_position(es.ArgMin, es.Less, 1),
    Div=_division(es.Div, es.Div),
    DivNoNan=lambda x, y: _unless_zero(y, es.RealDiv(x, y)),
    Elu=lambda x: es.Elu(x),
    Equal=_equality(es.Equal, False),
    Exp=lambda x: es.Exp(x),
    FloorDiv=_division(es.FloorDiv, _floor_div),
    FloorMod=_division(es.FloorMod, _floor_mod),
    Inv=es.Reciprocal,
    L2Loss=lambda x: es.Mul(es.ReduceSum(es.Square(x), list(range(x.ndim))), 0.5),
    LeftShift=_shift(es.LeftShift),
    Log=lambda x: es.Log(x),
    LogSoftmax=lambda x: es.LogSoftmaxV2(x),
    Max=_reduction(es.ReduceMax),
    Mean=_reduction(es.ReduceMean),
    Min=_reduction(es.ReduceMin),
    Mod=_division(es.Mod, es.Mod),
    MulNoNan=lambda x, y: _unless_zero(y, es.Mul(x, y)),
    NotEqual=_equality(es.NotEqual, True),
    Prod=_reduction(es.ReduceProd),
    RealDiv=_division(es.Div, es.RealDiv),
    RightShift=_shift(es.RightShift),
    Rint=lambda x: es.Round(x),
    Round=lambda x: es.Round(x),
    Selu=lambda x: es.Elu(x, **_SELU),
    Softmax=lambda x: es.SoftmaxV2(x),
    Softsign=lambda x: es.RealDiv(x, es.Add(es.Abs(x), 1)),
    Sum=_reduction(es.ReduceSum),
    TruncateDiv=_division(es.Div, lambda x, y: es.Trunc(es.Div(x, y))),
    TruncateMod=_division(es.Mod, es.Mod),
    Xdivy=lambda x, y: _unless_zero(x, es.RealDiv(x, y)),
    Xlog1py=lambda x, y: _unless_zero(x, es.Mul(x, es.Log1p(y))),
    Xlogy=lambda x, y: _unless_zero(x, es.Mul(x, es.Log(y))),
)


@translates("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    """LeakyRelu, in which a negative slope turns the sign of a zero as well."""
    return es.LeakyRelu(x, negative_slope=alpha) if alpha >= 0 else es.SelectV2(es.Less(0, x), x, es.Mul(x, alpha))


@translates("AddN")
def add_n(*terms: Tensor) -> Tensor:
    for term in terms[1:]:
        requirements.same_shape(term.dims, terms[0].dims, "a term")
    return es.AddN(terms)


@translates("Select")
def select(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    requirements.same_shape(otherwise.dims, then.dims, "the last input")
    rank = condition.ndim if condition.ndim < 2 else then.ndim
    requirements.same_shape(condition.dims, then.dims[:rank], "the condition")
    return es.Select(condition, then, otherwise)


@translates("ClipByValue")
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """`x` held within limits. The lower one wins if they cross, and one that is NaN is ignored."""
    for limit in (low, high):
        requirements.same_shape(limit.dims, x.dims if limit.ndim else (), "a limit")
    least, most = known_numbers(low), known_numbers(high)
    if least is not None and most is not None and (least <= most).all():
        return es.ClipByValue(x, low, high)
    if x.dtype not in dtypes.FLOATS:
        return es.Maximum(es.Minimum(x, high), low)
    x = es.SelectV2(es.Less(high, x), high, x)
    return es.SelectV2(es.Less(x, low), low, x)


@translates("Cast")
def convert(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if Truncate and (x.dtype, DstT) in _TRUNCATED:
        dropped = ml_dtypes.finfo(x.dtype).nmant - ml_dtypes.finfo(DstT).nmant
        bits = es.BitwiseAnd(es.Bitcast(x, type=np.dtype(f"i{x.dtype.itemsize}")), -(1 << dropped))
        x = es.SelectV2(es.IsNan(x), x, es.Bitcast(bits, type=x.dtype))
    return cast(x, DstT)


@translates("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    if type.itemsize != x.dtype.itemsize:
        raise UnsupportedError("dtypes of different widths are not supported")
    return es.Bitcast(x, type=type)


@translates("MatMul")
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return es.MatMul(a, b, transpose_x1=transpose_a, transpose_x2=transpose_b)


@translates("BatchMatMul")
def batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    requirements.same_shape(y.dims, (*x.dims[:-2], None, None), "the second factor")
    return broadcast_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@translates("BatchMatMulV2")
def broadcast_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return es.BatchMatMulV2(x, y, adj_x1=adj_x, adj_x2=adj_y)


@translates("BatchMatMulV3")
def widening_matmul(x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return broadcast_matmul(cast(x, Tout), cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


@translates("Einsum")
def einsum(*factors: Tensor, equation: str) -> Tensor:
    """Einsum, in which only the axes of an ellipsis broadcast."""
    y = es.Einsum(factors, equation=equation)
    lengths: dict[str, Dim] = {}
    for labels, x in zip(equation.replace(" ", "").partition("->")[0].split(","), factors, strict=True):
        head, _, tail = labels.partition("...")
        for label, size in zip(head + tail, x.dims[: len(head)] + x.dims[x.ndim - len(tail) :], strict=True):
            requirements.equal(lengths.setdefault(label, size), size, f"the axes named {label} differ in size")
    return y


@translates("TopKV2")
def top_k(x: Tensor, k: Tensor, *, index_type: DType = dtypes.I32) -> tuple[Tensor, Tensor]:
    values, indices = es.TopKV2(x, sizes.read(k))
    return values, cast(indices, index_type)
