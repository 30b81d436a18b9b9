"""The ops of the domain com.microsoft that ONNX Runtime's quantiser emits. They have no schemas, so no defaults."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.onnx.nn import pooling, quantization
from ge.frontends.onnx.nn.precision import converted
from ge.frontends.onnx.nn.quantization import by_column, centered, rounded
from ge.frontends.onnx.registry import Node, translates
from ge.graph.dtypes import F32, DType
from ge.ops.tensor import Tensor

_translates = partial(translates, domain="com.microsoft")

_translates("QuantizeLinear")(quantization.quantize_linear)
_translates("DequantizeLinear", raw_constants=True)(quantization.dequantize_linear)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return converted(centered(x, None if zero is None else zero.reshape(())), F32) * scale.reshape(())


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return rounded(y / scale.reshape(()), None if zero is None else zero.reshape(()), dtype)


def _pool(pool: Callable[[Node, Any], Any], node: Node, x: Any) -> Tensor:
    return np.moveaxis(pool(node, np.moveaxis(x, -1, 1)), 1, -1) if node.get("channels_last") else pool(node, x)


def _softmax(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", -1)
    return es.SoftmaxV2(x, axes=[axis] if node["opset"] >= 13 else range(x.ndim)[axis:])


_UNARY: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearSigmoid": lambda node, x: es.Sigmoid(x),
    "QLinearLeakyRelu": lambda node, x: es.LeakyRelu(x, negative_slope=node.get("alpha", 0.01)),
    "QLinearSoftmax": _softmax,
    "QLinearAveragePool": partial(_pool, pooling.average_pool),
    "QLinearGlobalAveragePool": partial(_pool, pooling.global_average_pool),
}


@_translates(*_UNARY)
def qlinear_unary(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _quantized(_UNARY[node.op_type](node, _real(x, scale, zero)), y_scale, y_zero, x.dtype)


@_translates("QLinearAdd", "QLinearMul")
def qlinear_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    combine = es.Add if node.op_type == "QLinearAdd" else es.Mul
    return _quantized(combine(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a.dtype)


@_translates("QLinearConcat")
def qlinear_concat(node: Node, y_scale: Tensor, y_zero: Tensor, *triples: Tensor) -> Tensor:
    if len(triples) % 3:
        raise FormatError("each input needs a scale and a zero point", "Quantise the model again.")
    pieces = list(map(_real, triples[::3], triples[1::3], triples[2::3]))
    return _quantized(es.ConcatD(pieces, concat_dim=node["axis"]), y_scale, y_zero, y_zero.dtype)


@_translates("QGemm")
def qgemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    left, right = a.T if node.get("transA") else a, b.T if node.get("transB") else b
    sums = es.MatMul(centered(left, a_zero.reshape(())), centered(right, by_column(b_zero)), bias)
    factor = node.get("alpha", 1.0) * a_scale.reshape(()) * by_column(b_scale)
    if y_scale is None or y_zero is None:
        return converted(sums, F32) * factor
    return rounded(converted(sums, F32) * (factor / y_scale.reshape(())), y_zero.reshape(()), y_zero.dtype)
