"""Lowering with the forms of a convolution that only help the host, and so never show in a model's graph.

Each rounds differently, so it has a name and can be off.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.device.host import Target
from ge.graph import Graph
from ge.graph.dtypes import F32
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Mode, Scope, Tensor, as_tensor
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import rebuild
from ge.ops.flow.fallback import choose, is_within
from ge.ops.nn.convolution import Conv2D
from ge.ops.nn.windows import from_channels_last, spatial, to_channels_last
from ge.options.switches import PassSwitches
from ge.passes.host import winograd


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


def _constant_filter(x: Tensor, filter: Tensor, data_format: str) -> np.ndarray | None:
    """A float32 filter that is known now, as [h, w, inputs, outputs]."""
    if (weights := filter.value.known) is None or x.dtype != F32 or not weights.size:
        return None
    return weights if data_format == "NHWC" else weights.transpose(2, 3, 1, 0)


def _by_winograd(
    target: Target, x: Tensor, filter: Tensor, bias: Tensor | None, *_: Any, **attrs: Any
) -> Tensor | None:
    weights = _constant_filter(x, filter, data_format := attrs["data_format"])
    if weights is None or {attrs["groups"], *attrs["strides"], *attrs["dilations"]} != {1}:
        return None
    y = winograd.convolve(to_channels_last(x, data_format), weights, attrs["pads"])
    return None if y is None else from_channels_last(y if bias is None else p.add(y, bias), data_format)


def _by_merging(target: Target, x: Tensor, filter: Tensor, bias: Tensor | None, *_: Any, **attrs: Any) -> Tensor | None:
    """Merge groups with few outputs, which would leave most lanes idle. A depthwise convolution needs no help."""
    weights, groups = _constant_filter(x, filter, attrs["data_format"]), attrs["groups"]
    if weights is None or weights.shape[2] == 1:
        return None
    fitting = range(1, target.lanes(F32) * groups // weights.shape[3] + 1)
    count = max((count for count in fitting if groups % count == 0), default=1)
    return None if count == 1 else _with_merged_groups(x, weights, bias, count, **attrs)


# Other bodies for Conv2D, by the names of their switches. They are tried in turn, and the operands were checked before.
FORMS = {"WinogradConvPass": _by_winograd, "ConvGroupMergePass": _by_merging}


def lower(graph: Graph, switches: PassSwitches, target: Target) -> Graph:
    """`graph` with every GE op expanded into primitives."""
    scope = Scope(Mode.EXPAND, hints=graph.hints)
    scope.will_run = True
    scope.other_bodies = {Conv2D: [partial(form, target) for name, form in FORMS.items() if switches.enables(name)]}
    return rebuild(graph, scope)
