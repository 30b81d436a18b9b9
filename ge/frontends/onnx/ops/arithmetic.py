"""Elementwise ops, casts and matrix products. Activations that are not here come from their function bodies."""

from __future__ import annotations

from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ge.errors import ArgumentError, DivisionByZeroError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.frontends.onnx.text import Text
from ge.graph import DType, dtypes
from ge.ops.arrays.indexing import may_be_negative
from ge.ops.core import Tensor, checks
from ge.ops.core.operands import OPS
from ge.ops.flow.assertions import require
from ge.ops.library import requirements
from ge.ops.library.basics import as_float, as_scalar, cast, known_numbers

_SAME_NAMES = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Equal Exp Expm1 Floor "
    "Greater HardSwish Less Log Log1p Mish Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub "
    "Tan Tanh"
)
_GE_NAMES = {name: name for name in _SAME_NAMES.split()} | {
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "Det": "MatrixDeterminant",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "MatMul": "BatchMatMulV2",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Where": "SelectV2",
    "Xor": "LogicalXor",
}
# The ops that keep their names, and for each of their attributes in GE, its name in ONNX.
_ATTRIBUTE_NAMES = {
    "HardSigmoid": {"alpha": "alpha", "beta": "beta"},
    "LeakyRelu": {"negative_slope": "alpha"},
    "Swish": {"scale": "alpha"},
}


@translates(*_GE_NAMES, *_ATTRIBUTE_NAMES)
def renamed(node: Node, *inputs: Tensor) -> Tensor:
    attrs = {ours: node[theirs] for ours, theirs in _ATTRIBUTE_NAMES.get(node.op_type, {}).items()}
    return OPS[_GE_NAMES.get(node.op_type, node.op_type)](*inputs, **attrs)


@translates("Cast", raw_constants=True, takes_text=True)
def cast_to(node: Node, x: Any) -> Tensor | Text:
    if isinstance(x, Text) or node["to"] == TensorProto.STRING:
        if not isinstance(x := node.vocabulary.text(x), Text) or node["to"] != TensorProto.STRING:
            raise UnsupportedError("strings and numbers cannot be cast to each other")
        return x
    dtype = dtype_of(node["to"])
    return es.Const(value=x.astype(dtype)) if isinstance(x, np.ndarray) else cast(x, dtype)


@translates("CastLike")
def cast_like(node: Node, x: Tensor, target: Tensor) -> Tensor:
    return cast(x, target.dtype)


@translates("BitCast")
def bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_of(node["to"])
    source = cast(x, dtypes.U8) if x.dtype == dtypes.BOOL else x
    return cast(es.Bitcast(source, type=dtypes.U8 if dtype == dtypes.BOOL else dtype), dtype)


@translates("Max", "Min")
def extreme(node: Node, *inputs: Tensor) -> Tensor:
    return reduce(es.Maximum if node.op_type == "Max" else es.Minimum, inputs)


@translates("Sum")
def total(node: Node, *inputs: Tensor) -> Tensor:
    """The sum of the inputs. Half floats are rounded once, at the end."""
    return es.AddN(list(inputs)) if len(inputs) > 2 and inputs[0].dtype in dtypes.HALVES else reduce(es.Add, inputs)


@translates("Mean")
def mean(node: Node, *inputs: Tensor) -> Tensor:
    return cast(es.Div(reduce(es.Add, map(as_float, inputs)), len(inputs)), inputs[0].dtype)


@translates("Div", "Mod")
def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if b.dtype in dtypes.INTEGERS:
        requirements.nonzero_divisor(b, "an integer is divided by zero")
    if node.op_type == "Div":
        return es.Div(a, b)
    return es.Mod(a, b) if node["fmod"] else es.FloorMod(a, b)


def _fits(x: Tensor, dtype: DType) -> bool:
    """Whether every value that `x` may have survives a cast to `dtype`."""
    if (known := known_numbers(x)) is None:
        return np.can_cast(x.dtype, dtype) and (x.dtype == dtype or x.dtype.itemsize < dtype.itemsize)
    with np.errstate(all="ignore"):
        return known.astype(dtype).tolist() == known.tolist()


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """An integer to an integer power. A negative power is rounded towards zero, which leaves only those of 1 and -1."""
    if may_be_negative(exponent):
        is_negative = es.Less(exponent, 0)
        is_pole = es.LogicalAnd(is_negative, es.Equal(x, 0))
        require(es.LogicalNot(is_pole), DivisionByZeroError, "the integer 0 is raised to a negative power")
        x = es.SelectV2(es.LogicalAnd(is_negative, es.NotEqual(es.Abs(x), 1)), 0, x)
        exponent = es.SelectV2(is_negative, es.Sub(2, es.BitwiseAnd(exponent, 1)), exponent)
    dtype = x.dtype if _fits(exponent, x.dtype) else dtypes.U64
    return cast(es.Pow(cast(x, dtype), cast(exponent, dtype)), x.dtype)


