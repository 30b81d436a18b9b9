"""Choosing at run time between a fast formula, which holds only for finite or small numbers, and a general one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ge.graph.dtypes import I64
from ge.ops.core import Tensor, widen
from ge.ops.core import primitives as p
from ge.ops.flow import control


def is_within(x: Tensor, limit: float | None = None) -> Tensor:
    """Whether no element is NaN, or of a magnitude above `limit`, which is by default the greatest finite one."""
    x = widen(x)
    bits = np.dtype(f"i{x.dtype.itemsize}")  # they order magnitudes, with NaN above all, in one instruction
    greatest = p.bitcast(p.abs(x), dtype=bits)
    greatest = p.reduce(greatest, axes=tuple(range(x.ndim)), combine="max") if x.ndim else greatest
    return p.le(greatest, np.array(np.finfo(x.dtype).max if limit is None else limit, x.dtype).view(bits).item())


def choose(is_ordinary: Tensor, quick: Callable[..., Tensor], plain: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`quick(*inputs)` or `plain(*inputs)`. Only one of them runs."""
    if is_ordinary.value.known is not None:
        return (quick if is_ordinary.value.known else plain)(*inputs)
    return control.case(p.cast(is_ordinary, dtype=I64), list(inputs), branches=(plain, quick))[0]
