"""Lowering with the forms of a convolution that only help the host, and so never show in a model's graph.

Each rounds differently, so it has a name and can be off.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ge.device.host import Target
from ge.graph import Graph, Operator
from ge.graph.dtypes import F32
from ge.graph.index_maps import AXIS
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Mode, Scope, Tensor, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import rebuild
from ge.ops.flow.fallback import choose, is_within
from ge.ops.nn.convolution import Conv2D, Conv2DTranspose
from ge.ops.nn.windows import Window, from_channels_last, slide, spatial, to_channels_last
from ge.ops.transforms.layers import _FilterGradient
from ge.options.switches import PassSwitches
from ge.passes.host import winograd
from ge.passes.host.integer_products import is_dequantized

_TAPS_FIRST = (2, 3, 1, 0)  # the axes of a filter in NCHW, in the order that they have in NHWC
_WIDEST_WINDOW, _DEEPEST_SUM = 5, 1024  # of a grouped convolution that is a fused sum


def _merged(weights: np.ndarray, groups: int, count: int) -> np.ndarray:
    """The filter, [h, w, inputs, outputs], with every `count` groups as one that has zeros off its diagonal."""
    *taps, inputs, outputs = weights.shape
    member = np.arange(outputs) // (outputs // groups) % count
    spread = np.where(member == np.arange(count)[:, None, None], weights[:, :, None], 0)
    return spread.reshape(*taps, count * inputs, outputs)


def _with_merged_groups(
    x: Tensor, weights: np.ndarray, bias: Tensor | None, count: int, *, groups: int, data_format: str, **attrs: Any
) -> Tensor:
    """Convolve with every `count` groups as one, unless the image has a NaN or an infinity for zeros to spread."""
    x, pads = to_channels_last(x, data_format), attrs["pads"]
    steps = {name: (1, *spatial(name, attrs[name], 4, data_format), 1) for name in ("strides", "dilations")}
    is_finite = is_within(x)
    for k in (1, 0):  # outside the branches, so that the producer writes straight into the padded image
        x = pad_with(x, 1 + k, pads[2 * k], pads[2 * k + 1], as_tensor(0, F32))

    def convolve(filter: np.ndarray, groups: int, padded: Tensor) -> Tensor:
        return Conv2D.function(padded, as_tensor(filter), bias, pads=[0] * 4, groups=groups, **steps)

    merged = partial(convolve, _merged(weights, groups, count), groups // count)
    return from_channels_last(choose(is_finite, merged, partial(convolve, weights, groups), x), data_format)


def _in_lanes(
    x: Tensor, weights: np.ndarray, bias: Tensor | None, lanes: int, *, groups: int, data_format: str, **attrs: Any
) -> Tensor:
    """Convolve as a depthwise convolution does: as a fused sum, with one vector of neighbouring outputs at a time."""
    *taps, inputs, outputs = weights.shape
    patches = slide(to_channels_last(x, data_format), _windows(taps, data_format, attrs), 0)
    # The result's axes, with its channels in vectors, and then those of the sum
    shape = (*patches.dims[:3], outputs // lanes, lanes, taps[0], inputs, taps[1])
    *place, vector, lane, row, channel, column = AXIS[:8]
    group = (vector * lanes + lane) // (outputs // groups)
    left = p.remap(patches, shape, (*place, row, column, group * inputs + channel))
    in_order = weights.reshape(*taps, inputs, -1, lanes).transpose(3, 0, 2, 1, 4)  # in which they are read
    right = p.remap(as_tensor(in_order), shape, (vector, row, channel, column, lane))
    y = views.reshaped(p.reduce(p.mul(left, right), axes=(5, 6, 7), combine="add"), (*shape[:3], outputs))
    return from_channels_last(y if bias is None else p.add(y, bias), data_format)


def _windows(taps: Sequence[int], data_format: str, attrs: Any) -> list[Window]:
    steps = (spatial(name, attrs[name], 4, data_format) for name in ("strides", "dilations"))
    return list(map(Window, taps, *steps, attrs["pads"][::2], attrs["pads"][1::2]))


def _constant_filter(x: Tensor, filter: Tensor, data_format: str) -> np.ndarray | None:
    """A float32 filter that is known now, as [h, w, inputs, outputs]."""
    if (weights := filter.value.known) is None or x.dtype != F32 or not weights.size:
        return None
    return weights if data_format == "NHWC" else weights.transpose(_TAPS_FIRST)


def _is_plain(x: Tensor, attrs: Any) -> bool:
    return x.dtype == F32 and x.ndim == 4 and {attrs["groups"], *attrs["strides"], *attrs["dilations"]} == {1}


def _by_winograd(
    target: Target, x: Tensor, filter: Tensor, bias: Tensor | None, *_: Any, **attrs: Any
) -> Tensor | None:
    if not _is_plain(x, attrs) or (is_dequantized(filter) and is_dequantized(x)):  # bytes multiply faster still
        return None
    known = _constant_filter(x, filter, data_format := attrs["data_format"])
    weights = filter if data_format == "NHWC" else p.transpose(filter, _TAPS_FIRST)
    y = winograd.convolve(to_channels_last(x, data_format), weights, known, attrs["pads"])
    return None if y is None else from_channels_last(y if bias is None else p.add(y, bias), data_format)


def _transposed_by_winograd(
    target: Target, shape: Any, x: Tensor, filter: Tensor, bias: Tensor | None, *_: Any, **attrs: Any
) -> Tensor | None:
    """With stride 1 and nothing added to its shape, it is a convolution by the filter turned around."""
    if not _is_plain(x, attrs) or not all(amount in (0, 1, 2) for amount in attrs["pads"]):
        return None
    is_last, pads = attrs["data_format"] == "NHWC", [2 - amount for amount in attrs["pads"]]
    lengths = [size + sum(pads[2 * k : 2 * k + 2]) - 2 for k, size in enumerate(x.dims[1:3] if is_last else x.dims[2:])]
    if list(shape[1:3] if is_last else shape[2:]) != lengths:
        return None
    turned = views.swap_axes(views.flip(filter, (0, 1) if is_last else (2, 3)), *((2, 3) if is_last else (0, 1)))
    return _by_winograd(target, x, turned, bias, **attrs | {"pads": pads})


def _gradient_by_winograd(target: Target, x: Tensor, cotangent: Tensor, *, shape: Any, **attrs: Any) -> Tensor | None:
    if not _is_plain(x, attrs):
        return None
    order = range(4) if attrs["data_format"] == "NHWC" else _TAPS_FIRST
    x, cotangent = (to_channels_last(image, attrs["data_format"]) for image in (x, cotangent))
    y = winograd.filter_gradient(x, cotangent, [shape[axis] for axis in order], attrs["pads"])
    return None if y is None else views.place(y, shape, order)


def _by_merging(target: Target, x: Tensor, filter: Tensor, bias: Tensor | None, *_: Any, **attrs: Any) -> Tensor | None:
    """Fill the lanes, which groups with few outputs would leave idle. A depthwise convolution needs no help."""
    weights, groups = _constant_filter(x, filter, attrs["data_format"]), attrs["groups"]
    if weights is None or weights.shape[2] == 1:
        return None
    (*taps, inputs, outputs), lanes = weights.shape, target.lanes(F32)
    width, across = outputs // groups, _windows(taps, attrs["data_format"], attrs)[-1]
    is_whole = width == lanes or (lanes % width == 0 and inputs == width and outputs % lanes == 0)
    overlaps = across.dilation == 1 and across.stride < taps[-1] <= _WIDEST_WINDOW
    if groups > 1 and is_whole and overlaps and math.prod(taps) * inputs <= _DEEPEST_SUM:
        return _in_lanes(x, weights, bias, lanes, **attrs)
    fitting = range(1, lanes // width + 1)
    count = max((count for count in fitting if groups % count == 0), default=1)
    return None if count == 1 else _with_merged_groups(x, weights, bias, count, **attrs)


# Other bodies for ops, by the names of their switches. They are tried in turn, and the operands were checked before.
FORMS: dict[str, dict[Operator, Any]] = {
    "WinogradConvPass": {
        Conv2D: _by_winograd,
        Conv2DTranspose: _transposed_by_winograd,
        _FilterGradient: _gradient_by_winograd,
    },
    "ConvGroupMergePass": {Conv2D: _by_merging},
}


def lower(graph: Graph, switches: PassSwitches, target: Target) -> Graph:
    """`graph` with every GE op expanded into primitives."""
    scope = Scope(Mode.EXPAND, hints=graph.hints)
    scope.will_run = True
    enabled = [forms for name, forms in FORMS.items() if switches.enables(name)]
    scope.other_bodies = {op: [partial(x[op], target) for x in enabled if op in x] for forms in enabled for op in forms}
    return rebuild(graph, scope)
