"""Bringing an int32 product of quantised operands into the form that processors have instructions for.

That form is unsigned bytes times signed bytes, or two of a kind on most Arm cores. What was subtracted from them is
made up for afterwards:
(a - y) @ (b - z) = a @ b - y * (column sums of b - z) - z * (row sums of a). This holds even where the sums wrap.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ge.device.host import Target
from ge.graph import CONST, Array, DType, Graph, Node, Trait, dims
from ge.graph.constants import freeze
from ge.graph.dtypes import BYTES, F32, I8, I32, U8
from ge.graph.ir import origin
from ge.ops.core import Tensor, as_tensor
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive_of
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.host.operands import MAX_DEPTH, VIEW_RULES, compact_constant, contents, is_zero, operands_of, unrepeated

_EXACT = 2**24  # float32 holds all integers up to this
_WIDEST = 512  # above a byte less a zero point of nine bits


class _Quantized(NamedTuple):
    """`values - zero`. The values fit the byte dtype `kind`, and the zero point is a scalar or has their shape."""

    values: Tensor
    kind: DType
    zero: Tensor | None = None


def fits(values: Array, dtype: DType) -> bool:
    return np.iinfo(dtype).min <= values.min(initial=0) and values.max(initial=0) <= np.iinfo(dtype).max


def partner(kind: DType, target: Target) -> DType:
    """The kind of bytes that the target multiplies those of `kind` by."""
    return (I8 if kind == U8 else U8) if target.mixes_signs else kind


def _quantized(x: Tensor, depth: int = MAX_DEPTH) -> _Quantized | None:
    node, operands = x.value.node, operands_of(x)
    if node.op is CONST:
        return next((_Quantized(x, kind) for kind in (I8, U8) if fits(node.attrs["value"], kind)), None)
    if node.op is p.cast and operands[0].dtype in BYTES:
        return _Quantized(operands[0], operands[0].dtype)
    if node.op is p.concat and depth:
        return _padded(operands, node.attrs["axis"], depth - 1)
    inner = _quantized(operands[0], depth - 1) if depth and (node.op is p.sub or node.has(Trait.MOVES_DATA)) else None
    if inner is None:
        return None
    values, kind, zero = inner
    if node.op is not p.sub:
        move = primitive_of(node)
        return _Quantized(
            move(values, **node.attrs), kind, move(zero, **node.attrs) if zero is not None and zero.ndim else zero
        )
    if zero is not None or values.dims != x.dims:
        return None
    return inner if is_zero(operands[1]) else inner._replace(zero=operands[1])


def _padded(pieces: list[Tensor], axis: int, depth: int) -> _Quantized | None:
    """A padded operand as bytes. Its border of zeros becomes a border of zero points."""
    inside = [piece for piece in pieces if not is_zero(piece)]
    inner = _quantized(inside[0], depth) if len(inside) == 1 else None
    if inner is None:
        return None
    values, kind, zero = inner
    if zero is not None:
        point = None if zero.ndim else _quantized(zero, 1)
        is_byte = point is not None and point.zero is None and point.kind == kind
        if not is_byte and (zero.ndim or zero.value.known is None or not fits(zero.value.known, kind)):
            return None
    fill = as_tensor(0, values.dtype) if zero is None else p.astype(zero, values.dtype)
    padded = [values if piece is inside[0] else p.broadcast(fill, piece.dims) for piece in pieces]
    return inner._replace(values=p.concat(padded, axis=axis))


def _flipped(x: Tensor, depth: int = MAX_DEPTH) -> Tensor:
    """Bytes with their top bit inverted, as the other kind. It is done before any view, which may repeat them."""
    node = x.value.node
    is_padding = node.op is p.concat and sum(origin(value).type.size != 1 for value in node.inputs) == 1
    if not depth or not (node.has(Trait.MOVES_DATA) or is_padding):
        return p.bitcast(p.bit_xor(x, 128 if x.dtype == U8 else -128), dtype=I8 if x.dtype == U8 else U8)
    operands = [_flipped(Tensor(x.scope, value), depth - 1) for value in node.inputs]
    return primitive_of(node)(operands if is_padding else operands[0], **node.attrs)


def _with_other_sign(x: _Quantized) -> _Quantized:
    values, shift = _flipped(p.astype(x.values, x.kind)), 128 if x.kind == I8 else -128
    return _Quantized(values, values.dtype, as_tensor(shift, I32) if x.zero is None else p.add(x.zero, shift))


def _sums(x: Tensor, axis: int) -> Tensor:
    """The sums along `axis`, which keeps a size of 1. It sums weights itself, as folding leaves large ones narrow."""
    x = unrepeated(x, keep=[axis])
    if (weights := contents(x.value)) is not None:
        return as_tensor(freeze(weights.sum(axis, I32, keepdims=True)))
    return p.reshape(p.reduce(p.astype(x, I32), axes=(axis,), combine="add"), shape=p.replaced(x.dims, axis, 1))


def _product_of_bytes(a: Tensor, b: Tensor, target: Target) -> Tensor | None:
    if a.dtype != I32 or 0 in (*a.dims, *b.dims) or not (left := _quantized(a)) or not (right := _quantized(b)):
        return None
    if any(origin(x.values.value).type.size == 1 for x in (left, right)):  # other rules would widen it again
        return None
    is_plain = a.value.node.op is p.cast and (b.value.node.op is p.cast or right.values.dtype == I32)
    if is_plain and right.zero is None and right.kind == partner(left.kind, target):
        return None
    left, right = (x if x.zero is None else x._replace(zero=unrepeated(x.zero)) for x in (left, right))
    if right.kind != partner(left.kind, target):  # weights stay as they are, so that a file holds them once
        if origin(left.values.value).node.op is CONST:
            right = _with_other_sign(right)
        else:
            left = _with_other_sign(left)
    y, z, inner_left, inner_right = left.zero, right.zero, a.ndim - 1, a.ndim - 2
    if any(zero is not None and zero.ndim and zero.dims[k] != 1 for zero, k in ((y, inner_left), (z, inner_right))):
        return None
    product = p.matmul(p.astype(p.astype(left.values, left.kind), I32), p.astype(right.values, I32))
    if y is not None:
        columns = _sums(right.values, inner_right)
        if z is not None:
            columns = p.sub(columns, p.mul(z, p.iota(shape=(), value=a.dims[-1], dtype=I32)))
        product = p.sub(product, p.mul(y, columns))
    return product if z is None else p.sub(product, p.mul(z, _sums(left.values, inner_left)))


def _weighted_sum(node: Node, a: Tensor, b: Tensor) -> Tensor | None:
    """A short sum of bytes times constant ones, in float32. That is exact, and has an instruction for each product."""
    axes = node.attrs["axes"]
    count = dims.product(a.dims[axis] for axis in axes) if a.dims == b.dims else 0
    if count not in range(1, _EXACT // _WIDEST**2) or not (left := _quantized(a)) or not (right := _quantized(b)):
        return None
    y, z = (np.zeros((), I32) if x.zero is None else compact_constant(x.zero) for x in (left, right))
    weights = None if origin(right.values.value).known is None else contents(unrepeated(right.values, axes).value)
    if weights is None or y is None or z is None or y.ndim or not all(fits(zero // 2, I8) for zero in (y, z)):
        return None
    weights = (weights.astype(I32) - z).astype(F32)
    total = p.reduce(p.mul(p.astype(left.values, F32), as_tensor(weights)), **node.attrs)
    return p.sub(total, as_tensor(np.asarray(F32.type(y) * weights.sum(axes)))) if y else total


@rule(Pattern(p.reduce, "x"), Pattern(p.cast, Pattern(p.cast, "x")))
def sum_bytes(match: Match, x: Tensor) -> Tensor | None:
    """Take the zero point out of a sum, such as a pool's or a depthwise convolution's, so that it can pad bytes."""
    node = match.node
    if node.op is p.cast:  # a sum that this rule made in floats need not pass through int32
        return x if x.value in match.memo and (match.inputs[0].dtype, match.type.dtype) == (I32, F32) else None
    if x.dtype != I32 or node.attrs["combine"] != "add" or 0 in x.dims:
        return None
    if x.value.node.op is p.mul and (total := _weighted_sum(node, *operands_of(x))) is not None:
        match.memo[total.value] = None
        return p.astype(total, I32)
    if not (found := _quantized(x)) or found.zero is None or found.zero.ndim:
        return None
    count = p.iota(shape=(), value=dims.product(x.dims[axis] for axis in node.attrs["axes"]), dtype=I32)
    return p.sub(p.reduce(p.astype(found.values, I32), **node.attrs), p.mul(found.zero, count))


def apply(graph: Graph, target: Target) -> Graph:
    """Rewrite the products of bytes among primitives. It must run before zero points are folded into the weights."""
    has_bytes = any(node.outputs[0].type.dtype in BYTES for node in graph.walk() if node.outputs)
    sums = (node for node in graph.walk() if node.op is p.matmul or (has_bytes and node.op is p.reduce))
    if not any(node.outputs[0].type.dtype == I32 for node in sums):
        return graph

    @rule(Pattern(p.matmul, "a", "b"))
    def multiply_bytes(match: Match, a: Tensor, b: Tensor) -> Tensor | None:
        return _product_of_bytes(a, b, target)

    return rewrite(graph, [*VIEW_RULES, multiply_bytes, sum_bytes])
