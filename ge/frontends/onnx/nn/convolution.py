"""Convolutions, and Col2Im."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ge.errors import UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.onnx.nn.windows import auto_pad, declared_windows, per_axis, windows_over
from ge.frontends.onnx.registry import Node, translates
from ge.graph import Dim, dims, dtypes
from ge.ops.core import Tensor, as_dim, checks, guards
from ge.ops.library.basics import broadcast, cast, filled, moved, positions, reshaped
from ge.ops.library.layers import convolved
from ge.ops.library.sizes import ints
from ge.ops.nn.windows import Window


def _kernel(node: Node, x: Tensor, w: Tensor) -> Sequence[Dim]:
    checks.rank_at_least("X", x, 3)
    checks.rank_is("W", w, x.ndim)
    if x.ndim > 5:
        raise UnsupportedError(f"a convolution over {x.ndim - 2} axes is not supported", "Use at most 3.")
    declared = node.get("kernel_shape") or w.dims[2:]
    return guards.require_shape(w.dims[2:], declared, f"kernel_shape is {list(declared)}, but W is {w.value.type}")


@translates("Conv")
def conv(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return convolved(x, w, bias, windows_over(node, x, _kernel(node, x, w)), node.get("group", 1))


@translates("ConvTranspose")
def conv_transpose(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    windows, mode, sizes = declared_windows(node, _kernel(node, x, w)), auto_pad(node), x.dims[2:]
    extras = per_axis(node, "output_padding", len(sizes), 0)
    spans = [(n - 1) * v.stride + v.reach + extra for n, v, extra in zip(sizes, windows, extras, strict=True)]
    lengths: Sequence[Dim] = node.get("output_shape", ())[-len(sizes) :]  # some exporters list every axis
    if not lengths and mode.startswith("SAME"):
        lengths = [size * window.stride for size, window in zip(sizes, windows, strict=True)]
    if lengths:
        checks.length_is("output_shape", lengths, len(sizes))
        for length, span, window in zip(lengths, spans, windows, strict=True):
            cause = f"the output cannot have size {length}, which a longer input gives"
            guards.require_at_most(length, span + window.stride - 1, cause, "Correct output_shape.")
        totals = (dims.maximum(span - length, 0) for span, length in zip(spans, lengths, strict=True))
        fronts = (total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals)
        windows = [window._replace(before=front, after=0) for window, front in zip(windows, fronts, strict=True)]
    else:
        lengths = [span - window.before - window.after for span, window in zip(spans, windows, strict=True)]
    return convolved(x, w, bias, windows, node["group"], lengths)


def _taps(windows: Sequence[Window], lengths: Sequence[Dim]) -> Sequence[Any]:
    """For each axis, the padded position that is read at [window offsets..., window positions...]."""
    rank, places = len(windows), []
    for axis, (window, length) in enumerate(zip(windows, lengths, strict=True)):
        offsets, starts = (positions(count) for count in (window.size, window.positions(length)))
        place = offsets[:, None] * window.dilation + starts * window.stride
        places.append(es.Unsqueeze(place, axes=[k for k in range(2 * rank) if k % rank != axis]))
    shape = guards.broadcast_shapes(*(place.dims for place in places))
    return [broadcast(place, shape) for place in places]


@translates("Col2Im")
def col2im(node: Node, columns: Tensor, image_shape: Tensor, block_shape: Tensor) -> Tensor:
    checks.rank_is("input", columns, 3)
    lengths, block = ([as_dim(size) for size in ints(shape)] for shape in (image_shape, block_shape))
    checks.length_is("block_shape", block, len(lengths))
    windows = declared_windows(node, block)
    padded = [length + window.before + window.after for length, window in zip(lengths, windows, strict=True)]
    places = _taps(windows, lengths)
    batch, channels = columns.dims[0], columns.dims[1] // dims.product(block)
    updates = moved(es.Reshape(columns, [batch, channels, *places[0].shape]), (0, 1), (-2, -1))
    zeros = filled([*padded, batch, channels], 0, columns.dtype)
    sums = es.TensorScatterAdd(zeros, es.Pack(places, axis=-1), updates)
    image = es.Slice(sums, [*(window.before for window in windows), 0, 0], [*lengths, batch, channels])
    return moved(image, (-2, -1), (0, 1))


@translates("DeformConv")
def deform_conv(
    node: Node, x: Tensor, w: Tensor, offset: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    """Samples each tap at its displaced position, and mixes the samples with a pointwise convolution."""
    windows, wide = windows_over(node, x, _kernel(node, x, w)), dtypes.widened(x.dtype)
    checks.positive("offset_group", node["offset_group"])
    rank, parts, (batch, channels, *lengths) = len(windows), node["offset_group"], x.shape
    places = _taps(windows, x.dims[2:])
    taps, outputs = math.prod(w.shape[2:]), places[0].shape[rank:]
    shifts = reshaped(cast(offset, wide), [batch * parts, taps, rank, *outputs])
    coordinates = [
        cast(reshaped(place - window.before, [taps, *outputs]), wide) + shifts[:, :, axis]
        for axis, (place, window) in enumerate(zip(places, windows, strict=True))
    ]
    grid = reshaped(es.Pack(coordinates[::-1], axis=-1), [batch * parts, taps * outputs[0], *outputs[1:], rank])
    images = reshaped(cast(x, wide), [batch * parts, channels // parts, *lengths])
    samples = es.GridSamplerND(images, grid, normalized=False)
    samples = reshaped(samples, [batch, parts, channels // parts, taps, *outputs])
    if mask is not None:
        samples = samples * reshaped(cast(mask, wide), [batch, parts, 1, taps, *outputs])
    weights = reshaped(cast(w, wide), [w.shape[0], w.shape[1] * taps, *[1] * rank])
    columns, bias = reshaped(samples, [batch, channels * taps, *outputs]), None if bias is None else cast(bias, wide)
    return cast(convolved(columns, weights, bias, [Window(1)] * rank, node["group"]), x.dtype)
