"""Quantised ops. Products of integers are summed exactly, in int32."""

from __future__ import annotations

import numpy as np

from ge.errors import DTypeError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.onnx.nn.convolution import conv
from ge.frontends.onnx.nn.grouped import dequantized_blocks
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph import Array, DType, dims, dtypes
from ge.graph.dtypes import F32, I32
from ge.ops.core import Tensor, checks, guards
from ge.ops.library.basics import as_scalar, cast, cropped, repeated, widened


def along(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point in a shape that broadcasts to `x`. It has one value, or one for each slice or block."""
    if parameter.value.type.size == 1:
        return as_scalar(parameter)
    axis, checked = guards.normalize_axis(axis, x.ndim), "a scale or a zero point"
    if not block_size:
        checks.channel_vector(checked, parameter, x.dims[axis])
        return es.Unsqueeze(parameter, axes=range(1, x.ndim - axis))
    checks.positive("block_size", block_size)
    blocks = (*x.dims[:axis], dims.ceildiv(x.dims[axis], block_size), *x.dims[axis + 1 :])
    guards.require_shape(parameter.dims, blocks, f"{checked} has shape {list(parameter.dims)}, not {list(blocks)}")
    return cropped(repeated(parameter, block_size, axis), x.dims)


def centered(x: Tensor, zero: Tensor | None) -> Tensor:
    """Integers less their zero point, as int32."""
    return cast(x, I32) if zero is None else cast(x, I32) - cast(zero, I32)


def rounded(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The quantised value that lies `steps` from the zero point."""
    whole = es.Round(widened(steps))
    shifted = whole if zero is None else whole + cast(zero, whole.dtype)
    least, greatest = dtypes.limits(dtype)
    above = es.SelectV2(shifted > least, shifted, least)  # as in ONNX Runtime, a NaN becomes the least value
    return cast(es.SelectV2(above < greatest, above, greatest), dtype)


@translates("QuantizeLinear")
def quantize_linear(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtypes.U8 if zero is None else zero.dtype
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else dtype
    if dtype not in dtypes.INTEGERS or dtype.itemsize > 2:
        raise DTypeError(f"values cannot be quantised to {dtype}", "Use an 8 or 16-bit integer.")
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if precision in dtypes.FLOATS else dtypes.F64
    layout = node.get("axis", 1), node.get("block_size", 0)
    steps = cast(x, precision) / along(cast(scale, precision), x, *layout)
    return rounded(steps, None if zero is None else along(zero, x, *layout), dtype)


def _stored(x: Tensor | Array) -> Tensor:
    """A constant of a narrow dtype that ge lacks, in one that holds all its values."""
    if isinstance(x, Tensor):
        return x
    if x.dtype.itemsize > 1:
        raise UnsupportedError(f"dtype {x.dtype} is not supported")
    return es.Const(value=x.astype(np.int8 if "int" in x.dtype.name else np.float32))


@translates("DequantizeLinear", raw_constants=True)
def dequantize_linear(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    scale, layout = _stored(scale), (node.get("axis", 1), node.get("block_size", 0))
    if (y := dequantized_blocks(x, scale, zero, *layout)) is None:
        x = _stored(x)
        steps = cast(x, F32) if zero is None else cast(x, F32) - along(cast(_stored(zero), F32), x, *layout)
        y = steps * along(cast(scale, F32), x, *layout)
    return cast(y, dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype)


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(x.ndim))
    low, high = es.Minimum(es.ReduceMin(x, axes), 0), es.Maximum(es.ReduceMax(x, axes), 0)
    scale = es.SelectV2(high == low, 1, (high - low) / 255)
    zero = rounded(-low / scale, None, dtypes.U8)
    return rounded(x / scale, zero, dtypes.U8), scale, zero


def _by_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A scale or a zero point of the left factor `a`, shaped to broadcast. A vector has a value for each row."""
    return along(parameter, a, -2) if parameter.ndim == 1 else parameter


def by_column(parameter: Tensor) -> Tensor:
    return as_scalar(parameter) if parameter.value.type.size == 1 else parameter


@translates("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left = centered(a, None if a_zero is None else _by_row(a_zero, a))
    return es.BatchMatMul(left, centered(b, None if b_zero is None else by_column(b_zero)))


@translates("QLinearMatMul")
def qlinear_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    factor = _by_row(widened(a_scale), a) * by_column(widened(b_scale)) / _by_row(widened(y_scale), sums)
    return rounded(cast(sums, F32) * factor, _by_row(y_zero, sums), y_zero.dtype)


@translates("ConvInteger")
def conv_integer(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    image = centered(x, None if x_zero is None else as_scalar(x_zero))
    return conv(node, image, centered(w, None if w_zero is None else along(w_zero, w, 0)), bias)


@translates("QLinearConv")
def qlinear_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    sums = conv_integer(node, x, w, x_zero, w_zero, bias)
    factor = as_scalar(x_scale) * along(w_scale, sums, 1) / as_scalar(y_scale)
    return rounded(cast(sums, F32) * factor, as_scalar(y_zero), y_zero.dtype)
