"""Sliding windows, which convolution and pooling are written with.

They work on channels-last tensors, [batch, spatial..., channels], so that the channels fill the vector lanes. An op
on another layout transposes on its way in and out, and the layout pass cancels those transposes between ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ge.errors import ArgumentError
from ge.graph import Dim, Shape, dims
from ge.graph.index_maps import AXIS
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Tensor, as_tensor, checks, guards
from ge.ops.core import primitives as p


def to_channels_last(x: Tensor, data_format: str) -> Tensor:
    return x if checks.channel_axis(x, data_format) != 1 else p.transpose(x, (0, *range(2, x.ndim), 1))


def from_channels_last(x: Tensor, data_format: str) -> Tensor:
    return x if data_format.endswith("C") else p.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def spatial(name: str, entries: Sequence[int], rank: int, data_format: str, neutral: int = 1) -> tuple[int, ...]:
    """The spatial part of an attribute that has an entry for each axis, in `data_format`."""
    checks.length_is(name, entries, rank)
    batch, channel, *rest = (entries[0], entries[-1], *entries[1:-1]) if data_format.endswith("C") else entries
    if (batch, channel) != (neutral, neutral) or any(entry < neutral for entry in rest):
        remedy = f"Give {neutral} for the batch and the channels of {data_format}, and {neutral} or more elsewhere."
        raise ArgumentError(f"{name} cannot be {list(entries)}", remedy)
    return tuple(rest)


class Window(NamedTuple):
    """How a window slides along one axis. A negative amount of padding crops."""

    size: Dim
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def reach(self) -> Dim:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Dim) -> Dim:
        """The number of positions that the window takes on an axis of `length`."""
        padded = length + self.before + self.after
        cause = f"a window of {self.reach} does not fit an axis of {padded}, padding included"
        guards.require_at_most(self.reach, padded, cause, "Use a larger input, or more padding.")
        return (padded - self.reach) // self.stride + 1

    def padded_to_same(self, length: Dim) -> Window:
        """The window with the padding that gives ceil(length / stride) positions. An odd element goes at the end."""
        total = dims.maximum((dims.ceildiv(length, self.stride) - 1) * self.stride + self.reach - length, 0)
        return self._replace(before=total // 2, after=total - total // 2)


def slide(x: Tensor, windows: Sequence[Window], fill: Any) -> Tensor:
    """[batch, positions..., window offsets..., channels]: a view of `x`, padded with the number `fill`."""
    counts: Shape = tuple(window.positions(length) for window, length in zip(windows, x.dims[1:-1], strict=True))
    for axis, window in reversed(list(enumerate(windows, 1))):
        x = pad_with(x, axis, window.before, window.after, as_tensor(fill, x.dtype))
    rank = len(windows)
    places = (AXIS[k] * w.stride + AXIS[rank + k] * w.dilation for k, w in enumerate(windows, 1))
    shape = (x.dims[0], *counts, *(window.size for window in windows), x.dims[-1])
    return p.remap(x, shape, (AXIS[0], *places, AXIS[2 * rank + 1]))
