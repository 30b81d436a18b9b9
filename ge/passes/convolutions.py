"""Lowering with the forms of a convolution that only help the host, and so never show in a model's graph.

Each rounds differently, so it has a name and can be off.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ge.device.host import Target
from ge.graph.dtypes import F32
from ge.graph.ir import Graph
from ge.ops import primitives as p
from ge.ops.convolution import Conv2D
from ge.ops.fallback import choose, is_within
from ge.ops.interpreter import rebuild
from ge.ops.operands import as_tensor
from ge.ops.padding import pad_with
from ge.ops.scope import Mode, Scope
from ge.ops.tensor import Tensor
from ge.ops.windows import from_channels_last, spatial, to_channels_last
from ge.options.switches import PassSwitches
from ge.passes import winograd

WINOGRAD, GROUP_MERGING = "WinogradConvPass", "ConvGroupMergePass"


def _merged(weights: np.ndarray, groups: int, count: int) -> np.ndarray:
    """The filter, [h, w, inputs, outputs], with every `count` groups as one that has zeros off its diagonal."""
    *taps, inputs, outputs = weights.shape
    member = np.arange(outputs) // (outputs // groups) % count
    spread = np.where(member == np.arange(count)[:, None, None], weights[:, :, None], 0)
    return spread.reshape(*taps, count * inputs, outputs)


def _with_merged_groups(
    x: Tensor, weights: np.ndarray, bias: Tensor | None, count: int, *, groups: int, data_format: str, **attrs: Any
) -> Tensor:
    """The zeros would spread a NaN or an infinity to the other groups, so an image that has one is not merged."""
    x, pads = to_channels_last(x, data_format), attrs["pads"]
    steps = {name: (1, *spatial(name, attrs[name], 4, data_format), 1) for name in ("strides", "dilations")}
    is_finite = is_within(x)
    for k in (1, 0):  # outside the branches, so that the producer writes straight into the padded image
        x = pad_with(x, 1 + k, pads[2 * k], pads[2 * k + 1], as_tensor(0, F32))

    def convolve(filter: np.ndarray, groups: int, padded: Tensor) -> Tensor:
        return Conv2D.function(padded, as_tensor(filter), bias, pads=[0] * 4, groups=groups, **steps)

    merged = partial(convolve, _merged(weights, groups, count), groups // count)
    return from_channels_last(choose(is_finite, merged, partial(convolve, weights, groups), x), data_format)


class _Lowering(Scope):
    will_run = True
    switches: PassSwitches
    lanes: int

    def child(self) -> Scope:
        inner = _Lowering(self.mode, self)
        inner.switches, inner.lanes = self.switches, self.lanes
        return inner

    def body_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._conv2d if function is Conv2D.function else function

    def _conv2d(self, x: Tensor, filter: Tensor, bias: Tensor | None = None, *rest: Any, **attrs: Any) -> Tensor:
        """The operands were checked when the node was recorded."""
        weights, groups, data_format = filter.value.known, attrs["groups"], attrs["data_format"]
        if weights is None or x.dtype != F32 or not weights.size:
            return Conv2D.function(x, filter, bias, *rest, **attrs)
        weights = weights if data_format == "NHWC" else weights.transpose(2, 3, 1, 0)
        if groups == 1 and {*attrs["strides"], *attrs["dilations"]} == {1} and self.switches.enables(WINOGRAD):
            y = winograd.convolve(to_channels_last(x, data_format), weights, attrs["pads"])
            if y is not None:
                return from_channels_last(y if bias is None else p.add(y, bias), data_format)
        # Groups with few outputs would leave most lanes idle. A depthwise convolution fills them in its own way.
        fitting = range(1, self.lanes * groups // weights.shape[3] + 1)
        count = max((count for count in fitting if groups % count == 0), default=1)
        if count == 1 or weights.shape[2] == 1 or not self.switches.enables(GROUP_MERGING):
            return Conv2D.function(x, filter, bias, *rest, **attrs)
        return _with_merged_groups(x, weights, bias, count, **attrs)


def lower(graph: Graph, switches: PassSwitches, target: Target) -> Graph:
    """`graph` with every GE op expanded into primitives."""
    scope = _Lowering(Mode.EXPAND, hints=graph.hints)
    scope.switches, scope.lanes = switches, target.lanes(F32)
    return rebuild(graph, scope)
