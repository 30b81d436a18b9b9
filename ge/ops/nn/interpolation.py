"""What resizing and sampling share: the weight of a pixel at some distance, and the dtypes to blend in."""

from __future__ import annotations

from ge.graph import Dim, DType, dtypes
from ge.ops.arrays.mathematics import scaled
from ge.ops.core import Tensor
from ge.ops.core import primitives as p

# How many pixels on each side of a position contribute to it.
SUPPORT = {"linear": 1, "cubic": 2}


def weight(distance: Tensor, mode: str, a: float = -0.75) -> Tensor:
    """The triangle for "linear", and Keys's kernel with the coefficient `a` for "cubic"."""
    d = p.abs(distance)
    if mode == "linear":
        return p.max(p.sub(1, d), 0)
    near = p.add(p.mul(scaled(d, a + 2, -a - 3), p.mul(d, d)), 1)
    beyond = p.min(p.sub(d, 2), 0)
    return p.select(p.le(d, 1), near, p.mul(scaled(d, a, -a), p.mul(beyond, beyond)))


def clamped(position: Tensor, length: Dim) -> Tensor:
    """The nearest int64 position on an axis of `length`, whatever `position` holds."""
    return p.min(p.max(p.astype(position, dtypes.I64), 0), length - 1)


def blendable(x: Tensor) -> Tensor:
    """`x` as floats that hold its values."""
    wide = x.dtype.itemsize >= 4 and x.dtype != dtypes.F32
    return p.astype(x, dtypes.F64 if wide else dtypes.F32)


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """Floats as `dtype`. An integer is the nearest one that it holds."""
    if dtype not in dtypes.INTEGERS:
        return p.astype(x, dtype)
    least, greatest = dtypes.limits(dtype)
    whole = p.max(p.rint(x), float(least))
    return p.select(p.le(float(greatest), whole), greatest, p.astype(whole, dtype))
