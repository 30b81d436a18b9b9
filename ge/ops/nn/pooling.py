"""Pooling: a reduction over a view of sliding windows. Padding never wins a maximum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from ge.graph import Dim, DType, dims, dtypes
from ge.graph.dtypes import FLOATS, NUMBERS
from ge.graph.index_maps import AXIS
from ge.ops.arrays.reduction import averaged, combined
from ge.ops.core import Tensor, as_tensor, checks, guards, in_float32, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.windows import Window, from_channels_last, slide, spatial, to_channels_last

_HUGE_WINDOW = 64


def _rounded_up(window: Window, length: Dim) -> Window:
    """`window` with the padding for a last, partial position, unless that would start beyond the axis."""
    start = length + window.before
    steps = dims.minimum(dims.ceildiv(start + window.after - window.reach, window.stride), (start - 1) // window.stride)
    return window._replace(after=steps * window.stride + window.reach - start)


def _trimmed(window: Window, length: Dim) -> Window:
    """A huge window without the taps that only ever meet padding. Some models pool a whole image by such a one."""
    if not isinstance(window.size, int) or window.size < _HUGE_WINDOW or dims.is_nonnegative(-window.after):
        return window
    size = dims.minimum(window.size, dims.maximum(dims.ceildiv(window.before + length, window.dilation), 1))
    return window._replace(size=size, after=window.after - (window.size - size) * window.dilation)


def _sliding(x: Tensor, windows: Sequence[Window], ceil_mode: bool) -> Sequence[Window]:
    lengths = x.dims[1:-1]
    return list(map(_trimmed, map(_rounded_up, windows, lengths) if ceil_mode else windows, lengths))


def _patches(x: Tensor, windows: Sequence[Window], fill: Any) -> tuple[Tensor, range]:
    """[batch, positions..., channels, window offsets...], and the axes of those offsets."""
    rank = len(windows)
    order = (*range(rank + 1), 2 * rank + 1, *range(rank + 1, 2 * rank + 1))
    return p.transpose(slide(x, windows, fill), order), range(rank + 2, 2 * rank + 2)


def _pooled(x: Tensor, windows: Sequence[Window], combine: str) -> Tensor:
    return combined(*_patches(x, windows, p.identity_of(combine, x.dtype)), combine)


def _floored(values: Tensor, dtype: DType) -> Tensor:
    """`values` with the least finite number of `dtype` for each NaN and -inf."""
    if dtype not in FLOATS:
        return values
    least = float(ml_dtypes.finfo(dtype).min)
    return p.select(p.lt(least, values), values, least)


def _counts(y: Tensor, axis: int, window: Window, low: Dim, high: Dim) -> Tensor:
    """For each position on `axis` of `y`, how many of the window's elements lie in range(low, high)."""
    if -window.before == low and dims.is_nonnegative(high - low - (y.dims[axis] - 1) * window.stride - window.reach):
        return as_tensor(window.size, y.dtype)
    place = AXIS[0] * window.stride + AXIS[1] * window.dilation
    places = p.iota(shape=(y.dims[axis], window.size), value=place, dtype=dtypes.I64)
    inside = p.bit_and(p.le(low + window.before, places), p.lt(places, high + window.before))
    return views.place(combined(p.astype(inside, y.dtype), [1], "add"), (*y.dims[1:-1], 1), [axis - 1])


def _average(x: Tensor, windows: Sequence[Window], ceil_mode: bool, exclusive: bool, divisor: int = 0) -> Tensor:
    sums = _pooled(x, _sliding(x, windows, ceil_mode), "add")
    if divisor:
        return p.div(sums, divisor)
    count = as_tensor(1, x.dtype)
    for axis, (window, length) in enumerate(zip(windows, x.dims[1:-1], strict=True), 1):
        counted = (0, length) if exclusive else (-window.before, length + window.after)
        count = p.mul(count, _counts(sums, axis, window, *counted))
    return p.div(sums, count)


