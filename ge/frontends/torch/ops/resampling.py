"""`interpolate` and `grid_sample`.

PyTorch finds positions in float32, so its rounding decides which pixel is the nearest, and it weighs even a pixel
whose weight is 0. Pixels are therefore gathered by tables that are computed as PyTorch computes them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.torch.basics import cast
from ge.frontends.torch.ops.indexing import index
from ge.frontends.torch.registry import Call, translates
from ge.frontends.torch.tensors import memory_order
from ge.graph import Dim, DType, dims, dtypes
from ge.graph.dtypes import F32, F64, I64
from ge.graph.index_maps import inverse
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import permuted, positions, reshaped, widened

_FEW_CHANNELS = 4
_MOST_FRACTION_BITS = 22
_SMALL_IMAGE = 128  # the height plus the width up to which PyTorch resizes any image with its channels-last kernel


class _Taps(NamedTuple):
    """The pixels that make up each position of the result, as tables of shape [size, taps]."""

    places: Tensor
    weights: Tensor
    inside: Tensor | None = None  # whether each counts, if their number varies


class _Axis(NamedTuple):
    """Axis number `at`, whose `length` becomes `size`. Positions on it are computed in `dtype`."""

    at: int
    length: Dim
    size: Dim
    scale: float | None
    align_corners: bool
    dtype: DType

    def step(self) -> Tensor:
        """The distance in the input between two neighbours in the result."""
        if self.align_corners:
            span = (self.length - 1) * dims.minimum(self.size - 1, 1)
            return es.Div(cast(span, self.dtype), cast(dims.maximum(self.size - 1, 1), self.dtype))
        if self.scale:
            return cast(1 / self.scale, self.dtype)
        return es.Div(cast(self.length, self.dtype), cast(self.size, self.dtype))

    def stepped(self, before: float, after: float = 0.0) -> Tensor:
        """(position + before) * step + after for each position of the result, rounded once."""
        places = cast(es.Add(cast(positions(self.size), self.dtype), before), F64)
        return cast(es.Add(es.Mul(places, cast(self.step(), F64)), after), self.dtype)

    def sources(self) -> Tensor:
        return self.stepped(0.0) if self.align_corners else self.stepped(0.5, -0.5)

    def is_scaled_by(self, factor: int) -> Tensor:
        return es.Equal(cast(self.size, I64), cast(self.length * factor, I64))

    def clamped(self, places: Tensor) -> Tensor:
        return es.Maximum(es.Minimum(places, self.length - 1), 0)

    def take(self, x: Tensor, places: Tensor) -> Tensor:
        return es.GatherV2(x, self.clamped(places), self.at)

    def along(self, table: Tensor, x: Tensor) -> Tensor:
        """A table for the positions of the result, shaped to broadcast against what `take` gives."""
        return reshaped(table, [*table.dims, *[1] * (x.ndim - 1 - self.at)])


def _axes(call: Call, x: Tensor, scales: Sequence[Any], align_corners: bool, dtype: DType) -> list[_Axis]:
    """The spatial axes. `scales` has an entry for each, or holds the list of the overload `vec`."""
    if str(call.node.target).endswith(".vec"):
        scales = scales[0] or [None] * (x.ndim - 2)
    if any(isinstance(scale, Tensor) for scale in scales):
        raise UnsupportedError("its scale is symbolic")
    return [_Axis(k, x.dims[k], call.shape[k], scale, align_corners, dtype) for k, scale in enumerate(scales, 2)]


def _pixels(call: Call, x: Tensor, places: Sequence[Tensor]) -> Tensor:
    """`x` at `places` on each spatial axis. One gather for them all is fast whichever axis is innermost in memory."""
    tables = [reshaped(table, [*table.dims, *[1] * (len(places) - 1 - k)]) for k, table in enumerate(places)]
    return index(call, x, [None, None, *tables])


def _nearest_places(axis: _Axis, centre: float, ignores_scale: Tensor | None) -> Tensor:
    """The nearest pixels. Where `ignores_scale` holds, a size that stays or doubles does so whatever the scale is."""
    places = cast(cast(axis.stepped(centre), F32), I64)
    if ignores_scale is not None and axis.scale:
        for factor in (1, 2):
            is_exact = es.LogicalAnd(ignores_scale, axis.is_scaled_by(factor))
            places = es.SelectV2(is_exact, es.FloorDiv(positions(axis.size), factor), places)
    return axis.clamped(places)


def _nearest(
    call: Call, x: Tensor, scales: Sequence[Any], centre: float, ignores_scale: Tensor | None = None
) -> Tensor:
    axes = _axes(call, x, scales, False, F64 if x.dtype == F64 else F32)
    return _pixels(call, x, [_nearest_places(axis, centre, ignores_scale) for axis in axes])


def _whole_and_fraction(sources: Tensor, axis: _Axis) -> tuple[Tensor, Tensor]:
    whole = es.Minimum(cast(es.Floor(cast(sources, F32)), I64), axis.length - 1)
    return whole, es.ClipByValue(es.Sub(sources, cast(whole, axis.dtype)), 0, 1)


def _linear(axis: _Axis) -> _Taps:
    first, fraction = _whole_and_fraction(es.Maximum(axis.sources(), 0), axis)
    stays = axis.is_scaled_by(1)
    places = [es.SelectV2(stays, positions(axis.size), es.Add(first, k)) for k in (0, 1)]
    fraction = es.SelectV2(stays, 0, fraction)
    return _Taps(es.Pack(places, axis=1), es.Pack([es.Sub(1, fraction), fraction], axis=1))


def _triangle(distance: Tensor) -> Tensor:
    return es.Maximum(es.Sub(1, distance), 0)


def _keys_kernel(distance: Tensor, a: float) -> Tensor:
    def polynomial(*coefficients: Any) -> Any:
        return reduce(lambda total, term: es.Add(es.Mul(total, distance), term), coefficients)

    far = es.SelectV2(es.Less(distance, 2), polynomial(a, -5 * a, 8 * a, -4 * a), 0)
    return es.SelectV2(es.Less(distance, 1), polynomial(a + 2, -a - 3, 0, 1), far)


def _cubic(axis: _Axis) -> _Taps:
    whole, fraction = (es.ExpandDims(x, 1) for x in _whole_and_fraction(axis.sources(), axis))
    offsets = es.Sub(positions(4), 1)
    return _Taps(es.Add(whole, offsets), _keys_kernel(es.Abs(es.Sub(fraction, cast(offsets, axis.dtype))), -0.75))


def _antialiased(axis: _Axis, kernel: Callable[[Tensor], Tensor], radius: int) -> _Taps:
    """The taps of `kernel`, which widens by as much as the axis shrinks."""
    if axis.align_corners:
        widest = dims.ceildiv(2 * radius * (axis.length - 1), dims.maximum(axis.size - 1, 1))
    else:
        widest = math.ceil(2 * radius / axis.scale) if axis.scale else dims.ceildiv(2 * radius * axis.length, axis.size)
    stretch = es.Maximum(axis.step(), 1)
    centres, reach = es.ExpandDims(axis.stepped(0.5), 1), es.Mul(stretch, radius)
    first, end = (cast(es.Add(cast(edge(centres, reach), F64), 0.5), I64) for edge in (es.Sub, es.Add))
    places = es.Add(es.Maximum(first, 0), positions(dims.maximum(widest, 2 * radius) + 1))
    inside = es.Less(places, es.Minimum(end, axis.length))
    weights = kernel(es.Abs(es.Div(es.Add(es.Sub(cast(places, axis.dtype), centres), 0.5), stretch)))
    total = es.ReduceSum(es.SelectV2(inside, weights, 0), [1], keep_dims=True)
    weights = es.Div(weights, es.SelectV2(es.Equal(total, 0), 1, total))
    return _Taps(places, weights, inside)


def _weighted_sum(x: Tensor, axis: _Axis, taps: _Taps) -> Tensor:
    terms = es.Mul(axis.take(x, taps.places), axis.along(taps.weights, x))
    terms = terms if taps.inside is None else es.SelectV2(axis.along(taps.inside, x), terms, 0)
    return es.ReduceSum(terms, [axis.at + 1])


def _fixed_point_sum(x: Tensor, axis: _Axis, taps: _Taps) -> Tensor:
    """`_weighted_sum` of bytes, with a 16-bit weight for each pixel even if the edge repeats it, and rounded."""
    weights = taps.weights if taps.inside is None else es.SelectV2(taps.inside, taps.weights, 0)
    places, order = axis.clamped(taps.places), positions(taps.places.dims[1])
    is_same = es.Equal(es.ExpandDims(places, 2), es.ExpandDims(places, 1))
    is_repeat = es.ReduceAny(es.LogicalAnd(is_same, es.Less(order, es.ExpandDims(order, 1))), [2])
    weights = es.SelectV2(is_repeat, 0, es.ReduceSum(es.SelectV2(is_same, es.ExpandDims(weights, 1), 0), [2]))
    units = es.Pow(2.0, cast(positions(_MOST_FRACTION_BITS + 1), F64))
    fits = es.Less(es.Add(es.Mul(es.ReduceMax(weights, [0, 1]), units), 0.5), 2**15)
    bits = cast(es.Sub(es.ReduceSum(cast(fits, I64), [0]), 1), dtypes.I32)
    weights = cast(es.Add(es.Mul(weights, es.GatherV2(units, bits, 0)), es.CopySign(0.5, weights)), dtypes.I32)
    total = _weighted_sum(cast(x, dtypes.I32), axis, taps._replace(weights=weights))
    return cast(es.ClipByValue(es.RightShift(es.Add(total, es.LeftShift(1, es.Sub(bits, 1))), bits), 0, 255), x.dtype)


def _axis_by_axis(x: Tensor, axes: Sequence[_Axis], find_taps: Callable[[_Axis], _Taps]) -> Tensor:
    """Resize each axis whose size changes, in turn. Bytes are rounded after each, so their order is PyTorch's."""
    is_bytes, is_deep = x.dtype == dtypes.U8, not dims.is_nonnegative(_FEW_CHANNELS - x.dims[1])
    order = [0, *range(2, x.ndim), 1] if is_deep else list(range(x.ndim))  # so that a position fetches whole vectors
    x = permuted(x, order)
    for axis in reversed(axes) if is_bytes else axes:
        if axis.size != axis.length:
            axis = axis._replace(at=order.index(axis.at))
            y = (_fixed_point_sum if is_bytes else _weighted_sum)(x, axis, find_taps(axis))
            may_stay = dims.symbols(axis.size - axis.length)
            x = es.SelectV2(axis.is_scaled_by(1), axis.take(x, positions(axis.size)), y) if may_stay else y
    return permuted(x, inverse(order))


