"""Resizing images. TensorFlow works out each position in float32, and its roundings decide which pixels are read."""

from __future__ import annotations

from typing import Any

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.registry import translates
from ge.graph import dims, dtypes
from ge.ops.core import Tensor, as_dim, checks
from ge.ops.library import requirements, sizes
from ge.ops.library.basics import cast, int64, known_numbers, positions


def _new_lengths(x: Tensor, size: Tensor, align_corners: bool, half_pixel_centers: bool) -> list[Any]:
    checks.rank_is("the image", x, 4)
    checks.length_is("size", lengths := sizes.read_all(size), 2)
    if align_corners and half_pixel_centers:
        raise ArgumentError("align_corners and half_pixel_centers are both set", "Choose one.")
    for length in (*x.dims[1:3], *lengths):
        requirements.at_most(1, length, "an image cannot be resized from or to a height or a width of 0")
    return lengths


def _factor(old: Any, new: Any) -> int:
    """How many times as long the new axis is, if that is a fixed whole number, and otherwise 0."""
    old, new = as_dim(old), as_dim(new)
    factor = new // (dims.maximum(old, 1) if isinstance(old, int) else old)
    return factor if isinstance(factor, int) and factor * old == new else 0


def _sources(old: Any, new: Any, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Where each pixel of the result lies in the input, in float32."""
    steps = cast(positions(new), dtypes.F32)
    top, bottom = (es.Sub(sizes.scalar(length), int(align_corners)) for length in (old, new))
    scale = es.RealDiv(cast(top, dtypes.F32), cast(es.Maximum(bottom, 1), dtypes.F32))
    return es.Mul(es.Add(steps, 0.5) if half_pixel_centers else steps, scale)


def _take(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return es.GatherV2(x, es.ClipByValue(int64(positions), 0, x.shape[axis] - 1), axis)


def round_half_up(x: Tensor) -> Tensor:
    """`x` rounded to the nearest whole number, and upwards at a tie. floor(x + 0.5) would round twice."""
    whole = es.Floor(x)
    return es.Add(whole, cast(es.LessEqual(0.5, es.Sub(x, whole)), x.dtype))


@translates("ResizeNearestNeighbor")
def nearest(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    lengths = _new_lengths(x, size, align_corners, half_pixel_centers)
    factors = list(map(_factor, x.dims[1:3], lengths))
    if not align_corners and all(k > 0 if half_pixel_centers else k.bit_count() == 1 for k in factors):
        # No rounding moves a position across a pixel's edge, so each pixel is simply repeated.
        return es.ResizeNearestNeighborV2(x, lengths, half_pixel_centers=half_pixel_centers, data_format="NHWC")
    for axis, length in enumerate(lengths, 1):
        sources = _sources(x.shape[axis], length, align_corners, half_pixel_centers)
        x = _take(x, axis, round_half_up(sources) if align_corners else es.Floor(sources))
    return x


@translates("ResizeBilinear")
def bilinear(x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    """Linear interpolation. A position that falls on a pixel reads no neighbour, so a NaN there does not spread."""
    lengths = _new_lengths(x, size, align_corners, half_pixel_centers)
    factors, y = list(map(_factor, x.dims[1:3], lengths)), cast(x, dtypes.F32)
    if factors == [1, 1]:
        return y
    # An image that keeps its size keeps its infinities too, which blending would make NaNs.
    is_kept = es.ReduceAll(es.Equal(int64(list(x.shape[1:3])), int64(lengths)), [0])
    may_be_kept = max(factors) <= 1 and known_numbers(is_kept) is None
    for axis in (2, 1):
        sources = _sources(x.shape[axis], lengths[axis - 1], align_corners, half_pixel_centers)
        sources = es.Sub(sources, 0.5) if half_pixel_centers else sources
        first, second = _take(y, axis, whole := es.Floor(sources)), _take(y, axis, es.Ceil(sources))
        weights = es.Unsqueeze(es.Sub(sources, whole), axes=list(range(1, 4 - axis)))
        y = es.Add(first, es.Mul(es.Sub(second, first), weights))
        y = es.SelectV2(is_kept, first, y) if may_be_kept else y
    return y
