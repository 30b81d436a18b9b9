"""The transforms of `np.fft`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, AxisError
from ge.ops.core import Tensor
from ge.ops.library.fourier import DOUBLING, HALVING, transformed
from ge.ops.library.keys import read_dim
from ge.ops.library.promotion import as_array
from ge.trace.numpy.basics import in_memory_order, read_axis, read_dims
from ge.trace.numpy.dispatch import implements, unsupported


def _along(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    x, points = as_array(a), None if n is None else read_dim(n)
    return in_memory_order(partial(transformed, name, points=points, norm=norm), x, read_axis(axis, x.ndim))


def _over(last: str, others: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Tensor:
    """The transform `last` along the last of the axes, and `others` along the rest, in the order that NumPy has."""
    x = as_array(a)
    if s is not None and (axes is None or any(size is None for size in s)):
        raise unsupported("a Fourier transform", "sizes but no axes")  # NumPy warns of it
    places = list(range(x.ndim) if axes is None else read_dims(axes))
    sizes = [None] * len(places) if s is None else read_dims(s)
    if len(sizes) != len(places):
        raise ArgumentError(f"{len(sizes)} sizes do not fit {len(places)} axes", "Give one for each.")
    if not places and last != others:
        raise AxisError("a real Fourier transform needs an axis")
    steps = [(others, x.dims[read_axis(k, x.ndim)] if n == -1 else n, k) for n, k in zip(sizes, places, strict=True)]
    steps[-1:] = [(last, n, k) for _, n, k in steps[-1:]]
    for name, n, k in steps if last in DOUBLING else steps[::-1]:
        x = _along(name, x, n, k, norm)
    return x


for _name in ("fft", "ifft", *HALVING, *DOUBLING):
    implements(getattr(np.fft, _name))(partial(_along, _name))
for _name, _others in {"fft": "fft", "ifft": "ifft", "rfft": "fft", "irfft": "ifft"}.items():
    implements(getattr(np.fft, f"{_name}n"))(partial(_over, _name, _others))
    implements(getattr(np.fft, f"{_name}2"))(partial(_over, _name, _others, axes=(-2, -1)))
