"""Weights that are quantised in groups: ONNX Runtime's MatMulNBits and GatherBlockQuantized, and blocked integers.

All become `DequantizeGroups`, whose codes stay packed along their last axis.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.errors import DTypeError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, Only, translates_microsoft
from ge.graph import Array, dims
from ge.graph.dtypes import FLOATS, INTEGERS, U8
from ge.ops.core import Tensor, checks, guards
from ge.ops.library.basics import cast, filled, known_numbers, moved, reshaped, widened
from ge.ops.nn.quantization import codes_per_byte
from ge.passes.precision.groups import packed

_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
_AXES = {"gather_axis": 0, "quantize_axis": 1}  # and their defaults
_LEAST_GROUP = 8  # elements; groups are multiples of it


def _numbers(x: Tensor | Array) -> Any:
    """A constant as an array, so that it is rearranged now, and a file holds it only in its final form."""
    known = known_numbers(x) if isinstance(x, Tensor) else x
    return x if known is None else known


def _tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else es.Const(value=x)


def _shaped(x: Any, *shape: Any) -> Any:
    return reshaped(x, shape) if isinstance(x, Tensor) else x.reshape(shape)


def _unpacked(x: Any, bits: int, count: int) -> Any:
    """The first `count` codes along the last axis of bytes, each in a byte of its own."""
    codes = x[..., None] >> np.arange(0, 8, bits, dtype=U8) & 2**bits - 1
    return _shaped(codes, *x.shape[:-1], x.shape[-1] * 8 // bits)[..., :count]


def _unsigned(values: Array, bits: int) -> Array:
    """Integers as bytes. Signed ones are raised by half their range, which is the default zero point."""
    is_signed = not values.dtype.name.startswith("u")
    return (values.astype(np.int8).view(U8) + U8.type(2 ** (bits - 1))) if is_signed else values.astype(U8)


def _packed(codes: Array, bits: int, group_size: int) -> Array:
    """Bytes that hold the last axis of `codes`, which is filled up to whole groups."""
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % group_size)])
    return packed(padded, bits)


def _require_size(name: str, x: Tensor, *shape: int) -> Any:
    """`x` in `shape`. Files also hold it flat."""
    cause = f"{name} has shape {list(x.dims)}, which does not hold {list(shape)}"
    guards.require_equal(x.value.type.size, dims.product(shape), cause, "Check K, N, bits and block_size.")
    return _shaped(_numbers(x), *shape)


@translates_microsoft(
    "MatMulNBits",
    attributes=dict.fromkeys(["K", "N", "bits", "block_size", "accuracy_level"], int) | {"weight_prepacked": Only(0)},
)
def matmul_nbits(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups_of_rows: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """`accuracy_level` 4 allows integer products. Float32 meets every other."""
    k, n, bits, size = node["K"], node["N"], node.get("bits", 4), node["block_size"]
    for name in ("K", "N", "block_size"):
        checks.positive(name, node[name])
    checks.rank_at_least("A", a, 1)
    if a.dtype not in FLOATS:
        raise DTypeError(f"A cannot be {a.dtype}", "Cast it to a float dtype.")
    if b.dtype != U8:
        raise DTypeError(f"B cannot be {b.dtype}", "Pack it into uint8.")
    x, per_byte, groups = widened(a), codes_per_byte(bits), -(-k // size)
    if b.value.type.size == 0:  # a projection that is left out
        y = filled([*a.shape[:-1], n], 0, x.dtype)
        return cast(y if bias is None else y + widened(bias), a.dtype)
    codes, factors = _require_size("B", b, n, groups * size // per_byte), _require_size("scales", scales, n, groups)
    points = None
    if zeros is not None and zeros.dtype == U8:
        points = _unpacked(_require_size("zero_points", zeros, n, -(-groups // per_byte)), bits, groups)
    elif zeros is not None:
        points = _require_size("zero_points", zeros, n, groups)
    order = None if groups_of_rows is None else known_numbers(groups_of_rows)
    if groups_of_rows is None or (order is not None and np.array_equal(order[:k], np.arange(k) // size)):
        weights = es.DequantizeGroups(
            codes,
            factors,
            points,
            bits=bits,
            group_size=size,
            size=k,
            integer_products=node.get("accuracy_level", 0) == 4,
        )
    else:
        spread = partial(es.GatherV2, indices=groups_of_rows[:k], axis=1)
        zero = 2 ** (bits - 1) if points is None else cast(spread(points), x.dtype)
        weights = (cast(_tensor(_unpacked(codes, bits, k)), x.dtype) - zero) * widened(spread(factors))
    return cast(es.BatchMatMulV2(x, weights, None if bias is None else widened(bias), adj_x2=True), a.dtype)


def _fitted(group_size: int, size: int) -> int:
    """A group that is far longer than its axis would be mostly padding."""
    return min(group_size, size + -size % 32)


def _in_groups(values: Array, scales: Any, zeros: Array | None, axis: int, group_size: int, bits: int) -> list[Any]:
    """The operands of `DequantizeGroups`, with `axis` last, for integers whose default zero point is 0."""
    if zeros is None and values.dtype.name.startswith("u"):
        zeros = np.zeros(scales.shape, values.dtype)
    return [
        _packed(np.moveaxis(_unsigned(values, bits), axis, -1), bits, group_size),
        moved(scales, axis, -1) if isinstance(scales, Tensor) else np.moveaxis(scales, axis, -1),
        None if zeros is None else np.moveaxis(_unsigned(zeros, bits), axis, -1),
    ]


def _check_blocks(shape: tuple[int, ...], axis: int, group_size: int, *parameters: Any) -> None:
    blocks = (*shape[:axis], -(-shape[axis] // group_size), *shape[axis + 1 :])
    for given in (x.dims if isinstance(x, Tensor) else x.shape for x in parameters if x is not None):
        guards.require_shape(given, blocks, f"a scale or a zero point has shape {list(given)}, not {list(blocks)}")


def dequantized_blocks(x: Tensor | Array, scale: Tensor, zero: Any, axis: int, block_size: int) -> Tensor | None:
    """DequantizeLinear of constant integers in blocks, in float32. None for all others."""
    values, zeros = _numbers(x), None if zero is None else _numbers(zero)
    if isinstance(values, Tensor) or isinstance(zeros, Tensor) or values.dtype.name not in _BITS:
        return None
    if block_size <= 0 or block_size % _LEAST_GROUP or scale.dtype not in FLOATS or scale.value.type.size == 1:
        return None
    if not values.size or (zeros is not None and zeros.dtype != values.dtype):
        return None
    axis, bits = guards.normalize_axis(axis, values.ndim), _BITS[values.dtype.name]
    _check_blocks(values.shape, axis, block_size, scale, zeros)
    size = values.shape[axis]
    group_size = _fitted(block_size, size)
    operands = _in_groups(values, _numbers(scale), zeros, axis, group_size, bits)
    return moved(es.DequantizeGroups(*operands, bits=bits, group_size=group_size, size=size), -1, axis)


@translates_microsoft(
    "GatherBlockQuantized",
    raw_constants=True,
    attributes=dict.fromkeys(["bits", "block_size", "gather_axis", "quantize_axis"], int),
)
def gather_block_quantized(
    node: Node, data: Tensor | Array, indices: Tensor, scales: Tensor, zeros: Tensor | Array | None = None
) -> Tensor:
    values, points, group_size = _numbers(data), None if zeros is None else _numbers(zeros), node.get("block_size", 128)
    if isinstance(values, Tensor) or isinstance(points, Tensor):
        raise UnsupportedError("data and zero_points must be constants")
    if values.dtype.name not in ("int4", "uint4", "uint8") or (points is not None and points.dtype != values.dtype):
        raise UnsupportedError(f"data cannot be {values.dtype}", "Use int4, uint4 or uint8 for it and its zero points.")
    if not isinstance(indices, Tensor) or not isinstance(scales, Tensor) or indices.dtype not in INTEGERS:
        raise DTypeError("indices must be integers, and scales floats")
    checks.positive("block_size", group_size)
    checks.rank_is("scales", scales, values.ndim)
    bits, shape = node.get("bits", 4) if values.dtype == U8 else 4, values.shape
    along, axis = (guards.normalize_axis(node.get(name, at), len(shape)) for name, at in _AXES.items())
    if values.dtype == U8:  # packed along the last axis, around a default zero point in the middle
        shape = (*shape[:-1], shape[-1] * codes_per_byte(bits))
        points = None if points is None else _unpacked(points, bits, checks.static("a size", scales.dims[-1]))
    _check_blocks(shape, axis, group_size, scales, points)
    size = shape[axis]
    if values.dtype == U8 and axis == len(shape) - 1 and size % group_size == 0:
        operands: list[Any] = [values, scales, points]
    else:
        if values.dtype == U8:
            values = _unpacked(values, bits, shape[-1])
            points = np.full(scales.shape, 2 ** (bits - 1), U8) if points is None else points
        group_size = _fitted(group_size, size)
        operands = _in_groups(values, _numbers(scales), points, axis, group_size, bits)

    # An index that is out of range gives zeros.
    is_inside = (indices >= -shape[along]) & (indices < shape[along])
    gather = partial(es.GatherV2, indices=es.SelectV2(is_inside, indices, 0), negative_index_support=True)
    dequantize = partial(es.DequantizeGroups, bits=bits, group_size=group_size, size=size)
    if along == axis:
        y = gather(moved(dequantize(*operands), -1, axis), axis=along)
    else:
        operands = [x if x is None else gather(x, axis=along - (along > axis)) for x in operands]
        y = moved(dequantize(*operands), -1, axis + (indices.ndim - 1) * (axis > along))
    is_inside = reshaped(is_inside, [*indices.shape, *[1] * (len(shape) - along - 1)])
    return cast(es.SelectV2(is_inside, y, 0), scales.dtype)
