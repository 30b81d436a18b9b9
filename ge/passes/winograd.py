"""Winograd's F(4x4, 3x3) and F(2x2, 3x3): a 3x3 convolution with a quarter or four ninths of the multiplications.

It rounds differently, and an infinity or a NaN spoils the whole tile that it falls in, so it has a name and can be
off. It only helps the host, so it never shows in a model's graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.graph import dims
from ge.graph.constants import freeze
from ge.graph.dims import Dim
from ge.graph.dtypes import F32
from ge.graph.ir import Graph
from ge.ops import primitives as p
from ge.ops import views
from ge.ops.convolution import Conv2D
from ge.ops.interpreter import rebuild
from ge.ops.scope import Mode, Scope
from ge.ops.tensor import Tensor
from ge.ops.windows import Window, from_channels_last, slide, to_channels_last

NAME = "WinogradConvPass"

_LEAST_CHANNELS = 32  # with fewer, the vectors are not full
# Costs are counted in multiplications by one weight.
_FETCH_COST = 10  # of bringing that weight from memory, as far as prefetching does not hide it
_TRANSFORM_COST = 24  # of an element of a tile, for each channel that goes in or comes out
_LEAST_GAIN = 1.3  # since the filter takes more memory
_TYPICAL_LENGTH = 64  # of an image whose size is symbolic

Line = Sequence[Tensor]


def _inputs_for_four(d: Line) -> Line:
    even, odd = p.sub(d[4], p.mul(d[2], 4)), p.sub(d[3], p.mul(d[1], 4))
    near, far = p.sub(d[4], d[2]), p.mul(p.sub(d[3], d[1]), 2)
    first, last = p.add(p.mul(p.sub(d[0], d[2]), 4), near), p.sub(p.sub(d[5], d[3]), p.mul(far, 2))
    return first, p.add(even, odd), p.sub(even, odd), p.add(near, far), p.sub(near, far), last


def _four_results(m: Line) -> Line:
    ones, twos = p.add(m[1], m[2]), p.add(m[3], m[4])
    odd_ones, odd_twos = p.sub(m[1], m[2]), p.sub(m[3], m[4])
    return (
        p.add(p.add(m[0], ones), twos),
        p.add(odd_ones, p.mul(odd_twos, 2)),
        p.add(ones, p.mul(twos, 4)),
        p.add(p.add(odd_ones, p.mul(odd_twos, 8)), m[5]),
    )


class _Form(NamedTuple):
    """One dimension of the algorithm."""

    inputs: Callable[[Line], Line]
    results: Callable[[Line], Line]
    points: tuple[int, ...]  # at which the filter is evaluated as a polynomial, before infinity
    denominators: tuple[int, ...]  # of Lagrange's interpolation

    @property
    def filter_transform(self) -> np.ndarray:
        finite = np.vander(self.points, 3, increasing=True) / np.array(self.denominators)[:, None]
        return np.vstack([finite, [0, 0, 1]])


_FORMS = {  # by the side of a tile of results
    2: _Form(
        lambda d: (p.sub(d[0], d[2]), p.add(d[1], d[2]), p.sub(d[2], d[1]), p.sub(d[3], d[1])),
        lambda m: (p.add(p.add(m[0], m[1]), m[2]), p.add(p.sub(m[1], m[2]), m[3])),
        points=(0, 1, -1),
        denominators=(1, 2, 2),
    ),
    4: _Form(_inputs_for_four, _four_results, points=(0, 1, -1, 2, -2), denominators=(4, -6, -6, 24, 24)),
}


def _both_ways(transform: Callable[[Line], Line], span: int, element: Callable[[int, int], Tensor]) -> list[Line]:
    columns = [transform([element(row, column) for row in range(span)]) for column in range(span)]
    return [transform(row) for row in zip(*columns, strict=True)]


def _lengths(x: Tensor, pads: Sequence[Dim]) -> list[Dim]:
    return [Window(3, 1, 1, *pads[2 * k : 2 * k + 2]).positions(x.dims[1 + k]) for k in range(2)]


def _convolve(x: Tensor, weights: np.ndarray, tile: int, pads: Sequence[Dim]) -> Tensor:
    """`x` has its channels last, and `weights` is [3, 3, inputs, outputs]."""
    form, span = _FORMS[tile], tile + 2
    matrices = np.tensordot(np.kron(*[form.filter_transform] * 2), weights.reshape(9, *weights.shape[2:]), 1)
    lengths = _lengths(x, pads)
    counts = [dims.ceildiv(length, tile) for length in lengths]
    windows = [Window(span, tile, 1, pads[2 * k], pads[2 * k + 1] + counts[k] * tile - lengths[k]) for k in range(2)]
    tiles, places = slide(x, windows, 0), (x.dims[0], *counts)
    inputs = _both_ways(form.inputs, span, lambda i, j: views.pick(views.pick(tiles, [4], j), [3], i))
    stacked = p.concat([views.insert_axes(item, [0]) for row in inputs for item in row], axis=0)
    products = p.matmul(
        views.reshaped(stacked, (span**2, dims.product(places), x.dims[-1])), freeze(matrices.astype(F32))
    )
    products = views.reshaped(products, (span**2, *places, weights.shape[-1]))
    results = _both_ways(form.results, span, lambda i, j: views.pick(products, [0], i * span + j))
    rows = [p.concat([views.insert_axes(item, [2, 4]) for item in row], axis=4) for row in results]
    y = views.reshaped(p.concat(rows, axis=2), (x.dims[0], *(count * tile for count in counts), weights.shape[-1]))
    return p.narrow(p.narrow(y, 1, 0, lengths[0]), 2, 0, lengths[1])


def _cost(tile: int, sizes: Sequence[int], channels: Sequence[int]) -> float:
    """For one image, so that its result does not depend on the batch."""
    transforms = _TRANSFORM_COST * sum(channels) / math.prod(channels)
    return (tile + 2) ** 2 * (math.prod(-(-size // tile) for size in sizes) * (1 + transforms) + _FETCH_COST)


def _best_tile(lengths: Sequence[Dim], channels: Sequence[int]) -> int | None:
    sizes = [size if isinstance(size, int) else _TYPICAL_LENGTH for size in lengths]
    cost, tile = min((_cost(tile, sizes, channels), tile) for tile in _FORMS)
    return tile if cost * _LEAST_GAIN < 9 * (math.prod(sizes) + _FETCH_COST) else None


def _conv2d(x: Tensor, filter: Tensor, bias: Tensor | None = None, *rest: Any, **attrs: Any) -> Tensor:
    """The operands have been checked, when the node was recorded."""
    weights, pads, data_format = filter.value.known, attrs["pads"], attrs["data_format"]
    is_plain = attrs["groups"] == 1 and {*attrs["strides"], *attrs["dilations"]} == {1}
    if weights is not None and x.dtype == F32 and is_plain:
        weights = weights if data_format == "NHWC" else weights.transpose(2, 3, 1, 0)
        if weights.shape[:2] == (3, 3) and min(weights.shape[2:]) >= _LEAST_CHANNELS:
            image = to_channels_last(x, data_format)
            tile = _best_tile(_lengths(image, pads), weights.shape[2:])
            if tile and np.isfinite(weights).all():
                y = _convolve(image, weights, tile, pads)
                return from_channels_last(y if bias is None else p.add(y, bias), data_format)
    return Conv2D.function(x, filter, bias, *rest, **attrs)


class _Lowering(Scope):
    def child(self) -> Scope:
        return _Lowering(self.mode, self)

    def body_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _conv2d if function is Conv2D.function else function


def lower(graph: Graph) -> Graph:
    """`graph` in primitives, with Winograd's algorithm for the convolutions that gain by it."""
    return rebuild(graph, _Lowering(Mode.EXPAND, hints=graph.hints))
