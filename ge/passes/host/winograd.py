"""Winograd's F(4x4, 3x3) and F(2x2, 3x3): a 3x3 convolution with a quarter or four ninths of the multiplications."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from ge.graph import Dim, dims, winograd_filters
from ge.graph.dtypes import F32
from ge.graph.index_maps import AXIS
from ge.ops.arrays.padding import pad_with
from ge.ops.core import Tensor, active, as_tensor, views
from ge.ops.core import primitives as p
from ge.ops.flow.fallback import choose, is_within
from ge.ops.nn.convolution import Conv2D
from ge.ops.nn.windows import Window, slide
from ge.ops.transforms.layers import _FilterGradient

_LEAST_CHANNELS = 32  # with fewer, the vectors are not full
# Costs are counted in multiplications by one weight.
_FETCH_COST = 10  # of bringing that weight from memory, as far as prefetching does not hide it
_TRANSFORM_COST = 24  # of an element of a tile, for each channel that goes in or comes out
_FILTER_COST = 60  # of transforming a weight in each run, and passing it through memory
_LEAST_GAIN = {True: 1.2, False: 1.3}  # by whether the filter is constant. Transformed, it takes more memory.
# Planes that lie a multiple of this apart would meet in the same sets of the caches, and so get a spare row.
_ALIASING_ELEMENTS = 8192
_TYPICAL_LENGTH = 64  # of an image whose size is symbolic
_ORDINARY = 2.0**40  # no sum of transformed products of two such magnitudes can overflow
_FILTER_GROWTH = 2.25  # the most by which transforming a filter magnifies
_LIMIT_STEP = 2.0**20  # a limit is rounded down to a power of this, so that layers share the kernel that tests it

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


def _spread_four(d: Line) -> Line:
    even, odd = p.add(d[0], d[2]), p.add(d[1], d[3])
    near, far = p.add(d[0], p.mul(d[2], 4)), p.add(p.mul(d[1], 2), p.mul(d[3], 8))
    return d[0], p.add(even, odd), p.sub(even, odd), p.add(near, far), p.sub(near, far), d[3]


class _Form(NamedTuple):
    """One dimension of the algorithm."""

    inputs: Callable[[Line], Line]
    results: Callable[[Line], Line]
    spread: Callable[[Line], Line]  # the transpose of `results`
    growth: int  # the most by which the two transforms together magnify


_FORMS = {  # by the side of a tile of results
    2: _Form(
        lambda d: (p.sub(d[0], d[2]), p.add(d[1], d[2]), p.sub(d[2], d[1]), p.sub(d[3], d[1])),
        lambda m: (p.add(p.add(m[0], m[1]), m[2]), p.add(p.sub(m[1], m[2]), m[3])),
        lambda d: (d[0], p.add(d[0], d[1]), p.sub(d[0], d[1]), d[1]),
        growth=2 * 3,
    ),
    4: _Form(
        _inputs_for_four,
        _four_results,
        _spread_four,
        growth=10 * 19,
    ),
}


def _filter_transform(tile: int) -> np.ndarray:
    """The matrix from the nine taps to the points of a tile."""
    return winograd_filters.transformed(np.eye(9)[None], tile)[:, 0]


def _magnitude(x: np.ndarray) -> float:
    """The greatest, or NaN if there is one."""
    return float(np.maximum(x.max(), -x.min()))


def _both_ways(transform: Callable[[Line], Line], span: int, element: Callable[[int, int], Tensor]) -> list[Line]:
    columns = [transform([element(row, column) for row in range(span)]) for column in range(span)]
    return [transform(row) for row in zip(*columns, strict=True)]


def _lengths(x: Tensor, pads: Sequence[Dim]) -> list[Dim]:
    return [Window(3, 1, 1, *pads[2 * k : 2 * k + 2]).positions(x.dims[1 + k]) for k in range(2)]


def _in_whole_tiles(x: Tensor, pads: Sequence[Dim], lengths: Sequence[Dim], tile: int) -> Tensor:
    """`x` with `pads`, and with as much more as makes the result's `lengths` multiples of `tile`."""
    for k in (1, 0):
        extra = (
            tile - 1 - dims.mod(lengths[k] + tile - 1, tile)
        )  # plainly not negative, or it would be copied to be cropped
        x = pad_with(x, 1 + k, pads[2 * k], pads[2 * k + 1] + extra, as_tensor(0, F32))
    return x


