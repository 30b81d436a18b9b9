"""Sizes that depend on data."""

from __future__ import annotations

from ge.errors import ShapeError
from ge.graph import Dim, dims, dtypes
from ge.ops.arrays.indexing import as_int64
from ge.ops.core import Index, Tensor, checks, op, views
from ge.ops.core import primitives as p


@op()
def ReadSize(count: Index, *, most: Dim | None = None) -> Tensor:
    """An empty tensor of shape [count, 0], whose first size can then be used as any symbolic size can.

    `count` has one element, and may be traced. A compiled run returns to Python to learn it, except within a branch or
    a loop. There the tensors that have this size are given room for `most`, which it must not pass.
    """
    scalar, most = as_int64(checks.scalar("count", count)), dims.UNBOUNDED if most is None else most
    checked = p.check(scalar, low=0, high=most, message="a size cannot be {value}", error=ShapeError)
    return views.filled([p.size_from(checked, most), 0], False, dtypes.BOOL)