def _image_windows(
    x: Tensor,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    pads: Sequence[Dim],
    data_format: str,
    global_pooling: bool,
) -> tuple[Tensor, list[Window]]:
    """`x` with its channels last, and the windows."""
    checks.one_of("data_format", data_format, ("NHWC", "NCHW"))
    checks.one_of("the padding mode", padding, ("SAME", "VALID", "CALCULATED"))
    checks.rank_is("x", x, 4)
    x = to_channels_last(x, data_format)
    if global_pooling:
        return x, list(map(Window, x.dims[1:3]))
    windows = list(map(Window, spatial("ksize", ksize, 4, data_format), spatial("strides", strides, 4, data_format)))
    if padding == "SAME":
        return x, list(map(Window.padded_to_same, windows, x.dims[1:3]))
    if padding == "VALID":
        return x, windows
    checks.length_is("pads", pads, 4)
    checks.sizes("pads", pads)
    return x, [window._replace(before=pads[2 * k], after=pads[2 * k + 1]) for k, window in enumerate(windows)]


@op(NUMBERS)
def MaxPool(
    x: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    finite_floor: bool = False,
) -> Tensor:
    """MaxPoolV3 with `padding` "SAME" or "VALID".

    With `finite_floor`, a NaN or -inf counts as the dtype's least finite number, as in TensorFlow.
    """
    checks.one_of("padding", padding, ("SAME", "VALID"))
    last, windows = _image_windows(widen(x), ksize, strides, padding, (), data_format, False)
    values, offsets = _patches(last, windows, p.identity_of("max", last.dtype))
    y = combined(_floored(values, x.dtype) if finite_floor else values, offsets, "max")
    return from_channels_last(p.astype(y, x.dtype), data_format)


