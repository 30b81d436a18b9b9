"""Multiplying dequantised bytes as integers: (s * a) @ (t * b) = s * t * (a @ b), if s and t do not vary in a sum.

It makes the int32 products that `zero_points` then brings into the processor's form.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ge.graph import Array, Dim, Graph, Trait, dims, dtypes
from ge.graph.dtypes import BYTES, F32, I32
from ge.graph.ir import origin
from ge.ops.core import Tensor, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive_of
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.host.operands import MAX_DEPTH, VIEW_RULES, compact_constant, is_zero, operands_of
from ge.passes.simplify.folding import is_constant

_ORDINARY = 2.0**-48, 2.0**48  # scales within these bounds can make no sum overflow or vanish


class _Dequantized(NamedTuple):
    """`steps * scale`. The steps are int32, from `low` to `high`, and the scale is a scalar or has their shape."""

    steps: Tensor
    low: int
    high: int
    scale: Tensor | None = None


def _dequantized(x: Tensor, depth: int = MAX_DEPTH) -> _Dequantized | None:
    node, operands = x.value.node, operands_of(x)
    if node.op is p.cast and operands[0].dtype in BYTES:
        return _Dequantized(p.astype(operands[0], I32), *dtypes.limits(operands[0].dtype))
    if not depth:
        return None
    if node.op is p.mul:
        for factor, scale in (operands, operands[::-1]):
            if origin(scale.value).known is not None and (inner := _dequantized(factor, depth - 1)):
                return inner._replace(scale=scale) if inner.scale is None and factor.dims == x.dims else None
    elif node.op is p.sub:
        inner, zero = _dequantized(operands[0], depth - 1), _zero_point(operands[1], depth - 1)
        if inner and zero and inner.scale is None and zero.scale is None:
            return _Dequantized(p.sub(inner.steps, zero.steps), inner.low - zero.high, inner.high - zero.low)
    elif node.op is p.concat:
        inside = [piece for piece in operands if not is_zero(piece)]
        inner = _dequantized(inside[0], depth - 1) if len(inside) == 1 else None
        if inner and (inner.scale is None or not inner.scale.ndim):
            pieces = [inner.steps if piece is inside[0] else views.filled(piece.dims, 0, I32) for piece in operands]
            return inner._replace(steps=p.concat(pieces, **node.attrs))
    elif node.has(Trait.MOVES_DATA) and (inner := _dequantized(operands[0], depth - 1)):
        move, moved = primitive_of(node), inner.scale
        moved = move(moved, **node.attrs) if moved is not None and moved.ndim else moved
        return inner._replace(steps=move(inner.steps, **node.attrs), scale=moved)
    return None


def is_dequantized(x: Tensor) -> bool:
    return (found := _dequantized(x)) is not None and found.scale is not None


def _zero_point(x: Tensor, depth: int) -> _Dequantized | None:
    """Constant bytes, or one whole number of their size."""
    number = None if x.ndim else compact_constant(x)
    if number is not None and number.item() in range(-128, 256):
        return _Dequantized(as_tensor(number.astype(I32)), int(number), int(number))
    return _dequantized(x, depth) if is_constant(x.value) else None


def _scale(x: _Dequantized, summed: Sequence[int]) -> Array | None:
    """The scale without its repeats, if it is ordinary and does not vary along the `summed` axes."""
    scale = None if x.scale is None else compact_constant(x.scale)
    if scale is None or not ((_ORDINARY[0] <= scale) & (scale <= _ORDINARY[1])).all():
        return None
    return None if scale.ndim and any(scale.shape[axis] != 1 for axis in summed) else scale


def _factors(
    operands: Sequence[Tensor], summed: Sequence[Sequence[int]], count: Dim
) -> tuple[list[Tensor], Array] | None:
    """The steps of the operands, and the scale of a sum of `count` of their products, unless that could overflow."""
    steps, total_scale, largest = [], np.ones((), F32), count
    for x, axes in zip(operands, summed, strict=True):
        if x.dtype != F32 or 0 in x.dims or not (found := _dequantized(x)) or (scale := _scale(found, axes)) is None:
            return None
        steps.append(found.steps)
        total_scale, largest = np.asarray(total_scale * scale), largest * max(-found.low, found.high)
    return (steps, total_scale) if dims.is_nonnegative(dtypes.limits(I32)[1] - largest) else None


@rule(Pattern(p.matmul, "a", "b"))
def multiply_steps(match: Match, a: Tensor, b: Tensor) -> Tensor | None:
    found = _factors([a, b], ([-1], [-2]), a.dims[-1])
    return found and p.mul(p.astype(p.matmul(*found[0]), F32), as_tensor(found[1]))


@rule(Pattern(p.reduce, Pattern(p.mul, "a", "b")), Pattern(p.reduce, "a"))
def sum_steps(match: Match, a: Tensor, b: Tensor | None = None) -> Tensor | None:
    """The same for a sum of elementwise products, such as a depthwise convolution, or for a plain one, as in a pool."""
    axes, operands = match.node.attrs["axes"], [a] if b is None else [a, b]
    if match.node.attrs["combine"] != "add" or a.dims != operands[-1].dims:
        return None
    if not (found := _factors(operands, [axes] * len(operands), dims.product(a.dims[axis] for axis in axes))):
        return None
    steps, scale = found
    sums = p.reduce(functools.reduce(p.mul, steps), **match.node.attrs)
    return p.mul(p.astype(sums, F32), as_tensor(scale.squeeze(axes) if scale.ndim else scale))


def apply(graph: Graph) -> Graph:
    """Rewrite the products among primitives. It must run before constant weights are dequantised by folding."""
    widened = (node for node in graph.walk() if node.op is p.cast and node.inputs[0].type.dtype in BYTES)
    if not any(node.attrs["dtype"] == F32 for node in widened):
        return graph
    return rewrite(graph, [*VIEW_RULES, multiply_steps, sum_steps])
