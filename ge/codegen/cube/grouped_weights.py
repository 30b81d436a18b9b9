"""Weights of 2, 4 or 8 bits that are quantised in groups along the depth.

Each lane of a panel's row is a 32-bit word, with the codes of one column at several depths. The scales and the zero
points have panels of their own, with a row for each group. A group is a segment of the register tile, which decodes
the words as it loads them. For many rows they are decoded beforehand, as other narrow weights are widened.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ge.codegen.llvm import Function, Ptr, Val, full
from ge.codegen.llvm.counts import Count
from ge.codegen.llvm.values import lane_numbers
from ge.codegen.maths.convert import cast
from ge.graph import DType
from ge.graph.dtypes import F32, I32

_AHEAD = 512  # scales, which are fetched early: the processor would find their slow stream too late

Decode = Callable[[Val, int], Val]  # from words and a place within them to the weights there


class Parameters(NamedTuple):
    """The addresses of the panels of scales and of zero points, and the elements from one panel to the next."""

    scales: Count = 0
    zeros: Count = 0
    panel_pitch: Count = 0


class Format(NamedTuple):
    """All that decoding depends on. It is the same for groups of any size."""

    bits: int
    rounding: DType
    scales: DType
    zeros: DType | None = None
    scaled_zeros: bool = False

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def middle(self) -> int:
        """The zero point of weights that list none."""
        return 0 if self.zeros is not None else 2 ** (self.bits - 1)

    def decoder(self, f: Function, parameters: Parameters, offset: Count) -> Decode:
        """For the vector of columns whose scales lie at `offset`."""
        lanes, mask, middle = full(f.target.lanes(F32)), 2**self.bits - 1, self.middle
        scale = load_parameter(f, parameters.scales, self.scales, offset)
        zero = None if self.zeros is None else load_parameter(f, parameters.zeros, self.zeros, offset)

        def decode(words: Val, place: int) -> Val:
            codes = words >> place * self.bits
            if f.target.is_x86 and mask < lanes.width >= 8:  # one instruction masks, converts and centres them
                steps = _looked_up(((lane_numbers(f.b, lanes.width) & mask) - middle).to(F32), codes)
            else:
                steps = ((codes & mask) - middle).to(F32)
            if zero is None:
                weights = steps * scale
            else:
                weights = steps * scale - zero if self.scaled_zeros else (steps - zero) * scale
            return cast(cast(weights, self.rounding), F32)

        return decode


def load_parameter(f: Function, address: Count, dtype: DType, offset: Count) -> Val:
    """A vector of scales or of zero points, in float32."""
    place = Ptr.at(address, dtype) + offset
    (place + _AHEAD).prefetch()
    return cast(place.load(full(f.target.lanes(F32))), F32)


def _looked_up(table: Val, indices: Val) -> Val:
    """The lanes of `table` that the low bits of `indices` name."""
    name = "avx512.permvar.sf.512" if table.width == 16 else "avx2.permps"
    return Val(table.b, table.b.declared(f"llvm.x86.{name}", table.ir.type, [table.ir, indices.view(I32).ir]), F32)