def _written_out(call: Call, x: Tensor, axes: Sequence[_Axis], find_taps: Callable[[_Axis], _Taps]) -> Tensor:
    """Resize all axes at once, with a term for each choice of a tap on every axis."""

    def columns(axis: _Axis) -> list[tuple[Tensor, Tensor]]:
        places, weights, _ = find_taps(axis)
        count = checks.static("the number of taps", places.dims[1])
        return list(zip(*(es.Unpack(t, num=count, axis=1) for t in (axis.clamped(places), weights)), strict=True))

    taps = [columns(axis) for axis in axes]

    def blend(*chosen: Tensor) -> Tensor:
        if (k := len(chosen)) == len(axes):
            return _pixels(call, x, chosen)
        return reduce(es.Add, (es.Mul(blend(*chosen, at), axes[k].along(weights, x)) for at, weights in taps[k]))

    return blend()


@translates("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def nearest(call: Call, x: Tensor, size: Any, *scales: Any) -> Tensor:
    """The nearest pixels. Only PyTorch's channels-last kernel ignores the scale of a size that stays or doubles."""
    is_channels_last = x.ndim > 3 and memory_order(call.example(0))[-1] == 1
    ignores_scale = es.Greater(cast(x.dims[1] if is_channels_last else 0, I64), 3)
    if x.ndim == 4:
        ignores_scale = es.LogicalOr(ignores_scale, es.LessEqual(cast(sum(call.shape[2:]), I64), _SMALL_IMAGE))
    return _nearest(call, x, scales, 0.0, ignores_scale)


@translates("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def nearest_exact(call: Call, x: Tensor, size: Any, *scales: Any) -> Tensor:
    return _nearest(call, x, scales, 0.5)


def _interpolation(names: str, find_taps: Callable[[_Axis], _Taps]) -> None:
    @translates(names)
    def translate(call: Call, x: Tensor, size: Any, align_corners: bool, *scales: Any) -> Tensor:
        axes = _axes(call, x, scales, align_corners, F64 if x.dtype in (F64, dtypes.U8) else F32)
        if x.dtype == dtypes.U8 or names.endswith("_aa"):
            return _axis_by_axis(widened(x), axes, find_taps)
        return _written_out(call, widened(x), axes, find_taps)


_interpolation("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _linear)
_interpolation("upsample_bicubic2d", _cubic)
_interpolation("_upsample_bilinear2d_aa", partial(_antialiased, kernel=_triangle, radius=1))
_interpolation("_upsample_bicubic2d_aa", partial(_antialiased, kernel=partial(_keys_kernel, a=-0.5), radius=2))


def _reflected(place: Tensor, length: Dim, align_corners: bool) -> Tensor:
    low, period = 0.0 if align_corners else -0.5, cast(2 * (length - align_corners), place.dtype)
    phase = es.Mod(es.Abs(es.Sub(place, low)), period)
    return es.Add(es.Minimum(phase, es.Sub(period, phase)), low)


@translates("grid_sampler_2d grid_sampler_3d")
def grid_sampler(call: Call, x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    mode, padding_mode = ("bilinear", "nearest", "bicubic")[interpolation], ("zeros", "border", "reflection")[padding]
    grid, places = widened(grid), []
    for coordinate, length in zip(es.Unpack(grid, num=x.ndim - 2, axis=-1), reversed(x.dims), strict=False):
        half = es.Mul(cast(length - align_corners, grid.dtype), 0.5)
        place = es.Sub(es.Mul(es.Add(coordinate, 1), half), 0.0 if align_corners else 0.5)
        if mode != "bicubic" and padding_mode != "zeros":  # the position is brought inside, and only then rounded
            place = _reflected(place, length, align_corners) if padding_mode == "reflection" else place
            last = cast(length - 1, grid.dtype)
            place = es.SelectV2(es.IsNan(place), last if x.ndim == 5 else 0, es.ClipByValue(place, 0, last))
        elif mode == "nearest" or x.ndim == 5:
            place = es.SelectV2(es.IsNan(place), -2, place)
        places.append(place)
    y = es.GridSamplerND(
        x,
        es.Pack(places, axis=-1),
        interpolation_mode=mode,
        padding_mode=padding_mode if mode == "bicubic" else "zeros",
        align_corners=align_corners,
        normalized=False,
    )
    if x.ndim == 5 or mode == "nearest" or (mode == "bilinear" and padding_mode != "zeros"):
        return y
    # A position that is not finite has weights that are NaN, even for the zeros around the image.
    return es.SelectV2(es.ExpandDims(es.LogicalAnd(*map(es.IsFinite, places)), 1), y, math.nan)