def _spare_tiles(count: Dim, channels: Sequence[Dim]) -> int:
    return int(dims.mod(count * dims.minimum(*channels), _ALIASING_ELEMENTS) == 0)


def _planes(x: Tensor, transform: Callable[[Line], Line], window: Window, channels: Sequence[Dim]) -> Tensor:
    """The transformed tiles, as [point of a tile, tile, channel], with a spare tile where that helps the caches."""
    tiles = slide(x, [window] * 2, 0)
    points = _both_ways(transform, cast(int, window.size), lambda i, j: views.pick(views.pick(tiles, [4], j), [3], i))
    count = dims.product(tiles.dims[:3])
    planes, shape = [item for row in points for item in row], (count, x.dims[-1])
    if not _spare_tiles(count, channels):  # flattened only afterwards, which takes no division by symbolic sizes
        return views.reshaped(
            p.concat([views.insert_axes(item, [0]) for item in planes], axis=0), (len(planes), *shape)
        )
    return p.concat(
        [pad_with(views.reshaped(item, (1, *shape)), 1, 0, 1, as_tensor(0, F32)) for item in planes], axis=0
    )


def _mixed(matrix: np.ndarray, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`matrix` times the planes of `x`, in `shape`."""
    planes = views.reshaped(x, (matrix.shape[1], dims.product(x.dims[-2:])))
    return views.reshaped(p.matmul(as_tensor(matrix), planes), shape)


def _in_tiles(x: Tensor, weights: Tensor, known: np.ndarray | None, tile: int, pads: Sequence[Dim]) -> Tensor:
    """The transforms mix a tile's pixels, and magnify them. So an image that has a NaN, an infinity or a number that
    could overflow is convolved directly, into the place of the products, from which the results are then just taken.
    """
    form, span, channels, outputs = _FORMS[tile], tile + 2, weights.dims[2:], weights.dims[-1]
    lengths = _lengths(x, pads)
    x = _in_whole_tiles(x, pads, lengths, tile)  # its only use, so its producer writes straight into the padded image
    if known is None:
        is_safe = p.bit_and(is_within(x, _ORDINARY), is_within(weights, _ORDINARY))
    else:
        matrices = winograd_filters.transformed(known.reshape(1, 9, -1), tile).reshape(-1, *known.shape[2:])
        gain = form.growth**2 * max(_FILTER_GROWTH * _magnitude(known) * known.shape[2], 1)
        limit = float(np.finfo(F32).max) / (2 * gain)
        is_safe = is_within(x, _LIMIT_STEP ** math.floor(math.log(limit, _LIMIT_STEP)))
    counts = [Window(span, tile).positions(length) for length in x.dims[1:3]]
    places = (x.dims[0], *counts)
    count = dims.product(places)

    def quickly(padded: Tensor) -> Tensor:
        shape = (span**2, *channels)
        right = _mixed(_filter_transform(tile), weights, shape) if known is None else as_tensor(matrices)
        return p.matmul(_planes(padded, form.inputs, Window(span, tile), channels), right)

    def directly(padded: Tensor) -> Tensor:
        y = Conv2D.function(padded, weights, strides=[1] * 4, pads=[0] * 4)
        point, (image, row, column) = AXIS[0] % tile**2, dims.unflatten(dims.minimum(AXIS[1], count - 1), places)
        index = (image, row * tile + point // tile, column * tile + point % tile, AXIS[2])
        return p.remap(y, (span**2, count + _spare_tiles(count, channels), outputs), index)

    products = choose(is_safe, quickly, directly, x)
    products = p.remap(products, (span**2, *places, outputs), (AXIS[0], dims.flatten(AXIS[1:4], places), AXIS[4]))
    planes = [views.pick(products, [0], point) for point in range(span**2)]
    results = [
        [p.select(is_safe, item, planes[i * tile + j]) for j, item in enumerate(row)]
        for i, row in enumerate(_both_ways(form.results, span, lambda i, j: planes[i * span + j]))
    ]
    rows = [p.concat([views.insert_axes(item, [2, 4]) for item in row], axis=4) for row in results]
    y = views.reshaped(p.concat(rows, axis=2), (x.dims[0], *(count * tile for count in counts), outputs))
    return p.narrow(p.narrow(y, 1, 0, lengths[0]), 2, 0, lengths[1])


def _best_tile(x: Tensor, weights: Sequence[Dim], pads: Sequence[Dim], is_constant: bool) -> int | None:
    """The side of the tiles that take the least work, if any gains enough. A constant filter is judged by one image."""
    *taps, inputs, outputs = weights
    if taps != [3, 3] or not (isinstance(inputs, int) and isinstance(outputs, int)):
        return None
    if min(inputs, outputs) < _LEAST_CHANNELS or (active().is_transformed and not is_constant):
        return None
    sizes = [size if isinstance(size, int) else _TYPICAL_LENGTH for size in _lengths(x, pads)]
    images = x.dims[0] if isinstance(x.dims[0], int) and not is_constant else 1
    transforms = _TRANSFORM_COST * (inputs + outputs) / (inputs * outputs)

    def cost(tile: int) -> float:
        tiles = images * math.prod(-(-size // tile) for size in sizes)
        return (tile + 2) ** 2 * (tiles * (1 + transforms) + _FETCH_COST + (0 if is_constant else _FILTER_COST))

    tile = min(_FORMS, key=cost)
    return tile if cost(tile) * _LEAST_GAIN[is_constant] < 9 * (images * math.prod(sizes) + _FETCH_COST) else None


def convolve(x: Tensor, weights: Tensor, known: np.ndarray | None, pads: Sequence[Dim]) -> Tensor | None:
    """Convolve with stride 1, or give None if Winograd gains nothing.

    `x` is NHWC, and `weights` [h, w, in, out]. `known` is their contents, if they are a constant.
    """
    tile = _best_tile(x, weights.dims, pads, known is not None)
    if not tile or not (known is None or _magnitude(known) <= _ORDINARY):
        return None
    return _in_tiles(x, weights, known, tile, pads)


def filter_gradient(x: Tensor, cotangent: Tensor, shape: Sequence[Dim], pads: Sequence[Dim]) -> Tensor | None:
    """The transpose of `convolve` in weights of `shape`, or None likewise."""
    if not (tile := _best_tile(x, shape, pads, False)):
        return None
    form, lengths = _FORMS[tile], cotangent.dims[1:3]

    def quickly(padded: Tensor, given: Tensor) -> Tensor:
        inputs = _planes(padded, form.inputs, Window(tile + 2, tile), shape[2:])
        results = _planes(_in_whole_tiles(given, [0] * 4, lengths, tile), form.spread, Window(tile, tile), shape[2:])
        return _mixed(_filter_transform(tile).T, p.matmul(views.swap_axes(inputs, 1, 2), results), shape)

    def directly(padded: Tensor, given: Tensor) -> Tensor:
        used = p.narrow(p.narrow(padded, 1, 0, lengths[0] + 2), 2, 0, lengths[1] + 2)
        return _FilterGradient.function(used, given, shape=shape, strides=[1] * 4, pads=[0] * 4)

    is_safe = p.bit_and(is_within(x, _ORDINARY), is_within(cotangent, _ORDINARY))
    return choose(is_safe, quickly, directly, _in_whole_tiles(x, pads, lengths, tile), cotangent)
