"""Convolutions: a matrix product whose left operand is a view of sliding windows. No im2col buffer is made.

With channels first, a filter is [outputs, inputs / groups, spatial...]. With channels last it is [spatial...,
inputs / groups, outputs]. `strides` and `dilations` have an entry for each axis of x, with 1 for the batch and the
channels, and `pads` has a (before, after) pair for each spatial axis.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ge.graph import dims
from ge.graph.dims import Dim
from ge.graph.dtypes import FLOATS, I64, NUMBERS
from ge.graph.index_maps import AXIS
from ge.ops import checks, fallback, guards, views
from ge.ops import primitives as p
from ge.ops.matrix import as_factor, refuse_offsets
from ge.ops.operands import Ints, Other, as_tensor
from ge.ops.padding import pad_with
from ge.ops.precision import is_computed
from ge.ops.registry import op
from ge.ops.tensor import Tensor
from ge.ops.windows import Window, from_channels_last, slide, spatial, to_channels_last


def _correlate(x: Tensor, weights: Tensor, windows: Sequence[Window], groups: int) -> Tensor:
    """Channels-last `x` and `weights`, to a channels-last result in the dtype of `as_factor`."""
    *taps, inputs, outputs = weights.dims
    cause = f"x has {x.dims[-1]} channels, but the filter takes {inputs * groups}"
    guards.require_equal(x.dims[-1], inputs * groups, cause, "Check data_format and groups.")
    per_group, rank = checks.divided(outputs, groups), len(windows)
    patches, weights = as_factor(slide(x, windows, 0)), as_factor(weights)
    places = patches.dims[: rank + 1]
    if inputs == 1 and groups > 1:  # depthwise: no sum runs over channels, so they fill the vector lanes instead
        shape, channel, offsets = (*places, outputs, *taps), AXIS[rank + 1], AXIS[rank + 2 : 2 * rank + 2]
        left = p.remap(patches, shape, (*AXIS[: rank + 1], *offsets, channel // per_group))
        products = p.mul(left, p.remap(weights, shape, (*offsets, 0, channel)))
        return p.reduce(products, axes=tuple(range(rank + 2, 2 * rank + 2)), combine="add")
    depth, group = dims.product(taps) * inputs, [groups] * (groups > 1)
    left = _by_group(patches, groups, (*places, depth))
    right = _by_group(weights, groups, (*[1] * rank, depth, per_group))
    product = p.matmul(left, p.broadcast(right, (*group, *places[:-1], depth, per_group)))
    if groups == 1:
        return product
    return views.reshaped(p.transpose(product, (*range(1, rank + 2), 0, rank + 2)), (*places, outputs))


def _by_group(x: Tensor, groups: int, shape: Sequence[Dim]) -> Tensor:
    """Each group's part of the last axis of `x`, in `shape`. Several groups lie along a new leading axis."""
    if groups == 1:
        return views.reshaped(x, shape)
    part = x.dims[-1] // groups
    split = p.remap(x, (groups, *x.dims[:-1], part), (*AXIS[1 : x.ndim], AXIS[0] * part + AXIS[x.ndim]))
    return views.reshaped(split, (groups, *shape))


