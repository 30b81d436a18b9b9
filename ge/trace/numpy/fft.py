"""Fourier transforms. Each axis is one call of NumPy's routine, whose lines the threads share out."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, AxisError
from ge.graph import TensorType, dims
from ge.graph.dtypes import as_dtype
from ge.ops.arrays.routines import batch_axis, own_errors, routine
from ge.ops.core import Tensor, guards
from ge.ops.library.promotion import as_array
from ge.ops.library.subscripts import read_dim
from ge.trace.numpy.basics import in_memory_order, read_axis, read_dims
from ge.trace.numpy.dispatch import implements, unsupported

_HALVING, _DOUBLING = (np.fft.rfft, np.fft.ihfft), (np.fft.irfft, np.fft.hfft)


def _along(function: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    x = as_array(a)
    return in_memory_order(partial(_transformed, function, n, norm), x, read_axis(axis, x.ndim))


def _transformed(function: Any, n: Any, norm: Any, x: Tensor, k: int) -> Tensor:
    points = read_dim(n) if n is not None else 2 * (x.dims[k] - 1) if function in _DOUBLING else x.dims[k]
    guards.require_at_most(1, points, f"a Fourier transform cannot have {points} points", "Give it at least one.")
    with own_errors(f"np.fft.{function.__name__}"):
        dtype = as_dtype(function(np.ones(2, x.dtype), norm=norm).dtype)
    shape = (*x.dims[:k], dims.floordiv(points, 2) + 1 if function in _HALVING else points, *x.dims[k + 1 :])
    return routine(function, [TensorType(dtype, shape)], x, points, k, norm, batch=batch_axis(x, [k]))[0]


def _over(last: Any, others: Any, default: Any, a: Any, s: Any = None, axes: Any = (), norm: Any = None) -> Tensor:
    """The transform `last` along the last of the axes, and `others` along the rest, in the order that NumPy has."""
    x, axes = as_array(a), default if isinstance(axes, tuple) and not axes else axes
    if s is not None and (axes is None or any(size is None for size in s)):
        raise unsupported("a Fourier transform", "sizes but no axes")  # NumPy warns of it
    places = list(range(x.ndim) if axes is None else read_dims(axes))
    sizes = [None] * len(places) if s is None else read_dims(s)
    if len(sizes) != len(places):
        raise ArgumentError(f"{len(sizes)} sizes do not fit {len(places)} axes", "Give one for each.")
    if not places and last is not others:
        raise AxisError("a real Fourier transform needs an axis")
    steps = [(others, x.dims[read_axis(k, x.ndim)] if n == -1 else n, k) for n, k in zip(sizes, places, strict=True)]
    steps[-1:] = [(last, n, k) for _, n, k in steps[-1:]]
    for function, n, k in steps if last is np.fft.irfft else steps[::-1]:
        x = _along(function, x, n, k, norm)
    return x


for _function in (np.fft.fft, np.fft.ifft, *_HALVING, *_DOUBLING):
    implements(_function)(partial(_along, _function))
for _name, _others in {"fft": np.fft.fft, "ifft": np.fft.ifft, "rfft": np.fft.fft, "irfft": np.fft.ifft}.items():
    for _suffix, _default in {"n": None, "2": (-2, -1)}.items():
        implements(getattr(np.fft, _name + _suffix))(partial(_over, getattr(np.fft, _name), _others, _default))
