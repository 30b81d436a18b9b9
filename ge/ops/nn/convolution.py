"""Convolutions: a matrix product whose left operand is a view of sliding windows. No im2col buffer is made.

With channels first, a filter is [outputs, inputs / groups, spatial...]. With channels last it is [spatial...,
inputs / groups, outputs]. `strides` and `dilations` have an entry for each axis of x, with 1 for the batch and the
channels, and `pads` has a (before, after) pair for each spatial axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ge.graph import Dim, dims
from ge.graph.dtypes import NUMBERS
from ge.graph.index_maps import AXIS
from ge.ops.algebra.matrix import as_factor, refuse_offsets
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Ints, Other, Tensor, as_tensor, checks, guards, op, views
from ge.ops.core import primitives as p
from ge.ops.nn.windows import Window, from_channels_last, slide, spatial, to_channels_last
from ge.support import limits


def _correlate(x: Tensor, weights: Tensor, windows: Sequence[Window], groups: int) -> Tensor:
    """The convolution of channels-last `x` and `weights`, as a channels-last result in the dtype of `as_factor`."""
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
    depth, group = dims.product(taps) * inputs, [groups] if groups > 1 else []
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


class _Phases(NamedTuple):
    """Neighbouring phases of an axis of a transposed convolution's result, which the same window of x reaches."""

    number: int
    tap: Dim  # the filter's tap for the first phase and the start of the window
    tap_step: int
    window: Window


def _phases(w: Window, size: Dim, length: Dim) -> list[_Phases]:
    """Split an axis of a transposed convolution's result into phases, which are its positions modulo the stride.

    Tap k of element i reaches the position i * stride + k * dilation.
    """
    limits.PIECES.check(w.stride, "an axis of the result, split into the phases of its stride,")
    divisor = math.gcd(w.stride, w.dilation)
    tap_step, gap = w.stride // divisor, w.dilation // divisor
    first_taps = {tap * w.dilation % w.stride: tap for tap in range(tap_step)}
    runs: list[_Phases] = []
    for phase in range(w.stride):
        tap = first_taps.get(phase, 0)
        taps = dims.ceildiv(w.size - tap, tap_step) if phase in first_taps else 0
        lag = tap * w.dilation // w.stride
        before = (taps - 1) * gap + lag - w.before // w.stride
        window = Window(taps, 1, gap, before, dims.ceildiv(w.before + length, w.stride) - size - lag)
        last_tap = tap + (taps - 1) * tap_step
        if runs and (taps == runs[-1].window.size == 0 or (w.dilation == 1 and window == runs[-1].window)):
            runs[-1] = runs[-1]._replace(number=runs[-1].number + 1)
        else:
            runs.append(_Phases(1, last_tap, tap_step, window))
    return runs


def _correlate_phases(x: Tensor, weights: Tensor, runs: Sequence[_Phases], groups: int) -> Tensor:
    """[batch, positions..., groups, phases..., outputs of a group], for one of `_phases` on each axis."""
    rank, per_group, inputs = len(runs), weights.dims[-2], checks.divided(weights.dims[-1], groups)
    windows, channels = [run.window for run in runs], (groups, *(run.number for run in runs), per_group)
    taps = [window.size for window in windows]
    if 0 in taps:
        positions = (size + w.before + w.after - w.reach + 1 for w, size in zip(windows, x.dims[1:-1], strict=True))
        return views.filled((x.dims[0], *positions, *channels), 0, as_factor(x).dtype)
    places = (run.tap + AXIS[rank + 2 + k] - AXIS[k] * run.tap_step for k, run in enumerate(runs))
    index = (*places, AXIS[2 * rank + 2], AXIS[rank + 1] * inputs + AXIS[rank])
    chosen = p.remap(weights, (*taps, inputs, *channels), index)
    y = _correlate(x, views.reshaped(chosen, (*taps, inputs, dims.product(channels))), windows, groups)
    return views.reshaped(y, (*y.dims[:-1], *channels))


def _correlate_transposed(
    x: Tensor, weights: Tensor, windows: Sequence[Window], lengths: Sequence[Dim], groups: int
) -> Tensor:
    """A transposed convolution, as a plain one for each phase of the result, with just the taps that reach it.

    A filter filled up with zeros would serve all phases at once, but would carry a NaN to outputs beyond its reach.
    """
    rank, per_group = len(windows), weights.dims[-2]
    cause = f"x has {x.dims[-1]} channels, but the filter takes {weights.dims[-1]}"
    guards.require_equal(x.dims[-1], weights.dims[-1], cause, "Check data_format and groups.")
    axes = list(map(_phases, windows, x.dims[1:-1], lengths))
    for axis in reversed(range(rank)):  # all phases share one padded copy, and crop it
        used = [run.window for run in axes[axis] if run.window.size != 0]
        before, after = (reduce(dims.maximum, side) for side in zip(*((w.before, w.after) for w in used), strict=True))
        x = pad_with(x, axis + 1, before, after, as_tensor(0, x.dtype))
        axes[axis] = [
            run._replace(window=run.window._replace(before=run.window.before - before, after=run.window.after - after))
            for run in axes[axis]
        ]
    parts = [_correlate_phases(x, weights, runs, groups) for runs in itertools.product(*axes)]
    for axis in reversed(range(rank)):
        count = len(axes[axis])
        parts = [views.joined(parts[k : k + count], rank + 2 + axis) for k in range(0, len(parts), count)]
    places = [AXIS[axis] + w.before % w.stride for axis, w in enumerate(windows, 1)]
    phase = [place % w.stride for place, w in zip(places, windows, strict=True)]
    rows = (place // w.stride for place, w in zip(places, windows, strict=True))
    index = (AXIS[0], *rows, AXIS[rank + 1], *phase, AXIS[rank + 2])
    shape = (x.dims[0], *lengths)
    return views.reshaped(p.remap(parts[0], (*shape, groups, per_group), index), (*shape, groups * per_group))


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
    return _correlate_transposed(x, weights, windows, lengths, groups)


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
