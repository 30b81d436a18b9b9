"""Rotary position embeddings."""

from __future__ import annotations

from ge.errors import ArgumentError
from ge.graph.dtypes import FLOATS
from ge.ops.core import Tensor, checks, in_float32, op, views
from ge.ops.core import primitives as p


def _quarter_turn(x: Tensor, rotary_mode: str) -> Tensor:
    """Each pair (a, b) of the last axis as (-b, a)."""
    last = x.ndim - 1
    half = checks.divided(x.dims[last], 2)
    if rotary_mode == "half":
        return p.concat([p.neg(p.narrow(x, last, half, half)), p.narrow(x, last, 0, half)], axis=last)
    first, second = (views.insert_axes(p.narrow(x, last, start, half, 2), [x.ndim]) for start in (0, 1))
    return views.reshaped(p.concat([p.neg(second), first], axis=x.ndim), x.dims)


@op(FLOATS)
@in_float32
def RotaryMul(x: Tensor, r1: Tensor, r2: Tensor, *, rotary_mode: str = "half") -> Tensor:
    """x * r1 + turned * r2, where each pair (a, b) of the last axis of `x` is (-b, a) in `turned`.

    `r1` and `r2`, the cosines and sines, broadcast to `x`. A pair has an element from each half of the axis, or with
    rotary_mode="interleave", is two neighbours.
    """
    checks.one_of("rotary_mode", rotary_mode, ("half", "interleave"))
    checks.rank_at_least("x", x, 1)
    return p.add(p.mul(x, p.broadcast(r1, x.dims)), p.mul(_quarter_turn(x, rotary_mode), p.broadcast(r2, x.dims)))


@op(FLOATS)
def ApplyRotaryPosEmb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, *, layout: int = 1, rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """RotaryMul of both `query` and `key`. `layout` is 1 for BSND, 2 for SBND, 3 for BNSD or 4 for TND.

    `cos` and `sin` are in that layout too, with one head. The operands are left unchanged.
    """
    if layout not in range(1, 5):
        raise ArgumentError(f"layout cannot be {layout}", "Use 1 for BSND, 2 for SBND, 3 for BNSD or 4 for TND.")
    for name, x in (("query", query), ("key", key)):
        checks.rank_is(name, x, 3 if layout == 4 else 4)
    return RotaryMul(query, cos, sin, rotary_mode=rotary_mode), RotaryMul(key, cos, sin, rotary_mode=rotary_mode)