@translates("Pow")
def power(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    if {x.dtype, exponent.dtype} <= dtypes.INTEGERS:
        return _integer_power(x, exponent)
    if x.dtype in dtypes.FLOATS and (known := known_numbers(exponent)) is not None and (known == 0.5).all():
        x = es.SelectV2(es.Equal(x, -np.inf), np.inf, es.Add(x, 0))  # Pow takes a root, which differs at -inf and -0
    if x.dtype == exponent.dtype:
        return es.Pow(x, exponent)
    base = as_float(x)
    base = base if _fits(exponent, base.dtype) else cast(x, dtypes.F64)
    y = es.Pow(base, cast(exponent, base.dtype))
    if exponent.dtype in dtypes.INTEGERS and not _fits(exponent, base.dtype):  # every float64 beyond 2**53 is even
        y = es.SelectV2(es.Equal(es.BitwiseAnd(exponent, 1), 1), es.CopySign(y, base), y)
    return cast(y, x.dtype)


@translates("BitShift")
def bit_shift(node: Node, x: Tensor, count: Tensor) -> Tensor:
    if node["direction"] not in ("LEFT", "RIGHT"):
        raise ArgumentError(f"direction cannot be {node['direction']!r}", "Use LEFT or RIGHT.")
    return es.LeftShift(x, count) if node["direction"] == "LEFT" else es.RightShift(x, count)


@translates("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    return es.Erf(x) if x.dtype in dtypes.FLOATS else cast(es.Erf(as_float(x)), x.dtype)


@translates("IsInf")
def is_inf(node: Node, x: Tensor) -> Tensor:
    if node["detect_positive"] and node["detect_negative"]:
        return es.IsInf(x)
    if node["detect_positive"] or node["detect_negative"]:
        return es.Equal(x, np.inf if node["detect_positive"] else -np.inf)
    return es.Fill(x.shape, False)


@translates("Clip")
def clip(node: Node, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if node.opset < 11:
        low, high = node["min"], node["max"]
    else:
        low, high = (None if limit is None else as_scalar(limit) for limit in (low, high))
    if x.dtype in dtypes.FLOATS:  # a limit that is left out is the last finite number, so it still holds an infinity
        greatest = float(ml_dtypes.finfo(x.dtype).max)
        low, high = -greatest if low is None else low, greatest if high is None else high
    if low is None:
        return x if high is None else es.Minimum(x, high)
    return es.Maximum(x, low) if high is None else es.ClipByValue(x, low, high)


@translates("PRelu")
def p_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return es.SelectV2(es.Less(x, 0), es.Mul(x, slope), x)  # GE's PRelu lays a vector along axis 1, not the last


@translates("Elu", "Selu")
def elu(node: Node, x: Tensor) -> Tensor:
    return es.Elu(x, alpha=node["alpha"], scale=node.get("gamma", 1.0))


@translates("Celu")
def celu(node: Node, x: Tensor) -> Tensor:
    return es.Elu(x, alpha=node["alpha"], input_scale=1 / node["alpha"])


@translates("Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return es.Gelu(x) if node["approximate"] == "none" else es.GeluV2(x, approximate=node["approximate"])


@translates("Gemm")
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    checks.rank_is("B", b, 2)
    alpha, beta = node["alpha"], node["beta"]
    c = None if beta == 0 else c

    def product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        if a.ndim == 2 or node.opset < 29:
            return es.MatMulV2(a, b, bias, transpose_x1=bool(node["transA"]), transpose_x2=bool(node["transB"]))
        return es.BatchMatMulV2(a, b, bias, adj_x1=bool(node["transA"]) and a.ndim > 1, adj_x2=bool(node["transB"]))

    def scaled(x: Tensor, factor: float) -> Tensor:
        if a.dtype in dtypes.INTEGERS and alpha.is_integer() and beta.is_integer():  # a float64 would round them
            return es.Mul(x, np.int64(factor).astype(a.dtype))
        return es.Mul(as_float(x), factor)

    if alpha == 1 and (c is None or beta == 1):
        return product(a, b, c)
    wide = dtypes.widened(a.dtype)
    result = scaled(product(cast(a, wide), cast(b, wide), None), alpha)
    if c is not None:
        result = es.Add(result, es.BroadcastTo(scaled(c, beta), result.shape))
    return cast(result, a.dtype)


@translates("Einsum")
def einsum(node: Node, *inputs: Tensor) -> Tensor:
    return es.Einsum(list(inputs), equation=node["equation"].replace(" ", ""))