@op(NUMBERS)
@in_float32
def MaxPoolV3(
    x: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[Dim] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window of an image. `ksize` and `strides` have an entry for each axis of `x`.

    `padding_mode` is "VALID" for none, "SAME" for ceil(size / stride) positions, or "CALCULATED" for `pads`: top,
    bottom, left, right. `ceil_mode` keeps a last, partial window. With `global_pooling` the window is the image.
    """
    x, windows = _image_windows(x, ksize, strides, padding_mode, pads, data_format, global_pooling)
    return from_channels_last(_pooled(x, _sliding(x, windows, ceil_mode), "max"), data_format)


@op(FLOATS)
def AvgPool(
    x: Tensor, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str = "NHWC"
) -> Tensor:
    """AvgPoolV2 with `padding` "SAME" or "VALID"."""
    checks.one_of("padding", padding, ("SAME", "VALID"))
    return AvgPoolV2(x, ksize=ksize, strides=strides, padding_mode=padding, data_format=data_format)


@op(FLOATS)
@in_float32
def AvgPoolV2(
    x: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[Dim] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Tensor:
    """The mean of each window, as placed by MaxPoolV3. Padding counts as zeros unless `exclusive`.

    A `divisor_override` other than 0 divides each sum, in place of the number of elements.
    """
    x, windows = _image_windows(x, ksize, strides, padding_mode, pads, data_format, global_pooling)
    return from_channels_last(_average(x, windows, ceil_mode, exclusive, divisor_override), data_format)


def _windows(
    x: Tensor, ksize: Sequence[Dim], strides: Sequence[int], pads: Sequence[Dim], dilations: Sequence[int]
) -> tuple[Tensor, list[Window]]:
    """Channels-first `x` with its channels last, and the windows of attributes that cover only the spatial axes."""
    checks.rank_at_least("x", x, 3)
    for name, entries in [("ksize", ksize), ("strides", strides), ("dilations", dilations)]:
        checks.length_is(name, entries, x.ndim - 2)
        for entry in entries:
            guards.require_at_most(1, entry, f"{name} cannot be {list(entries)}", "Give 1 or more for each axis.")
    checks.length_is("pads", pads, 2 * (x.ndim - 2))
    checks.sizes("pads", pads)
    return to_channels_last(x, "NCHW"), list(map(Window, ksize, strides, dilations, pads[::2], pads[1::2]))


@op(NUMBERS)
def MaxPoolND(
    x: Tensor,
    *,
    ksize: Sequence[Dim],
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int],
    ceil_mode: bool = False,
    finite_floor: bool = False,
) -> tuple[Tensor, Tensor]:
    """(y, indices): MaxPoolV3 of [batch, channels, spatial...], with attributes for the spatial axes alone.

    `pads` has a (before, after) pair for each. An index is the row-major position, within its channel, of the first
    greatest element of a window. `finite_floor` is as for MaxPool.
    """
    last, windows = _windows(widen(x), ksize, strides, pads, dilations)
    windows, lengths = list(_sliding(last, windows, ceil_mode)), x.dims[2:]
    values, offsets = _patches(last, windows, p.identity_of("max", last.dtype))
    values = _floored(values, x.dtype) if finite_floor else values
    y = combined(values, offsets, "max")
    nowhere = dims.product(lengths)
    number = dims.flatten(AXIS[1 : x.ndim - 1], lengths)
    numbers = p.iota(shape=(1, *lengths, 1), value=number, dtype=views.counting_dtype(nowhere))
    found = p.bit_or(p.eq(values, views.spread(y, values.dims, offsets)), p.ne(values, values))
    indices = combined(p.select(found, _patches(numbers, windows, nowhere)[0], nowhere), offsets, "min")
    return from_channels_last(p.astype(y, x.dtype), "NCHW"), from_channels_last(p.astype(indices, dtypes.I64), "NCHW")


@op(FLOATS)
@in_float32
def AvgPoolND(
    x: Tensor,
    *,
    ksize: Sequence[Dim],
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Tensor:
    """AvgPoolV2 with the layout and the windows of MaxPoolND."""
    x, windows = _windows(x, ksize, strides, pads, dilations)
    return from_channels_last(_average(x, windows, ceil_mode, exclusive, divisor_override), "NCHW")


@op(FLOATS)
@in_float32
def GlobalAveragePool(x: Tensor) -> Tensor:
    """The mean of each channel of [batch, channels, spatial...]. The spatial axes stay, with size 1."""
    checks.rank_at_least("x", x, 3)
    axes = range(2, x.ndim)
    return views.insert_axes(averaged(x, axes), axes)


def _adaptive_mean(x: Tensor, axis: int, count: int) -> Tensor:
    length, position, offset = x.dims[axis], AXIS[axis], AXIS[x.ndim]
    guards.require_at_most(1, length, "the image is empty", "Give it a pixel or more.")
    start, end = position * length // count, dims.ceildiv((position + 1) * length, count)
    kept = p.replaced(x.dims, axis, count)
    if length % count == 0:
        index = p.replaced(AXIS[: x.ndim], axis, start + offset)
        return averaged(p.remap(x, (*kept, length // count), index), [x.ndim])
    shape = (*kept, dims.ceildiv(length, count) + 1)
    values = p.remap(x, shape, p.replaced(AXIS[: x.ndim], axis, dims.minimum(start + offset, length - 1)))
    inside = p.lt(0, p.iota(shape=shape, value=end - start - offset, dtype=dtypes.I64))
    sizes = p.astype(p.iota(shape=kept, value=end - start, dtype=dtypes.I64), x.dtype)
    return p.div(combined(p.select(inside, values, 0), [x.ndim], "add"), sizes)


@op(FLOATS)
@in_float32
def AdaptiveAvgPool2d(x: Tensor, *, output_size: Sequence[int]) -> Tensor:
    """An NCHW image averaged down to `output_size`. Of m results from n pixels, the i-th is the mean of those from
    floor(i * n / m) up to ceil((i + 1) * n / m).
    """
    checks.rank_is("x", x, 4)
    checks.length_is("output_size", output_size, 2)
    x = to_channels_last(x, "NCHW")
    for axis, count in enumerate(output_size, 1):
        checks.positive("an entry of output_size", count)
        x = _adaptive_mean(x, axis, count)
    return from_channels_last(x, "NCHW")
