"""Constants of a program that a file need not hold, since a reader can work them out from others.

Those are Winograd's filters, which are up to four times as large as the plain ones that the program has besides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ge.graph import Array, winograd_filters
from ge.graph.constants import has_bits_of
from ge.graph.dtypes import F32

_TILES = {(tile + 2) ** 2: tile for tile in winograd_filters.DENOMINATORS}  # by their number of points


class Derivation(NamedTuple):
    """From a filter in panels, [panel, tap and input, column], come the panels of each point of a tile."""

    source: Array
    tile: int

    def result(self) -> Array:
        panels, depth, width = self.source.shape
        points = winograd_filters.transformed(self.source.reshape(panels, 9, -1), self.tile)
        points.flags.writeable = False
        return points.reshape(-1, panels, depth // 9, width)

    def gives(self, constant: Array) -> bool:
        """Bit for bit. The first panel tells most filters of one shape apart."""
        parts = ((self._replace(source=self.source[:1]), constant[:, :1]), (self, constant))
        with np.errstate(all="ignore"):
            return all(has_bits_of(derivation.result(), wanted) for derivation, wanted in parts)


def find(constants: Collection[Array]) -> dict[int, Derivation]:
    """How to work out those of `constants` that follow from another, by their ids."""
    by_shape = defaultdict(list)
    for constant in constants:
        by_shape[constant.shape].append(constant)
    found = {}
    for constant in constants:
        if constant.dtype == F32 and constant.ndim == 4 and constant.size and len(constant) in _TILES:
            points, panels, inputs, width = constant.shape
            candidates = (Derivation(source, _TILES[points]) for source in by_shape[panels, 9 * inputs, width])
            if derivation := next((item for item in candidates if item.gives(constant)), None):
                found[id(constant)] = derivation
    return found
