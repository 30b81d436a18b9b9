"""Reading images at positions that are data. Channels are last, so that each position fetches whole vectors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ge.errors import BoundsError
from ge.graph import Dim, Shape, dims, dtypes
from ge.graph.dtypes import FLOATS
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.arrays.indexing import as_int64
from ge.ops.arrays.mathematics import scaled
from ge.ops.arrays.reduction import combined
from ge.ops.core import Index, Other, Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.interpolation import SUPPORT, blendable, clamped, saturated, weight
from ge.ops.nn.windows import from_channels_last, to_channels_last

_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_FAR = 2.0**40  # beyond any image, and within int64


class _Tap(NamedTuple):
    """A pixel that contributes to a sample, along one axis."""

    position: Tensor  # int64, within the axis
    weight: Tensor | None
    inside: Tensor | None  # whether it counts

    def placed(self, shape: Shape, axes: Sequence[int]) -> _Tap:
        weight, inside = (None if item is None else views.place(item, shape, axes) for item in self[1:])
        return _Tap(views.place(self.position, shape, axes), weight, inside)


def _neighbours(source: Tensor, mode: str) -> list[tuple[Tensor, Tensor | None]]:
    """The int64 positions around `source`, which may lie outside the image, and their weights."""
    source = p.min(p.max(source, -_FAR), _FAR)
    if mode == "nearest":
        return [(p.astype(p.rint(source), dtypes.I64), None)]
    whole, support = p.floor(source), SUPPORT[mode]
    first, fraction = p.astype(whole, dtypes.I64), p.sub(source, whole)
    return [(p.add(first, k), weight(p.sub(fraction, k), mode)) for k in range(1 - support, support + 1)]


def _terms(x: Tensor, shape: Shape, index: Shape, taps: Sequence[Sequence[_Tap]], *lookups: Tensor) -> list[Tensor]:
    """The weighted pixels, for every choice of a tap on each axis. `index` looks up those taps, and then `lookups`."""
    for length in x.dims[1:-1]:
        guards.require_at_most(1, length, "the image is empty", "Give it a pixel or more.")
    terms = []
    for corner in itertools.product(*taps):
        term = p.gather(x, [*(tap.position for tap in corner), *lookups], shape=shape, index=index)
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term = p.mul(term, p.astype(functools.reduce(p.mul, weights), x.dtype))
        if masks := [tap.inside for tap in corner if tap.inside is not None]:
            term = p.select(functools.reduce(p.bit_and, masks), term, views.filled((), 0, x.dtype))
        terms.append(term)
    return terms


def _in_pixels(coordinate: Tensor, length: Dim, align_corners: bool) -> Tensor:
    shifted = p.add(coordinate, 1)
    return p.mul(p.mul(shifted, 0.5), length - 1) if align_corners else p.mul(p.sub(p.mul(shifted, length), 1), 0.5)


def _grid_taps(source: Tensor, length: Dim, mode: str, padding_mode: str, align_corners: bool) -> list[_Tap]:
    taps = []
    for position, share in _neighbours(source, mode):
        inside = p.bit_and(p.le(0, position), p.lt(position, length)) if padding_mode == "zeros" else None
        if padding_mode == "reflection":
            period = dims.maximum(2 * (length - align_corners), 1)
            phase = p.mod(position, period)
            position = p.min(phase, p.sub(period - (not align_corners), phase))
        taps.append(_Tap(clamped(position, length), share, inside))
    return taps


@op(dtypes.REAL)
def GridSamplerND(
    x: Tensor,
    grid: Other,
    *,
    interpolation_mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    normalized: bool = True,
) -> Tensor:
    """GridSampler2D with any number of spatial axes. The coordinates in `grid` begin with that of the last axis.

    If they are not `normalized`, they count pixels.
    """
    checks.one_of("interpolation_mode", interpolation_mode, _MODES)
    checks.one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    checks.rank_at_least("x", x, 3)
    checks.rank_is("grid", grid, x.ndim)
    rank, mode = x.ndim - 2, _MODES[interpolation_mode]
    cause = f"grid must have the batch size of x, and {rank} coordinates on its last axis"
    batch, _ = guards.require_shape((grid.dims[0], grid.dims[-1]), (x.dims[0], rank), cause)
    shape, taps = (batch, *grid.dims[1:-1], x.dims[1]), []
    for axis, length in enumerate(x.dims[2:]):
        coordinate = views.pick(blendable(grid), [rank + 1], rank - 1 - axis)
        source = _in_pixels(coordinate, length, align_corners) if normalized else coordinate
        along = _grid_taps(source, length, mode, padding_mode, align_corners)
        taps.append([tap.placed(shape, range(rank + 1)) for tap in along])
    image = to_channels_last(x if mode == "nearest" else blendable(x), "NCHW")
    y = functools.reduce(p.add, _terms(image, shape, (AXIS[0], *LOOKUP[:rank], AXIS[rank + 1]), taps))
    return from_channels_last(y if mode == "nearest" else saturated(y, x.dtype), "NCHW")


@op(FLOATS)
def GridSampler2D(
    x: Tensor,
    grid: Tensor,
    *,
    interpolation_mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """An NCHW image read at `grid`: [batch, height, width, 2] pairs (x, y), in which the image spans -1 to 1.

    `interpolation_mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or
    "reflection". With `align_corners`, -1 and 1 are the centres of the outermost pixels, and otherwise their edges.
    """
    checks.rank_is("x", x, 4)
    modes = {"interpolation_mode": interpolation_mode, "padding_mode": padding_mode}
    return GridSamplerND(x, grid, align_corners=align_corners, **modes)


def _bin_samples(start: Tensor, extent: Tensor, bins: int, sampling_ratio: int) -> tuple[Tensor, Tensor, Tensor]:
    """The positions [region, bin, sample] along one axis, whether each is in use, and each region's sample count."""
    width = p.div(extent, bins)
    most: Dim
    if sampling_ratio:
        count, most = views.filled(start.dims, sampling_ratio, start.dtype), sampling_ratio
    else:
        count = p.select(p.bit_and(p.lt(0, width), p.lt(width, _FAR)), p.ceil(width), 0)
        most = p.size_from(p.max(combined(p.astype(count, dtypes.I64), [0], "max"), 1))
    shape = (start.dims[0], bins, most)
    bin, sample = (p.astype(p.iota(shape=shape, value=AXIS[k], dtype=dtypes.I64), start.dtype) for k in (1, 2))
    first, step, samples = (views.place(item, shape, [0]) for item in (start, width, count))
    within = p.div(p.mul(p.add(sample, 0.5), step), p.max(samples, 1))
    return p.add(p.add(first, p.mul(bin, step)), within), p.lt(sample, samples), count


@op(FLOATS)
def RoiAlign(
    x: Tensor,
    rois: Tensor,
    batch_indices: Index,
    *,
    output_size: Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """[regions, channels, *output_size]: bilinear samples from the bins of each (x1, y1, x2, y2) of an NCHW image.

    A bin takes the "avg" of its samples, or the "max" of their weighted pixels, as in ONNX. It has `sampling_ratio`
    samples a side or, for 0, one for each pixel, which a run returns to Python to count. `aligned` shifts regions back
    by half a pixel; without it they are at least a pixel wide.
    """
    checks.rank_is("x", x, 4)
    checks.rank_is("batch_indices", batch_indices, 1)
    checks.one_of("mode", mode, ("avg", "max"))
    checks.length_is("output_size", output_size, 2)
    checks.positive("an entry of output_size", min(output_size))
    checks.sizes("sampling_ratio", [sampling_ratio])
    regions, _ = guards.require_shape(rois.dims, (*batch_indices.dims, 4), "rois must have 4 numbers for each index")
    corners, samples = scaled(widen(rois), spatial_scale, -0.5 if aligned else 0), []
    for column, bins in zip((1, 0), output_size, strict=True):
        start = views.pick(corners, [1], column)
        extent = p.sub(views.pick(corners, [1], column + 2), start)
        samples.append(_bin_samples(start, extent if aligned else p.max(extent, 1), bins, sampling_ratio))
    shape = (regions, *output_size, x.dims[1], *(source.dims[2] for source, _, _ in samples))
    taps, in_use = [], []
    for axis, ((source, used, _), length) in enumerate(zip(samples, x.dims[2:], strict=True), 1):
        inside = p.bit_and(used, p.bit_and(p.le(-1, source), p.le(source, length)))
        neighbours = _neighbours(p.min(p.max(source, 0), length - 1), "linear")
        axes = (0, axis, axis + 3)
        taps.append([_Tap(clamped(at, length), share, inside).placed(shape, axes) for at, share in neighbours])
        in_use.append(views.place(used, shape, axes))
    message = "batch index {value} is out of range for {size} images"
    images = p.check(as_int64(batch_indices), low=0, high=x.dims[0] - 1, message=message, error=BoundsError)
    index = (LOOKUP[2], *LOOKUP[:2], AXIS[3])
    terms = _terms(to_channels_last(widen(x), "NCHW"), shape, index, taps, views.place(images, shape, [0]))
    count = views.place(p.mul(samples[0][2], samples[1][2]), shape[:4], [0])
    if mode == "avg":
        y = p.div(combined(functools.reduce(p.add, terms), [4, 5], "add"), p.max(count, 1))
    else:
        candidates = p.select(p.bit_and(*in_use), functools.reduce(p.max, terms), -math.inf)
        y = p.select(p.lt(0, count), combined(candidates, [4, 5], "max"), 0)
    return from_channels_last(p.astype(y, x.dtype), "NCHW")
