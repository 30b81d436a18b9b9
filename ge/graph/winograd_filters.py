"""Winograd's transform of a 3x3 filter. The compiler and the reader of `.om` files share it, and get the same bits."""

from __future__ import annotations

import numpy as np

from ge.graph.constants import Array, aligned_empty
from ge.graph.dtypes import F32, F64

# By the side of a tile of results: the denominators of Lagrange's interpolation at 0, 1, -1, 2, -2 and infinity.
DENOMINATORS = {2: (1, 2, 2, 1), 4: (4, -6, -6, 24, 24, 1)}

_PIECE = 4096  # elements of each tap, so that the steps stay in the cache


def _at_points(taps: Array, tile: int) -> Array:
    """The values of the polynomial whose three coefficients lie along the first axis."""
    (low, middle, high), values = taps, np.empty((tile + 2, *taps.shape[1:]))
    values[0], values[-1] = low, high
    for point in range(1, tile // 2 + 1):
        even, odd = (low + high, middle) if point == 1 else (low + point**2 * high, point * middle)
        np.add(even, odd, out=values[2 * point - 1])
        np.subtract(even, odd, out=values[2 * point])
    return values


def transformed(taps: Array, tile: int) -> Array:
    """From [part, 9 taps, element] to float32 [point of a tile, part, element].

    It is elementwise arithmetic, since a BLAS's roundings depend on the machine.
    """
    (parts, _, length), span = taps.shape, tile + 2
    scales = 1 / np.outer(DENOMINATORS[tile], DENOMINATORS[tile])[..., None]
    result = aligned_empty((span, span, parts, length), F32)
    for part in range(parts):
        for start in range(0, length, _PIECE):
            piece = taps[part, :, start : start + _PIECE].astype(F64).reshape(3, 3, -1)
            values = _at_points(_at_points(piece.swapaxes(0, 1), tile).swapaxes(0, 1), tile)
            result[:, :, part, start : start + _PIECE] = np.multiply(values, scales, out=values)
    result += 0  # the zeros that pad a panel are positive
    return result.reshape(span**2, parts, length)
