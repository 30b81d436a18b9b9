"""Quantised products as a card runs them: on the bytes themselves. The result is for pricing, and has wrong values.

Zero points and scales are left out, since a card folds them into the product's bias and its rescaling.
"""

from __future__ import annotations

from collections.abc import Sequence

from ge.graph import CONST, Graph, Node, Trait
from ge.graph.dtypes import BYTES, FLOATS, I8, I32
from ge.graph.ir import origin
from ge.ops.core import Tensor, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.core.registry import primitive_of
from ge.passes.engine import Match, Pattern, rewrite, rule
from ge.passes.host.operands import MAX_DEPTH, VIEW_RULES, is_zero, operands_of
from ge.passes.host.zero_points import fits
from ge.passes.simplify.folding import is_constant


def _is_parameter(x: Tensor) -> bool:
    """Whether it could be a scale or a zero point."""
    return is_constant(x.value) or origin(x.value, p.cast).type.size == 1


def _bytes_under(x: Tensor, depth: int = MAX_DEPTH) -> Tensor | None:
    """The bytes that `x` is dequantised from, moved and padded as it is."""
    node, operands = x.value.node, operands_of(x)
    if x.dtype in BYTES:
        return x
    if node.op is CONST and x.dtype == I32 and x.ndim and fits(node.attrs["value"], I8):
        return as_tensor(node.attrs["value"].astype(I8))
    if not depth:
        return None
    if node.op is p.cast or (node.op in (p.sub, p.mul) and operands[0].dims == x.dims and _is_parameter(operands[1])):
        return _bytes_under(operands[0], depth - 1)
    inside = [piece for piece in operands if not is_zero(piece)] if node.op is p.concat else operands
    is_moved = node.op is p.concat or node.has(Trait.MOVES_DATA)
    if not is_moved or len(inside) != 1 or (inner := _bytes_under(inside[0], depth - 1)) is None:
        return None
    if node.op is p.concat:
        pieces = [inner if piece is inside[0] else views.filled(piece.dims, 0, inner.dtype) for piece in operands]
        return p.concat(pieces, **node.attrs)
    return primitive_of(node)(inner, **node.attrs)


def _factors(operands: Sequence[Tensor]) -> list[Tensor] | None:
    """Both operands as bytes, or else a weight alone, widened. None if that changes nothing."""
    found = [_bytes_under(x) for x in operands]
    if any(x is not None and origin(x.value).type.size == 1 for x in found):  # other rules would widen it again
        return None
    are_bytes = all(x is not None for x in found)
    factors = [
        x
        if narrow is None or not (are_bytes or is_constant(narrow.value))
        else p.astype(narrow, I32 if are_bytes else x.dtype)
        for x, narrow in zip(operands, found, strict=True)
    ]
    is_plain = all(
        new is old or (old.dtype == new.dtype and _is_widened(old.value.node))
        for old, new in zip(operands, factors, strict=True)
    )
    return None if is_plain else factors


def _is_widened(node: Node) -> bool:
    return node.op is p.cast and node.inputs[0].type.dtype in BYTES


@rule(Pattern(p.matmul, "a", "b"))
def _multiply_bytes(match: Match, a: Tensor, b: Tensor) -> Tensor | None:
    factors = _factors([a, b])
    return p.astype(p.matmul(*factors), a.dtype) if factors else None


@rule(Pattern(p.reduce, Pattern(p.mul, "a", "b")))
def _sum_bytes(match: Match, a: Tensor, b: Tensor) -> Tensor | None:
    """The same for a depthwise convolution."""
    factors = _factors([a, b]) if match.node.attrs["combine"] == "add" and a.dims == b.dims else None
    return p.astype(p.reduce(p.mul(*factors), **match.node.attrs), a.dtype) if factors else None


def _unclamped(x: Tensor) -> Tensor:
    while x.value.node.op in (p.select, p.rint, p.min, p.max):
        variable = [item for item in operands_of(x) if item.dtype == x.dtype and not is_constant(item.value)]
        if len(variable) != 1 or variable[0].dims != x.dims:
            break
        (x,) = variable
    return x


@rule(Pattern(p.cast, "x"), Pattern(p.select, "is_large", "limit", Pattern(p.cast, "x")))
def _convert_at_once(match: Match, x: Tensor, **_: Tensor) -> Tensor | None:
    """The instruction that converts floats to bytes also rounds and saturates."""
    if match.type.dtype not in BYTES or x.dtype not in FLOATS or x.dims != match.type.shape:
        return None
    plain = _unclamped(x)
    return None if plain is x and match.node.op is p.cast else p.astype(plain, match.type.dtype)


def converts_bytes(node: Node) -> bool:
    return _is_widened(node) or (node.op is p.cast and node.attrs["dtype"] in BYTES)


def is_byte_product(node: Node) -> bool:
    factors = node.inputs[0].node.inputs if node.op is p.reduce else node.inputs if node.op is p.matmul else ()
    return len(factors) == 2 and all(_is_widened(origin(value).node) for value in factors)


def apply(graph: Graph) -> Graph:
    """Rewrite a graph of primitives, before folding dequantises its weights."""
    if not any(map(converts_bytes, graph.walk())):
        return graph
    return rewrite(graph, [*VIEW_RULES, _multiply_bytes, _sum_bytes, _convert_at_once])