def _operands(
    rank: int,
    x: Tensor,
    filter: Tensor,
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> tuple[Tensor, Tensor, list[Window]]:
    """`x` and `filter` with their channels last, and the windows."""
    checks.one_of("data_format", data_format, ("NHWC", "NCHW") if rank == 4 else ("NDHWC", "NCDHW"))
    checks.rank_is("x", x, rank)
    checks.rank_is("filter", filter, rank)
    checks.length_is("pads", pads, 2 * (rank - 2))
    checks.positive("groups", groups)
    if not data_format.endswith("C"):
        filter = p.transpose(filter, (*range(2, rank), 1, 0))
    steps = (
        spatial(name, entries, rank, data_format) for name, entries in [("strides", strides), ("dilations", dilations)]
    )
    for size in filter.dims[:-2]:
        guards.require_at_most(1, size, "the filter is empty", "Give it a size of 1 or more on each spatial axis.")
    return to_channels_last(x, data_format), filter, list(map(Window, filter.dims[:-2], *steps, pads[::2], pads[1::2]))


def _finish(y: Tensor, bias: Tensor | None, like: Tensor, data_format: str) -> Tensor:
    if bias is not None:
        checks.channel_vector("bias", bias, y.dims[-1])
        y = p.add(y, as_factor(bias))
    return from_channels_last(p.astype(y, like.dtype), data_format)


@op(NUMBERS)
def Conv2D(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    offset_x: int = 0,
) -> Tensor:
    """The 2-D cross-correlation of `x` with `filter`, plus `bias`. `pads` is top, bottom, left, right.

    In "NCHW" the filter is [outputs, inputs / groups, h, w], and in "NHWC" it is [h, w, inputs / groups, outputs].
    `strides` and `dilations` have an entry for each axis of `x`, with 1 for the batch and the channels.
    """
    refuse_offsets(offset_w, offset_x)
    operands = _operands(4, x, filter, strides, pads, dilations, groups, data_format)
    return _finish(_correlate(*operands, groups), bias, x, data_format)


@op(NUMBERS)
def Conv3D(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NDHWC",
    offset_x: int = 0,
) -> Tensor:
    """Conv2D with a third spatial axis, in "NDHWC" or "NCDHW"."""
    refuse_offsets(offset_w, offset_x)
    operands = _operands(5, x, filter, strides, pads, dilations, groups, data_format)
    return _finish(_correlate(*operands, groups), bias, x, data_format)


@op(NUMBERS)
def DepthwiseConv2D(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    pads: Sequence[Dim],
    data_format: str = "NHWC",
    offset_x: int = 0,
) -> Tensor:
    """Conv2D with a group for each channel. The filter is [h, w, channels, multiplier] in "NHWC", and
    [channels * multiplier, 1, h, w] in "NCHW".
    """
    refuse_offsets(offset_w, offset_x)
    last, weights, windows = _operands(4, x, filter, strides, pads, dilations, 1, data_format)
    channels = checks.static("the number of channels", last.dims[-1])
    if data_format == "NHWC":
        checks.channel_vector("a row of the filter", views.pick(weights, (0, 1, 3)), channels)
        weights = views.reshaped(weights, (*weights.dims[:2], 1, channels * weights.dims[3]))
    return _finish(_correlate(last, weights, windows, max(channels, 1)), bias, x, data_format)


def _phases(weights: Tensor, axis: int, window: Window) -> Tensor:
    """`axis` as two: the taps, in reverse, that reach each of the `stride` phases of the result, and that phase."""
    zero, head, tail = as_tensor(0, weights.dtype), weights.dims[:axis], weights.dims[axis + 1 :]
    if window.dilation > 1:
        spaced = pad_with(views.insert_axes(weights, [axis + 1]), axis + 1, 0, window.dilation - 1, zero)
        weights = views.reshaped(spaced, (*head, window.size * window.dilation, *tail))
    taps = dims.ceildiv(window.reach, window.stride)
    weights = pad_with(weights, axis, 0, taps * window.stride - weights.dims[axis], zero)
    return views.flip(views.reshaped(weights, (*head, taps, window.stride, *tail)), [axis])


def _correlate_transposed(
    x: Tensor, weights: Tensor, windows: Sequence[Window], lengths: Sequence[Dim], groups: int
) -> Tensor:
    """Each phase of the result is a plain convolution of `x`, so no product is spent on zeros between its elements."""
    rank, (per_group, inputs) = len(windows), weights.dims[-2:]
    for axis in reversed(range(rank)):
        weights = _phases(weights, axis, windows[axis])
    taps, phases = weights.dims[: 2 * rank : 2], weights.dims[1 : 2 * rank : 2]
    weights = views.reshaped(weights, (*weights.dims[:-1], groups, checks.divided(inputs, groups)))
    order = (*range(0, 2 * rank, 2), 2 * rank + 2, 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank)
    weights = views.reshaped(
        p.transpose(weights, order), (*taps, inputs // groups, groups * dims.product(phases) * per_group)
    )
    plain = [
        Window(count, before=count - 1 - w.before // w.stride, after=dims.ceildiv(w.before + length, w.stride) - size)
        for w, count, length, size in zip(windows, taps, lengths, x.dims[1:-1], strict=True)
    ]
    y = _correlate(x, weights, plain, groups)
    places = [AXIS[axis] + w.before % w.stride for axis, w in enumerate(windows, 1)]
    phase = [place % w.stride for place, w in zip(places, windows, strict=True)]
    channel = dims.flatten([AXIS[rank + 1], *phase, AXIS[rank + 2]], [groups, *phases, per_group])
    index = (AXIS[0], *(place // w.stride for place, w in zip(places, windows, strict=True)), channel)
    shape = (x.dims[0], *lengths)
    return views.reshaped(p.remap(y, (*shape, groups, per_group), index), (*shape, groups * per_group))


def _spread_transposed(
    x: Tensor, weights: Tensor, windows: Sequence[Window], lengths: Sequence[Dim], groups: int
) -> Tensor:
    """Each pixel times the whole filter, and then for each result the sum of the products that land on it."""
    rank, (*taps, per_group, inputs) = len(windows), weights.dims
    depth = checks.divided(inputs, groups)
    left = _by_group(as_factor(x), groups, (dims.product(x.dims[:-1]), depth))
    right = _by_group(as_factor(weights), groups, (dims.product(taps) * per_group, depth))
    products = views.reshaped(p.matmul(left, views.swap_axes(right, -1, -2)), (groups, *x.dims[:-1], *taps, per_group))
    shape, channel, offsets = (x.dims[0], *lengths, groups * per_group, *taps), AXIS[rank + 1], AXIS[rank + 2 :][:rank]
    sources, misses = [], []
    for place, w, offset, size in zip(AXIS[1:], windows, offsets, x.dims[1:], strict=False):
        origin = place + w.before - offset * w.dilation
        sources.append(dims.minimum(dims.maximum(origin, 0) // w.stride, size - 1))
        misses.append(p.ne(p.iota(shape=shape, value=sources[-1] * w.stride - origin, dtype=I64), 0))
    landed = p.remap(products, shape, (channel // per_group, AXIS[0], *sources, *offsets, channel % per_group))
    terms = p.select(functools.reduce(p.bit_or, misses), 0, landed)
    return p.reduce(terms, axes=tuple(range(rank + 2, 2 * rank + 2)), combine="add")


def _transposed(
    input_size: Ints,
    operands: tuple[Tensor, Tensor, list[Window]],
    output_padding: Sequence[int],
    groups: int,
    data_format: str,
) -> Tensor:
    x, weights, windows = operands
    checks.length_is("input_size", input_size, x.ndim)
    extras = spatial("output_padding", output_padding, x.ndim, data_format, neutral=0)
    lengths = [
        (size - 1) * w.stride + w.reach - w.before - w.after + extra
        for size, w, extra in zip(x.dims[1:-1], windows, extras, strict=True)
    ]
    if any(size != 0 for size in input_size):
        lengths = list(input_size[1:-1] if data_format.endswith("C") else input_size[2:])
    checks.sizes("the result's shape", lengths)
    quick, plain = (
        functools.partial(form, windows=windows, lengths=lengths, groups=groups)
        for form in (_correlate_transposed, _spread_transposed)
    )
    # Phases with fewer taps than others are filled up with zeros, which would spread a NaN or an infinity.
    is_filled = any(w.dilation > 1 or w.size % w.stride != 0 for w in windows)
    if is_filled and x.dtype in FLOATS and x.value.type.size != 0 and is_computed(x):
        return fallback.choose(fallback.is_within(x), quick, plain, x, weights)
    return quick(x, weights)


@op(NUMBERS)
def Conv2DTranspose(
    input_size: Ints,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    output_padding: Sequence[int] = (0, 0, 0, 0),
    offset_x: int = 0,
) -> Tensor:
    """The transpose of the Conv2D that has this `filter` and these attributes, plus `bias`.

    `input_size` is the result's shape. If it is all zeros, that is worked out, and `output_padding` is added to it.
    """
    refuse_offsets(offset_w, offset_x)
    operands = _operands(4, x, filter, strides, pads, dilations, groups, data_format)
    return _finish(_transposed(input_size, operands, output_padding, groups, data_format), bias, x, data_format)


@op(NUMBERS)
def Conv3DTranspose(
    input_size: Ints,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    offset_w: Other | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NDHWC",
    output_padding: Sequence[int] = (0, 0, 0, 0, 0),
    offset_x: int = 0,
) -> Tensor:
    """Conv2DTranspose with a third spatial axis, in "NDHWC" or "NCDHW"."""
    refuse_offsets(offset_w, offset_x)
    operands = _operands(5, x, filter, strides, pads, dilations, groups, data_format)
    return _finish(_transposed(input_size, operands, output_padding, groups, data_format), bias, x, data_format)
