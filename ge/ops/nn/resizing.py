"""Resizing, one axis at a time. Tables of positions and weights depend on sizes alone, so static ones are constants.

A scale is a ratio of integers and a position is one division of integers, so rounding never decides a tie. With
`float32_positions`, sizes and positions are rounded at the steps where ONNX Runtime rounds them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ge.errors import ArgumentError
from ge.graph import Dim, DType, dims, dtypes
from ge.graph.dtypes import F32, F64, NUMBERS
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.arrays.reduction import combined
from ge.ops.core import Ints, Other, Tensor, as_tensor, checks, guards, op, views
from ge.ops.core import primitives as p
from ge.ops.core.tensor import ValueNeededError
from ge.ops.nn.interpolation import SUPPORT, blendable, clamped, saturated, weight
from ge.ops.nn.windows import from_channels_last, to_channels_last

_CROP = "tf_crop_and_resize"
_TRANSFORMATIONS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    _CROP,
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_UNROLLED_TAPS = 4
_SIMPLE = 1000  # the greatest denominator of a simple fraction
_NEAR_TIE = 1e-6  # ONNX Runtime takes a float32 position this close to a half for a tie


class _Axis(NamedTuple):
    """An axis of `length` that becomes one of `size`, at the scale `up / down`."""

    length: Dim
    size: Dim
    up: Dim
    down: Dim
    region: tuple[Tensor, Tensor] | None = None

    @classmethod
    def to_size(cls, length: Dim, size: Dim) -> _Axis:
        factor = size // dims.maximum(length, 1) if isinstance(length, int) else size // length
        if isinstance(factor, int) and factor > 0 and factor * length == size:
            return cls(length, size, factor, 1)
        return cls(length, size, dims.maximum(size, 1), dims.maximum(length, 1))

    def source(self, position: Dim, transformation: str) -> tuple[Dim, Dim]:
        """Where a position of the result lies in the input, as a numerator and a denominator."""
        length, size, up, down, _ = self
        centre = (2 * position + 1) * down
        return {
            "half_pixel": (centre - up, 2 * up),
            "half_pixel_symmetric": (centre - size * down + (length - 1) * up, 2 * up),
            "pytorch_half_pixel": ((centre - up) * dims.minimum(size - 1, 1), 2 * up),
            "tf_half_pixel_for_nn": (centre, 2 * up),
            "align_corners": (position * (length - 1), dims.maximum(size - 1, 1)),
            "asymmetric": (position * down, up),
        }[transformation]

    def sources(self, transformation: str) -> Tensor:
        """`source` for every position, as float64."""
        if self.region is None:
            numerator, denominator = self.source(AXIS[0], transformation)
            return p.div(_table((self.size,), numerator), denominator)
        (start, end), single = self.region, 1 - dims.minimum(self.size - 1, 1)  # a lone position takes the middle
        steps = _table((self.size,), (AXIS[0] + single) * (self.length - 1))
        return p.add(p.div(p.mul(steps, p.sub(end, start)), self.size - 1 + 2 * single), p.mul(start, self.length - 1))

    def float32_sources(self, transformation: str) -> Tensor:
        """`sources`, with every step in float32."""
        positions, last = p.astype(_table((self.size,), AXIS[0]), F32), self.length - 1
        spans = dims.maximum(self.size - 1, 1)
        scale = p.astype(p.div(as_tensor(self.up, F64), self.down), F32)
        if self.region is not None:
            start, end = (p.astype(bound, F32) for bound in self.region)
            spread = p.add(p.mul(start, last), p.div(p.mul(p.mul(positions, p.sub(end, start)), last), spans))
            middle = p.mul(p.mul(p.add(start, end), 0.5), last)
            sources = p.select(p.lt(1, as_tensor(self.size, dtypes.I64)), spread, middle)
        elif transformation == "align_corners":
            sources = p.div(p.mul(positions, last), spans)
        elif transformation == "asymmetric":
            sources = p.div(positions, scale)
        elif transformation == "half_pixel_symmetric":  # all but the offset is in float64
            length = as_tensor(self.length, F32)
            offset = p.mul(p.mul(length, 0.5), p.sub(1, p.div(self.size, p.mul(scale, length))))
            centres = p.div(p.add(p.astype(positions, F64), 0.5), p.astype(scale, F64))
            sources = p.astype(p.sub(p.add(p.astype(offset, F64), centres), 0.5), F32)
        else:
            sources = p.div(p.add(positions, 0.5), scale)
            sources = sources if transformation == "tf_half_pixel_for_nn" else p.sub(sources, 0.5)
            sources = p.mul(sources, dims.minimum(self.size - 1, 1)) if "pytorch" in transformation else sources
        return p.astype(sources, F64)


class _Method(NamedTuple):
    transformation: str
    mode: str
    rounding: str = "floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation: float = 0.0
    in_float32: bool = False


def _table(shape: tuple[Dim, ...], value: Dim) -> Tensor:
    return p.astype(p.iota(shape=shape, value=value, dtype=dtypes.I64), F64)


def _rounded(position: Tensor, method: _Method) -> Tensor:
    rounding, half = method.rounding, 0.5 + _NEAR_TIE if method.in_float32 else 0.5
    if rounding.startswith("round"):
        return p.ceil(p.sub(position, half)) if rounding.endswith("floor") else p.floor(p.add(position, half))
    return p.floor(position) if rounding == "floor" else p.ceil(position)


def _repeats(axis: _Axis, method: _Method) -> bool:
    """Whether the result is each element, `axis.up` times over."""
    if method.mode != "nearest" or axis.down != 1 or not isinstance(axis.up, int):
        return False
    if method.transformation in ("asymmetric", "tf_half_pixel_for_nn"):
        return method.rounding == "floor"
    return "half_pixel" in method.transformation and method.rounding.startswith("round")


def _take(x: Tensor, at: int, positions: Tensor) -> Tensor:
    """`x` at `positions` along axis `at`. A second axis of `positions` becomes the last of the result."""
    shape = (*p.replaced(x.dims, at, positions.dims[0]), *positions.dims[1:])
    lookup = views.place(clamped(positions, x.dims[at]), shape, [at, x.ndim][: positions.ndim])
    return p.gather(x, [lookup], shape=shape, index=p.replaced(AXIS[: x.ndim], at, LOOKUP[0]))


def _weighted(x: Tensor, at: int, positions: Tensor, weights: Tensor, *, is_padded: bool) -> Tensor:
    """`x` at `positions`, times `weights`. If the taps are padded, those of no weight spread no NaN or infinity."""
    values = _take(x, at, positions)
    placed = views.place(weights, values.dims, [at, x.ndim][: weights.ndim])
    return p.mul(p.select(p.eq(placed, 0), 0, values) if is_padded else values, placed)


def _blend(x: Tensor, at: int, axis: _Axis, sources: Tensor, method: _Method) -> Tensor:
    up, down = (axis.up, dims.maximum(axis.up, axis.down)) if method.antialias else (1, 1)  # the kernel's scale
    reach = dims.ceildiv(SUPPORT[method.mode] * down, up)
    shape = (axis.size, 2 * reach)
    sources = views.place(sources, shape, [0])
    taps = p.add(p.floor(sources), _table(shape, AXIS[1] + 1 - reach))
    weights = weight(p.div(p.mul(p.sub(taps, sources), up), down), method.mode, method.cubic_coefficient)
    if method.exclude_outside:
        weights = p.select(p.bit_and(p.le(0, taps), p.lt(taps, axis.length)), weights, 0)
    if method.exclude_outside or method.antialias:
        weights = p.div(weights, views.spread(combined(weights, [1], "add"), shape, [1]))
    tables = taps, p.astype(weights, x.dtype)
    if isinstance(shape[1], int) and shape[1] <= _UNROLLED_TAPS:
        columns = ([views.pick(table, [1], tap) for table in tables] for tap in range(shape[1]))
        return functools.reduce(p.add, (_weighted(x, at, *column, is_padded=method.antialias) for column in columns))
    return combined(_weighted(x, at, *tables, is_padded=method.antialias), [x.ndim], "add")


def _resize(x: Tensor, axes: dict[int, _Axis], method: _Method) -> Tensor:
    """`x` resized along `axes`. Unless the mode is "nearest", the result is as `blendable` gives it."""
    axes = {at: a for at, a in axes.items() if a.region or (a.size, a.up) != (a.length, a.down)}
    is_image = x.ndim == 4 and bool(axes) and min(axes) >= 2 and max(axes) == 3
    x = x if method.mode == "nearest" else blendable(x)
    if is_image:
        x, axes = to_channels_last(x, "NCHW"), {at - 1: axis for at, axis in axes.items()}
    outside = []
    for at, axis in axes.items():
        checks.sizes("the result's shape", [axis.size])
        guards.require_at_most(dims.minimum(axis.size, 1), axis.length, "an empty axis cannot be enlarged")
        if _repeats(axis, method):
            x = p.remap(x, p.replaced(x.dims, at, axis.size), p.replaced(AXIS[: x.ndim], at, AXIS[at] // axis.up))
            continue
        sources = (axis.float32_sources if method.in_float32 else axis.sources)(method.transformation)
        if method.mode == "nearest":
            x = _take(x, at, _rounded(sources, method))
        else:
            x = _blend(x, at, axis, sources, method)
        if axis.region:
            outside.append((at, p.bit_or(p.lt(sources, 0), p.lt(axis.length - 1, sources))))
    for at, mask in outside:
        x = p.select(views.place(mask, x.dims, [at]), saturated(as_tensor(method.extrapolation, F64), x.dtype), x)
    return from_channels_last(x, "NCHW") if is_image else x


def _ratio(scale: np.floating) -> Fraction:
    """The simple fraction that `scale` is the rounding of, such as 7 / 10, or else nearly its exact value."""
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale cannot be {scale}", "Give a positive number.")
    simple = Fraction(float(scale)).limit_denominator(_SIMPLE)
    return simple if type(scale)(float(simple)) == scale else Fraction(float(scale)).limit_denominator(2**30)


def _float32_size(length: Dim, up: int, down: int) -> Dim:
    """length * up / down, rounded to float32 and then down. That can be one off the exact size."""
    scale = np.float32(up / down)
    if isinstance(length, int):
        return int(scale * np.float32(length))
    # A symbolic length keeps the exact size wherever rounding cannot change it. Other lengths get a graph of their own.
    error, remainder = Fraction(float(scale)) * down / up - 1, length * up % down
    margins = [remainder - 1] if error < -(2**-25) else []
    if error or down > _SIMPLE:
        margins.append(down - 1 - remainder - length * up // 2**23)
    for margin in margins:
        if guards.hint(margin) is None:
            guards.require_at_most(0, margin, f"float32 rounds {length} * {scale} across a whole number")
        elif not guards.decide_at_most(0, margin):
            return _float32_size(checks.static("the length", length), up, down)
    return length * up // down


def _scaled_axes(lengths: Sequence[Dim], scales: Tensor, in_float32: bool) -> list[_Axis]:
    known = scales.value.known
    if known is None or known.dtype == object:
        raise ValueNeededError(scales.value)
    checks.length_is("scales", known.ravel().tolist(), len(lengths))
    ratios = (_ratio(scale).as_integer_ratio() for scale in known.astype(np.result_type(known, np.float32)).flat)
    return [
        _Axis(n, _float32_size(n, up, down) if in_float32 and down != 1 else n * up // down, up, down)
        for n, (up, down) in zip(lengths, ratios, strict=True)
    ]


def _sized_axes(lengths: Sequence[Dim], sizes: Ints, policy: str, in_float32: bool) -> list[_Axis]:
    checks.length_is("sizes", sizes, len(lengths))
    if policy == "stretch":
        return list(map(_Axis.to_size, lengths, sizes))
    name = f"a size, under the policy {policy!r},"
    pairs = [(checks.static(name, m), checks.static(name, n)) for m, n in zip(sizes, lengths, strict=True)]
    checks.positive(name, min(map(min, pairs)))
    up, down = (min if policy == "not_larger" else max)(Fraction(*pair) for pair in pairs).as_integer_ratio()
    if in_float32:
        return [_Axis(n, math.floor(float(np.float32(up / down) * np.float32(n)) + 0.5), up, down) for _, n in pairs]
    return [_Axis(n, (2 * n * up + down) // (2 * down), up, down) for n in lengths]


def _cropped(axes: list[_Axis], roi: Tensor | None) -> list[_Axis]:
    if roi is None:
        raise ArgumentError(f"{_CROP} needs roi", "Pass the starts and then the ends, as fractions of each axis.")
    guards.require_shape(roi.dims, (2 * len(axes),), "roi must have a start and an end for each axis")
    bounds = [views.pick(p.astype(roi, F64), [0], k) for k in range(2 * len(axes))]
    return [axis._replace(region=(bounds[k], bounds[len(axes) + k])) for k, axis in enumerate(axes)]


@op(dtypes.REAL)
def Resize(
    x: Tensor,
    roi: Other | None = None,
    scales: Other | None = None,
    sizes: Ints | None = None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    float32_positions: bool = False,
) -> Tensor:
    """`x` resized by `scales` or to `sizes`, along `axes` or all of them, in mode "nearest", "linear" or "cubic".

    The attributes are those of ONNX's Resize. `scales` must be known when the graph is built. Blended integers are
    rounded to the nearest. Sizes and positions are exact, or with `float32_positions`, rounded as in ONNX Runtime.
    """
    checks.one_of("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMATIONS)
    checks.one_of("mode", mode, ("nearest", *SUPPORT))
    checks.one_of("nearest_mode", nearest_mode, _ROUNDINGS)
    checks.one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    places = guards.normalize_axes(axes, x.ndim) if axes else range(x.ndim)
    lengths, scales = [x.dims[at] for at in places], None if scales is None or scales.dims == (0,) else scales
    if scales is not None and not sizes:
        resized = _scaled_axes(lengths, scales, float32_positions)
    elif scales is None and sizes:
        resized = _sized_axes(lengths, sizes, keep_aspect_ratio_policy, float32_positions)
    else:
        raise ArgumentError("exactly one of scales and sizes is needed", "Leave the other out, or empty.")
    resized = _cropped(resized, roi) if coordinate_transformation_mode == _CROP else resized
    in_float32 = float32_positions and (mode == "nearest" or x.dtype != F64)
    options = (nearest_mode, cubic_coeff_a, bool(exclude_outside), antialias, extrapolation_value, in_float32)
    y = _resize(x, dict(zip(places, resized, strict=True)), _Method(coordinate_transformation_mode, mode, *options))
    return y if mode == "nearest" else saturated(y, x.dtype)


def _image_axes(x: Tensor, size: Ints, align_corners: bool, half_pixel: bool, data_format: str) -> dict[int, _Axis]:
    checks.rank_is("x", x, 4)
    checks.length_is("size", size, 2)
    checks.one_of("data_format", data_format, ("NCHW", "NHWC"))
    if align_corners and half_pixel:
        raise ArgumentError("align_corners and half_pixel_centers are both set", "Choose one.")
    return {at: _Axis.to_size(x.dims[at], entry) for at, entry in enumerate(size, data_format.index("H"))}


@op(NUMBERS)
def ResizeBilinearV2(
    x: Tensor,
    size: Ints,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    dtype: DType = dtypes.F32,
    data_format: str = "NCHW",
) -> Tensor:
    """An image interpolated linearly to the height and width `size`, as `dtype`.

    Pixel i is read at i / scale, unless the corners or the pixels' centres are to be aligned.
    """
    transformation = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    axes = _image_axes(x, size, align_corners, half_pixel_centers, data_format)
    return saturated(_resize(x, axes, _Method(transformation, "linear")), dtype)


@op(dtypes.REAL)
def ResizeNearestNeighborV2(
    x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False, data_format: str = "NCHW"
) -> Tensor:
    """As ResizeBilinearV2, but each pixel is a copy: of the one before its position, or if aligned, the nearest."""
    transformation = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    method = _Method(transformation, "nearest", "floor" if transformation == "asymmetric" else "round_prefer_ceil")
    return _resize(x, _image_axes(x, size, align_corners, half_pixel_centers, data_format), method)
