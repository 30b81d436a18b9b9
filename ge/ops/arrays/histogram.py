"""Counting values in even bins."""

from __future__ import annotations

from ge.graph.dtypes import F32, F64, I32, I64
from ge.graph.index_maps import LOOKUP
from ge.ops.core import Other, Tensor, as_tensor, checks, guards, op, views
from ge.ops.core import primitives as p


@op([F32, F64])
def BinCounts(x: Tensor, edges: Tensor, weights: Other | None = None) -> Tensor:
    """The int64 count of `x` in each bin, or the float64 sum of its `weights`. The last bin has both of its edges.

    The edges ascend, and are evenly spaced up to rounding. NaN, and what lies beyond them, is not counted.
    """
    checks.rank_is("edges", edges, 1)
    bins = checks.static("the number of edges", edges.dims[0]) - 1
    checks.positive("the number of bins", bins)
    if weights is not None:
        guards.require_shape(x.dims, weights.dims, "the weights do not fit x", "Give one for each element.")
    x = views.reshaped(x, [x.value.type.size])
    first, last = (views.pick(edges, [0], at) for at in (0, bins))

    def edge(at: Tensor) -> Tensor:
        return p.gather(edges, [p.astype(at, I64)], shape=x.dims, index=LOOKUP[:1])

    is_inside = p.bit_and(p.le(first, x), p.le(x, last))
    estimate = p.mul(p.div(p.select(is_inside, p.sub(x, first), 0), p.sub(last, first)), bins)
    # The nearest edge settles which side of it a value is on.
    nearest = p.min(p.max(p.cast(p.add(estimate, 0.5), dtype=I32), 0), bins - 1)
    found = p.max(p.sub(nearest, p.cast(p.lt(x, edge(nearest)), dtype=I32)), 0)
    slots = p.astype(p.select(is_inside, found, bins), I64)
    amounts = (
        p.broadcast(as_tensor(1, I64), x.dims) if weights is None else p.astype(views.reshaped(weights, x.dims), F64)
    )
    totals = p.scatter(views.filled([bins + 1], 0, amounts.dtype), amounts, [slots], index=LOOKUP[:1], combine="add")
    return p.narrow(totals, 0, 0, bins)
