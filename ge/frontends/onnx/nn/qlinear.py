"""The ops from bytes to bytes that ONNX Runtime's quantiser emits. They have no schemas, so no defaults."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.onnx.nn import pooling, quantization
from ge.frontends.onnx.nn.quantization import by_column, centered, rounded
from ge.frontends.onnx.nn.windows import WINDOW_ATTRIBUTES
from ge.frontends.onnx.registry import Node, translates_microsoft
from ge.graph import DType
from ge.graph.dtypes import F32
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import as_scalar, cast, moved, swapped

translates_microsoft("QuantizeLinear", attributes={"axis": int})(quantization.quantize_linear)
translates_microsoft("DequantizeLinear", raw_constants=True, attributes={"axis": int})(quantization.dequantize_linear)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return cast(centered(x, None if zero is None else as_scalar(zero)), F32) * as_scalar(scale)


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return rounded(y / as_scalar(scale), None if zero is None else as_scalar(zero), dtype)


def _shifted_and_rounded(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """As `_quantized`, but a tie goes to the even result, rather than to an even distance from the zero point."""
    steps = y / as_scalar(scale)
    return rounded(steps if zero is None else steps + cast(as_scalar(zero), F32), None, dtype)


def _average_pool(node: Node, x: Tensor) -> Tensor:
    """AveragePool, except that the overhang of `ceil_mode` counts as padding."""
    image = moved(x, -1, 1) if node.get("channels_last") else x
    whole = math.prod(node["kernel_shape"]) if node.get("count_include_pad") else 0
    y = pooling.averaged(node, image, divisor_override=whole)
    return moved(y, 1, -1) if node.get("channels_last") else y


def _softmax(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", -1)
    return es.SoftmaxV2(x, axes=[axis] if node["opset"] >= 13 else range(x.ndim)[axis:])


_UNARY: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearSigmoid": lambda node, x: es.Sigmoid(x),
    "QLinearLeakyRelu": lambda node, x: es.LeakyRelu(x, negative_slope=node.get("alpha", 0.01)),
    "QLinearSoftmax": _softmax,
    "QLinearAveragePool": _average_pool,
}
_WINDOW = {"kernel_shape": tuple, "strides": tuple, "pads": tuple, "auto_pad": str, "ceil_mode": int}


@translates_microsoft("QLinearSigmoid")
@translates_microsoft("QLinearLeakyRelu", attributes={"alpha": float})
@translates_microsoft("QLinearSoftmax", attributes={"axis": int, "opset": int})
@translates_microsoft("QLinearAveragePool", attributes={**_WINDOW, "count_include_pad": int, "channels_last": int})
def qlinear_unary(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    quantized = _shifted_and_rounded if node.op_type == "QLinearAveragePool" else _quantized
    return quantized(_UNARY[node.op_type](node, _real(x, scale, zero)), y_scale, y_zero, x.dtype)


@translates_microsoft("QLinearGlobalAveragePool", attributes={"channels_last": int})
def qlinear_global_average_pool(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor, y_scale: Tensor, y_zero: Tensor
) -> Tensor:
    """The mean of each channel. The integers are summed exactly, and scaled once."""
    checks.rank_at_least("X", x, 3)
    axes = range(1, x.ndim - 1) if node.get("channels_last") else range(2, x.ndim)
    sums = es.ReduceSum(centered(x, as_scalar(zero)), list(axes), keep_dims=True)
    factor = as_scalar(scale) / (as_scalar(y_scale) * math.prod(x.shape[axis] for axis in axes))
    return rounded(cast(sums, F32) * factor, as_scalar(y_zero), x.dtype)


@translates_microsoft("QLinearAdd", "QLinearMul")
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
    y = combine(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _shifted_and_rounded(y, y_scale, y_zero, a.dtype)


@translates_microsoft("QLinearConcat", attributes={"axis": int})
def qlinear_concat(node: Node, y_scale: Tensor, y_zero: Tensor, *triples: Tensor) -> Tensor:
    if len(triples) % 3:
        raise FormatError("each input needs a scale and a zero point", "Quantise the model again.")
    pieces = list(map(_real, triples[::3], triples[1::3], triples[2::3]))
    return _quantized(es.ConcatD(pieces, concat_dim=node["axis"]), y_scale, y_zero, y_zero.dtype)


@translates_microsoft("QGemm", attributes={"alpha": float, "transA": int, "transB": int})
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
    left, right = swapped(a, 0, -1) if node.get("transA") else a, swapped(b, 0, -1) if node.get("transB") else b
    sums = es.MatMul(centered(left, as_scalar(a_zero)), centered(right, by_column(b_zero)), bias)
    factor = node.get("alpha", 1.0) * as_scalar(a_scale) * by_column(b_scale)
    if (y_scale is None) != (y_zero is None):
        raise FormatError("y_scale and y_zero_point must be given together", "Quantise the model again.")
    if y_scale is None or y_zero is None:
        return cast(sums, F32) * factor
    return rounded(cast(sums, F32) * (factor / as_scalar(y_scale)), as_scalar(y_zero), y_zero.dtype)


@translates_microsoft("QLinearConv", attributes={**WINDOW_ATTRIBUTES, "group": int, "channels_last": int}, inputs=9)
def qlinear_conv(node: Node, x: Tensor, *others: Tensor) -> Tensor:
    if not node.get("channels_last"):
        return quantization.qlinear_conv(node, x, *others)
    return moved(quantization.qlinear_conv(node, moved(x, -1, 1), *others), 1, -1)


@translates_microsoft("NhwcMaxPool", attributes={**WINDOW_ATTRIBUTES, "ceil_mode": int})
def nhwc_max_pool(node: Node, x: Tensor) -> Tensor:
    return moved(pooling.maxima(node, moved(x, -1, 1)), 1, -1)


@translates_microsoft("QLinearWhere")
def qlinear_where(
    node: Node,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    real = partial(quantization.dequantize_linear, node)
    y = es.SelectV2(condition, real(a, a_scale, a_zero), real(b, b_scale, b_zero))
    return quantization.quantize_linear(node, y, y_scale, y_zero)
