"""Matrices that are quantised in groups along their rows, and how floats are rounded to one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ge.graph import Array
from ge.graph.constants import release
from ge.graph.dtypes import BF16, F32, U8

GROUP_SIZE = 32

_PIECE = 1 << 16  # elements that are quantised at once, within the cache
# How many steps from zero a group's largest weight may lie. Beyond the last code it is clipped, for finer steps.
_REACHES = {4: (7, 7.5, 8, 8.5, 9), 8: (126, 127, 128)}


class Grouped(NamedTuple):
    """The operands and the attributes of a `DequantizeGroups` that gives a matrix."""

    codes: Array
    scales: Array
    zeros: Array | None  # which are taken off after the scaling
    bits: int
    group_size: int
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.size

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.codes, self.scales) if self.zeros is None else (self.codes, self.scales, self.zeros)

    @property
    def attributes(self) -> dict[str, Any]:
        sizes = {"bits": self.bits, "group_size": self.group_size, "size": self.size}
        return sizes | {"scaled_zeros": self.zeros is not None, "integer_products": True}

    def mapped(self, function: Callable[[Array], Array]) -> Grouped:
        zeros = None if self.zeros is None else function(self.zeros)
        return self._replace(codes=function(self.codes), scales=function(self.scales), zeros=zeros)


def packed(codes: Array, bits: int) -> Array:
    """Bytes that hold the `codes` along the last axis, each with its first code in its low bits."""
    step = 8 // bits
    result = codes[..., ::step].copy()
    for place in range(1, step):
        result |= codes[..., place::step] << place * bits
    return result


def quantize(rows: Array, bits: int) -> Grouped | None:
    """The rows in 4 or 8 bits, with a bfloat16 scale for each group. None if they are not all finite."""
    (count, size), middle = rows.shape, 2 ** (bits - 1)
    groups = -(-size // GROUP_SIZE)
    codes, scales = np.empty((count, groups * GROUP_SIZE * bits // 8), U8), np.empty((count, groups), BF16)
    step = max(_PIECE // size, 1)
    for start in range(0, count, step):
        piece = slice(start, start + step)
        with np.errstate(over="ignore", under="ignore"):
            x = np.pad(rows[piece].astype(F32), [(0, 0), (0, -size % GROUP_SIZE)])
            x = np.ascontiguousarray(x.reshape(-1, GROUP_SIZE).T)  # NumPy reduces short rows slowly
            if not np.isfinite(x).all():
                return None
            scale = _best_scales(x, bits).astype(BF16)
            steps = _rounded(x / np.where(scale == 0, np.inf, scale.astype(F32)).astype(F32), middle) + middle
        scales[piece] = scale.reshape(-1, groups)
        codes[piece] = packed(steps.astype(U8).T, bits).reshape(-1, codes.shape[1])
    if rows.flags.c_contiguous:
        release(rows)
    return Grouped(codes, scales, None, bits, GROUP_SIZE, size)


def _rounded(x: Array, middle: int) -> Array:
    return np.clip(np.rint(x, out=x), -middle, middle - 1, out=x)


def _best_scales(x: Array, bits: int) -> Array:
    """For each column, the scale of the least squared error among a few. Its sign puts the largest on the long side."""
    low, high = x.min(0), x.max(0)
    extreme = np.where(high > -low, -high, -low)
    x = x / (unit := np.where(extreme == 0, 1, extreme))
    best, gain = np.zeros_like(extreme), np.zeros_like(extreme)
    for reach in _REACHES[bits]:
        stored = (unit / reach).astype(BF16).astype(F32)
        steps = _rounded(x * (unit / np.where(stored == 0, unit, stored)), 2 ** (bits - 1))
        overlap = np.einsum("ij,ij->j", steps, x)
        fitted = overlap / np.maximum(np.einsum("ij,ij->j", steps, steps), 1)
        best, gain = np.where(fitted * overlap > gain, fitted, best), np.maximum(fitted * overlap, gain)
    return best * extreme
