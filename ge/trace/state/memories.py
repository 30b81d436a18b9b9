"""The memory that the results of one call share, though the run has made a copy of each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ge.graph import Array

HEAD = 4  # the numbers in a location that come before the strides


class Memories:
    """Puts arrays where NumPy would have them.

    A *location* has the number of an array, the number and the size of the block of memory that it lies in, and its
    offset and strides there. Sizes count elements.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._arrays: dict[int, Array] = {}

    def place(self, array: Array, location: Sequence[int]) -> Array:
        """The array at `location`, which has the contents of `array`."""
        key, number, size, offset, *steps = location
        if key in self._arrays or not array.size:
            return self._arrays.setdefault(key, array)
        strides = tuple([step * array.itemsize for step in steps])
        if number not in self._blocks:
            if (size, offset, strides) == (array.size, 0, array.strides):
                self._blocks[number] = self._arrays[key] = array
                return array
            self._blocks[number] = np.empty(size, array.dtype)
        block = self._blocks[number].ravel("K")
        view = self._arrays[key] = np.ndarray(array.shape, array.dtype, block, offset * array.itemsize, strides)
        view[...] = array
        return view

    def place_all(self, arrays: Sequence[Array], locations: Array) -> list[Array]:
        """`place` for arrays of one layout. It is quicker if each fills its block, as the items of a list mostly do."""
        are_whole = len(arrays) and (locations[:, 0] == locations[:, 1]).all()
        are_whole = are_whole and (locations[:, HEAD:] * arrays[0].itemsize == arrays[0].strides).all()
        if not (are_whole and self._blocks.keys() <= self._arrays.keys()):
            return list(map(self.place, arrays, locations.tolist()))
        keys = locations[:, 0].tolist()
        placed = list(map(self._arrays.setdefault, keys, arrays))
        self._blocks.update(zip(keys, placed, strict=True))
        return placed
