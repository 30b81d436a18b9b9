"""Fourier transforms, as matrix products in float64, and the mel filter bank."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ge.errors import AxisError, ShapeError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph.dtypes import F64
from ge.ops.arrays.slicing import Unfold
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library import sizes
from ge.ops.library.basics import as_scalar, cast, moved, positions, reshaped, swapped
from ge.ops.library.sizes import ints, number

_LONGEST_PRODUCT = 128  # a longer transform is split into two shorter ones, if its length has a factor

Complex = tuple[Tensor, Tensor | None]  # the real part, and the imaginary one unless it is zero


def _size(x: Tensor, name: str) -> Any:
    entries = ints(x)
    checks.length_is(name, entries, 1)
    guards.require_at_most(1, as_dim(entries[0]), f"{name} is {entries[0]}", "Give 1 or more.")
    return entries[0]


def _roots(rows: Any, columns: Any, length: Any, sign: int) -> tuple[Tensor, Tensor]:
    """exp(sign * 2 pi i * row * column / length)."""
    angles = cast(positions(rows)[:, None] * positions(columns) % length, F64) * (sign * 2 * math.pi) / length
    return es.Cos(angles), es.Sin(angles)


def _times(x: Complex, y: tuple[Tensor, Tensor], multiply: Any) -> tuple[Tensor, Tensor]:
    (a, b), (c, d) = x, y
    if b is None:
        return multiply(a, c), multiply(a, d)
    return multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c)


def _each(function: Any, x: Complex) -> Any:
    return tuple(None if part is None else function(part) for part in x)


def _transform(x: Complex, bins: Any, sign: int) -> tuple[Tensor, Tensor]:
    """The first `bins` of the transform along the last axis, by Cooley and Tukey's split if that is long."""
    *outer, length = x[0].shape
    is_long = isinstance(length, int) and length > _LONGEST_PRODUCT
    rows = next(k for k in range(math.isqrt(length), 0, -1) if length % k == 0) if is_long else 1
    if rows == 1:
        return _times(x, _roots(length, bins, length, sign), es.BatchMatMul)
    columns = length // rows
    y = _transform(_each(lambda part: swapped(reshaped(part, [*outer, rows, columns]), -1, -2), x), rows, sign)
    y = _times(y, _roots(columns, rows, length, sign), es.Mul)
    y = _transform(_each(lambda part: swapped(part, -1, -2), y), columns, sign)
    return _each(lambda part: reshaped(swapped(part, -1, -2), [*outer, length])[..., :bins], y)


def _parts(x: Tensor) -> Complex:
    checks.rank_at_least("the signal", x, 2)
    if (count := sizes.fixed(x.shape[-1])) not in (1, 2):
        raise ShapeError(f"the signal's last size is {count}", "Give 1 for real numbers, or 2 for complex ones.")
    wide = cast(x, F64)
    return wide[..., 0], wide[..., 1] if count == 2 else None


def _fitted(x: Tensor, length: Any) -> Tensor:
    """`x` cut, or padded with zeros, to `length` on the last axis."""
    return es.Pad(x, [0] * (2 * x.ndim - 1) + [length - x.shape[-1]])


@translates("DFT")
def dft(node: Node, x: Tensor, dft_length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    at = guards.normalize_axis(node.get("axis", -2) if axis is None else number(axis), x.ndim)
    if at == x.ndim - 1:
        raise AxisError("the last axis holds the parts of a complex number", "Transform another axis.")
    signal, to_real = _each(lambda part: moved(part, at, -1), _parts(x)), node["inverse"] and node["onesided"]
    natural = 2 * (x.shape[at] - 1) if to_real else x.shape[at]
    length = natural if dft_length is None else _size(dft_length, "dft_length")
    signal = _each(lambda part: _fitted(part, length), signal)
    if to_real:  # each bin stands for its conjugate as well, unless it is its own
        twice = 2 * positions(length)
        shares = es.SelectV2(twice > length, 0, es.SelectV2(twice % length == 0, np.float64(1), 2))
        signal = _each(lambda part: part * shares, signal)
    bins = length // 2 + 1 if node["onesided"] and not to_real else length
    parts = _transform(signal, bins, 1 if node["inverse"] else -1)
    y = moved(es.Pack(parts[:1] if to_real else parts, axis=-1), -2, at)
    return cast(y / length if node["inverse"] else y, x.dtype)


@translates("STFT")
def stft(
    node: Node, x: Tensor, frame_step: Tensor, window: Tensor | None = None, frame_length: Tensor | None = None
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    checks.rank_is("the signal", x, 3)
    natural = x.shape[1] if window is None else window.size
    length, step = natural if frame_length is None else _size(frame_length, "frame_length"), _size(frame_step, "step")
    frames = _each(lambda part: Unfold(part, axis=1, size=length)[:, ::step], _parts(x))
    if window is not None:
        guards.require_shape(window.dims, (as_dim(length),), "the window is not as long as a frame")
        frames = _each(lambda part: part * cast(window, F64), frames)
    return cast(es.Pack(_transform(frames, length // 2 + 1 if node["onesided"] else length, -1), axis=-1), x.dtype)


@translates("MelWeightMatrix")
def mel_weight_matrix(
    node: Node, num_mel_bins: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor
) -> Tensor:
    count, length = _size(num_mel_bins, "num_mel_bins"), _size(dft_length, "dft_length")
    low, high = (es.Log1p(as_scalar(cast(edge, F64)) / 700) for edge in (lower, upper))  # mels, up to a factor
    hertz = 700 * es.Expm1(low + positions(count + 2) * (high - low) / (count + 2))
    edges = (length + 1) * hertz // as_scalar(sample_rate)
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], positions(length // 2 + 1)[:, None]
    slope = es.SelectV2(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return cast(es.SelectV2(bins == centre, 1, es.Maximum(slope, 0)), dtype_of(node["output_datatype"]))
