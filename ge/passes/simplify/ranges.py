"""Dropping the checks of indices that cannot be out of range, such as clamped ones and those of a binary search.

A check is stored, and so would keep its index from being computed where it is used.
"""

from __future__ import annotations

import functools
from typing import TypeAlias

from ge.graph import CONST, Dim, Trait, Value, dims, dtypes, index_maps
from ge.ops.core import Tensor
from ge.ops.core import primitives as p
from ge.passes.engine import Match, Pattern, rule

Range: TypeAlias = tuple[Dim, Dim]  # the least and the greatest value

_MOST_DEPTH = 200


def _range(value: Value, known: dict[Value, Range], depth: int = 0) -> Range:
    if value not in known:
        derived = _derived(value, known, depth + 1) if depth < _MOST_DEPTH else None
        known[value] = derived or tuple(map(int, dtypes.limits(value.type.dtype)))  # type: ignore[assignment]
    return known[value]


def _derived(value: Value, known: dict[Value, Range], depth: int) -> Range | None:
    node, dtype = value.node, value.type.dtype
    if node.op is CONST:
        return (int(node.attrs["value"].item()),) * 2 if value.type.size == 1 else None
    if node.op is p.iota:
        is_size = dtype == dtypes.I64 and not any(map(index_maps.is_placeholder, dims.symbols(node.attrs["value"])))
        return (node.attrs["value"],) * 2 if is_size else None
    if node.op is p.check:
        return node.attrs["low"], node.attrs["high"]
    operands = node.inputs[1:] if node.op is p.select else node.inputs
    is_followed = node.has(Trait.MOVES_DATA) or node.op in (p.select, p.min, p.max, p.add, p.sub, p.cast, p.mod)
    if not is_followed or any(x.type.dtype not in dtypes.BITS for x in operands):
        return None
    lows, highs = zip(*(_range(x, known, depth) for x in operands), strict=True)
    if node.op in (p.min, p.max, p.select) or node.has(Trait.MOVES_DATA):
        low = functools.reduce(dims.maximum if node.op is p.max else dims.minimum, lows)
        return low, functools.reduce(dims.minimum if node.op is p.min else dims.maximum, highs)
    if node.op is p.mod:
        return (0, highs[1] - 1) if dims.is_nonnegative(lows[1] - 1) else None
    if node.op is p.cast:
        low, high = lows[0], highs[0]
    else:
        low, high = (sum(lows), sum(highs)) if node.op is p.add else (lows[0] - highs[1], highs[0] - lows[1])
    least, greatest = dtypes.limits(dtype)
    return (low, high) if isinstance(low, int) and isinstance(high, int) and least <= low and high <= greatest else None


@rule(Pattern(p.check, "x"))
def drop_proved_check(match: Match, x: Tensor) -> Tensor | None:
    (low, high), attrs = _range(x.value, match.memo), match.node.attrs
    return x if dims.is_nonnegative(low - attrs["low"]) and dims.is_nonnegative(attrs["high"] - high) else None


RULES = (drop_proved_check,)
