"""Shortening the way from one layer's integers to the next one's bytes.

Quantising is bytes(clamp(rint(x / scale) + zero)). It moves up past whatever only picks among elements, so that this
works on bytes. Where x is then a weighted sum of integers, all the scales and offsets become one weight for each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ge.graph import Array, DType, Graph, Node, Trait, Value, dtypes
from ge.graph.dtypes import BYTES, F32, F64, I32, INTEGERS
from ge.graph.ir import origin
from ge.ops.core import Tensor, as_tensor
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive_of
from ge.passes.engine import Match, Pattern, rule
from ge.passes.engine.rewriting import scalar_constant
from ge.passes.host.operands import MAX_DEPTH, compact_constant, operands_of
from ge.passes.simplify.builtin import simplify

_ROUNDER = 1.5 * 2**23  # a small float32 plus this is rounded to an integer, which the sum's low bits then hold
_MOST_TERMS = 8
_LARGEST_WEIGHT = 2.0**48
_LARGEST_OFFSET = 2.0**14  # steps; cancelling a larger one would lose more than a thousandth of a step


class _Sum(NamedTuple):
    """The sum of `offset` and of each tensor times its weights. The arrays are float64, and broadcast."""

    terms: tuple[tuple[Tensor, Array], ...]
    offset: Array

    def times(self, factor: Array) -> _Sum:
        return _Sum(tuple((x, weight * factor) for x, weight in self.terms), self.offset * factor)

    def tensor(self) -> Tensor:
        total = as_tensor(np.asarray(self.offset, F32))
        for x, weight in self.terms:
            total = p.multiply_add(x, as_tensor(np.asarray(weight, F32)), total)
        return total


def _weighted(x: Tensor, factor: Array, depth: int = _MOST_TERMS) -> _Sum | None:
    """`x * factor`, if `x` is made linearly from integers, and from sums, whose roundings are open in any case."""
    node, operands, source = x.value.node, operands_of(x), origin(x.value).node
    if (constant := compact_constant(x)) is not None:
        return _Sum((), constant * factor) if (abs(constant * factor) < _LARGEST_OFFSET).all() else None
    if not depth or not (abs(factor) < _LARGEST_WEIGHT).all():
        return None
    if _is_integer(source) or source.has(Trait.PRODUCT) or source.attrs.get("combine") == "add":
        return _Sum(((x, factor),), np.zeros(()))
    if node.op in (p.add, p.sub):
        a = _weighted(operands[0], factor, depth - 1)
        b = a and _weighted(operands[1], factor if node.op is p.add else -factor, depth - 1)
        return _Sum(a.terms + b.terms, a.offset + b.offset) if a and b else None
    if node.op not in (p.mul, p.div, p.max, p.min):
        return None
    for inner, other in (operands, operands[::-1])[: 1 if node.op is p.div else 2]:
        if (constant := compact_constant(other)) is None:
            continue
        if node.op in (p.mul, p.div):
            return _weighted(inner, factor * constant if node.op is p.mul else factor / constant, depth - 1)
        if (factor > 0).all() and (bounded := _weighted(inner, factor, depth - 1)):
            bound = as_tensor(np.asarray(constant * factor, F32))
            return _Sum(((primitive_of(node)(bounded.tensor(), bound), np.ones(())),), np.zeros(()))
    return None


def _is_integer(node: Node) -> bool:
    return node.op is p.cast and node.inputs[0].type.dtype in INTEGERS


def _picked_from(node: Node) -> tuple[Value, ...]:
    """The operands of which each element of the result is one, whether they are quantised before or after."""
    if node.has(Trait.MOVES_DATA) or node.op is p.concat:
        return node.inputs
    is_extreme = node.op is p.reduce and node.attrs["combine"] in ("max", "min")
    return node.inputs[:1] if is_extreme or node.op is p.gather else ()


class _Quantizer(NamedTuple):
    scale: Array  # float64
    zero: int
    dtype: DType

    def __call__(self, x: Tensor, must_be_ordered: bool = False, depth: int = MAX_DEPTH) -> Tensor | None:
        """`x` as bytes, if it comes from integers. A maximum passes a NaN on, so it needs operands without any."""
        node = x.value.node
        if (constant := compact_constant(x)) is not None and not np.isnan(constant).any():
            whole = np.clip(np.rint(constant / self.scale.astype(F32)) + self.zero, *dtypes.limits(self.dtype))
            return p.broadcast(as_tensor(np.asarray(whole, self.dtype)), x.dims)
        if depth and not self.scale.ndim and (sources := _picked_from(node)):
            must_be_ordered |= node.op is p.reduce
            parts = [self(source, must_be_ordered, depth - 1) for source in operands_of(x)[: len(sources)]]
            if any(part is None for part in parts):
                return None
            indices = [operands_of(x)[1:]] if node.op is p.gather else []
            return primitive_of(node)(parts if node.op is p.concat else parts[0], *indices, **node.attrs)
        steps = _weighted(x, 1 / self.scale)
        if not steps or not steps.terms:
            return None
        if must_be_ordered and not all(_is_integer(origin(term.value).node) for term, _ in steps.terms):
            return None
        if (same := self._unchanged(steps)) is not None:
            return p.broadcast(same, x.dims)
        return p.broadcast(_rounded(steps.tensor(), as_tensor(self.zero, F32), self.dtype), x.dims)

    def _unchanged(self, steps: _Sum) -> Tensor | None:
        """The bytes that `steps` were dequantised from, if quantising gives just those again."""
        (x, weight), *others = steps.terms
        if others or x.value.node.op is not p.cast or (source := operands_of(x)[0]).dtype != self.dtype:
            return None
        return source if np.allclose(weight, 1, 0, 1e-6) and np.allclose(steps.offset, -self.zero, 0, 1e-3) else None


def _rounded(steps: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    """Quantising by the fewest instructions. A NaN becomes the least value."""
    least, greatest = (p.sub(limit, zero) for limit in dtypes.limits(dtype))
    above = p.select(p.lt(least, steps), steps, least)
    within = p.select(p.lt(above, greatest), above, greatest)
    return p.astype(p.add(p.bitcast(p.add(within, _ROUNDER), dtype=I32), p.astype(zero, I32)), dtype)


_ABOVE = Pattern(p.select, Pattern(p.lt, "least", "shifted"), "shifted", "least")
_WITHIN = Pattern(p.select, Pattern(p.lt, _ABOVE, "greatest"), _ABOVE, "greatest")


@rule(Pattern(p.cast, _WITHIN))
def requantize(match: Match, shifted: Tensor, least: Tensor, greatest: Tensor) -> Tensor | None:
    dtype, limits = match.type.dtype, [scalar_constant(limit.value) for limit in (least, greatest)]
    if shifted.dtype != F32 or dtype not in BYTES or limits != list(dtypes.limits(dtype)):
        return None
    whole, zero = operands_of(shifted) if shifted.value.node.op is p.add else (shifted, as_tensor(0, F32))
    number = scalar_constant(zero.value)
    if whole.value.node.op is not p.rint or number is None or number.item() not in range(-128, 256):
        return None
    (steps,) = operands_of(whole)
    scaling = steps.value.node.op  # a division by a power of two has become a product
    x, other = operands_of(steps) if scaling in (p.div, p.mul) else (steps, as_tensor(1, F32))
    if (constant := compact_constant(other)) is not None and (constant > 0).all():
        with np.errstate(all="ignore"):
            scale = np.asarray(constant.astype(F64) ** (1 if scaling is p.div else -1))
            if (result := _Quantizer(scale, int(number), dtype)(x)) is not None:
                return result
    return _rounded(steps, zero, dtype)


def apply(graph: Graph) -> Graph:
    """Rewrite a simplified graph of primitives."""
    casts = (node for node in graph.walk() if node.op is p.cast and node.attrs["dtype"] in BYTES)
    return simplify(graph, requantize) if any(node.inputs[0].node.op is p.select for node in casts) else graph
