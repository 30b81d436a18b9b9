"""Convolution and pooling of [batch, channels, spatial...] by whichever GE op suits the rank, and attention's heads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.graph import Dim
from ge.ops.arrays.shape import ExpandDims, Squeeze
from ge.ops.core import Tensor, checks
from ge.ops.library.basics import reshaped, swapped
from ge.ops.nn.convolution import Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from ge.ops.nn.pooling import AvgPoolND, AvgPoolV2, MaxPoolND, MaxPoolV3
from ge.ops.nn.windows import Window


def pads_of(windows: Sequence[Window]) -> list[Dim]:
    """The padding before and after each spatial axis, as GE's ops list it."""
    return [amount for window in windows for amount in (window.before, window.after)]


def window_attributes(windows: Sequence[Window], before: Sequence[int] = (), after: Sequence[int] = ()) -> Any:
    """A GE op's strides, dilations and pads. `before` and `after` are the entries for the batch and the channels."""
    return {
        "strides": [*before, *(window.stride for window in windows), *after],
        "dilations": [*before, *(window.dilation for window in windows), *after],
        "pads": pads_of(windows),
    }


def convolved(
    x: Tensor, weights: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int, lengths: Sequence[Dim] = ()
) -> Tensor:
    """A convolution over one to three axes. With `lengths`, the spatial sizes of its result, it is transposed."""
    if x.ndim == 3:  # as an image of a single row
        image, weights = ExpandDims(x, 2), ExpandDims(weights, 2)
        y = convolved(image, weights, bias, [Window(1), *windows], groups, lengths and [1, *lengths])
        return Squeeze(y, axis=[2])
    attrs = window_attributes(windows, (1, 1)) | {"groups": groups, "data_format": "NCHW" if x.ndim == 4 else "NCDHW"}
    if not lengths:
        return (Conv2D if x.ndim == 4 else Conv3D)(x, weights, bias, **attrs)
    shape = [x.dims[0], weights.dims[1] * groups, *lengths]
    return (Conv2DTranspose if x.ndim == 4 else Conv3DTranspose)(shape, x, weights, bias, **attrs)


def pool_attributes(windows: Sequence[Window]) -> Any:
    """The attributes that place the windows of MaxPoolND and AvgPoolND."""
    return window_attributes(windows) | {"ksize": [window.size for window in windows]}


def _image_attributes(windows: Sequence[Window]) -> Any:
    """The attributes that place the windows of MaxPoolV3 and AvgPoolV2, or None if those ops cannot."""
    if len(windows) != 2 or any(window.dilation != 1 for window in windows):
        return None
    attrs = pool_attributes(windows)
    return {"ksize": [1, 1, *attrs["ksize"]], "strides": [1, 1, *attrs["strides"]], "pads": attrs["pads"]}


def max_pooled(x: Tensor, windows: Sequence[Window], **attrs: Any) -> Tensor:
    image = _image_attributes(windows)
    return MaxPoolV3(x, **image, **attrs) if image else MaxPoolND(x, **pool_attributes(windows), **attrs)[0]


def average_pooled(x: Tensor, windows: Sequence[Window], **attrs: Any) -> Tensor:
    image = _image_attributes(windows)
    return AvgPoolV2(x, **image, **attrs) if image else AvgPoolND(x, **pool_attributes(windows), **attrs)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    checks.positive("the number of heads", heads)
    checks.rank_is("an operand with its heads merged", x, 3)
    return swapped(reshaped(x, [*x.shape[:2], heads, x.shape[2] // heads]), 1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    batch, heads, length, size = x.dims
    return reshaped(swapped(x, 1, 2), [batch, length, heads * size])
