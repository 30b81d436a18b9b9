"""Elementwise ops, casts and matrix products. Activations that are not here come from their function bodies."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.casts import as_float, cast
from ge.frontends.contents import as_scalar
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph import dtypes
from ge.ops import checks
from ge.ops.operands import OPS
from ge.ops.tensor import Tensor

_SAME_NAMES = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Div Equal Exp Expm1 Floor "
    "Greater HardSwish Less Log Log1p Mish Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub "
    "Tan Tanh"
)
_GE_NAMES = {name: name for name in _SAME_NAMES.split()} | {
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "MatMul": "BatchMatMulV2",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Where": "SelectV2",
    "Xor": "LogicalXor",
}


@translates(*_GE_NAMES)
def renamed(node: Node, *inputs: Tensor) -> Tensor:
    return OPS[_GE_NAMES[node.op_type]](*inputs)


@translates("Cast", raw_constants=True)
def cast_to(node: Node, x: Any) -> Tensor:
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


@translates("Max", "Min", "Sum")
def combine(node: Node, *inputs: Tensor) -> Tensor:
    return reduce({"Max": es.Maximum, "Min": es.Minimum, "Sum": es.Add}[node.op_type], inputs)


@translates("Mean")
def mean(node: Node, *inputs: Tensor) -> Tensor:
    return cast(es.Div(reduce(es.Add, map(as_float, inputs)), len(inputs)), inputs[0].dtype)


@translates("Mod")
def mod(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return es.Mod(a, b) if node["fmod"] else es.FloorMod(a, b)


@translates("Pow")
def power(node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype == exponent.dtype or {x.dtype, exponent.dtype} <= dtypes.INTEGERS:
        return es.Pow(x, cast(exponent, x.dtype))
    base = as_float(x)
    return cast(es.Pow(base, cast(exponent, base.dtype)), x.dtype)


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
    if low is not None and high is not None:
        return es.ClipByValue(x, low, high)
    return es.Maximum(x, low) if low is not None else x if high is None else es.Minimum(x, high)


@translates("LeakyRelu")
def leaky_relu(node: Node, x: Tensor) -> Tensor:
    return es.LeakyRelu(x, negative_slope=node["alpha"])


@translates("PRelu")
def p_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return es.SelectV2(es.Less(x, 0), es.Mul(x, slope), x)  # GE's PRelu lays a vector along axis 1, not the last


@translates("Elu", "Selu")
def elu(node: Node, x: Tensor) -> Tensor:
    return es.Elu(x, alpha=node["alpha"], scale=node.get("gamma", 1.0))


@translates("Celu")
def celu(node: Node, x: Tensor) -> Tensor:
    return es.Elu(x, alpha=node["alpha"], input_scale=1 / node["alpha"])


@translates("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    return es.HardSigmoid(x, alpha=node["alpha"], beta=node["beta"])


@translates("Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return es.Gelu(x) if node["approximate"] == "none" else es.GeluV2(x, approximate=node["approximate"])


@translates("Swish")
def swish(node: Node, x: Tensor) -> Tensor:
    return es.Swish(x, scale=node["alpha"])


@translates("Gemm")
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    checks.rank_is("B", b, 2)
    alpha, beta = node["alpha"], node["beta"]
    c = None if beta == 0 else c

    def product(bias: Tensor | None) -> Tensor:
        if a.ndim == 2 or node.opset < 29:
            return es.MatMulV2(a, b, bias, transpose_x1=bool(node["transA"]), transpose_x2=bool(node["transB"]))
        return es.BatchMatMulV2(a, b, bias, adj_x1=bool(node["transA"]) and a.ndim > 1, adj_x2=bool(node["transB"]))

    if alpha == 1 and (c is None or beta == 1):
        return product(c)
    result = es.Mul(as_float(product(None)), alpha)
    if c is not None:
        result = es.Add(result, es.BroadcastTo(es.Mul(as_float(c), beta), result.shape))
    return cast(result, a.dtype)


@translates("Einsum")
def einsum(node: Node, *inputs: Tensor) -> Tensor:
    return es.Einsum(list(inputs), equation=node["equation"].replace(" ", ""))
