"""Winograd's F(4x4, 3x3) and F(2x2, 3x3): a 3x3 convolution with a quarter or four ninths of the multiplications."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ge.graph import Dim, dims
from ge.graph.dtypes import F32
from ge.graph.index_maps import AXIS
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Tensor, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.flow.fallback import choose, is_within
from ge.ops.nn.convolution import Conv2D
from ge.ops.nn.windows import Window, slide

_LEAST_CHANNELS = 32  # with fewer, the vectors are not full
# Costs are counted in multiplications by one weight.
_FETCH_COST = 10  # of bringing that weight from memory, as far as prefetching does not hide it
_TRANSFORM_COST = 24  # of an element of a tile, for each channel that goes in or comes out
_LEAST_GAIN = 1.3  # since the filter takes more memory
# Planes that lie a multiple of this apart would meet in the same sets of the caches, and so get a spare row.
_ALIASING_ELEMENTS = 8192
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
    growth: int  # the most by which the two transforms together magnify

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
        growth=2 * 3,
    ),
    4: _Form(
        _inputs_for_four, _four_results, points=(0, 1, -1, 2, -2), denominators=(4, -6, -6, 24, 24), growth=10 * 19
    ),
}


def _both_ways(transform: Callable[[Line], Line], span: int, element: Callable[[int, int], Tensor]) -> list[Line]:
    columns = [transform([element(row, column) for row in range(span)]) for column in range(span)]
    return [transform(row) for row in zip(*columns, strict=True)]


def _lengths(x: Tensor, pads: Sequence[Dim]) -> list[Dim]:
    return [Window(3, 1, 1, *pads[2 * k : 2 * k + 2]).positions(x.dims[1 + k]) for k in range(2)]


def _products(padded: Tensor, matrices: np.ndarray, tile: int) -> Tensor:
    """The elementwise products, as [point of a tile, tile, output], with a spare tile where that helps the caches."""
    form, span = _FORMS[tile], tile + 2
    tiles = slide(padded, [Window(span, tile, 1, 0, 0)] * 2, 0)
    inputs = _both_ways(form.inputs, span, lambda i, j: views.pick(views.pick(tiles, [4], j), [3], i))
    count, channels = dims.product(tiles.dims[:3]), padded.dims[-1]
    planes = [views.reshaped(item, (1, count, channels)) for row in inputs for item in row]
    if _spare_tiles(count, matrices):
        planes = [pad_with(plane, 1, 0, 1, as_tensor(0, F32)) for plane in planes]
    return p.matmul(p.concat(planes, axis=0), matrices)


def _spare_tiles(count: Dim, matrices: np.ndarray) -> int:
    return int(dims.mod(count * min(matrices.shape[1:]), _ALIASING_ELEMENTS) == 0)


def _in_tiles(x: Tensor, weights: np.ndarray, tile: int, pads: Sequence[Dim]) -> Tensor:
    """The transforms mix a tile's pixels, and magnify them. So an image that has a NaN, an infinity or a number that
    could overflow is convolved directly, into the place of the products, from which the results are then just taken.
    """
    form, span, outputs = _FORMS[tile], tile + 2, weights.shape[-1]
    matrices = np.tensordot(np.kron(*[form.filter_transform] * 2), weights.reshape(9, *weights.shape[2:]), 1)
    gain = form.growth**2 * max(np.abs(matrices).sum(axis=1).max(), 1)
    is_safe = is_within(x, float(np.finfo(F32).max) / (2 * gain))
    lengths = _lengths(x, pads)
    counts = [dims.ceildiv(length, tile) for length in lengths]
    places = (x.dims[0], *counts)
    count = dims.product(places)
    for k in (1, 0):
        x = pad_with(x, 1 + k, pads[2 * k], pads[2 * k + 1] + counts[k] * tile - lengths[k], as_tensor(0, F32))

    def directly(padded: Tensor) -> Tensor:
        y = Conv2D.function(padded, as_tensor(weights), strides=[1] * 4, pads=[0] * 4)
        point, (image, row, column) = AXIS[0] % tile**2, dims.unflatten(dims.minimum(AXIS[1], count - 1), places)
        index = (image, row * tile + point // tile, column * tile + point % tile, AXIS[2])
        return p.remap(y, (span**2, count + _spare_tiles(count, matrices), outputs), index)

    products = choose(is_safe, lambda padded: _products(padded, matrices.astype(F32), tile), directly, x)
    products = p.remap(products, (span**2, *places, outputs), (AXIS[0], dims.flatten(AXIS[1:4], places), AXIS[4]))
    planes = [views.pick(products, [0], point) for point in range(span**2)]
    results = [
        [p.select(is_safe, item, planes[i * tile + j]) for j, item in enumerate(row)]
        for i, row in enumerate(_both_ways(form.results, span, lambda i, j: planes[i * span + j]))
    ]
    rows = [p.concat([views.insert_axes(item, [2, 4]) for item in row], axis=4) for row in results]
    y = views.reshaped(p.concat(rows, axis=2), (x.dims[0], *(count * tile for count in counts), outputs))
    return p.narrow(p.narrow(y, 1, 0, lengths[0]), 2, 0, lengths[1])


def _cost(tile: int, sizes: Sequence[int], channels: Sequence[int]) -> float:
    """The estimated work for one image, since the batch may be symbolic."""
    transforms = _TRANSFORM_COST * sum(channels) / math.prod(channels)
    return (tile + 2) ** 2 * (math.prod(-(-size // tile) for size in sizes) * (1 + transforms) + _FETCH_COST)


def _best_tile(lengths: Sequence[Dim], channels: Sequence[int]) -> int | None:
    sizes = [size if isinstance(size, int) else _TYPICAL_LENGTH for size in lengths]
    cost, tile = min((_cost(tile, sizes, channels), tile) for tile in _FORMS)
    return tile if cost * _LEAST_GAIN < 9 * (math.prod(sizes) + _FETCH_COST) else None


def convolve(x: Tensor, weights: np.ndarray, pads: Sequence[Dim]) -> Tensor | None:
    """Convolve with stride 1, or give None if Winograd gains nothing. `x` is NHWC, and `weights` [h, w, in, out]."""
    if weights.shape[:2] != (3, 3) or min(weights.shape[2:]) < _LEAST_CHANNELS:
        return None
    tile = _best_tile(_lengths(x, pads), weights.shape[2:])
    return _in_tiles(x, weights, tile, pads) if tile and np.isfinite(weights).all() else None
