"""One axis of a Fourier transform, by NumPy's routine. The threads share out its lines."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.graph import Dim, TensorType, dims
from ge.graph.dtypes import COMPLEX, as_dtype
from ge.ops.arrays.complex_numbers import Conj
from ge.ops.arrays.routine_tasks import own_errors
from ge.ops.arrays.routines import batch_axis, routine
from ge.ops.core import Tensor, guards

HALVING, DOUBLING = ("rfft", "ihfft"), ("irfft", "hfft")


def transformed(name: str, x: Tensor, axis: int, points: Dim | None = None, norm: Any = None) -> Tensor:
    """The function `name` of `np.fft`."""
    function, length = getattr(np.fft, name), x.dims[axis]
    points = points if points is not None else 2 * (length - 1) if name in DOUBLING else length
    guards.require_at_most(1, points, f"a Fourier transform cannot have {points} points", "Give it at least one.")
    with own_errors(f"np.fft.{name}"):
        dtype = as_dtype(function(np.ones(2, x.dtype), norm=norm).dtype)
    if name in ("hfft", "ihfft"):  # as NumPy defines them, so that the conjugate fuses with its neighbours
        norm = {"ortho": norm, "forward": "backward"}.get(norm, "forward")
        if name == "ihfft":
            return Conj(transformed("rfft", x, axis, points, norm))
        return transformed("irfft", Conj(x) if x.dtype in COMPLEX else x, axis, points, norm)
    shape = (*x.dims[:axis], dims.floordiv(points, 2) + 1 if name in HALVING else points, *x.dims[axis + 1 :])
    return routine(function, [TensorType(dtype, shape)], x, points, axis, norm, batch=batch_axis(x, [axis]))[0]
